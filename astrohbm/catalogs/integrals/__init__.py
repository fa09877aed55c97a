"""The numerical forms of per-object likelihoods, and their integrals against a population."""
