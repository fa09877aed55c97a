"""Relations with contaminants of known probability."""
