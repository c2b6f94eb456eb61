"""Inference in hidden Markov chains, from an array of log-likelihoods."""
