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
    offset: Any = np.zeros(())  # what the subsets leave out, whatever the parameters

    @classmethod
    def of(cls, rows: Any, law: Law | None, compressed: bool) -> "Summed":
        """Do ahead of the fit whatever depends only on the data and the law's bins."""
        compressed = compressed and isinstance(rows, Measured)
        axes = getattr(rows, "axes", ())
        if isinstance(law, Histogram) and all(getattr(a, "off", None) is None for a in axes):
            binned = Binned.of(rows, law)
            if compressed and not any(axis.noisy for axis in axes):
                return cls._by_bin(binned)
            subsets = compress(rows.features(), rows.count, law.size / 10) if compressed else []
            return cls(binned, subsets)
        if not compressed:
            return cls(rows, [])
        return cls(rows, compress(rows.features(), rows.count, rows.width(law, rows.resolution(0))))

    @classmethod
    def _by_bin(cls, binned: "Binned") -> "Summed":
        """Exact values in one bin have the same likelihood, but for a constant."""
        size, bins = len(binned.weights), binned.weights.argmax(axis=0)
        if binned.count <= size:
            return cls(binned, [])
        _, first, count = np.unique(bins, return_index=True, return_counts=True)
        padding = (0, size - len(first))
        subset = Subset(np.pad(first, padding, "edge"), np.pad(1.0 * count, padding))
        offset = binned.log_scale.sum() - binned.log_scale[first] @ count
        return cls(binned, [subset] * (LEVELS + 1), np.asarray(offset))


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
