"""Parallaxes and standard candles, with the distances integrated out."""
