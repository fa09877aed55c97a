"""Catalogs with a planted fault, and clean ones, each as a function of a seed."""

import numpy as np
import surveys
from helpers import censored, pairs, sources, subset

from astrohbm import catalogs, populations, zoo
from astrohbm.selection import Threshold

N = 200


def cut(seed, limit, **options):
    parent = pairs(4 * N, seed, **options)
    return subset(parent, np.flatnonzero(parent["y"] > limit)[:N])


def with_outliers(seed, share, sigmas):
    data, rng = pairs(N, seed), np.random.default_rng([1, seed])
    count = round(share * N)
    data["y"][:count] += 0.6 * sigmas * rng.choice([-1, 1], count)  # residuals have an sd of 0.6
    return zoo.Regression(**data)


def understated(seed, factor):
    data = pairs(N, seed)
    data["x_err"], data["y_err"] = data["x_err"] * factor, data["y_err"] * factor
    return zoo.Regression(**data, priors={"scatter": 0.4})


def two_peaks_in_x(seed):
    rng = np.random.default_rng(seed)
    true = rng.normal(rng.choice([-1.0, 1.0], N), 0.3)
    x, y = rng.normal(true, 0.4), rng.normal(1 + 0.8 * true, 0.5)
    return zoo.Regression(x, y, x_err=0.4, y_err=0.3, components=1)


def two_peaks_in_flux(seed):
    rng = np.random.default_rng(seed)
    flux, exposure = rng.normal(rng.choice([60.0, 140.0], N), 12), np.geomspace(0.2, 0.8, N)
    return zoo.Counts(rng.poisson(flux * exposure), exposure=exposure)


def counts(seed, least=0, background=0, size=N):
    _, exposure, counts = sources(4 * size, seed, mean=30, sd=25)
    rng = np.random.default_rng([1, seed])
    rows = rng.permutation(np.flatnonzero(counts >= least))[:size]
    counts = counts[rows] + rng.poisson(background, size)
    return zoo.Counts(counts, exposure=exposure[rows], background=background)


def population(seed, apart):
    rng = np.random.default_rng(seed)
    true = rng.normal(rng.choice([-apart, apart], N), np.sqrt(1 - apart**2))
    err = rng.uniform(0.1, 0.4, N)
    return zoo.Population(catalogs.Gaussian(rng.normal(true, err), err), populations.Normal())


def flux_limit(seed, declared):
    rng = np.random.default_rng(seed)
    flux = rng.normal(1 + rng.pareto(1.5, 40 * N), 0.5)
    catalog = catalogs.Gaussian(flux[flux > 2.5][:N], 0.5)
    cut = Threshold(2.5, 0.5) if declared else None
    return zoo.PointProcess(catalog, populations.PowerLaw(1, 1e6), cut)


def uniform_x(seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, N)
    return zoo.Regression(x, rng.normal(1 + 0.8 * x, 0.5), y_err=0.3)


def correlated(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=N)
    cov = 0.02 * np.eye(N) + 0.2 * np.exp(-np.abs(x[:, None] - x))
    y = rng.multivariate_normal(rng.normal(1 + 0.8 * x, 0.1), cov, method="cholesky")
    return zoo.CorrelatedRegression(x, y, cov=cov)


FAULTS = {
    "Regression: a cut on y that loses half is ignored": lambda s: zoo.Regression(**cut(s, 1.0)),
    "Regression: 3% of rows are 5σ outliers": lambda s: with_outliers(s, 0.03, 5),
    "Regression: 10% of rows are 20σ outliers": lambda s: with_outliers(s, 0.1, 20),
    "Regression: the line has 0.25 x² added": lambda s: zoo.Regression(
        **pairs(N, s, curve=lambda x: 1 + 0.8 * x + 0.25 * x**2)
    ),
    "Regression: errors are halved, with the scatter fixed": lambda s: understated(s, 0.5),
    "Regression: x has two peaks, with `components=1`": two_peaks_in_x,
    "Counts: a cut at 3 counts is ignored": lambda s: counts(s, least=3),
    "Counts: the fluxes have two peaks": two_peaks_in_flux,
    "Population: a Normal is fitted to two peaks": lambda s: population(s, 0.9),
    "PointProcess: a threshold at 5σ is ignored": lambda s: flux_limit(s, declared=False),
}
CLEAN = {
    "Regression": lambda s: zoo.Regression(**pairs(N, s)),
    "Regression of 20 objects": lambda s: zoo.Regression(**pairs(20, s)),
    "Regression of 10,000 objects": lambda s: zoo.Regression(**pairs(10_000, s)),
    "Regression with the scatter fixed": lambda s: understated(s, 1.0),
    "Regression with exact, uniform x": uniform_x,
    "Regression with half of y as limits": lambda s: zoo.Regression(**censored(pairs(N, s), 1.0)),
    "Regression with the cut on y declared": lambda s: zoo.Regression(
        **cut(s, 1.0), y_selection=Threshold(1.0)
    ),
    "OrthogonalRegression": lambda s: zoo.OrthogonalRegression(**pairs(N, s)),
    "CorrelatedRegression": correlated,
    "Counts": counts,
    "Counts over a background": lambda s: counts(s, background=3),
    "Counts of 10,000 sources": lambda s: counts(s, size=10_000),
    "Population": lambda s: population(s, 0.0),
    "PointProcess with the threshold declared": lambda s: flux_limit(s, declared=True),
    "HubbleDiagram": lambda s: zoo.HubbleDiagram(**surveys.moduli(N, s)),
    "Supernovae": lambda s: zoo.Supernovae(**surveys.survey(N, s)[0]),
    "Beams": lambda s: zoo.Beams(**surveys.contaminated_line(N, s)[0]),
}
