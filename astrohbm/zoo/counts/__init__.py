"""Photon counts, and the detection of sources."""
