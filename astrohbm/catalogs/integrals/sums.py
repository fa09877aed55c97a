"""Rows in the form whose total ln L is the quickest to compute."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._math import safe_log
from ...populations import Histogram, Law
from .compression import LEVELS, Subset, compress
from .measurements import Resolution, pick
from .rows import Measured, Rows, Sampled

MAX_BINNED = 2**28  # objects × bins


class Summed(NamedTuple):
    """Rows, and the weighted subsets that stand for their sum at each level."""

    rows: Rows
    subsets: list[Subset]
    offsets: Any = None  # what each subset leaves out, whatever the parameters

    @classmethod
    def of(cls, rows: Any, law: Law | None, compressed: bool, total: bool = False) -> "Summed":
        """Do ahead of the fit whatever depends only on the data and the law's bins.

        If only the `total` is wanted, constants may move from the rows to `offsets`.
        """
        compressed = compressed and isinstance(rows, Measured)
        axes = getattr(rows, "axes", ())
        if isinstance(law, Histogram) and all(getattr(a, "off", None) is None for a in axes):
            binned = Binned.of(rows, law)
            if not compressed:
                return cls(binned, [])
            if not any(axis.noisy for axis in axes):
                return cls._offset(binned, binned.by_bin())
            features, cost = rows.features(), law.size / 10
            if total and law.dimensions == 1 and features and len(features) <= 2:
                return cls._offset(binned, compress(binned.features(), rows.count, cost, law.size))
            return cls(binned, compress(features, rows.count, cost))
        if not compressed:
            return cls(rows, [])
        return cls(rows, compress(rows.features(), rows.count, rows.width(law, rows.resolution(0))))

    @classmethod
    def _offset(cls, binned: "Binned", subsets: list[Subset]) -> "Summed":
        constant = binned.log_scale + np.log(binned.weights.sum(axis=0) + 1e-300)
        kept = np.array([constant[rows] @ weight for rows, weight in subsets])
        return cls(binned, subsets, constant.sum() - kept)


class Binned(Rows):
    """Likelihoods already integrated over each bin of a histogram, as (bin, object)."""

    traced = ("weights", "log_scale")
    static = ("count",)

    def __init__(self, weights: Any, log_scale: Any) -> None:
        self.weights, self.log_scale, self.count = weights, log_scale, len(log_scale)

    @classmethod
    def of(cls, rows: Measured | Sampled, law: Histogram) -> "Binned":
        if rows.count * law.size > MAX_BINNED:
            raise ValueError(
                f"{rows.count:,} objects × {law.size:,} bins is over the limit of {MAX_BINNED:,}."
            )
        with jax.ensure_compile_time_eval():  # a program may hold the survey as a constant
            found = np.asarray(_bin(rows, law.even()))
        return cls(np.ascontiguousarray(found[:, 1:].T), found[:, 0] + np.log(law.size))

    def by_bin(self) -> list[Subset]:
        """Exact values in one bin have the same likelihood, but for a constant."""
        size, bins = len(self.weights), self.weights.argmax(axis=0)
        _, first, count = np.unique(bins, return_index=True, return_counts=True)
        padding = (0, size - len(first))
        subset = Subset(np.pad(first, padding, "edge"), np.pad(1.0 * count, padding))
        return [subset] * (LEVELS + 1) * (self.count > size)

    def features(self) -> list[np.ndarray]:
        """Return the mean of each object's bin number, and its spread beyond two adjacent bins."""
        place = np.arange(len(self.weights))
        mass, mean, square = np.vander(place, 3, True).T @ self.weights
        mean, square = mean / (mass + 1e-300), square / (mass + 1e-300)
        return [mean, np.sqrt(np.abs(square - mean**2 - mean % 1 * (1 - mean % 1)) + 0.25)]

    def log_integral(self, law: Law, level: int) -> Array:
        if not isinstance(law, Histogram) or law.size != len(self.weights):
            raise ValueError("This survey was prepared for a histogram with other bins.")
        return self.log_scale + safe_log(law.fractions @ self.weights)

    def exact_under(self, law: Law) -> bool:
        return True

    def take(self, index: Any) -> Any:
        return type(self)(pick(self.weights, index), pick(self.log_scale, index))


@jax.jit
def _bin(rows: Any, law: Histogram) -> Array:
    """Return each object's largest term, and its integral over each bin in units of that."""
    fine = Resolution(int(law.dimensions == 1), lean=law.dimensions > 1)

    def integrate(rows: Any) -> Array:
        if isinstance(rows, Sampled):
            x, terms = rows.x, rows.terms(law)
        else:
            rules, terms = rows.terms(law, fine)
            x, terms = [rule.x for rule in rules], terms + jnp.zeros(rows.count)
        top = terms.reshape(-1, rows.count).max(axis=0)
        index = np.arange(rows.count), jnp.broadcast_to(law.bin_of(x), terms.shape)
        sums = jnp.zeros((rows.count, law.size)).at[index].add(jnp.exp(terms - top))
        return jnp.column_stack([top, sums])

    width = len(rows.log_weight) if isinstance(rows, Sampled) else rows.width(law, fine)
    return rows.in_chunks(integrate, width + law.size)
