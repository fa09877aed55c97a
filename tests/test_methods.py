"""`fit(method=...)`, separate modes, and the estimates in a summary."""

import functools
import warnings

import arviz_stats
import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from helpers import assert_quantiles, compilations, grid_cdf, pairs
from known import KNOWN, curved_density, two_modes_case
from numpyro import sample
from scipy import optimize, stats

import astrohbm as ahb
from astrohbm import zoo
from astrohbm.inference.adaptation import Hamiltonian
from astrohbm.workflow import summary


def case(name):
    program, args, _ = KNOWN[name]()
    return program, *args


def rate(counts):
    sample("counts", dist.Poisson(sample("rate", dist.Gamma(2.0, 1.0))), obs=counts)


@pytest.mark.parametrize("size", [1, 2, 10])
def test_the_default_weighs_separate_modes_30_to_70(size):
    program, args, _ = two_modes_case(size)  # the lighter mode is the narrower, and drains little
    fits = [ahb.fit(program, *args, seed=seed) for seed in range(4)]
    assert all(fit.converged and fit.method == "tempered SMC" for fit in fits)
    assert not fits[0].approximate and fits[0].pareto_k is None
    shares = np.array([np.mean(fit["x"][:, 0] < 0) for fit in fits])
    assert np.abs(shares - 0.3).max() < 0.05 and abs(shares.mean() - 0.3) < 0.025


def test_starts_find_a_lighter_mode_that_no_symmetry_points_to():
    program, _, widths = case("two modes, 2")
    fits = (ahb.fit(program, np.array([[9.0, -2], [3, 7]]), widths, seed=s) for s in range(4))
    assert all(np.mean(fit["x"][:, 0] > 6) == pytest.approx(0.3, abs=0.05) for fit in fits)


def test_chains_that_all_leave_a_mode_fail_the_verdict(monkeypatch):
    def start_in_the_best(self, target, modes, *rest, start=Hamiltonian.__init__):
        start(self, target, modes[:1], *rest)

    monkeypatch.setattr(Hamiltonian, "__init__", start_in_the_best)
    with pytest.warns(ahb.ConvergenceWarning, match="separate modes"):
        fit = ahb.fit(*case("two modes, 2"), seed=0, method="nuts")
    assert np.all(fit["x"] > 0) and len(fit.problems) == 1


def test_smc_has_the_tails_of_each_mode_and_repeats_without_compiling(tmp_path):
    fit = ahb.fit(*case("two modes, 2"), seed=0, ess=20000)
    exact = stats.norm([[-6], [5]], [[0.25], [0.4]])
    assert_quantiles(fit["x"][:, 1], lambda x: [0.3, 0.7] @ exact.cdf(x), 20000)
    with compilations() as compiled:
        again = ahb.fit(*case("two modes, 2"), seed=0, ess=20000)
    assert not compiled and np.array_equal(again["x"], fit["x"])
    fit.save(tmp_path / "fit.nc")
    assert repr(ahb.load(tmp_path / "fit.nc")) == repr(fit) and fit.plot_trace().axes


def test_smc_has_the_tails_of_a_curved_ridge():
    fit, grid = (
        ahb.fit(*case("curved and bounded"), seed=0, method="smc", ess=20000),
        np.linspace(-4, 4, 4001),
    )
    assert fit.converged
    assert_quantiles(fit["a"], grid_cdf(grid, curved_density(grid)), 10000)


@pytest.mark.slow
def test_smc_adds_gradients_in_many_dimensions():
    program, counts = case("histogram, 50")
    fit = ahb.fit(program, counts, seed=0, method="smc")
    assert fit.converged
    for i in 0, 25, 49:
        exact = stats.beta(counts[i] + 1, counts.sum() - counts[i] + 49)
        assert_quantiles(fit["p"][:, i], exact.cdf, 1000)


def test_smc_centres_a_hierarchy_with_strong_data():
    program, y, sigma = case("eight precise schools")
    grid = np.geomspace(1, 200, 1000)
    density = [stats.multivariate_normal.pdf(y, cov=25 + np.diag(sigma**2 + t**2)) for t in grid]
    fit = ahb.fit(program, y, sigma, seed=0, method="smc", ess=4000)
    assert fit.converged
    assert_quantiles(fit["tau"], grid_cdf(grid, density / (25 + grid**2)), 3000)


