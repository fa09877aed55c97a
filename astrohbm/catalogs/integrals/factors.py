"""Functions of all the true values that multiply an integrand: tables and efficiencies."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._math import safe_log
from ..._tree import Tree
from ...populations.quadrature import locate
from .measurements import pick


class Factor(Tree):
    """It is shared by all objects unless `take` says otherwise. `cells` are those of the rules."""

    def __call__(self, x: Sequence[Array], cells: Any = None) -> Array:
        raise NotImplementedError

    def log(self, x: Sequence[Array], cells: Any = None) -> Array:
        return safe_log(self(x, cells))

    def take(self, index: Any) -> Self:
        return self


class Function(Factor):
    static = ("function",)

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __call__(self, x: Sequence[Array], cells: Any = None) -> Array:
        try:
            return jnp.asarray(self.function(*x), float)
        except jax.errors.JAXTypeError as error:
            raise ValueError(
                "Write this efficiency with jax.numpy, or give it as a table."
            ) from error


class Table(Factor):
    """Values on a grid, flattened to (point, object) and interpolated linearly.

    `dimensions` are those of the catalog that `grids` span. Beyond them the end values hold. If the
    rules are `aligned` with the grids, they know the nodes' cells.
    """

    traced = ("grids", "values")
    static = ("dimensions", "aligned")

    def __init__(
        self, grids: list[Any], values: Any, dimensions: tuple[int, ...], aligned: bool = True
    ) -> None:
        self.aligned = aligned
        self.grids, self.values, self.dimensions = grids, values, dimensions

    def __call__(self, x: Sequence[Array], cells: Any = None) -> Any:
        objects = np.arange(self.values.shape[1])
        return sum(
            weight * jnp.asarray(self.values)[point, objects]
            for point, weight in self.corners(x, cells)
        )

    def corners(self, x: Sequence[Array], cells: Any) -> Iterator[tuple[Any, Any]]:
        """Yield the grid points around `x`, each with its weight."""
        sides = []
        for grid, dimension in zip(map(jnp.asarray, self.grids), self.dimensions, strict=True):
            cell = cells[dimension] if self.aligned else locate(grid, x[dimension])
            share = jnp.clip((x[dimension] - grid[cell]) / (grid[cell + 1] - grid[cell]), 0, 1)
            sides.append([(cell, 1 - share), (cell + 1, share)])
        for corner in itertools.product(*sides):
            point: Any = 0
            weight: Any = 1.0
            for grid, (index, share) in zip(self.grids, corner, strict=True):
                point, weight = point * len(grid) + index, weight * share
            yield point, weight

    def take(self, index: Any) -> Self:
        return type(self)(self.grids, pick(self.values, index), self.dimensions, self.aligned)


class Steps(Factor):
    """Values that are constant in the bins between `edges`, and zero outside them."""

    traced = ("edges", "values")

    def __init__(self, edges: list[Any], values: Any) -> None:
        self.edges, self.values = edges, values

    def __call__(self, x: Sequence[Array], cells: Any = None) -> Array:
        pairs = list(zip(self.edges, x, strict=True))
        value = jnp.asarray(self.values)[*(locate(row, at) for row, at in pairs)]
        for row, at in pairs:
            value = jnp.where((at >= row[0]) & (at <= row[-1]), value, 0.0)
        return value
