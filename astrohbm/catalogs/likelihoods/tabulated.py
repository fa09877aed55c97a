"""Catalogs of likelihoods or posteriors that were worked out elsewhere: grids and samples."""

import math
from typing import Any, Self

import numpy as np

from ..._math import LOG_ZERO
from ...populations.law import MAX_DIMENSIONS
from ...tables import Columns
from ...tables.densities import density_at
from ...tables.values import as_float, look_up
from ..integrals.factors import Table
from ..integrals.measurements import Lattice
from ..integrals.rows import Measured, Sampled
from .base import Likelihoods

MAX_NUMBERS = 2**28
NO_PRIOR = (
    'State the prior behind the {}: prior="flat" (also for likelihoods), a distribution, a '
    "function, or its density at each point. It is divided out."
)


class Tabulation(Likelihoods):
    """Its `observed` values are the objects' means, which only stand in for the data."""

    def estimates(self) -> tuple[np.ndarray, np.ndarray]:
        return self.observed.reshape(len(self), -1), self._sd

    def _name(self, columns: list[Any], names: Any) -> None:
        """Take each dimension's label and unit from a column of it."""
        default = [getattr(column, "name", None) for column in columns]
        default = [n or "value" + str(i) * (len(columns) > 1) for i, n in enumerate(default)]
        labels = default if names is None else [names] if isinstance(names, str) else list(names)
        if len(labels) != len(columns):
            raise ValueError(f"names has {len(labels)} entries for {len(columns)} dimensions.")
        self.columns.labels["value"] = [str(label) for label in labels]
        self.columns.units["value"] = [getattr(c, "unit", None) or None for c in columns]

    def _summarise(self, mean: np.ndarray, sd: np.ndarray) -> None:
        self.observed, self._sd = mean[:, 0] if mean.shape[1] == 1 else mean, sd


class Grid(Tabulation):
    """Likelihoods or posteriors on a grid: linear between its points, and zero beyond them.

    Parameters
    ----------
    grid : array, or one array per dimension
    values : array, shape (object, point, ...), or the name of such a column
        They need not be normalised.
    prior : "flat", distribution, function or array
        The prior of posteriors, to be divided out. An array holds it at each point, for all
        objects or for each. Likelihoods take "flat".
    names : str or list of str, optional
        Labels for the dimensions.
    data, missing
        As for `Exact`.
    """

    def __init__(
        self,
        grid: Any,
        values: Any,
        *,
        prior: Any = None,
        names: Any = None,
        data: Any = None,
        missing: str | None = None,
    ) -> None:
        self.columns = columns = Columns(data, missing)
        axes = (
            list(grid)
            if isinstance(grid, list | tuple) and len(grid) and np.ndim(grid[0])
            else [grid]
        )
        self._name(axes, names)
        self.grids = [as_float(axis, "grid") for axis in axes]
        if any(
            g.ndim != 1 or len(g) < 2 or not np.all(np.diff(g) > 0) or np.isinf(g).any()
            for g in self.grids
        ):
            raise ValueError("grid must be finite and increasing, with at least two points.")
        shape = tuple(map(len, self.grids))
        values = as_float(_limited(_column(values, data)), "values")
        if (
            values.shape[-len(shape) :] != shape
            or values.ndim > len(shape) + 1
            or len(shape) > MAX_DIMENSIONS
        ):
            raise ValueError(
                f"values has shape {values.shape}; it needs {('object', *shape)}, in at most "
                f"{MAX_DIMENSIONS} dimensions."
            )
        values = values.reshape(-1, math.prod(shape))
        points = np.stack(np.meshgrid(*self.grids, indexing="ij"), axis=-1).reshape(-1, len(shape))
        density = as_float(_prior(prior, points, data, "grids"), "prior")
        if density.shape not in ((), shape, (len(points),), (len(values), *shape)):
            raise ValueError(f"prior has shape {density.shape}; it needs a value for each point.")
        density = density.reshape(-1, min(density.size, len(points)))

        columns.add("values", values.min(axis=1))
        columns.require("values", ~(columns["values"] < 0), "must not be negative (or logarithms)")
        columns.require(
            "values",
            np.isfinite(values).all(axis=1) & values.any(axis=1),
            "must be finite, and not all zero",
            show=False,
        )
        allowed = ((density > 0) | ((density == 0) & (values == 0))).all(axis=1)
        columns.require(
            "values", allowed, "must be zero wherever the prior is not positive", show=False
        )
        columns.finish()
        self.values = np.divide(values, density, out=np.zeros_like(values), where=density > 0)
        self.values = self.values[columns.rows] if columns.dropped.size else self.values

        volume = np.prod(np.meshgrid(*map(np.gradient, self.grids), indexing="ij"), axis=0).reshape(
            -1, 1
        )
        offsets, total = points - points.mean(axis=0), self.values @ volume
        mean, square = (self.values @ (volume * offsets**power) / total for power in (1, 2))
        self._summarise(mean + points.mean(axis=0), np.sqrt(np.maximum(square - mean**2, 0)))

    def arguments(self) -> dict[str, Any]:
        values = self.values.reshape(-1, *map(len, self.grids))
        return {"grid": self.grids, "values": values, "prior": "flat"}

    def rows(self) -> Measured:
        table = Table(
            self.grids, np.ascontiguousarray(self.values.T), tuple(range(self.dimensions))
        )
        return Measured(len(self), [Lattice(grid) for grid in self.grids], [table])

    def _take(self, index: np.ndarray) -> Self:
        given = self.arguments()
        return type(self)(**given | {"values": given["values"][index]})


