"""X-ray spectra, and populations of them."""
