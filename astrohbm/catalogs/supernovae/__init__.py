"""Distance moduli and SALT2 fits, under a cosmology."""
