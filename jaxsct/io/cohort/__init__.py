"""Cohorts on disk: which files are whose, and reading them as patients."""
