"""A short table that stands for the thousands of candidates in each large error circle.

Like pairs of one source are replaced by two, with the same total weight and the same mean and
variance of squared separation. Their weights are then tilted to give each source's exact sum at a
few sizes of error. The cells shrink until the error is small at other sizes; `fit` measures it
again across the posterior, and returns to every pair if it must.
"""

import itertools
from typing import Any

import numpy as np

from .counterparts import pair_density
from .search import Pilot

LEAST_PAIRS = 20_000
LEAST_PER_SOURCE = 60
RELATIVE = "square", "shear", "first", "second"
CELLS = 1.0, 0.7, 0.5, 0.3, 0.18  # roughly in sd of the separation
# Multiples of the expected errors and of a likely floor, at which sums are matched and checked.
# They span the priors, since bursts seldom say much about their own errors.
MATCHED = (0.3, 0.5, 0.85, 1.4, 2.4, 4.0), (0.0, 1.0, 2.5, 6.0, 14.0)
CHECKED = (0.4, 0.7, 1.1, 2.0), (0.4, 1.6, 4.0, 9.0)
TAIL = 0.15  # the share of wider errors in the checks
SLACKS = 1e-2, 1e-3, 1e-4, 1e-5  # mismatches that are worth doubling a weight
MAX_TILT = 0.9
SUMS_AT_ONCE = 4096
EACH_ERROR, TOTAL_ERROR = 0.005, 0.03  # in the ln L of a source, and of them all


def merged(pairs: dict[str, np.ndarray], pilot: Pilot) -> dict[str, np.ndarray] | None:
    """Return a table with the same sums for each `slot`, or None if none is much shorter."""
    slot = pairs["slot"]
    if len(slot) < LEAST_PAIRS or len(slot) < LEAST_PER_SOURCE * (slot[-1] + 1):
        return None
    kinds = 1 + pairs["kind"].max()
    floor = max(1.5 * pilot.floor, np.median(pairs["variance"]) ** 0.5 / 4)
    anchors, checks = (
        [(width * pilot.scale, width * share * floor) for width, share in itertools.product(*grid)]
        for grid in (MATCHED, CHECKED)
    )

    def terms(table: dict[str, np.ndarray], errors: Any, tail: Any = None) -> np.ndarray:
        return table["weight"] * pair_density(table, errors[0], errors[1], tail, np)

    def log_likelihoods(table: dict[str, np.ndarray]) -> np.ndarray:
        sums = np.array([np.bincount(table["slot"], terms(table, at, TAIL)) for at in checks])
        return np.log(0.1 + 0.9 * sums / kinds)

    # The shares of the kinds are free, so each kind of each source has its own sum.
    groups, group = np.unique(slot * kinds + pairs["kind"], return_inverse=True)
    wanted = np.array([np.bincount(group, terms(pairs, errors)) for errors in anchors])
    exact = log_likelihoods(pairs)
    totals = exact.sum(axis=1, keepdims=True)
    care = 1 / (1 + (totals.max() - totals) / 4)  # the posterior seldom goes where L is low
    for cell in CELLS:
        table = _in_cells(pairs, pilot, cell)
        if 2 * len(table["slot"]) > len(slot):
            break
        edges = (table["slot"] * kinds + table["kind"]).searchsorted([*groups, groups[-1] + 1])
        for start in range(0, len(groups), SUMS_AT_ONCE):
            own = edges[start : start + SUMS_AT_ONCE + 1]
            part = {name: column[own[0] : own[-1]] for name, column in table.items()}
            found = np.array([terms(part, errors) for errors in anchors])
            part["weight"] *= _tilt(found, own[:-1] - own[0], wanted[:, start:][:, :SUMS_AT_ONCE])
        error = care * (log_likelihoods(table) - exact)
        if np.abs(error.sum(axis=1)).max() < TOTAL_ERROR and np.abs(error).max() < EACH_ERROR:
            return table
    return None


def _tilt(terms: np.ndarray, starts: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Return the factors nearest to 1 that give each run of `terms` its `wanted` sums.

    Both have a row per size of error. Each run takes the closest match that keeps its factors tame.
    """
    run = np.repeat(np.arange(len(starts)), np.diff(starts, append=terms.shape[1]))
    unit = 0.1 + wanted  # a sum far below 1 does not count in L
    terms = terms / unit[:, run]
    gap = wanted / unit - np.add.reduceat(terms, starts, axis=1)
    gram = np.transpose([np.add.reduceat(terms * row, starts, axis=1) for row in terms])
    factors = np.ones(len(run))
    for slack in SLACKS:
        pull = np.linalg.solve(gram + slack**2 * np.eye(len(terms)), gap.T[..., None])
        change = np.vecdot(pull[run, :, 0], terms.T)
        tame = np.maximum.reduceat(np.abs(change), starts) < MAX_TILT
        factors = np.where(tame[run], 1 + change, factors)
    return factors


def _in_cells(pairs: dict[str, np.ndarray], pilot: Pilot, cell: float) -> dict[str, np.ndarray]:
    # In units of its own variance, a pair depends on that variance only through the floor and the
    # sphere's curvature. So pairs with quite different errors can share a cell.
    variance = pairs["variance"]
    scaled = {name: pairs[name] / variance for name in RELATIVE if name in pairs}
    square, weight = scaled.pop("square"), pairs["weight"] / variance + 1e-300
    floor = pilot.floor**2 / variance
    least = np.minimum.reduceat(variance, np.flatnonzero(np.diff(pairs["slot"], prepend=-1)))
    keys = [np.log1p(np.sqrt(square / (pilot.scale**2 + floor)) / 2) * 2.5]
    # Both terms fall as the variance grows, or unlike pairs would share a cell.
    keys.append(np.log1p(floor + np.median(least) / variance) * 2 - np.log1p(10 * variance))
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
