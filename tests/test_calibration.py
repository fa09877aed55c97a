"""Bias and coverage over simulated catalogs. `pytest -m slow -s -k calibration` prints the rows."""

import numpy as np
import pytest
from helpers import LINE, assert_covers, censored, flux_limited, pairs, sources, subset
from scipy.special import ndtr

import astrohbm as ahb
from astrohbm import catalogs, populations, zoo
from astrohbm.selection import Efficiency, Threshold

pytestmark = pytest.mark.slow
SEEDS = range(1000, 1200)
HARD = {"skewed": True, "x_err": 1.0, "y_err": 1.0, "scatter": 0.5}  # errors equal to the spread
N = 200


def selected(seed, axis, limit):
    parent = pairs(4 * N, seed, **HARD)
    kept = subset(parent, np.flatnonzero(parent[axis] > limit)[:N])
    return kept | {f"{axis}_selection": Threshold(limit)}


DESIGNS = {
    "plain": lambda seed: pairs(N, seed, **HARD),
    "half of y are limits": lambda seed: censored(pairs(N, seed, **HARD), 0.93),
    "half lost to a cut on y": lambda seed: selected(seed, "y", 0.93),
    "a quarter lost to a cut on x": lambda seed: selected(seed, "x", -1.0),
}


def summarise(name, draws, truth, comparison=""):
    """Print a row of the table in the docs, and check it."""
    error = np.array([np.median(d) for d in draws]) - truth
    sd, ranks = np.mean([d.std() for d in draws]), np.array([np.mean(d < truth) for d in draws])
    bias, noise = error.mean() / sd, error.std() / sd / np.sqrt(len(draws))
    covered = " | ".join(f"{np.mean(np.abs(ranks - 0.5) < p / 2):.1%}" for p in (0.683, 0.95))
    figures = f"{truth + error.mean():.3f} | {sd:.3f} | {bias:+.2f} ± {noise:.2f}"
    print(f"\n| {name} | {figures} | {covered} |{comparison}")
    assert_covers(ranks)
    return abs(bias) < 0.15 + 2 * noise


@pytest.mark.parametrize("design", DESIGNS)
def test_slope_calibration(design):
    slopes, naive, inside = [], [], []
    for seed in SEEDS:
        data = DESIGNS[design](seed)
        fit = ahb.fit(zoo.Regression(**data), seed=seed)
        assert fit.converged, (seed, fit.problems)
        slopes.append(fit["slope"])
        (slope, _), cov = np.polyfit(data["x"], data["y"], 1, cov=True)
        naive.append(slope)
        inside.append(abs(slope - LINE["slope"]) < 1.96 * np.sqrt(cov[0, 0]))
    assert summarise(
        design, slopes, LINE["slope"], f" {np.mean(naive):.3f} | {np.mean(inside):.0%} |"
    )


def test_calibration_of_a_large_catalog_cut_on_y():
    """A Gaussian parent narrows the prior on the mixture's shape, which must not bias its sd."""
    fits = []
    for seed in SEEDS[:30]:
        parent = pairs(6000, seed)
        kept = subset(parent, np.flatnonzero(parent["y"] > 0.5)[:3000])
        fits.append(ahb.fit(zoo.Regression(**kept, y_selection=Threshold(0.5)), seed=seed))
        assert fits[-1].converged, seed
    truths = {"slope": LINE["slope"], "x_mean": 0.0, "x_sd": 1.0}
    unbiased = [summarise(k, [fit[k] for fit in fits], true) for k, true in truths.items()]
    assert all(unbiased)


@pytest.mark.parametrize("background", ["none", "known", "measured"])
def test_counts_calibration(background):
    fits = []
    for seed in SEEDS:
        _, exposure, counts = sources(60, seed)
        rng = np.random.default_rng([1, seed])
        noise = rng.gamma(9, 5 * exposure) * (background != "none")
        known = {"background": noise}
        measured = {"off_counts": rng.poisson(3 * noise), "off_ratio": 3}
        options = measured if background == "measured" else known
        fits.append(
            ahb.fit(
                zoo.Counts(counts + rng.poisson(noise), exposure=exposure, **options), seed=seed
            )
        )
        assert fits[-1].converged, seed
    for name, truth in ("flux_mean", 100), ("flux_sd", 30):
        assert summarise(f"{background} | `{name}`", [fit[name] for fit in fits], truth)


def orthogonal(rng):
    along, across = rng.uniform(-2, 2, N), rng.normal(0, 0.3, N)
    angle, err = np.arctan(LINE["slope"]), rng.uniform(0.1, 0.3, N)
    x = rng.normal(along * np.cos(angle) - across * np.sin(angle), err)
    y = rng.normal(1 + along * np.sin(angle) + across * np.cos(angle), err)
    return zoo.OrthogonalRegression(x, y, x_err=err, y_err=err, along="uniform")


def correlated(rng):
    x = rng.normal(size=N)
    cov = 0.09 * np.eye(N) + 0.04 * np.exp(-np.abs(x[:, None] - x))
    y = rng.multivariate_normal(rng.normal(1 + LINE["slope"] * x, 0.4), cov, method="cholesky")
    return zoo.CorrelatedRegression(x, y, cov=cov)


@pytest.mark.parametrize("make", [orthogonal, correlated])
def test_related_calibration(make):
    fits = [ahb.fit(make(np.random.default_rng(seed)), seed=seed) for seed in SEEDS]
    assert all(fit.converged for fit in fits)
    assert summarise(make.__name__, [fit["slope"] for fit in fits], LINE["slope"])


def passes(x):
    return ndtr(x - 3)


# How each analysis treats fluxes, and their errors, from a survey cut at 3 times the error.
ANALYSES = {
    "`Gaussian`, `Threshold`": lambda f, e: (catalogs.Gaussian(f, e), Threshold(3 * e, e)),
    "the same, depths differing 4-fold": lambda f, e: (
        catalogs.Gaussian(f, e),
        Threshold(3 * e, e),
    ),
    "noise ignored": lambda f, e: (catalogs.Exact(f), Threshold(3)),
    "selection ignored": lambda f, e: (catalogs.Gaussian(f, e), None),
    "efficiency inside the integrals": lambda f, e: (
        catalogs.Gaussian(f, e),
        Efficiency(passes, on="true"),
    ),
}


@pytest.mark.parametrize("analysis", ANALYSES)
def test_flux_limited_calibration(analysis):
    right, indices, totals = analysis in list(ANALYSES)[:2], [], []
    for seed in SEEDS if right else SEEDS[:50]:
        varied = "depths" in analysis
        _, flux, err, drawn = flux_limited(500, seed, err=(0.5, 2) if varied else (1, 1))
        catalog, selection = ANALYSES[analysis](flux, err)
        fit = ahb.fit(zoo.PointProcess(catalog, populations.PowerLaw(1, 1e3), selection), seed=seed)
        assert fit.converged, (seed, fit.problems)
        indices.append(fit["index"])
        # A Poisson process that has reached 500 detections has had a Gamma-distributed exposure.
        exposure = np.random.default_rng(seed).gamma(drawn)
        totals.append(fit["total"] / exposure)
    if right:
        assert summarise(f"{analysis} | `index`", indices, -2.5)
        assert summarise("| `total`", totals, 1)
    else:
        ranks = np.array([np.mean(index < -2.5) for index in indices])
        covered = np.mean(np.abs(ranks - 0.5) < 0.475)
        print(f"\n| {analysis} | {np.mean(indices):.2f} | {np.mean(totals):.2f} | {covered:.0%} |")
        assert covered < 0.5
