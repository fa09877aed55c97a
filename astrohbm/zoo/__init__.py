"""Ready-made models: checked data, default priors and a plot around a NumPyro program."""

from .. import catalogs, cosmology, populations, selection
from ..workflow.storage import CLASSES
from . import curves
from .beams.model import Beams
from .cluster.model import Cluster
from .counts.candidates import Candidates
from .counts.model import Counts
from .cross_match.model import CrossMatch
from .deconvolution import Deconvolution, MixturePeaks
from .distances.model import Distances
from .hubble.bao import BAO
from .hubble.diagram import HubbleDiagram
from .hubble.supernovae import Supernovae
from .light_curves.population import LightCurvePopulation
from .light_curves.supernovae import SupernovaLightCurves
from .population.model import PointProcess, Population
from .regression.correlated import CorrelatedRegression
from .regression.model import Regression
from .regression.orthogonal import OrthogonalRegression
from .regression.predictors import Predictors
from .segmentation.model import Segmentation
from .xray.population import XrayPopulation
from .xray.spectrum import XraySpectrum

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
