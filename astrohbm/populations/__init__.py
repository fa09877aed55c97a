"""Distributions of true values."""

from .relation import Line, Outliers, Relation

__all__ = ["Line", "Outliers", "Relation"]
