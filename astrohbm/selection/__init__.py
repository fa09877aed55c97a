"""How objects come to be in a catalog."""

from .threshold import Threshold

__all__ = ["Threshold"]
