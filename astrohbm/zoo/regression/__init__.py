"""Relations between noisy measurements."""
