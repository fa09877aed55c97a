"""A law that is constant within bins."""

import copy
import functools
import math
from collections.abc import Sequence
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.nn import softmax

from ..tables import unknown
from ..tables.units import convert
from .law import MAX_DIMENSIONS, Default, Extent, Law, require_shares
from .quadrature import Axis, locate

PRIORS = ("dirichlet", "smooth", "decreasing", "increasing")
MAX_BINS = 2500


class Histogram(Law):
    """`fractions` of the population in fixed bins; with several dimensions, the last runs fastest.

    Parameters
    ----------
    edges : array, or one array per dimension
    prior : {"dirichlet", "smooth", "decreasing", "increasing"}
        Every set of fractions is equally likely; or the log density is a slope plus a smooth
        random curve, whose `roughness` is learned; or the density only falls, or only rises.
    log : bool, or one per dimension
        The density within a bin is constant per unit of ln x, not of x.
    fractions : array, optional
        Their values, for use inside a NumPyro program.
    """

    pytree_data_fields = ("values", "edges")
    pytree_aux_fields = ("prior", "log")
    like_values, vectors, normalised = (), None, True

    def __init__(
        self, edges: Any, *, prior: str = "dirichlet", log: Any = False, fractions: Any = None
    ) -> None:
        if prior not in PRIORS:
            raise ValueError(unknown("prior= option", prior, PRIORS))
        several = isinstance(edges, list | tuple) and len(edges) and np.ndim(edges[0])
        self.edges = [self._checked("edges", e) for e in (edges if several else [edges])]
        self.prior, self.log = (
            prior,
            tuple(np.broadcast_to(log, len(self.edges)).astype(bool).tolist()),
        )
        for row, log in zip(self.edges, self.log, strict=True):
            row = np.asarray(row)
            if row.ndim != 1 or len(row) < 2 or not np.all(np.diff(row) > 0) or np.isinf(row).any():
                raise ValueError("edges must be finite and increasing, with at least two values.")
            if log and row[0] <= 0:
                raise ValueError("With log=True, edges must be positive.")
        if not 2 <= self.size <= MAX_BINS or len(self.edges) > MAX_DIMENSIONS:
            raise ValueError(
                f"A histogram needs 2 to {MAX_BINS:,} bins, in at most {MAX_DIMENSIONS} dimensions."
            )
        if prior.endswith("creasing") and len(self.edges) > 1:
            raise ValueError("A monotone histogram has one dimension.")
        values = {"fractions": fractions}
        if fractions is None and prior != "dirichlet":
            values = dict.fromkeys(
                ("roughness", "_slope", "_modes") if prior == "smooth" else ("_steps",)
            )
        super().__init__(values, len(self.edges))
        require_shares("fractions", self.fixed("fractions"), self.size)

    @property
    def bins(self) -> tuple[int, ...]:
        return tuple(len(row) - 1 for row in self.edges)

    @property
    def size(self) -> int:
        return math.prod(self.bins)

    @property
    def fractions(self) -> Array:
        values = self.values
        if "fractions" in values:
            return jnp.ravel(values["fractions"])
        volumes = self._volumes()
        if self.prior == "smooth":
            slopes, modes, _ = _basis(self.bins)
            return softmax(jnp.log(volumes) + slopes @ values["_slope"] + modes @ values["_modes"])
        # Any falling density is a mixture of uniform ones that start at the first edge.
        order = slice(None, None, 1 if self.prior == "decreasing" else -1)
        heights = values["_steps"] / jnp.cumsum(volumes[order])
        return jnp.cumsum(heights[::-1])[::-1][order] * volumes

    def bin_of(self, x: Sequence[Array]) -> Array:
        """Return the flat index of each value's bin. The last edge is in the last bin."""
        index: Any = 0
        for row, values in zip(self.edges, x, strict=True):
            index = index * (len(row) - 1) + locate(row, values)
        return index

    def log_shape(self, x: Sequence[Array]) -> Array:
        heights = jnp.log(jnp.maximum(self.fractions, 1e-300) / self._volumes())
        return heights[self.bin_of(x)] - sum(
            jnp.log(v) for v, log in zip(x, self.log, strict=True) if log
        )

    def axis(self, dimension: int, previous: Sequence[Array]) -> Axis:
        row, log = self.edges[dimension], self.log[dimension]
        return Axis(jnp.log(row) if log else row, row[0], row[-1], log, jumps=True)

    def bounds(self) -> list[tuple[float, float]]:
        return [(row[0], row[-1]) for row in self.edges]

    def derived(self) -> dict[str, Any]:
        return {} if "fractions" in self.values else {"fractions": self.fractions}

    def defaults(self, extents: Sequence[Extent]) -> dict[str, Default]:
        absolute, size = {"absolute": True}, self.size
        if self.prior != "smooth":
            even = Default("Dirichlet", (np.ones(size),), absolute, shape=(size,))
            return {"fractions": even, "_steps": even}
        hidden = absolute | {"nuisance": True}
        spectrum = _basis(self.bins)[2]
        return {
            "roughness": Default("LogNormal", (0.5, 1), hidden, low=0),
            "_slope": Default("StudentT", (3, 0, 5), hidden, shape=(self.dimensions,)),
            "_modes": Default(
                "Normal", (0, spectrum), hidden | {"per": "roughness"}, shape=(size - 1,)
            ),
        }

    def in_units(self, units: Sequence[Any]) -> Self:
        new = copy.copy(self)
        new.edges = [
            np.asarray(convert(np.asarray(row), getattr(row, "unit", None), unit, "edges", False))
            for row, unit in zip(self.edges, units, strict=True)
        ]
        return new

    def even(self) -> Self:
        """Return the same bins with equal fractions."""
        new = copy.copy(self)
        new.values = {"fractions": np.full(self.size, 1 / self.size)}
        return new

    def arguments(self) -> dict[str, Any]:
        options = {"prior": self.prior, "log": self.log, "fractions": self.values.get("fractions")}
        return {"edges": self.edges, **options}

    def _volumes(self) -> Array:
        widths = [jnp.diff(self.axis(d, []).knots) for d in range(self.dimensions)]
        return functools.reduce(lambda a, b: jnp.outer(a, b).ravel(), widths)


@functools.cache
def _basis(bins: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return slopes across the bins, cosine modes over them, and the modes' prior scales.

    A scale that falls as the wavenumber squared makes second differences white noise.
    """
    places = np.array(np.meshgrid(*((np.arange(n) + 0.5) / n for n in bins), indexing="ij"))
    places = places.reshape(len(bins), -1)
    waves = np.array(np.meshgrid(*map(np.arange, bins), indexing="ij")).reshape(len(bins), -1)[
        :, 1:
    ]
    modes = np.cos(np.pi * places[:, :, None] * waves[:, None, :]).prod(axis=0)
    return places.T - 0.5, modes, 1 / (waves**2).sum(axis=0)
