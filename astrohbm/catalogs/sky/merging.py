"""A short table that stands for the thousands of candidates in each large error circle.

Like pairs of one source are replaced by two, with the same total weight and the same mean and
variance of squared separation. Their weights are then tilted to give each source's exact sum at a
few sizes of error. The cells shrink until the error is small at other sizes; `fit` measures it
again across the posterior, and returns to every pair if it must.
"""

import numpy as np

from .counterparts import pair_density
from .search import Pilot

DEBUG = False
LEAST_PAIRS = 20_000
LEAST_PER_SOURCE = 60
RELATIVE = "square", "shear", "first", "second"
CELLS = 1.0, 0.7, 0.5, 0.3, 0.18  # roughly in sd of the separation
WIDTHS = 0.6, 0.95, 1.5, 2.4  # times the expected errors, at which the sums are matched
SCALES = 0.7, 1.15, 1.9  # and those at which the result is checked
SLACK = 3e-4  # the mismatch that is worth doubling a weight
TOLERANCE = 0.01  # of the total ln L, in units of its scatter between skies if that is over 1


def merged(pairs: dict[str, np.ndarray], pilot: Pilot) -> dict[str, np.ndarray] | None:
    """Return a table with the same sums for each `slot`, or None if none is much shorter."""
    slot = pairs["slot"]
    if len(slot) < LEAST_PAIRS or len(slot) < LEAST_PER_SOURCE * (slot[-1] + 1):
        return None

    kinds = 1 + pairs["kind"].max()
    floor = max(1.5 * pilot.floor, np.median(pairs["variance"]) ** 0.5 / 4)
    shapes = (pilot.scale, 0.6 * pilot.floor), (0.8 * pilot.scale, floor)
    anchors = [np.multiply(width, shape) for width in WIDTHS for shape in shapes]
    checks = [np.multiply(scale, (pilot.scale, pilot.floor)) for scale in SCALES]

    def terms(table: dict[str, np.ndarray], errors: np.ndarray) -> np.ndarray:
        return table["weight"] * pair_density(table, *errors, xp=np)

    def sums(table: dict[str, np.ndarray], column: np.ndarray) -> np.ndarray:
        return np.bincount(table["slot"] * kinds + table["kind"], column, (slot[-1] + 1) * kinds)

    def log_likelihoods(table: dict[str, np.ndarray]) -> np.ndarray:
        totals = np.array([sums(table, terms(table, errors)) for errors in checks])
        return np.log(0.1 + 0.9 * totals.reshape(len(checks), -1, kinds).mean(axis=-1))

    def tilt(table: dict[str, np.ndarray]) -> np.ndarray:
        """Return the factors nearest to 1 for which the weights give the `wanted` sums."""
        group = table["slot"] * kinds + table["kind"]
        parts = np.array([terms(table, errors) for errors in anchors]) / (0.1 + wanted[:, group])
        gap = wanted / (0.1 + wanted) - [sums(table, part) for part in parts]
        gram = np.transpose([[sums(table, a * b) for a in parts] for b in parts])
        pull = np.linalg.solve(gram + SLACK**2 * np.eye(len(parts)), gap.T[..., None])
        return np.maximum(1 + np.vecdot(pull[group, :, 0], parts.T), 0)

    wanted = np.array([sums(pairs, terms(pairs, errors)) for errors in anchors])
    exact = log_likelihoods(pairs)
    for cell in CELLS:
        table = _in_cells(pairs, pilot, cell)
        if 2 * len(table["slot"]) > len(slot):
            break
        table["weight"] *= tilt(table)
        error = log_likelihoods(table) - exact
        if DEBUG: print(cell, len(table["slot"]), error.sum(1).round(3), np.abs(error).max(1).round(4)); continue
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
