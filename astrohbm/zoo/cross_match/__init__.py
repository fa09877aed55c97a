"""Counterparts between catalogs of positions."""
