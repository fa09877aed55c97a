"""Paired measurements, and their likelihood under a relation."""
