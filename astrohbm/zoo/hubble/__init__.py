"""Cosmology from supernovae and BAO."""
