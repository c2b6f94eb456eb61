"""Whitening operators, their inverses and their splines."""
