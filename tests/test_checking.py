"""`Fit.check`: cross-validation against closed forms and ArviZ, and faults that it must find."""

import tracemalloc

import arviz_stats
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from arviz_base import from_dict
from faults import CLEAN, FAULTS
from helpers import compilations, pairs
from scipy import stats

import astrohbm as ahb
from astrohbm import zoo

N = 40
RNG = np.random.default_rng(0)
X = RNG.normal(size=N)
Y = RNG.normal(1 + 0.8 * X, 0.5)
COV = 0.15 * np.eye(N) + 0.1 * np.exp(-np.abs(X[:, None] - X))
slow = pytest.mark.slow


def line(x, y, width=3.0):
    a, b = (numpyro.sample(name, dist.Normal(0, width)) for name in "ab")
    numpyro.sample("y", dist.Normal(a + b * x, 0.5), obs=y)


def correlated_line(x, y):
    a, b = (numpyro.sample(name, dist.Normal(0, 3)) for name in "ab")
    numpyro.sample("y", dist.MultivariateNormal(a + b * x, COV), obs=y)


def exact(x, y, folds=None, noise=None):
    """Return each y's log density and CDF given the other folds, with the line integrated out."""
    cov = 9 + 9 * np.outer(x, x) + (0.25 * np.eye(len(x)) if noise is None else noise)
    found = []
    for i in range(len(x)):
        rest = np.arange(len(x)) != i if folds is None else folds != folds[i]
        gain = np.linalg.solve(cov[rest][:, rest], cov[rest, i])
        normal = stats.norm(gain @ y[rest], np.sqrt(cov[i, i] - gain @ cov[rest, i]))
        found.append((normal.logpdf(y[i]), normal.cdf(y[i])))
    return np.transpose(found)


def assert_exact(check, expected, atol=0.06):
    np.testing.assert_allclose(check.objects["elpd"], expected[0], atol=atol, rtol=0.03)
    error = np.abs(check.objects["pit"] - expected[1])
    assert error.mean() < 0.01 and error.max() < 0.08  # it is an average over 200 draws


@pytest.fixture(scope="module")
def fit():
    return ahb.fit(line, X, Y, seed=0)


def test_leave_one_out_matches_the_closed_form(fit):
    check = fit.check()
    assert_exact(check, exact(X, Y))
    assert check.passed and not check.warnings and not check.objects["refitted"].any()
    assert check.p_loo == pytest.approx(2, abs=0.8) and ": passed\n" in repr(check)
    assert repr(check) == repr(fit.check()) != repr(fit.check(seed=1))


def test_pareto_k_and_sensitivity_are_those_of_arviz():
    fit = ahb.fit(line, X, Y, np.array(0.15), seed=0)
    check = fit.check()
    a, b = (fit[name][check.loo.index][None] for name in "ab")
    groups = {
        "posterior": {"a": a, "b": b},
        "log_prior": {"a": stats.norm.logpdf(a, 0, 0.15), "b": stats.norm.logpdf(b, 0, 0.15)},
        "log_likelihood": {"y": stats.norm.logpdf(Y, a[..., None] + b[..., None] * X, 0.5)},
    }
    theirs = arviz_stats.loo(from_dict(groups), pointwise=True, reff=1.0)
    np.testing.assert_allclose(check.objects["pareto_k"], theirs.pareto_k, atol=1e-6)
    assert (check.elpd, check.p_loo) == pytest.approx((theirs.elpd, theirs.p))
    assert check.elpd_se == pytest.approx(theirs.se)
    for part in "prior", "likelihood":
        sense = arviz_stats.psense(from_dict(groups), group=part)
        expected = [float(sense[name]) for name in "ab"]
        assert list(check.sensitivity[part]) == pytest.approx(expected, rel=0.05)
    assert any("The prior on a sways a" in c and "competes" in c for c in check.cautions)


