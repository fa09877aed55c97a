"""A catalog's objects, divided into parts of one kind each."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..._tree import Tree
from ...populations.law import MAX_DIMENSIONS
from ..integrals.rows import Measured
from ..likelihoods.base import Likelihoods


class Parts(Tree):
    """`places` are each part's rows in the catalog, and `order` undoes that; None for one part."""

    traced = ("rows", "places", "order")

    def __init__(self, rows: list[Any], places: Any = None, order: Any = None) -> None:
        self.rows, self.places, self.order = rows, places, order

    @classmethod
    def of(cls, catalog: Likelihoods | None) -> "Parts":
        if catalog is None:
            return cls([])
        kinds = catalog.kinds()
        if kinds.min() == kinds.max():
            parts = cls([catalog.rows()])
        else:
            places = [np.flatnonzero(kinds == kind) for kind in np.unique(kinds)]
            order = np.argsort(np.concatenate(places))
            parts = cls([catalog[rows].rows() for rows in places], places, order)
        if any(sum(axis.noisy for axis in getattr(r, "axes", ())) > MAX_DIMENSIONS for r in parts):
            raise ValueError(f"Beyond {MAX_DIMENSIONS} noisy dimensions, use catalogs.Samples.")
        return parts

    def __iter__(self) -> Iterator[Any]:
        return iter(self.rows)

    @property
    def measured(self) -> bool:
        """Whether all are measurements with a known noise, as grids and samples are not."""
        return all(isinstance(rows, Measured) and not rows.factors for rows in self)

    @property
    def exact(self) -> bool:
        return self.measured and not any(axis.noisy for rows in self for axis in rows.axes)

    def axes(self, dimension: int) -> list[Any]:
        """Return each part's measurement along one dimension, or None for samples."""
        return [rows.axes[dimension] if isinstance(rows, Measured) else None for rows in self]

    def split(self, array: Any) -> list[Any]:
        """Return each part's share of an array with a row per object."""
        return [array] if self.places is None else [array[place] for place in self.places]

    def join(self, arrays: list[Any]) -> Any:
        """Undo `split`, for arrays that have the objects last. Scalars are broadcast."""
        xp = jnp if any(isinstance(a, jax.Array) for a in (*arrays, self.order)) else np
        pairs = zip(arrays, self, strict=True)
        full = [xp.broadcast_to(a, (*np.shape(a)[:-1], rows.count)) for a, rows in pairs]
        return full[0] if self.order is None else xp.concatenate(full, axis=-1)[..., self.order]

    def at(self, observed: Any) -> "Parts":
        """Return the likelihoods of other measurements."""
        if not self.measured:
            return self
        pairs = zip(self, self.split(observed.reshape(len(observed), -1)), strict=True)
        return Parts([rows.at(list(own.T)) for rows, own in pairs], self.places, self.order)
