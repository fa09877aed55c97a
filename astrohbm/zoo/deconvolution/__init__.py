"""Extreme deconvolution: the density of true vectors behind noisy, incomplete measurements."""

from .density import DeconvolvedDensity
from .model import Deconvolution
from .peaks import MixturePeaks

__all__ = ["Deconvolution", "DeconvolvedDensity", "MixturePeaks"]