@pytest.mark.slow
def test_smc_needs_no_gradient():
    def model():
        x = sample("x", dist.Uniform(0.0, 3.0))
        numpyro.factor("steps", jax.pure_callback(lambda x: np.log(np.ceil(x)), x, x))

    fit = ahb.fit(model, seed=0, method="smc")
    shares = np.bincount(fit["x"].astype(int)) / len(fit["x"])
    assert fit.converged and shares == pytest.approx([1 / 6, 2 / 6, 3 / 6], abs=0.05)


def test_nuts_is_used_when_asked_for():
    fit = ahb.fit(rate, np.full(1000, 3), seed=0, method="NUTS")
    assert fit.converged and fit.method == "NUTS"
    assert_quantiles(fit["rate"], stats.gamma(3002, scale=1 / 1001).cdf, 1000)


@pytest.mark.parametrize("method", ["laplace", "variational"])
@pytest.mark.parametrize("name", ["linear, 3", "linear, 50"])
def test_a_gaussian_posterior_is_matched_and_the_fit_still_says_approximate(name, method):
    program, design, y = case(name)
    cov = np.linalg.inv(4 * design.T @ design + np.eye(design.shape[1]) / 4)
    fit = ahb.fit(program, design, y, seed=0, method=method)
    assert fit.converged and fit.approximate and fit.pareto_k < 0.5
    assert "approximate, converged" in repr(fit) and "Pareto k" in fit._repr_html_()
    white = np.linalg.solve(np.linalg.cholesky(cov), (fit["b"] - cov @ design.T @ y * 4).T)
    np.testing.assert_allclose(white @ white.T / white.shape[1], np.eye(len(cov)), atol=0.08)


@pytest.mark.parametrize("method", ["laplace", "variational"])
def test_a_skewed_posterior_gets_its_own_gaussian_and_no_verdict(method, tmp_path):
    """For Gamma(3, 2), both have variance 1/3 in the logarithm. KL lowers the mean by half that."""
    with pytest.warns(ahb.ConvergenceWarning, match="not exact.*Leave method out"):
        fit = ahb.fit(rate, np.array([1]), seed=0, method=method, ess=20000)
    logs = np.log(fit["rate"])
    assert logs.mean() == pytest.approx(np.log(1.5) - (method == "variational") / 6, abs=0.02)
    assert logs.var() == pytest.approx(1 / 3, abs=0.02)
    assert not fit.converged and "APPROXIMATE, NOT CONVERGED" in repr(fit)
    fit.save(tmp_path / "fit.nc")
    loaded = ahb.load(tmp_path / "fit.nc")
    assert loaded.idata["posterior"].attrs["approximation"] == fit.method
    assert loaded.pareto_k == fit.pareto_k > 0.3 and repr(loaded) == repr(fit)


@pytest.mark.parametrize("method", ["laplace", "variational"])
def test_a_second_mode_or_an_unseen_tail_fails_an_approximation(method):
    with pytest.warns(ahb.ConvergenceWarning, match="several modes"):
        ahb.fit(*case("two modes, 2"), seed=0, method=method)
    shoulder = dist.MixtureSameFamily(
        dist.Categorical(np.array([0.999, 0.001])), dist.Normal(0.0, np.array([1.0, 10.0]))
    )
    with pytest.warns(ahb.ConvergenceWarning, match="not exact"):
        assert not ahb.fit(lambda: sample("x", shoulder), seed=0, method=method).converged


@pytest.mark.filterwarnings("error::astrohbm.ConvergenceWarning")
def test_map_is_the_peak_in_the_users_parameters():
    fit = ahb.fit(rate, np.array([1]), seed=0, method="map")
    assert fit["rate"] == pytest.approx([1.0], rel=1e-5)  # in the logarithm it would be 1.5
    assert fit.approximate and not fit.converged and "no uncertainties" in fit.problems[0]
    assert fit.summary().loc["rate", ["sd", "lo", "hi"]].isna().all()
    assert "peak" in repr(fit) and "fixed" not in repr(fit)
    # The lighter mode is the higher one.
    assert ahb.fit(*case("two modes, 2"), seed=0, method="map")["x"] == pytest.approx(-6)


