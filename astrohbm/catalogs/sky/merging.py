"""A short table that stands for the thousands of candidates in each large error circle.

Like pairs of one source are replaced by two, with the same total weight and the same mean and
variance of squared separation. The cells shrink until the error is small at the expected errors;
`fit` measures it again across the posterior, and returns to every pair if it must.
"""

import numpy as np

from .counterparts import pair_density
from .search import Pilot

LEAST_PAIRS = 20_000
LEAST_PER_SOURCE = 60
RELATIVE = "square", "shear", "first", "second"
CELLS = 0.5, 0.3, 0.18, 0.1  # roughly in sd of the separation
SCALES = 0.7, 1.0, 1.4  # times the expected errors, at which the result is checked
TOLERANCE = 0.01  # of the total ln L, in units of its scatter between skies if that is over 1


def merged(pairs: dict[str, np.ndarray], pilot: Pilot) -> dict[str, np.ndarray] | None:
    """Return a table with the same sums for each `slot`, or None if none is much shorter."""
    slot = pairs["slot"]
    if len(slot) < LEAST_PAIRS or len(slot) < LEAST_PER_SOURCE * (slot[-1] + 1):
        return None

    def log_likelihoods(table: dict[str, np.ndarray]) -> np.ndarray:
        share, found = 1 / (1 + pairs["kind"].max()), []
        for scale in SCALES:
            density = pair_density(table, scale * pilot.scale, scale * pilot.floor, xp=np)
            total = np.bincount(table["slot"], share * table["weight"] * density, slot[-1] + 1)
            found.append(np.log(0.1 + 0.9 * total))
        return np.array(found)

    exact = None
    for cell in CELLS:
        table = _in_cells(pairs, pilot, cell)
        if 2 * len(table["slot"]) > len(slot):
            break
        exact = log_likelihoods(pairs) if exact is None else exact
        error = log_likelihoods(table) - exact
        allowed = TOLERANCE * np.maximum(np.linalg.norm(exact, axis=1), 1)
        if np.all(np.abs(error.sum(axis=1)) < allowed) and np.abs(error).max() < TOLERANCE / 2:
            return table
    return None


def _in_cells(pairs: dict[str, np.ndarray], pilot: Pilot, cell: float) -> dict[str, np.ndarray]:
    # In units of its own variance, a pair depends on that variance only through the floor and the
    # sphere's curvature. So pairs with quite different errors can share a cell.
    variance = pairs["variance"]
    scaled = {name: pairs[name] / variance for name in RELATIVE if name in pairs}
    square, weight = scaled.pop("square"), pairs["weight"] / variance + 1e-300
    floor = pilot.floor**2 / variance
    least = np.minimum.reduceat(variance, np.flatnonzero(np.diff(pairs["slot"], prepend=-1)))
    keys = [np.log1p(np.sqrt(square / (pilot.scale**2 + floor)) / 2) * 2.5]
    keys.append(np.log1p(floor + np.median(least) / variance) * 2 + np.log1p(10 * variance))
    if "along" in pairs:
        scaled["along"] = pairs["along"] / variance / (pairs["square"] + 1e-300)
        keys += [4 * scaled["along"], 4 * scaled["shear"]]
        # A cell's directions differ, so keep the moments of χ² itself.
        lean = scaled["along"] / (1 + floor / pilot.scale**2)
        square = square * (1 - lean)
    code = pairs["slot"] * (1 + pairs["kind"].max()) + pairs["kind"]
    for key in keys:
        key = ((key - key.min()) / cell).astype(int)
        code = code * (key.max() + 1) + key
    _, first, group = np.unique(code, return_index=True, return_inverse=True)
    total = np.bincount(group, weight)

    def mean(column: np.ndarray) -> np.ndarray:
        return np.bincount(group, weight * column) / total

    unit, centre = 1 / mean(1 / variance), mean(square)
    table = {name: unit * mean(column) for name, column in scaled.items()}
    table |= {name: pairs[name][first] for name in ("slot", "kind")}
    table |= {"variance": unit, "weight": unit * total / 2}
    table = {name: np.repeat(column, 2) for name, column in table.items()}
    spread = np.minimum(np.sqrt(mean((square - centre[group]) ** 2)), centre)
    table["square"] = (unit * [centre - spread, centre + spread]).T.ravel()
    if "along" in table:
        table["square"] /= np.repeat(1 - mean(lean), 2)
        table["along"] *= table["square"]
    return table
