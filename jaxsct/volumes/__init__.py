"""Grids, resampling, filters, outlines and registration. Nothing here knows of patients."""
