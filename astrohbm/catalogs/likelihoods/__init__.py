"""Catalogs that give each object's likelihood of its true values."""
