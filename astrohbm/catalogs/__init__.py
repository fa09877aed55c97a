"""Per-object likelihoods, and how to integrate against each."""

from .base import Catalog, Marginal
from .changes import CountSeries
from .classes import Contaminant, Recalibration
from .classified import Classified
from .clusters import ClusterStars, Isochrones
from .counts.candidates import CandidateCounts
from .counts.poisson import Poisson
from .distances.parallaxes import Parallaxes
from .likelihoods.base import Joint, Likelihoods, Mixed
from .likelihoods.fits import read
from .likelihoods.gaussian import Exact, Gaussian
from .likelihoods.tabulated import Grid, Samples
from .relations.correlated import CorrelatedPairs
from .relations.errors import Asymmetric, PoissonErrors
from .relations.pairs import Pairs
from .sky import SkyNeighbours, SkyPositions
from .supernovae.candles import Candles
from .supernovae.moduli import Moduli
from .supernovae.salt2 import Salt2Fits
from .surveys.process import observe
from .surveys.survey import Survey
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
