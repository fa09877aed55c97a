"""Change points in photon light curves."""
