"""From a program to a result that can be read, plotted and saved."""

from .fitting import ConvergenceWarning, fit
from .loading import load
from .model import Model
from .priors import Prior
from .result import Fit

__all__ = ["ConvergenceWarning", "Fit", "Model", "Prior", "fit", "load"]
