"""How far objects lie outside a population's bounds."""

from typing import Any

import numpy as np

from .counted import Counted
from .measurements import Known, Noisy
from .rows import Measured, Sampled


def outside(rows: Measured | Sampled, bounds: list[tuple[float, float]]) -> np.ndarray:
    """Return about how many errors each object is from the bounds; infinity if it cannot be in."""
    if isinstance(rows, Sampled):
        inside = np.all([(x >= a) & (x <= b) for x, (a, b) in zip(rows.x, bounds, strict=True)], 0)
        return np.where(inside.any(axis=0), 0.0, np.inf)
    distance = np.zeros(rows.count)
    for axis, ends in zip(rows.axes, bounds, strict=True):
        with np.errstate(all="ignore"):
            distance = np.fmax(distance, _distance(axis, np.array(ends)[:, None]))
    table: Any
    for table in rows.factors:
        # A grid point reaches as far as its neighbours.
        near = [
            (np.append(grid[1:], grid[-1]) > bounds[d][0])
            & (np.insert(grid[:-1], 0, grid[0]) < bounds[d][1])
            for grid, d in zip(table.grids, table.dimensions, strict=True)
        ]
        inside = np.all(np.meshgrid(*near, indexing="ij"), axis=0).ravel()
        distance[inside @ table.values == 0] = np.inf
    return distance


def _distance(axis: Any, ends: np.ndarray) -> Any:
    side = 0
    if isinstance(axis, Known):
        return np.where((axis.value < ends[0]) | (axis.value > ends[1]), np.inf, 0)
    if isinstance(axis, Noisy):
        offsets = np.log10(np.maximum(ends, 0) / axis.value) if axis.log else ends - axis.value
        (low, high), side = offsets / axis.err, axis.side
    elif isinstance(axis, Counted) and axis.off is None:
        low, high = 2 * (
            np.sqrt(axis.exposure * np.maximum(ends, 0) + axis.background) - np.sqrt(axis.value)
        )
    else:
        return 0.0
    return np.fmax(np.where(side > 0, 0, low), np.where(side < 0, 0, -high))
