"""Populations of multi-band light curves."""
