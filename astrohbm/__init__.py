"""Hierarchical Bayesian models for astronomers, on JAX and NumPyro."""

import jax

from . import catalogs, cosmology, datasets, populations, selection, zoo
from ._version import __version__
from .tables import read_light_curves, read_table
from .workflow import ConvergenceWarning, Fit, fit, load
from .workflow.batch import fit_many
from .workflow.calibration import calibrate
from .workflow.comparison import compare
from .workflow.evidence import evidence
from .workflow.simulation import simulate
from .zoo.counts.detection import detection

# In 32 bits, luminosities overflow and large catalogs give plausible but wrong posteriors.
jax.config.update("jax_enable_x64", True)

__all__ = [
    "ConvergenceWarning",
    "Fit",
    "__version__",
    "calibrate",
    "catalogs",
    "compare",
    "cosmology",
    "datasets",
    "detection",
    "evidence",
    "fit",
    "fit_many",
    "load",
    "populations",
    "read_light_curves",
    "read_table",
    "selection",
    "simulate",
    "zoo",
]
