"""Catalogs that hold a likelihood function for each object, and ways to combine them."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ...tables import Columns
from ..base import Catalog
from ..integrals.factors import Table
from ..integrals.rows import Measured, Rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Likelihoods(Catalog):
    """What the data say of each object's true values, whatever the population.

    `catalog[rows]` takes a slice, a mask or positions. To fit one, give it to `zoo.Population`
    or `zoo.PointProcess`, or wrap it in a `Survey` for your own program.
    """

    @property
    def labels(self) -> list[str]:
        """The name of each dimension."""
        return self.columns.labels["value"]

    @property
    def units(self) -> list[Any]:
        return self.columns.units["value"]

    @property
    def dimensions(self) -> int:
        return len(self.labels)

    @property
    def member_names(self) -> Sequence[str]:
        return ["value"] if self.dimensions == 1 else [f"value{i}" for i in range(self.dimensions)]

    def estimates(self) -> tuple[np.ndarray, np.ndarray]:
        """Return naive values and their errors, of shape (object, dimension); NaN if unknown."""
        raise NotImplementedError

    def kinds(self) -> np.ndarray:
        """Return a number per object. Those that share one can be integrated together."""
        return np.zeros(len(self), int)

    def rows(self) -> Rows:
        """Return the numerical form of a catalog whose objects are of one kind."""
        raise NotImplementedError

    def member_unit(self, name: str) -> Any:
        return dict(zip(self.member_names, self.units, strict=True)).get(name)

    def __getitem__(self, rows: Any) -> "Likelihoods":
        index = np.atleast_1d(np.arange(len(self))[rows])
        if not index.size:
            raise ValueError("That slice of the catalog has no rows.")
        new = self._take(index)
        new.columns.rename(self.columns.names())
        return new

    def _take(self, index: np.ndarray) -> "Likelihoods":
        arguments = self.arguments().items()
        return type(self)(**{k: v[index] if np.ndim(v) else v for k, v in arguments})

    def plot(self, ax: "Axes | None" = None, *, dimension: int = 0, most: int = 12) -> "Figure":
        """Draw the likelihoods of the first `most` objects, each scaled to a peak of 1."""
        from .plot import plot

        return plot(self, ax, dimension, most)

    def write(
        self, path: str | os.PathLike[str], *, objects: Any = None, overwrite: bool = False
    ) -> None:
        """Write a FITS file for `catalogs.read`. `objects` is a table of names or other columns."""
        from .fits import write

        write(self, path, objects, overwrite)

    def __repr__(self) -> str:
        return f"{type(self).__name__} catalog of {len(self):,} objects: {', '.join(self.labels)}"


class Combined(Likelihoods):
    parts: list[Likelihoods]

    def _set_parts(self, parts: Sequence[Likelihoods]) -> None:
        listed = isinstance(parts, list | tuple) and len(parts)
        if not listed or not all(isinstance(part, Likelihoods) for part in parts):
            raise TypeError(f"{type(self).__name__} takes a list of likelihood catalogs.")
        self.parts, self.columns = list(parts), Columns()

    def arguments(self) -> dict[str, Any]:
        return {"parts": self.parts}


class Joint(Combined):
    """The same objects, with each catalog giving further, independently measured, dimensions."""

    def __init__(self, parts: Sequence[Likelihoods]) -> None:
        self._set_parts(parts)
        given = [len(part) + len(part.columns.dropped) for part in parts]
        if len(set(given)) > 1:
            raise ValueError(f"Joint catalogs must have the same number of rows; got {given}.")
        if any(not isinstance(part[0].rows(), Measured) for part in parts):
            raise ValueError("Samples cannot be joined; give the other values as columns of them.")
        # A row that one part dropped leaves them all.
        columns = self.columns
        columns.dropped = np.unique(np.concatenate([part.columns.dropped for part in parts]))
        columns.notes = [note for part in parts for note in part.columns.notes]
        columns.length = given[0] - len(columns.dropped)
        if columns.dropped.size:
            self.parts = [part[np.isin(part.columns.rows, columns.rows)] for part in parts]
        self.observed = np.column_stack([part.observed for part in self.parts])
        self.observed = self.observed[:, 0] if self.observed.shape[1] == 1 else self.observed

    @property
    def labels(self) -> list[str]:
        return [label for part in self.parts for label in part.labels]

    @property
    def units(self) -> list[Any]:
        return [unit for part in self.parts for unit in part.units]

    def estimates(self) -> tuple[np.ndarray, np.ndarray]:
        values, errors = zip(*(part.estimates() for part in self.parts), strict=True)
        return np.hstack(values), np.hstack(errors)

    def kinds(self) -> np.ndarray:
        kinds = [part.kinds() for part in self.parts]
        return np.ravel_multi_index(kinds, [kind.max() + 1 for kind in kinds])

    def rows(self) -> Measured:
        axes: list[Any] = []
        factors: list[Table] = []
        pulls: list[Any] = []
        part: Any
        for part in (part.rows() for part in self.parts):
            before = len(axes)
            factors += [
                Table(t.grids, t.values, tuple(before + d for d in t.dimensions))
                for t in part.factors
            ]
            own = part.pulls or [[None] * i for i in range(len(part.axes))]
            axes, pulls = axes + part.axes, pulls + [[None] * before + row for row in own]
        coupled = any(pull is not None for row in pulls for pull in row)
        return Measured(len(self), axes, factors, pulls if coupled else None)

    def _take(self, index: np.ndarray) -> Self:
        return type(self)([part[index] for part in self.parts])


class Mixed(Combined):
    """Catalogs of any kinds as one, with their objects end to end.

    `order`, if given, says which of those objects stands in each row.
    """

    def __init__(self, parts: Sequence[Likelihoods], order: Any = None) -> None:
        self._set_parts(parts)
        columns, sizes = self.columns, [len(part) for part in parts]
        columns.labels["value"], columns.units["value"] = parts[0].labels, require_alike(parts)
        columns.length = sum(sizes)
        self.order = np.arange(columns.length) if order is None else np.asarray(order, int)
        if not np.array_equal(np.sort(self.order), np.arange(columns.length)):
            raise ValueError(f"order must list each of the {columns.length:,} objects once.")
        self._which = np.repeat(np.arange(len(parts)), sizes)[self.order]
        self._place = np.concatenate([np.arange(size) for size in sizes])[self.order]
        columns.notes = [
            f"Part {i}: {note}" for i, p in enumerate(parts) for note in p.columns.notes
        ]
        if order is None:
            starts = np.cumsum([0, *(len(part) + len(part.columns.dropped) for part in parts)])
            columns.dropped = np.concatenate(
                [p.columns.dropped + s for p, s in zip(parts, starts, strict=False)]
            )
        observed = [part.observed.reshape(len(part), -1) for part in parts]
        width = max(block.shape[1] for block in observed)
        padded = np.vstack(
            [np.pad(block, [(0, 0), (0, width - block.shape[1])]) for block in observed]
        )
        self.observed = padded[self.order, 0] if width == 1 else padded[self.order]

    def estimates(self) -> tuple[np.ndarray, np.ndarray]:
        values, errors = zip(*(part.estimates() for part in self.parts), strict=True)
        return np.vstack(values)[self.order], np.vstack(errors)[self.order]

    def kinds(self) -> np.ndarray:
        own = np.concatenate([part.kinds() for part in self.parts])[self.order]
        return own * len(self.parts) + self._which

    def rows(self) -> Rows:
        return self.parts[self._which[0]][self._place].rows()

    def arguments(self) -> dict[str, Any]:
        return {"parts": self.parts, "order": self.order}

    def _take(self, index: np.ndarray) -> Likelihoods:
        which, place = self._which[index], self._place[index]
        parts = [self.parts[i][place[which == i]] for i in np.unique(which)]
        order = np.argsort(np.argsort(which, kind="stable"))
        return parts[0] if len(parts) == 1 else Mixed(parts, order)


def require_alike(catalogs: Sequence[Likelihoods]) -> list[Any]:
    """Return the units of catalogs that describe one population."""
    if len({catalog.dimensions for catalog in catalogs}) > 1:
        raise ValueError("Catalogs of one population must have the same number of dimensions.")
    units = []
    for found in zip(*(catalog.units for catalog in catalogs), strict=True):
        first, *others = [unit for unit in found if unit is not None] or [None]
        for other in others:
            if other != first:
                raise ValueError(f"One catalog is in {first} and another in {other}. Convert one.")
        units.append(first)
    return units