def test_an_influential_object_is_named_and_refitted(fit):
    x, y = X.copy(), Y.copy()
    x[7], y[7] = 25.0, 17.0
    fit = ahb.fit(line, x, y, seed=0)
    check = fit.check()
    assert "without row 7 " in check.cautions[0]
    assert list(np.flatnonzero(check.objects["refitted"])) == [7]
    assert check.objects["elpd"][7] == pytest.approx(exact(x, y)[0, 7], abs=0.35)
    assert "1 of these had no refit" in fit.check(folds=0).cautions[0]


def test_folds_share_one_compilation_and_match_the_closed_form(fit):
    groups = np.array(["north", "south", "east"])[np.arange(N) % 3]
    assert_exact(fit.check(folds=groups), exact(X, Y, groups))
    with compilations() as compiled:
        assert fit.check(folds=2).objects["refitted"].all()
    assert not compiled


@pytest.mark.slow
def test_correlated_objects_leave_alone_or_together():
    fit, folds = ahb.fit(correlated_line, X, Y, seed=0), np.arange(N) % 3
    assert_exact(fit.check(), exact(X, Y, noise=COV))
    assert_exact(fit.check(folds=folds), exact(X, Y, folds, COV))


@slow
def test_correlated_blocks_have_the_same_folds():
    priors = {"intercept": dist.Normal(0, 3), "slope": dist.Normal(0, 3), "scatter": 0.0}
    fit, folds = ahb.fit(zoo.CorrelatedRegression(X, Y, cov=COV, priors=priors), seed=0), X > 0.2
    assert_exact(fit.check(), exact(X, Y, noise=COV))
    assert_exact(fit.check(folds=folds), exact(X, Y, folds, COV), atol=0.1)


@pytest.mark.parametrize(
    "folds, message",
    [(1, "from 2 to the 40"), (2.5, "whole number"), ([0, 1], "each of the 40"), ([0] * N, "two")],
)
def test_bad_folds(fit, folds, message):
    with pytest.raises(ValueError, match=message):
        fit.check(folds=folds)


def test_misspelt_options_and_points_are_refused(fit):
    with pytest.raises(TypeError, match="Did you mean 'folds'"):
        fit.check(fold=5)
    with pytest.raises(ValueError, match="one point"):
        ahb.fit(line, X, Y, method="map").check()


@slow
def test_masks_totals_factors_and_sites_without_a_cdf():
    def program(y, hits, seen):
        mean = numpyro.sample("mean", dist.Normal(0, 3))
        with numpyro.plate("star", N):
            numpyro.sample("y", dist.Normal(mean, 1).mask(seen), obs=y)
        numpyro.sample("$hits", dist.Bernoulli(logits=mean * jnp.ones(N)).to_event(1), obs=hits)
        numpyro.sample("total", dist.Normal(mean, 1), obs=9.0)
        numpyro.factor("extra", -0.01 * mean**2)

    seen = np.arange(N) % 4 > 0
    check = ahb.fit(program, np.where(seen, Y, -99), 1 * (X > -0.5), seen, seed=0).check()
    table = check.objects
    assert list(table["row"][table["site"] == "y"]) == list(np.flatnonzero(seen))
    assert set(table["site"]) == {"y", "$hits"} and np.isfinite(table["pit"]).all()
    assert len(check.problems) == 1 and check.problems[0].startswith("total is +7.")
    assert "factor extra" in check.notes[0]
    check.plot().canvas.draw()


