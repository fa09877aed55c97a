"""The mixture of classes, against SciPy."""

import astropy.units as u
import jax
import numpy as np
import numpyro.distributions as dist
import pytest
import surveys
from astropy.table import Column
from helpers import assert_covers, subset
from numpy.testing import assert_allclose
from numpyro.infer.util import log_density
from scipy.integrate import quad
from scipy.special import softmax
from scipy.stats import kstest, norm
from surveys import at

import astrohbm as ahb
from astrohbm import zoo
from astrohbm.selection import Threshold

VALUES = surveys.LINE | {"contaminant_offset": 1.5, "contaminant_scatter": 1.0}


@pytest.mark.slow
def test_three_recalibrated_classes_with_trends_systematics_and_a_limit():
    rng = np.random.default_rng(0)
    x, err = np.linspace(-8, 2, 6), rng.uniform(0.1, 0.3, 6)  # the first is 20σ under the limit
    y, prob, template = rng.uniform(1.1, 3, 6), rng.dirichlet([2, 1, 1], 6), rng.normal(0, 0.1, 6)
    softness = np.array([0.0, 0.3, 0.01, 0.3, 0.0, 2.0])
    options = {"offset_degree": 2, "recalibrate": True, "systematics": template}
    model = zoo.Beams(
        x, y, y_err=err, prob=prob, y_selection=Threshold(1, softness=softness), **options
    )
    values = VALUES | {"prob_slope": 0.7, "prob_shift": np.array([0.5, -1]), "shifts": np.ones(1)}
    terms = {"offset": [1.5, -1], "slope": [0.1, 0], "curvature": [0, 0.02], "scatter": [1.0, 0.5]}
    values |= {f"contaminant_{name}": np.array(value, float) for name, value in terms.items()}

    def everything(block, value):
        ranks = jax.vmap(block.cdf)(block.sample(jax.random.key(0), (2000,)))
        return (
            block.log_prob(value),
            block.pointwise(value),
            block.cdf(value),
            block.posterior(value),
            ranks,
        )

    log_prob, pointwise, cdf, posterior, ranks = at(model, values, everything)
    true_mean, true_sd = surveys.member_moments(posterior["y"])
    scatter = np.array([0.3, 1.0, 0.5])
    for i in range(6):
        d = x[i] - x.mean()
        centre = 1 + 0.8 * x[i] + np.array([0, 1.5 + 0.1 * d, -1 + 0.02 * d**2])
        classes = norm(centre + template[i], np.hypot(scatter, err[i]))
        weight = softmax(0.7 * np.log(prob[i]) - [0, 0.5, -1])
        weight /= norm.sf(1, classes.mean(), np.hypot(classes.std(), softness[i]))

        def density(v, i=i, weight=weight, classes=classes):
            return weight * classes.pdf(v) * norm.cdf(v, 1, softness[i] + 1e-12)

        assert_allclose([log_prob[i], pointwise[i]], np.log(density(y[i]).sum()), atol=1e-8)
        below = quad(lambda v: density(v).sum(), -15, y[i], points=[0.95, 1, 1.05])[0]
        assert cdf[i] == pytest.approx(below, abs=1e-4)
        share = density(y[i]) / density(y[i]).sum()
        assert_allclose([posterior[n][i] for n in ("prob", "prob_1", "prob_2")], share, atol=1e-9)
        grid = np.linspace(-2, 6, 8001)[:, None]
        true = (
            weight * norm.pdf(grid, centre, scatter) * norm.pdf(y[i], grid + template[i], err[i])
        ).sum(1)
        mean = np.average(grid[:, 0], weights=true)
        sd = np.average((grid[:, 0] - mean) ** 2, weights=true) ** 0.5
        assert_allclose([true_mean[i], true_sd[i]], [mean, sd], atol=1e-6)
        assert kstest(ranks[:, i], "uniform").pvalue > 0.002


def test_certain_classes_stay_certain_with_finite_gradients():
    data = surveys.contaminated_line(6)[0] | {"prob": [0, 1, 0, 1, 0.5, 0.5]}
    data["y"][1] += 300
    model, values = (
        zoo.Beams(**data, recalibrate=True),
        VALUES | {"prob_shift": 1.0, "prob_slope": 0.2},
    )
    slope = jax.jit(jax.grad(lambda v: log_density(model, (), {}, v)[0]))(values)
    assert np.isfinite(list(slope.values())).all()
    prob, cdf = at(model, values, lambda b, v: (b.posterior(v)["prob"], b.cdf(v)))
    assert prob[:4].tolist() == [0, 1, 0, 1]
    assert cdf[3] == pytest.approx(
        norm.cdf(data["y"][3], 1 + 0.8 * data["x"][3], np.hypot(0.3, data["y_err"][3]))
    )


