"""Distances from parallaxes."""
