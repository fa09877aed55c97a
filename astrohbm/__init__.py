"""Hierarchical Bayesian models for astronomers, on JAX and NumPyro."""

import jax

from . import catalogs, cosmology, populations, selection, zoo
from ._version import __version__
from .tables import read_table
from .workflow import ConvergenceWarning, Fit, fit, load

# In 32 bits, luminosities overflow and large catalogs give plausible but wrong posteriors.
jax.config.update("jax_enable_x64", True)

__all__ = [
    "ConvergenceWarning",
    "Fit",
    "__version__",
    "catalogs",
    "cosmology",
    "fit",
    "load",
    "populations",
    "read_table",
    "selection",
    "zoo",
]