def test_the_hubble_diagram_uses_the_same_mixture():
    data = surveys.moduli(30, share=0.3)
    values = {"Om0": 0.3, "offset": -19.3} | surveys.CONTAMINANTS
    found = at(zoo.HubbleDiagram(**data), values, lambda block, value: block.log_prob(value))
    residual, prob = data["mu"] - surveys.distmod(data["z"]) + 19.3, data["prob"]
    expected = prob * norm.pdf(residual, 0, data["mu_err"])
    expected += (1 - prob) * norm.pdf(residual, 0.8, np.hypot(0.6, data["mu_err"]))
    assert_allclose(found, np.log(expected), atol=1e-5)


def test_units_classes_and_new_objects():
    data, main = surveys.contaminated_line(150)
    plain = ahb.fit(zoo.Beams(**data), seed=0)
    scaled = {
        "x": data["x"] * 1e44,
        "y": data["y"] * 1e-15 * u.m,
        "y_err": data["y_err"] * 1e-13 * u.cm,
    }
    fit = ahb.fit(zoo.Beams(**data | scaled), seed=0)
    assert fit.converged and fit.units["contaminant_offset"] == "m"
    assert fit["slope"].mean() * 1e59 == pytest.approx(plain["slope"].mean(), abs=0.01)
    assert np.all(fit["contaminant_scatter"] > fit["scatter"])
    prob = plain.members()["prob"]
    assert np.mean((prob - main) ** 2) < 0.6 * np.mean((data["prob"] - main) ** 2)
    assert_allclose(plain.predict(**subset(data, slice(None, None, -1)))["prob"][::-1], prob)


def test_contaminants_that_were_called_certain_are_named():
    data = surveys.contaminated_line(150)[0]
    data["y"][[5, 9]], data["prob"][[5, 9]] = data["y"][[5, 9]] + 6, 1.0
    assert any("rows 5 and 9," in text for text in ahb.fit(zoo.Beams(**data), seed=0).warnings)


def test_a_curve_of_ones_own_with_everything_fixed():
    data = surveys.contaminated_line(20)[0]
    fixed = {"a": 2.0, "scatter": 0.3, "contaminant_offset": 1.0, "contaminant_scatter": 0.1}
    fit = ahb.fit(zoo.Beams(**data, curve=lambda x, a: a * jax.numpy.sin(x), priors=fixed))
    residual = data["y"] - 2 * np.sin(data["x"])
    main = data["prob"] * norm.pdf(residual, 0, np.hypot(0.3, data["y_err"]))
    other = (1 - data["prob"]) * norm.pdf(residual, 1, np.hypot(0.1, data["y_err"]))
    assert_allclose(fit.members()["prob"], main / (main + other), atol=1e-9)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"prob": np.where(np.arange(20) == 3, -9, 0.5)}, "between 0 and 1.*row 3"),
        ({"prob": np.full(20, 90.0)}, "not percent"),
        ({"prob": np.full((20, 2), 0.3)}, "sum to 1"),
        ({"prob": None}, "prob= is needed"),
        ({"prob": 0.0}, "main class"),
        ({"y_err": -0.1}, "not be negative"),
        ({"x": np.ones(20)}, "constant"),
        ({"x_err": 0.1}, "does not support x_err="),
        ({"offset_degree": 3}, "0, 1 or 2"),
        ({"curve": lambda x, a: a * x}, "no default prior"),
        ({"curve": zoo.curves.PowerLaw()}, "no log axes"),
        ({"priors": {"contaminant_scatter": dist.Normal(1, 1)}}, "truncated"),
        ({"y_selection": Threshold(2)}, "above the limit"),
        (
            {
                "y": Column(np.arange(20), meta={"bias_corrected": True}),
                "y_selection": Threshold(-9),
            },
            "already corrected",
        ),
    ],
)
def test_bad_input(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        zoo.Beams(**surveys.contaminated_line(20)[0] | change)


@pytest.mark.slow
@pytest.mark.parametrize("overconfident", [False, True])
def test_coverage(overconfident):
    """An overconfident classifier has three times the right log odds, plus 1."""
    truth = surveys.LINE | {"contaminant_offset": 1.5, "contaminant_scatter": 1.0}
    ranks, pulls, failed = [], [], 0
    for seed in range(600):
        data = surveys.contaminated_line(300, seed)[0]
        if overconfident:
            prob = np.clip(data["prob"], 1e-4, 1 - 1e-4)
            data["prob"] = np.e * prob**3 / (np.e * prob**3 + (1 - prob) ** 3)
        fit = ahb.fit(zoo.Beams(**data, recalibrate=overconfident), seed=seed)
        failed += not fit.converged
        ranks.append([np.mean(fit[name] < value) for name, value in truth.items()])
        pulls.append([(fit[n].mean() - value) / fit[n].std() for n, value in truth.items()])
    for name, rank, pull in zip(truth, np.transpose(ranks), np.transpose(pulls), strict=True):
        covered = [np.mean(np.abs(rank - 0.5) < prob / 2) for prob in (0.683, 0.95)]
        print(f"| {name} | {pull.mean():+.2f} | {covered[0]:.0%} | {covered[1]:.0%} |")
        assert_covers(rank)
        assert abs(pull.mean()) < 0.15 + 2 * pull.std() / np.sqrt(600)
    assert not failed
