"""Candidate sources, for the shared battery."""

import numpy as np
from helpers import BATTERY_SIZE as N

from astrohbm import zoo


def candidates(seed, rows):
    rng = np.random.default_rng(seed)
    background = rng.uniform(2, 4, N)
    counts = rng.poisson((rng.random(N) < 0.4) * rng.gamma(3, 4, N) + background)
    return zoo.Candidates(counts[rows], background=background[rows])


EXAMPLES = {"Candidates": (candidates, {"fraction": 0.4, "flux_mean": 12.0})}
