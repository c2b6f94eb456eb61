"""Sparse processes, as filtered white noise, and their statistics."""
