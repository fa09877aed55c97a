"""Differentiable distances, and summaries of BAO and the CMB."""

from .distances import Cosmology
from .redshifts import Redshifts
from .summaries import BAODistances, CMBPriors, drag_horizon

__all__ = ["BAODistances", "CMBPriors", "Cosmology", "Redshifts", "drag_horizon"]
