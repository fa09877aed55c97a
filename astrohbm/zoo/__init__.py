"""Ready-made models: checked data, default priors and a plot around a NumPyro program."""

from .. import catalogs, cosmology, populations, selection
from ..workflow.storage import CLASSES
from . import curves
from .beams import Beams
from .correlated import CorrelatedRegression
from .counts import Counts
from .hubble import HubbleDiagram
from .orthogonal import OrthogonalRegression
from .population import PointProcess, Population
from .predictors import Predictors
from .regression import Regression
from .supernovae import Supernovae

__all__ = [
    "Beams",
    "CorrelatedRegression",
    "Counts",
    "HubbleDiagram",
    "OrthogonalRegression",
    "PointProcess",
    "Population",
    "Regression",
    "Supernovae",
    "curves",
]

# The fixed list from which saved fits are rebuilt. These names are part of the file format.
CLASSES.update({name: globals()[name] for name in __all__ if name != "curves"})
CLASSES.update({name: getattr(curves, name) for name in curves.__all__}, Predictors=Predictors)
for _package in (catalogs, cosmology, populations, selection):
    _found = {name: getattr(_package, name) for name in _package.__all__}
    CLASSES.update({name: kind for name, kind in _found.items() if hasattr(kind, "arguments")})
