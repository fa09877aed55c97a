"""Counts and regressions, for the shared battery."""

import numpy as np
from helpers import BATTERY_SIZE as N
from helpers import LINE, censored, pairs, sources, subset

from astrohbm import zoo

FLUX = {"flux_mean": 100.0, "flux_sd": 30.0}


def counts(seed, rows):
    _, exposure, counts = sources(N, seed)
    return zoo.Counts(counts[rows], exposure=exposure[rows])


def counts_with_background(seed, rows):
    rng, (_, exposure, counts) = np.random.default_rng([1, seed]), sources(N, seed)
    noise = rng.gamma(9, 3 * exposure)
    data = {"counts": counts + rng.poisson(noise), "off_counts": rng.poisson(4 * noise)}
    return zoo.Counts(**subset(data | {"exposure": exposure}, rows), off_ratio=4)


def correlated(seed, rows):
    data = subset(pairs(N, seed, x_err=0), rows)
    return zoo.CorrelatedRegression(data["x"], data["y"], cov=np.diag(data["y_err"] ** 2) + 0.01)


EXAMPLES = {
    "Counts": (counts, FLUX),
    "Counts with off_counts": (counts_with_background, FLUX),
    "Regression": (
        lambda seed, rows: zoo.Regression(**subset(pairs(N, seed), rows), components=1),
        LINE,
    ),
    "Regression with limits": (
        lambda seed, rows: zoo.Regression(
            **subset(censored(pairs(N, seed, skewed=True)), rows), components=2
        ),
        LINE,
    ),
    "OrthogonalRegression": (
        lambda seed, rows: zoo.OrthogonalRegression(**subset(pairs(N, seed, scatter=0.15), rows)),
        {"slope": 0.8, "intercept": 1.0},
    ),
    "CorrelatedRegression": (correlated, LINE),
}