@pytest.mark.filterwarnings("error::astrohbm.ConvergenceWarning")
@pytest.mark.parametrize("y_err", [0.3, 1.0], ids=["inside", "at zero scatter"])
def test_map_of_a_zoo_model(y_err, tmp_path):
    data = pairs(40, x_err=0) | {"y_err": y_err}
    flat = dict.fromkeys(["intercept", "slope"], dist.Uniform(-5.0, 5.0))
    model = zoo.Regression(**data, components=1, priors=flat | {"scatter": dist.Uniform(0.0, 5.0)})
    fit = ahb.fit(model, seed=0, method="map")
    line = np.polyfit(data["x"], data["y"], 1)
    scatter = np.sqrt(max(np.var(data["y"] - np.polyval(line, data["x"])) - y_err**2, 0))
    found = [fit[name][0] for name in ("slope", "intercept", "scatter")]
    assert found == pytest.approx([*line, scatter], abs=1e-3)
    fit.save(tmp_path / "fit.nc")
    assert repr(ahb.load(tmp_path / "fit.nc")) == repr(fit) and len(fit.members()) == 40


def test_map_says_when_there_is_no_peak():
    with pytest.warns(ahb.ConvergenceWarning, match="still rising"):
        ahb.fit(*case("eight schools"), seed=0, method="map")


@pytest.mark.parametrize("method", ["smc", "variational", "map"])
def test_the_time_budget_ends_every_method(method):
    with warnings.catch_warnings(action="ignore", category=ahb.ConvergenceWarning):
        fit = ahb.fit(*case("curved and bounded"), seed=0, method=method, max_seconds=1e-4)
    assert not fit.converged and "max_seconds" in " ".join(fit.problems)


def test_methods_that_cannot_run():
    with pytest.raises(ValueError, match="Did you mean 'laplace'"):
        ahb.fit(rate, np.array([1]), method="laplas")
    with pytest.raises(ValueError, match="limited to 200 parameters"):
        ahb.fit(lambda: sample("x", dist.Normal().expand([201])), method="smc")
    with pytest.raises(ValueError, match="No smooth peak.*max_seconds"):
        ahb.fit(*case("curved and bounded"), seed=0, method="laplace", max_seconds=1e-4)
    with pytest.raises(ValueError, match="No smooth peak"):
        flat = dist.ImproperUniform(dist.constraints.real, (), ())
        ahb.fit(lambda: sample("x", flat), seed=0, method="laplace")


def test_a_programs_own_method_argument_still_reaches_it():
    seen = []

    def own(counts, method="default"):
        seen.append(method)
        rate(counts)

    def loose(counts, **options):
        own(counts, **options)

    counts, wrapped = np.full(1000, 3), numpyro.handlers.condition(own, {})
    for program, args, method, passed, approximate in [
        (own, (), "laplace", "laplace", False),
        (own, (), "auto", "auto", False),
        (wrapped, (), "map", "map", False),
        (loose, (), "spline", "spline", False),
        (loose, (), "laplace", "default", True),
        (own, ("spline",), "laplace", "spline", True),
        (functools.partial(own, method="spline"), (), "laplace", "spline", True),
    ]:
        fit = ahb.fit(program, counts, *args, seed=0, method=method)
        assert (seen[-1], fit.approximate) == (passed, approximate)


def test_summary_of_a_skewed_posterior():
    fit, exact = ahb.fit(rate, np.array([1]), seed=0, ess=20000), stats.gamma(3, scale=0.5)
    row = fit.summary(0.9, interval="hdi").loc["rate"]
    low = optimize.fminbound(lambda p: exact.ppf(p + 0.9) - exact.ppf(p), 0, 0.1)
    expected = [1.5, exact.median(), 1.0, *exact.ppf([low, low + 0.9])]
    assert list(row[["mean", "median", "mode", "lo", "hi"]]) == pytest.approx(expected, abs=0.07)
    theirs = arviz_stats.hdi(fit.idata, prob=0.9)["rate"]
    np.testing.assert_allclose(row[["lo", "hi"]], theirs)
    with pytest.raises(ValueError, match="eti.*hdi"):
        fit.summary(interval="shortest")


def test_the_mode_at_a_bound_among_long_tails_and_of_two_peaks():
    rng = np.random.default_rng(0)
    assert summary.mode(rng.exponential(1e-20, 2000)) < 1e-21
    assert summary.mode(1e44 * (5 + rng.standard_cauchy(2000))) == pytest.approx(5e44, rel=0.05)
    peaks = np.where(rng.random(2000) < 0.3, -1e3, 1e3)
    assert summary.mode(rng.normal(peaks)) == pytest.approx(1e3, abs=0.3)
    assert summary.mode(np.full(9, 2.0)) == 2 and np.isnan(summary.mode(np.array([1, np.nan])))
