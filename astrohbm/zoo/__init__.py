"""Ready-made models: checked data, default priors and a plot around a NumPyro program."""

from ..workflow.storage import CLASSES
from . import curves
from .candidates import Candidates
from .correlated import CorrelatedRegression
from .counts import Counts
from .orthogonal import OrthogonalRegression
from .predictors import Predictors
from .regression import Regression

__all__ = [
    "Candidates",
    "CorrelatedRegression",
    "Counts",
    "OrthogonalRegression",
    "Regression",
    "curves",
]

# The fixed list from which saved fits are rebuilt. These names are part of the file format.
CLASSES.update({name: globals()[name] for name in __all__ if name != "curves"})
CLASSES.update({name: getattr(curves, name) for name in curves.__all__}, Predictors=Predictors)
