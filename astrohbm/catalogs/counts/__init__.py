"""Photon counts: their likelihoods, and sources that may not be real."""
