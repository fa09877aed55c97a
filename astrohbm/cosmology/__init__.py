"""Differentiable distances."""

from .distances import Cosmology

__all__ = ["Cosmology"]
