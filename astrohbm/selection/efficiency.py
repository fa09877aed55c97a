"""The chance of detection as a function of the true values."""

import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from ..tables import Columns, unknown
from ..tables.values import as_float

POINTS = 1024  # in the table that stands for a function
ROUNDING = 1e-6


class Efficiency:
    """P(detected | true values), as a function or a table.

    Parameters
    ----------
    table : callable, or a pair (grid, efficiency)
        A function takes one array per dimension; beyond one dimension, write it with
        `jax.numpy`. `grid` is an array, or one per dimension, and `efficiency` is interpolated
        linearly on it. If it has one entry fewer along each axis, `grid` holds bin edges, and
        the efficiency is constant in each bin and zero outside them. A table of two columns is
        taken as such a pair.
    efficiency : array, optional
        The second of the pair, if `table` is the grid alone.
    widths : array, shape (tile,) or (tile, dimension), optional
        The grid is instead a list of tiles' centres, and the efficiency is zero between tiles.
    err : float, optional
        The function or table is instead a completeness in the *measured* value, of one dimension.
        It is averaged here over Gaussian noise of this size, and must be smooth on a tenth of it.
    on : {"measured", "true"}
        What detection depends on. For "measured", the usual case, the efficiency is the average
        over the noise, and does not enter each object's integral. "true" is for a step that
        does not look at these data, such as a transit's geometry.
    """

    def __init__(
        self,
        table: Any,
        efficiency: Any = None,
        *,
        widths: Any = None,
        err: Any = None,
        on: str = "measured",
    ) -> None:
        if on not in ("measured", "true"):
            raise ValueError(unknown("on= option", on, ["measured", "true"]))
        self.on, self.widths = on, None
        self.function: Callable[..., Any] | None = None
        self.units: list[Any] = []
        if err is not None:
            self.function = _averaged(Efficiency(table, efficiency, widths=widths), err)
            return
        if callable(table) and efficiency is None:
            self.function = table
            return
        grid, efficiency = _pair(table) if efficiency is None else (table, efficiency)
        self.values = _probabilities(efficiency)
        several = isinstance(grid, list | tuple) and len(grid) and np.ndim(grid[0])
        if widths is not None:
            columns = Columns()
            columns.add("centres", np.stack(grid, axis=-1) if several else grid, ndim=2)
            columns.add("widths", widths, ndim=2, like="centres", kind="difference")
            columns.add("efficiency", self.values)
            columns.require("widths", columns["widths"] > 0, "must be positive", droppable=False)
            self.grids = list(columns["centres"].reshape(columns.length, -1).T)
            self.widths = list(np.broadcast_to(columns["widths"].T, np.shape(self.grids)))
            self.units = columns.units["centres"]
            return
        axes = list(grid) if several else [grid]
        self.units = [getattr(axis, "unit", None) or None for axis in axes]
        self.grids = [as_float(axis, "grid") for axis in axes]
        for dimension, axis in enumerate(self.grids):
            if (
                axis.ndim == 1
                and len(axis) > 1
                and axis[0] > axis[-1]
                and dimension < self.values.ndim
            ):
                self.grids[dimension], self.values = axis[::-1], np.flip(self.values, dimension)
        if any(g.ndim != 1 or len(g) < 2 or not np.all(np.diff(g) > 0) for g in self.grids):
            raise ValueError("An efficiency's grid must be sorted, with no blanks or repeats.")
        points = tuple(map(len, self.grids))
        if self.values.shape not in (points, tuple(size - 1 for size in points)):
            raise ValueError(
                f"efficiency has shape {self.values.shape}, but its grid has {points}."
            )

    @property
    def binned(self) -> bool:
        """Whether it is constant within bins or tiles."""
        return self.function is None and (
            self.widths is not None or len(self.values) < len(self.grids[0])
        )

    def tabulated(self, points: np.ndarray) -> "Efficiency":
        """Return a function of one value as a table, which starts from `points` and is refined."""
        assert self.function is not None
        with np.errstate(all="ignore"):
            found = _probabilities(self.function(points) + 0 * points)
            # Arrays keep one size, so that a function in JAX compiles its steps only once.
            for _ in range(48):
                if len(points) >= POINTS:
                    break
                middle = (points[1:] + points[:-1]) / 2
                there = _probabilities(self.function(np.resize(middle, POINTS)) + np.zeros(POINTS))
                there = there[: len(middle)]
                # A steep law multiplies the faint tail, so its relative error counts too.
                miss = np.abs(there - (found[1:] + found[:-1]) / 2) / (
                    there + 1e-3 * found.max() + 1e-300
                )
                miss[(middle <= points[:-1]) | (middle >= points[1:])] = -1
                worst = np.sort(np.argsort(-miss)[: min(24, POINTS - len(points))])
                points = np.insert(points, worst + 1, middle[worst])
                found = np.insert(found, worst + 1, there[worst])
        return Efficiency(points, found, on=self.on)

    def arguments(self) -> dict[str, Any]:
        if self.function is not None:
            return {"table": self.function, "on": self.on}
        widths = None if self.widths is None else np.stack(self.widths, axis=-1).squeeze()
        return {"table": self.grids, "efficiency": self.values, "widths": widths, "on": self.on}


def _averaged(completeness: Efficiency, err: Any) -> Callable[[Any], Any]:
    """Return the chance of detection at a true value, from that at a measured one."""
    function = completeness.function
    plain = (
        isinstance(err, numbers.Real) and 0 <= float(err) < np.inf and not any(completeness.units)
    )
    if not plain or (function is None and (completeness.binned or len(completeness.grids) > 1)):
        raise ValueError(
            "err= is one plain number in the catalog's units, for a function or an interpolated "
            "table of one value, without units."
        )
    z = np.linspace(-6, 6, 241)

    def average(x: np.ndarray) -> np.ndarray:
        measured = x[:, None] + err * z
        found = (
            function(measured)
            if function
            else np.interp(measured, completeness.grids[0], completeness.values)
        )
        return np.average(found, axis=1, weights=np.exp(-(z**2) / 2))

    return average


def _pair(table: Any) -> tuple[Any, Any]:
    """Split a pair, or a table of two columns, into its grid and efficiency."""
    if hasattr(table, "keys"):
        table = [table[name] for name in table.keys()]  # noqa: SIM118  (a Table iterates by row)
    elif isinstance(table, np.ndarray) and table.ndim == 2:
        table = list(table.T if table.shape[1] == 2 else table)
    if not isinstance(table, list | tuple) or len(table) != 2:
        raise TypeError(
            "Efficiency takes a function, a pair (grid, efficiency), or a table of those columns."
        )
    return table[0], table[1]


def _probabilities(efficiency: Any) -> np.ndarray:
    values = as_float(efficiency, "efficiency")
    if str(getattr(efficiency, "unit", "")) == "%":
        values = values / 100
    valid = (values >= -ROUNDING) & (values <= 1 + ROUNDING)
    if not valid.all():
        raise ValueError(
            f"An efficiency must lie between 0 and 1, but one is {values[~valid].flat[0]:g}. "
            "Divide percentages by 100, and give any area or time as exposure=."
        )
    return np.clip(values, 0, 1)
