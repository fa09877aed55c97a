"""A star cluster in its field."""
