"""The population along an orthogonal fit's plane, and the fits that were saved without one."""

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from helpers import LINE, ROOT, assert_covers, object_log_probs, pairs
from scipy import stats
from scipy.linalg import polar

import astrohbm as ahb
from astrohbm import catalogs, populations, zoo

slow = pytest.mark.slow


@pytest.mark.parametrize("size", [1, pytest.param(3, marks=slow)])
def test_the_block_is_the_multivariate_normal_that_it_stands_for(size):
    rng = np.random.default_rng(size)
    slope, mean, root = (
        rng.normal(0, 2, size),
        rng.normal(size=size),
        np.tril(rng.random((size,) * 2)),
    )
    root += np.eye(size)
    points, noise = rng.normal(0, 2, (6, size + 1)), rng.normal(0, 0.3, (6, size + 1, size + 1))
    noise = noise @ noise.transpose(0, 2, 1)
    noise[0] = 0
    catalog = catalogs.Pairs(points[:, :-1], points[:, -1], cov=noise)
    along = (
        dist.MultivariateNormal(mean, scale_tril=root) if size > 1 else dist.Normal(*mean, *root[0])
    )
    block = catalog.orthogonal(populations.Line(1.5, slope.squeeze()), 0.3, along)

    axes, normal = polar(np.vstack([np.eye(size), slope]))[0], np.append(-slope, 1)
    centre = 1.5 * normal / (normal @ normal) + axes @ mean
    cov = axes @ root @ root.T @ axes.T + 0.09 * np.eye(size + 1)
    log_prob, members, drawn = jax.jit(
        lambda: (
            block.log_prob(points),
            block.posterior(points),
            block.sample(jax.random.key(0), (4000,)),
        )
    )()
    for i, (point, own) in enumerate(zip(points, noise, strict=True)):
        assert log_prob[i] == pytest.approx(
            stats.multivariate_normal.logpdf(point, centre, cov + own)
        )
        gain = cov @ np.linalg.inv(cov + own)
        assert members["y"].mean[0, i] == pytest.approx((centre + gain @ (point - centre))[-1])
        assert members["y"].variance[0, i] == pytest.approx((gain @ own)[-1, -1], abs=1e-9)
        white = np.linalg.solve(np.linalg.cholesky(cov + own), (drawn[:, i] - centre).T)
        np.testing.assert_allclose(white @ white.T / 4000, np.eye(size + 1), atol=0.08)


def test_a_thin_line_far_from_the_origin_keeps_its_digits():
    along, across = np.array([-1.0, 0.2, 0.8]), np.array([1e-9, -2e-9, 0.0])
    model = zoo.OrthogonalRegression(
        60 + 0.6 * along - 0.8 * across, 80 + 0.8 * along + 0.6 * across
    )
    values = {"intercept": 0.0, "slope": 4 / 3, "orthogonal_scatter": 1e-9}
    found = object_log_probs(model, values | {"along_offset": 0.0, "along_sd": 2.0})
    expected = stats.norm.logpdf(along, 0, 2) + stats.norm.logpdf(across, 0, 1e-9)
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_errors_that_are_not_round_bias_only_the_uniform_likelihood():
    data = pairs(3000, scatter=0.0)
    rng = np.random.default_rng(1)
    data["x"], data["y"] = (rng.normal(data[axis], 0.15) for axis in "xy")
    learned, uniform = (
        ahb.fit(zoo.OrthogonalRegression(**data, **given), seed=0)
        for given in ({}, {"along": "uniform"})
    )
    assert (
        abs(learned["slope"].mean() - 0.8) < 2.5 * learned["slope"].std() and not learned.warnings
    )
    assert learned["slope"].mean() - uniform["slope"].mean() > 2 * uniform["slope"].std()
    assert "not round" in uniform.warnings[0]


def test_a_format_1_fit_stays_uniform_when_it_is_saved_again(tmp_path):
    old = ahb.load(ROOT / "tests/saved/format1_orthogonal.nc")
    old.save(tmp_path / "fit.nc")
    again = ahb.load(tmp_path / "fit.nc")
    assert old.model.along == again.model.along == "uniform" and repr(again) == repr(old)
    ahb.load(tmp_path / "fit.nc", model=again.model)  # it gives the log densities of the first file
    learned = zoo.OrthogonalRegression(**old.model.arguments() | {"along": "normal"})
    with pytest.raises(ValueError, match="not the model that was fitted"):
        ahb.load(tmp_path / "fit.nc", model=learned)


def test_unknown_populations_are_refused():
    with pytest.raises(ValueError, match="along= option.*uniform"):
        zoo.OrthogonalRegression(**pairs(9), along="flat")
    with pytest.raises(TypeError, match="along"):
        catalogs.Pairs(**pairs(9)).orthogonal(populations.Line(0, 1), 1)
    with pytest.raises(TypeError, match="one Normal"):
        catalogs.Pairs(**pairs(9)).orthogonal(populations.Line(0, 1), 1, dist.Uniform(0, 1))


PLACES = {
    "normal": lambda rng, n: rng.normal(0, 1.3, n),
    "uniform": lambda rng, n: rng.uniform(-2.2, 2.2, n),
    "skewed": lambda rng, n: 0.9 * rng.gamma(2, 1, n),
}


@slow
@pytest.mark.parametrize(
    "places, along", [*((name, "normal") for name in PLACES), ("normal", "uniform")]
)
def test_the_slope_covers_whatever_the_shape_along_the_line(places, along):
    ranks, angle = [], np.arctan(LINE["slope"])
    for seed in range(100):
        rng = np.random.default_rng(seed)
        place, across = PLACES[places](rng, 300), rng.normal(0, 0.3, 300)
        x_err, y_err = rng.uniform(0.7, 1.3, (2, 300)) * [[0.4], [0.2]]
        x = rng.normal(place * np.cos(angle) - across * np.sin(angle), x_err)
        y = rng.normal(1 + place * np.sin(angle) + across * np.cos(angle), y_err)
        model = zoo.OrthogonalRegression(x, y, x_err=x_err, y_err=y_err, along=along)
        fit = ahb.fit(model, seed=seed, ess=400)
        assert fit.converged
        ranks.append(
            (np.mean(fit["slope"] < 0.8), (fit["slope"].mean() - 0.8) / fit["slope"].std())
        )
    ranks, bias = np.array(ranks)[:, 0], np.mean(ranks, axis=0)[1]
    covered = [np.mean(np.abs(ranks - 0.5) < prob / 2) for prob in (0.683, 0.95)]
    print(f"| {places} | {along} | {bias:+.2f} | {covered[0]:.0%} | {covered[1]:.0%} |")
    if along == "uniform":
        assert bias < -0.7
    else:
        assert_covers(ranks)
        assert abs(bias) < 0.15 + 2 * 0.1
