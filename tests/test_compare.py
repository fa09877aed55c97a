"""`compare`, against the closed forms of linear models."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import surveys
from helpers import censored, pairs
from scipy import optimize, stats

import astrohbm as ahb
from astrohbm import catalogs, populations, zoo

N, NEW = 40, np.array([-3.0, 0.0, 3.0])
RNG = np.random.default_rng(0)
X = RNG.normal(size=N)
Y = RNG.normal(1 + 0.8 * X + 0.11 * X**2, 0.5)
DEGREES = {"line": 1, "parabola": 2}
slow = pytest.mark.slow


def polynomial(degree, x, y=None):
    terms = (numpyro.sample(f"c{k}", dist.Normal(0, 1)) * x**k for k in range(degree + 1))
    numpyro.sample("y", dist.Normal(sum(terms), 0.5), obs=y)


def program(degree):
    return lambda x, y=None: polynomial(degree, x, y)


def closed_form(degree, y=Y):
    """Return ln Z, the maximum ln L, and the coefficients' posterior mean and covariance."""
    design = np.vander(X, degree + 1, increasing=True)
    cov = np.linalg.inv(design.T @ design / 0.25 + np.eye(degree + 1))
    log_z = stats.multivariate_normal(cov=design @ design.T + 0.25 * np.eye(N)).logpdf(y)
    best = stats.norm.logpdf(y, design @ np.linalg.lstsq(design, y)[0], 0.5).sum()
    return log_z, best, cov @ design.T @ y / 0.25, cov


@pytest.fixture(scope="module")
def fits():
    return {name: ahb.fit(program(degree), X, Y, seed=0) for name, degree in DEGREES.items()}


@pytest.fixture(scope="module")
def comparison(fits):
    return ahb.compare(fits, prior={"line": 1, "parabola": 3})


def test_the_table_matches_closed_forms(fits, comparison):
    table, (log_z, best, *_) = comparison.table, zip(closed_form(1), closed_form(2), strict=True)
    np.testing.assert_allclose(table["log_z"], log_z, atol=0.05)
    np.testing.assert_allclose(table["log_bayes_factor"], log_z - np.max(log_z), atol=0.05)
    odds = np.exp(log_z) * [1, 3]
    np.testing.assert_allclose(table["probability"], odds / odds.sum(), atol=0.02)
    np.testing.assert_allclose(table["bic"], np.array([2, 3]) * np.log(N) - 2 * np.array(best))
    elpd = np.array([fit.check().objects["elpd"] for fit in fits.values()])
    np.testing.assert_allclose(table["elpd"], elpd.sum(axis=1))
    assert table["diff_se"].max() == pytest.approx(np.sqrt(N) * np.std(elpd[0] - elpd[1], ddof=1))
    share = optimize.minimize_scalar(
        lambda w: -np.log([w, 1 - w] @ np.exp(elpd)).sum(), bounds=(0, 1)
    )
    assert table["stacking"]["line"] == pytest.approx(share.x, abs=0.02)
    assert "not clearly better" in repr(comparison) and len(comparison.plot().axes) == 3


def test_averages_mix_the_models_by_their_probability(comparison):
    weights, posteriors = np.array([*comparison.weights.values()]), (closed_form(1), closed_form(2))
    assert 0.15 < weights[0] < 0.85
    assert comparison["c0"].mean() == pytest.approx(
        weights @ [p[2][0] for p in posteriors], abs=0.01
    )
    assert np.mean(comparison.average("c2", absent=0) == 0) == pytest.approx(weights[0], abs=1e-3)
    assert list(comparison.summary(absent={"c2": 0}).index) == ["c0", "c1", "c2"]
    means = [np.polyval(p[2][::-1], NEW) for p in posteriors]
    np.testing.assert_allclose(
        comparison.predict(NEW)["y"].mean(axis=0), weights @ means, atol=0.06
    )
    with pytest.raises(KeyError, match="not a parameter of line"):
        comparison["c2"]
    with pytest.raises(KeyError, match="Valid names: c0, c1, c2"):
        comparison["c9"]


def test_fits_of_different_data_and_bad_arguments_are_refused(fits):
    moved = ahb.fit(program(1), X, Y + (np.arange(N) == 5), seed=0)
    for arguments, options, error, message in [
        (fits | {"moved": moved}, {}, ValueError, "different data: y differs in row 5"),
        ([moved], {}, ValueError, "at least two"),
        (moved, {}, TypeError, "by name"),
        (fits, {"prior": {"line": 1}}, ValueError, "a positive number for each"),
        (fits, {"prior": {"lime": 1}}, ValueError, "Did you mean 'line'"),
    ]:
        with pytest.raises(error, match=message):
            ahb.compare(arguments, **options)


