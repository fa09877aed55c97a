"""Populations and point processes."""
