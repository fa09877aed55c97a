"""Ready-made models: checked data, default priors and a plot around a NumPyro program."""

from .. import catalogs, cosmology, populations, selection
from ..workflow.storage import CLASSES
from . import curves
from .bao import BAO
from .beams import Beams
from .candidates import Candidates
from .cluster import Cluster
from .correlated import CorrelatedRegression
from .counts import Counts
from .cross_match import CrossMatch
from .deconvolution import Deconvolution, MixturePeaks
from .distances import Distances
from .hubble import HubbleDiagram
from .light_curve_population import LightCurvePopulation
from .orthogonal import OrthogonalRegression
from .population import PointProcess, Population
from .predictors import Predictors
from .regression import Regression
from .segmentation import Segmentation
from .supernova_light_curves import SupernovaLightCurves
from .supernovae import Supernovae
from .xray_population import XrayPopulation
from .xray_spectrum import XraySpectrum

__all__ = [
    "BAO",
    "Beams",
    "Candidates",
    "Cluster",
    "CorrelatedRegression",
    "Counts",
    "CrossMatch",
    "Deconvolution",
    "Distances",
    "HubbleDiagram",
    "LightCurvePopulation",
    "OrthogonalRegression",
    "PointProcess",
    "Population",
    "Regression",
    "Segmentation",
    "SupernovaLightCurves",
    "Supernovae",
    "XraySpectrum",
    "curves",
]

# The fixed list from which saved fits are rebuilt. These names are part of the file format.
_exported = [MixturePeaks, Predictors, XrayPopulation, *(globals()[name] for name in __all__)]
_exported += [
    getattr(p, name) for p in (catalogs, cosmology, curves, selection) for name in p.__all__
]
_stored = {kind.__name__: kind for kind in _exported}
_stored |= {f"populations.{name}": getattr(populations, name) for name in populations.__all__}
CLASSES.update({name: kind for name, kind in _stored.items() if hasattr(kind, "arguments")})
