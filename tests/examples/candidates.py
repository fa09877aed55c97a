"""Candidate sources, for the shared battery.

With no background there is no quadrature to compile. test_candidates.py covers backgrounds.
"""

import numpy as np
from helpers import BATTERY_SIZE as N

from astrohbm import zoo


def candidates(seed, rows):
    rng = np.random.default_rng(seed)
    exposure = np.geomspace(0.2, 2, N)
    counts = rng.poisson((rng.random(N) < 0.4) * rng.gamma(4, 3, N) * exposure)
    return zoo.Candidates(counts[rows], exposure=exposure[rows], background=0)


EXAMPLES = {"Candidates": (candidates, {"fraction": 0.4, "flux_mean": 12.0})}
