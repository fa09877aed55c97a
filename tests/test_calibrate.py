"""`simulate` and `calibrate`, which must pass right models and fail wrong ones."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from features import PRIORS
from helpers import censored, compilations, pairs, subset
from scipy import stats

import astrohbm as ahb
from astrohbm import catalogs, populations, zoo
from astrohbm.selection import Threshold

Y = np.linspace(-1, 1, 20)
slow = pytest.mark.slow


def mean(y, err):
    centre = numpyro.sample("centre", dist.Normal(0, 2))
    numpyro.deterministic("twice", 2 * centre)
    numpyro.sample("y", dist.Normal(centre, err), obs=y)


def test_simulation_draws_from_the_priors_or_from_given_truths():
    prior = ahb.simulate(mean, Y, 0.5, draws=400, seed=0)
    assert list(prior) == ["centre", "twice", "y"] and prior["y"].shape == (400, 20)
    assert stats.kstest(prior["centre"], stats.norm(0, 2).cdf).pvalue > 0.01
    assert (prior["y"] - prior["centre"][:, None]).std() == pytest.approx(0.5, rel=0.03)
    np.testing.assert_array_equal(ahb.simulate(mean, Y, 0.5, draws=400, seed=0)["y"], prior["y"])
    assert "400 simulated catalogs" in repr(prior) and "median of y" in repr(prior)
    assert prior.plot().axes[0].get_xlabel() == "y"
    fixed = ahb.simulate(mean, Y, 0.5, truth={"centre": 7}, seed=0)
    assert set(fixed["twice"]) == {14} and fixed["y"].mean() == pytest.approx(7, abs=0.05)
    posterior = ahb.simulate(ahb.fit(mean, Y + 3, 0.5, seed=0), seed=0)
    assert posterior["y"].mean() == pytest.approx(3, abs=0.06)
    assert ahb.simulate(mean, None, np.ones(3), draws=2)["y"].shape == (2, 3)


def test_a_right_model_passes_and_its_fits_share_their_code():
    ahb.calibrate(mean, Y, 0.5, runs=2, seed=0)
    with compilations() as compiled:
        result = ahb.calibrate(mean, Y + 1, 0.5, runs=60, seed=0)
    assert not compiled and result.passed and not result.failed
    assert list(result.summary().index) == ["centre", "twice", "log likelihood"]
    assert stats.kstest(result.ranks["centre"], "uniform").pvalue > 0.01
    again = ahb.calibrate(mean, Y + 1, 0.5, runs=5, seed=0)
    np.testing.assert_array_equal(again.ranks["centre"], result.ranks["centre"][:5])
    assert len(result.plot().axes) == 3 and ": passed\n" in repr(result)


def test_a_deliberately_wrong_likelihood_is_caught():
    class Wrong(dist.Normal):
        def log_prob(self, value):
            return -(((value - self.loc) / self.scale) ** 2) * 2  # the ½ is upside down

    def program(y):
        numpyro.sample("y", Wrong(numpyro.sample("centre", dist.Normal(0, 2)), 0.5), obs=y)

    result = ahb.calibrate(program, Y, runs=60, seed=0)
    assert "centre: its intervals are too narrow" in result.problems[0] and not result.passed
    assert result.summary().loc["centre", "coverage_68"] == pytest.approx(0.38, abs=0.15)


@slow
def test_ignoring_the_errors_on_x_is_caught():
    data = pairs(100, x_err=0.8)
    naive = zoo.Regression(**data | {"x_err": 0}, components=1, priors=PRIORS)
    truth = zoo.Regression(**data, components=1, priors=PRIORS)
    result = ahb.calibrate(naive, simulator=truth, truth={"slope": 0.8}, runs=50, seed=0)
    assert "slope: it comes out too low" in result.problems[0]


def test_failed_fits_are_counted():
    def program(y):  # has no likelihood at all for half of its own catalogs
        centre = numpyro.sample("centre", dist.Normal(0, 2))

        class Broken(dist.Normal):
            def log_prob(self, value):
                return jnp.where(value.mean() > 0, super().log_prob(value), jnp.nan)

        numpyro.sample("y", Broken(centre, 0.5), obs=y)

    result = ahb.calibrate(program, Y + 1, runs=40, seed=0)
    assert result.failed == np.isnan(result.ranks["centre"]).sum() > 4
    assert f"{result.failed} of 40 fits failed" in result.problems[-1]
    assert result.summary().loc["centre", "coverage_95"] <= 1 - result.failed / 40


def test_simulated_catalogs_keep_the_priors_and_components():
    model = zoo.Regression(**censored(pairs(60, skewed=True)), components=2)
    new = model.with_observed({"measured": 1 + 30 * np.random.default_rng(0).normal(size=(60, 2))})
    assert new.priors is model.priors and new.predictors is model.predictors
    assert not model.can_fit({"measured": np.full((60, 2), -9.0)})


@slow
@pytest.mark.parametrize("design", ["limits", "cut", "cut at exact x", "template"])
def test_limits_and_selection_are_redrawn(design):
    data, args = pairs(120, x_err=0.4 * (design != "cut at exact x")), ()
    if "cut" in design:
        data = subset(data, data["y"] > 1) | {"y_selection": Threshold(1.0)}
    else:
        data = censored(subset(data, slice(60)))
    model = zoo.Regression(**data, components=1, priors=PRIORS)
    if design == "template":

        def model(catalog):
            v = {name: numpyro.sample(name, prior) for name, prior in PRIORS.items()}
            x, line = (
                dist.Normal(v["x_mean"], v["x_sd"]),
                populations.Line(v["intercept"], v["slope"]),
            )
            with numpyro.plate("object", len(catalog)):
                block = catalog.marginal(populations.Relation(x, line, v["scatter"]))
                numpyro.sample("measured", block, obs=catalog.observed)

        args = (catalogs.Pairs(**data),)
    result = ahb.calibrate(model, *args, runs=60, seed=0)
    assert result.passed, result


@pytest.mark.parametrize(
    "options, error, message",
    [
        ({"runs": 1}, ValueError, "runs must be"),
        ({"seed": -1}, ValueError, "seed must be"),
        ({"method": "map"}, ValueError, "no method with intervals 'map'"),
        ({"truth": {"center": 0}}, ValueError, "Did you mean 'centre'"),
        ({"truth": {"centre": [0, 1]}}, ValueError, r"has shape \(2,\)"),
        ({"truth": {"centre": np.nan}}, ValueError, "must be finite"),
        ({"truth": 3}, TypeError, "truth must map"),
        ({"simulator": lambda y, err: mean(y[:3], err)}, ValueError, r"'y' of shape \(20,\)"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        ahb.calibrate(mean, Y, 0.5, **options)


def test_models_that_cannot_be_simulated_are_refused():
    def weighted(y):
        mean(y, 0.5)
        numpyro.factor("selection", numpyro.sample("rate", dist.Normal()))

    def improper(y):
        flat = dist.ImproperUniform(dist.constraints.real, (), ())
        numpyro.sample("y", dist.Normal(numpyro.sample("centre", flat), 1), obs=y)

    with pytest.raises(ValueError, match="cannot follow the factor selection"):
        ahb.calibrate(weighted, Y)
    with pytest.warns(UserWarning, match="ignores the factor selection"):
        ahb.simulate(weighted, Y)
    with pytest.raises(ValueError, match="prior on centre is improper"):
        ahb.simulate(improper, Y)
    with pytest.raises(TypeError, match="Did you mean 'runs'"):
        ahb.calibrate(zoo.Counts([1, 2, 3]), run=5)
    with pytest.raises(ValueError, match="too many"):
        ahb.simulate(mean, Y, 0.5, draws=10**9)