def regression(degree, **options):
    priors = {f"c{k}": dist.Normal(0, 1) for k in range(degree + 1)} | {"scatter": 0.0}
    curve = zoo.curves.Polynomial(degree)
    return zoo.Regression(X, Y, y_err=0.5, curve=curve, **{"priors": priors} | options)


@pytest.mark.slow
def test_shared_default_priors_cancel_and_tables_of_predictions_mix():
    comparison = ahb.compare({n: ahb.fit(regression(d), seed=0) for n, d in DEGREES.items()})
    table, posteriors = comparison.table, (closed_form(1), closed_form(2))
    assert table["log_z"].isna().all() and "x_mean, x_sd were scaled" in comparison.notes[0]
    ours = np.diff(table["log_bayes_factor"]).item()
    assert ours == pytest.approx(posteriors[1][0] - posteriors[0][0], abs=0.07)
    weights = np.array(table["probability"])
    for x, row in zip(NEW, comparison.predict(NEW, prob=0.9), strict=True):
        powers = [x ** np.arange(len(p[2])) for p in posteriors]
        mean = np.array([v @ p[2] for v, p in zip(powers, posteriors, strict=True)])
        sd = np.sqrt([v @ p[3] @ v for v, p in zip(powers, posteriors, strict=True)])
        assert row["y_mean"] == pytest.approx(weights @ mean, abs=0.04)
        total = np.sqrt(weights @ (sd**2 + (mean - weights @ mean) ** 2))
        assert row["y_sd"] == pytest.approx(total, rel=0.06)
        ends = [weights @ stats.norm.cdf(row[end], mean, sd) for end in ("y_lo", "y_hi")]
        assert ends == pytest.approx([0.05, 0.95], abs=0.015)


@slow
def test_other_default_priors_leave_only_cross_validation():
    comparison = ahb.compare([ahb.fit(regression(d, priors=None), seed=0) for d in (1, 2)])
    assert comparison.table["probability"].isna().all() and not comparison.bayesian
    assert "set c0, c1 for model 0; c0, c1, c2 for model 1" in comparison.notes[0]
    assert list(comparison.weights.values()) == list(comparison.table["stacking"])
    assert len(comparison.plot().axes) == 2 and np.isfinite(comparison["c1"]).all()


@slow
def test_the_same_numbers_with_another_meaning_are_different_data():
    data = censored(pairs(N))
    limited = ahb.fit(zoo.Regression(**data, components=1), seed=0)
    del data["upper"]
    plain = ahb.fit(zoo.Regression(**data, components=1), seed=0)
    with pytest.raises(ValueError, match="different rows are limits"):
        ahb.compare([limited, plain])
    with pytest.raises(ValueError, match="places along the plane"):
        ahb.compare([plain, ahb.fit(zoo.OrthogonalRegression(**data), seed=0)])

    def sampled(shift, law):
        samples = Y[:, None] + shift + np.random.default_rng(0).normal(0, 0.3, (N, 500))
        return ahb.fit(zoo.Population(catalogs.Samples(list(samples), prior="flat"), law), seed=0)

    first = sampled(5, populations.Normal())
    assert len(ahb.compare([first, sampled(5, populations.LogNormal())]).table) == 2
    with pytest.raises(ValueError, match="different data"):
        ahb.compare([first, sampled(6, populations.Normal())])


@slow
@pytest.mark.parametrize("real", [False, True])
def test_lcdm_against_wcdm_agrees_with_the_savage_dickey_ratio(real, request):
    if real:
        request.getfixturevalue("real_data")
    data = ahb.datasets.pantheon_plus() if real else surveys.moduli(300, 0)
    fits = {
        name: ahb.fit(zoo.HubbleDiagram(**data, cosmology=name), seed=0, ess=8000)
        for name in ("flat_lcdm", "flat_wcdm")
    }
    comparison = ahb.compare(fits)
    ratio = np.mean(np.abs(fits["flat_wcdm"]["w0"] + 1) < 0.06) / 0.12 * 3
    assert -np.diff(comparison.table["log_bayes_factor"]) == pytest.approx(np.log(ratio), abs=0.12)
    assert not real or comparison.weights["flat_lcdm"] == pytest.approx(0.857, abs=0.01)
    assert comparison.average("w0", absent=-1).std() < fits["flat_wcdm"]["w0"].std()
    assert comparison.predict([0.5])["mu_sd"][0] > 0
