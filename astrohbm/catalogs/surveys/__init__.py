"""A catalog with its selection, under a population law."""
