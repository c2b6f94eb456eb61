"""The methods that estimate CT from MR."""