@slow
def test_sampled_true_values_are_redrawn_and_left_out_by_refits():
    def program(y):
        mean, sd = (
            numpyro.sample("mean", dist.Normal(0, 3)),
            numpyro.sample("sd", dist.HalfNormal(3)),
        )
        with numpyro.plate("star", len(y)):
            numpyro.sample(
                "y", dist.Normal(numpyro.sample("true", dist.Normal(mean, sd)), 0.2), obs=y
            )

    rng = np.random.default_rng(0)
    y = rng.normal(size=100)
    clean = ahb.fit(program, y, seed=0).check()
    assert clean.passed and clean.objects["refitted"].all()
    assert list(clean.sensitivity.index) == ["mean", "sd"]
    assert clean.elpd == pytest.approx(stats.norm.logpdf(y, y.mean(), y.std()).sum(), abs=6)
    peaks = ahb.fit(program, rng.normal(rng.choice([-1, 1], 100), 0.25), seed=0).check()
    assert "two-peaked" in " ".join(peaks.problems)


def test_a_block_that_cannot_simulate_still_has_loo_and_sensitivity():
    class Tabulated(ahb.catalogs.Marginal):
        support = dist.constraints.real

        def __init__(self, mean):
            self.centre = mean
            super().__init__((N,), validate_args=False)

        def log_prob(self, value):
            return dist.Normal(self.centre, 1).log_prob(Y)

    def program():
        numpyro.sample("table", Tabulated(numpyro.sample("mean", dist.Normal(0, 3))), obs=0 * Y)

    check = ahb.fit(program, seed=0).check()
    assert "nothing could be tested" in repr(check) and len(check.notes) == 2
    assert np.isfinite(check.objects["pareto_k"]).all() and len(check.sensitivity) == 1
    assert len(check.plot().axes) == 2
    with pytest.raises(ValueError, match="table cannot be simulated"):
        ahb.calibrate(program)


def test_fixed_parameters_and_dropped_rows():
    data = pairs(N)
    data["y"][[2, 9]] = np.nan, 12.0
    fixed = {"intercept": 1, "slope": 0.8, "scatter": 0.4, "x_mean": 0, "x_sd": 1}
    check = ahb.fit(zoo.Regression(**data, components=1, priors=fixed, missing="drop")).check()
    assert "do not predict row 9:" in check.problems[0] and 2 not in check.objects["row"]
    assert check.p_loo == pytest.approx(0, abs=1e-9) and check.sensitivity.empty
    check.plot().canvas.draw()


def test_a_fit_that_has_not_converged_fails():
    with pytest.warns(ahb.ConvergenceWarning):
        fit = ahb.fit(line, X, Y, seed=0, ess=1e6, max_seconds=1e-3)
    assert "has not converged" in fit.check().problems[0]


@pytest.mark.parametrize(
    "fault, words",
    [
        ("cut on y", "selection"),
        ("20σ", "Farthest out: rows"),
        ("x² added", "curve with x"),
        pytest.param("halved", "understated", marks=slow),
        pytest.param("fluxes have two", "two-peaked", marks=slow),
    ],
)
def test_the_report_says_what_is_wrong(fault, words):
    (make,) = (make for name, make in FAULTS.items() if fault in name)
    check = ahb.fit(make(0), seed=0).check()
    assert not check.passed and words in " ".join(check.problems) and check.tests["failed"].any()


@slow
@pytest.mark.filterwarnings("ignore::astrohbm.ConvergenceWarning")
@pytest.mark.parametrize("name", FAULTS | CLEAN)
def test_faults_are_flagged_and_clean_catalogs_are_not(name):
    make = (FAULTS | CLEAN)[name]
    flagged = np.mean([not ahb.fit(make(seed), seed=seed).check().passed for seed in range(50)])
    assert flagged >= 0.8 if name in FAULTS else flagged <= 0.1


@slow
def test_a_large_catalog_is_checked_in_bounded_memory():
    data = pairs(100_000)
    data["y"][54321] += 8
    fit = ahb.fit(zoo.Regression(**data), seed=0)
    tracemalloc.start()
    check = fit.check()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 150e6  # the draws × objects alone would be 1.3 GB
    assert len(check.problems) == 1 and "row 54321" in check.problems[0]
    assert check.p_loo == pytest.approx(3, abs=0.7)