class Samples(Tabulation):
    """Draws from each object's posterior, in any number of dimensions.

    Parameters
    ----------
    samples : list of arrays or tables, or an array with the objects first
        Each object's are (sample,) or (sample, dimension). Their numbers may differ.
    prior : "flat", distribution, function, list of arrays, or column name
        The prior under which they were drawn, or its density at each sample.
    names : str or list of str, optional
        Labels for the dimensions. For tables, the columns to use.
    lengths : array of int, optional
        `samples` and `prior` instead hold all objects' draws end to end, this many for each.
    data, missing
        As for `Exact`.
    """

    def __init__(
        self,
        samples: Any,
        *,
        prior: Any = None,
        names: Any = None,
        lengths: Any = None,
        data: Any = None,
        missing: str | None = None,
    ) -> None:
        self.columns = columns = Columns(data, missing)
        samples = _limited(_column(samples, data))
        samples = [samples] if lengths is not None else list(samples)
        if not samples:
            raise ValueError("samples has no objects.")
        if hasattr(samples[0], "keys") and isinstance(prior, str) and prior.lower() != "flat":
            prior = [look_up(table, prior) for table in samples]
        arrays = self._read(samples, names)
        self.samples = _limited(np.concatenate(arrays))
        self.lengths = np.array([len(a) for a in arrays] if lengths is None else lengths, int)
        if self.lengths.sum() != len(self.samples) or self.lengths.min() < 2:
            raise ValueError(
                "Each object needs at least two samples, and lengths must sum to them all."
            )
        density = _prior(prior, self.samples, data, "samples")
        if isinstance(density, list | tuple) or getattr(density, "dtype", None) == np.dtype(object):
            density = [as_float(part, "prior").ravel() for part in density]
            matched = lengths is not None or list(map(len, density)) == self.lengths.tolist()
            density = np.concatenate(density) if matched else np.zeros(0)
        density = as_float(density, "prior")
        aligned = density.ndim < 2 or len(density) in (len(self.lengths), len(self.samples))
        density = density.ravel()
        if not aligned or density.size not in (1, len(self.samples)):
            raise ValueError("prior needs one density for each sample of each object.")
        self.density = np.broadcast_to(density, len(self.samples))

        starts = np.cumsum(self.lengths) - self.lengths
        columns.add("samples", np.maximum.reduceat(np.abs(self.samples).max(axis=1), starts))
        columns.add("prior", np.minimum.reduceat(self.density, starts))
        columns.require("prior", columns["prior"] > 0, "must be a positive density at every sample")
        columns.finish()
        if columns.dropped.size:
            self.samples, self.density, self.lengths = self._subset(columns.rows)
            starts = np.cumsum(self.lengths) - self.lengths
        mean = np.add.reduceat(self.samples, starts) / self.lengths[:, None]
        squares = (self.samples - np.repeat(mean, self.lengths, axis=0)) ** 2
        self._summarise(mean, np.sqrt(np.add.reduceat(squares, starts) / self.lengths[:, None]))

    def arguments(self) -> dict[str, Any]:
        return {"samples": self.samples, "prior": self.density, "lengths": self.lengths}

    def kinds(self) -> np.ndarray:
        # Objects are padded to a common length, which must not multiply the memory.
        if self.lengths.max() < 3 * self.lengths.mean():
            return super().kinds()
        return (np.log(self.lengths.max() / self.lengths) / np.log(4)).astype(int)

    def rows(self) -> Sampled:
        longest = self.lengths.max()
        step = 1 if self.lengths.min() == longest else 2 ** max(0, int(np.log2(longest)) - 3)
        place = np.arange(math.ceil(longest / step) * step)[:, None]
        index = np.cumsum(self.lengths) - self.lengths + np.minimum(place, self.lengths - 1)
        log_weight = np.where(
            place < self.lengths, -np.log(self.density[index] * self.lengths), LOG_ZERO
        )
        x = [column[index] for column in self.samples.T]
        order = [np.argsort(column.T).T.astype(np.int32, order="C") for column in x]
        return Sampled(x, log_weight, 1.0 * self.lengths, order)

    def _read(self, samples: list[Any], names: Any) -> list[np.ndarray]:
        """Return each object's draws as (sample, dimension), in the first object's units."""
        arrays: list[np.ndarray] = []
        for draws in samples:
            if hasattr(draws, "keys"):
                if names is None:
                    raise ValueError("For tables of samples, give the columns to use as names=.")
                found = [look_up(draws, n) for n in ([names] if isinstance(names, str) else names)]
            elif np.ndim(draws) in (1, 2):
                found = [draws] if np.ndim(draws) == 1 else list(np.asanyarray(draws).T)
            else:
                raise ValueError("samples needs an array of draws for each object.")
            if not arrays:
                self._name(found, names)
            if len(found) != self.dimensions:
                raise ValueError("Every object's samples must have the same number of dimensions.")
            pairs = zip(found, self.units, strict=True)
            found = [c.to(unit) if unit and getattr(c, "unit", None) else c for c, unit in pairs]
            arrays.append(np.column_stack([as_float(column, "samples") for column in found]))
        return arrays

    def _subset(self, index: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        lengths = self.lengths[index]
        shift = np.cumsum(self.lengths)[index] - np.cumsum(lengths)
        kept = np.arange(lengths.sum()) + np.repeat(shift, lengths)
        return self.samples[kept], self.density[kept], lengths

    def _take(self, index: np.ndarray) -> Self:
        samples, prior, lengths = self._subset(index)
        return type(self)(samples, prior=prior, lengths=lengths)


def _column(value: Any, data: Any) -> Any:
    return look_up(data, value) if isinstance(value, str) else value


def _limited(array: Any) -> Any:
    if getattr(array, "size", 0) > MAX_NUMBERS:
        raise ValueError(
            f"{array.size:,} tabulated values are over the limit of {MAX_NUMBERS:,}. Use fewer "
            "points or samples per object."
        )
    return array


def _prior(prior: Any, points: np.ndarray, data: Any, kind: str) -> Any:
    if isinstance(prior, str) and prior.lower() == "flat":
        return 1.0
    if prior is None or (isinstance(prior, str) and data is None):
        raise ValueError(NO_PRIOR.format(kind))
    return density_at(_column(prior, data), points[:, 0] if points.shape[1] == 1 else points)
