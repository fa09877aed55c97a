"""Per-object likelihoods, and how to integrate against each."""

from .base import Catalog, Marginal
from .candidates import CandidateCounts
from .candles import Candles
from .changes import CountSeries
from .classes import Contaminant, Recalibration
from .classified import Classified
from .clusters import ClusterStars, Isochrones
from .correlated import CorrelatedPairs
from .errors import Asymmetric, PoissonErrors
from .fits import read
from .gaussian import Exact, Gaussian
from .light_curves import Salt2Fits
from .likelihoods import Joint, Likelihoods, Mixed
from .moduli import Moduli
from .pairs import Pairs
from .parallaxes import Parallaxes
from .poisson import Poisson
from .process import observe
from .sky import SkyNeighbours, SkyPositions
from .survey import Survey
from .tabulated import Grid, Samples
from .transients.photometry import Photometry
from .transients.supernova_photometry import SupernovaPhotometry
from .vectors import NoisyVectors, velocity_projection
from .xray import PhotonIndices, Pileup, XrayCounts

__all__ = [
    "Asymmetric",
    "CandidateCounts",
    "Candles",
    "Catalog",
    "Classified",
    "ClusterStars",
    "Contaminant",
    "CorrelatedPairs",
    "CountSeries",
    "Exact",
    "Gaussian",
    "Grid",
    "Isochrones",
    "Joint",
    "Likelihoods",
    "Marginal",
    "Mixed",
    "Moduli",
    "NoisyVectors",
    "Pairs",
    "Parallaxes",
    "Photometry",
    "PhotonIndices",
    "Pileup",
    "Poisson",
    "PoissonErrors",
    "Recalibration",
    "Salt2Fits",
    "Samples",
    "SkyNeighbours",
    "SkyPositions",
    "SupernovaPhotometry",
    "Survey",
    "XrayCounts",
    "observe",
    "read",
    "velocity_projection",
]
