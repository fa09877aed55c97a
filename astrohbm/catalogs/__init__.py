"""Per-object likelihoods, and how to integrate against each."""

from .base import Catalog, Marginal
from .correlated import CorrelatedPairs
from .errors import Asymmetric, PoissonErrors
from .pairs import Pairs
from .poisson import Poisson

__all__ = [
    "Asymmetric",
    "Catalog",
    "CorrelatedPairs",
    "Marginal",
    "Pairs",
    "Poisson",
    "PoissonErrors",
]
