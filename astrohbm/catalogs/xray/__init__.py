"""X-ray spectra, and their likelihood through an instrument's response."""

from .counts import XrayCounts
from .photon_indices import PhotonIndices
from .pileup import Pileup

__all__ = ["PhotonIndices", "Pileup", "XrayCounts"]
