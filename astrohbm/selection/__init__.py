"""How objects come to be in a catalog."""

from .efficiency import Efficiency
from .injections import Injections
from .threshold import Threshold

__all__ = ["Efficiency", "Injections", "Threshold"]
