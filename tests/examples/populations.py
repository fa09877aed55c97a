"""Populations and point processes, for the shared battery."""

import numpy as np
from helpers import BATTERY_SIZE as N
from helpers import flux_limited

from astrohbm import catalogs, populations, selection, zoo


def population(seed, rows):
    rng = np.random.default_rng(seed)
    err = rng.uniform(0.2, 0.6, N)
    flux = rng.normal(10 ** rng.normal(0.7, 0.2, N), err)
    return zoo.Population(catalogs.Gaussian(flux[rows], err[rows]), populations.LogNormal())


def point_process(seed, rows):
    _, flux, _, _ = flux_limited(N, seed, limit=12, err=(0.5, 0.5))
    catalog, cut = catalogs.Gaussian(flux[rows], 0.5), selection.Threshold(6, 0.5)
    return zoo.PointProcess(catalog, populations.PowerLaw(1, 1e3), cut)


EXAMPLES = {
    "Population": (population, {"log10_mean": 0.7, "log10_sd": 0.2}),
    "PointProcess": (point_process, {"index": -2.5, "total": 2170}),
}
