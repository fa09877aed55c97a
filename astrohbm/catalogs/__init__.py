"""Per-object likelihoods, and how to integrate against each."""

from .base import Catalog, Marginal
from .correlated import CorrelatedPairs
from .errors import Asymmetric, PoissonErrors
from .fits import read
from .gaussian import Exact, Gaussian
from .likelihoods import Joint, Likelihoods, Mixed
from .pairs import Pairs
from .poisson import Poisson
from .process import observe
from .survey import Survey
from .tabulated import Grid, Samples

__all__ = [
    "Asymmetric",
    "Catalog",
    "CorrelatedPairs",
    "Exact",
    "Gaussian",
    "Grid",
    "Joint",
    "Likelihoods",
    "Marginal",
    "Mixed",
    "Pairs",
    "Poisson",
    "PoissonErrors",
    "Samples",
    "Survey",
    "observe",
    "read",
]
