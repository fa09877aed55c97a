"""The blocks' per-object likelihoods, CDFs and replicas, against sums, integrals and SciPy."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from features import CASES, N
from helpers import LINE, censored, pairs
from numpyro import handlers
from scipy import stats
from scipy.integrate import cumulative_simpson

from astrohbm import catalogs, zoo
from astrohbm.catalogs.counts.tails import count_cdf

QUICK = ("limits on y", "soft selection on y")
TRUTH = LINE | {"x_mean": 0.1, "x_sd": 0.9}


def block_of(model, values, level=0):
    *_, site = handlers.trace(handlers.substitute(model, values)).get_trace().values()
    site["fn"].level = level
    return site["fn"]


@pytest.mark.parametrize(
    "name", [n if n in QUICK else pytest.param(n, marks=pytest.mark.slow) for n in CASES]
)
def test_a_regressions_pointwise_likelihood_is_the_density_of_y_given_x(name):
    model, values = CASES[name].model(), CASES[name].values
    catalog = model.catalog
    rows, side = catalog.observed, catalog.side("y")
    grid = np.sinh(np.linspace(-7, 7, 1401))
    if catalog.y_cut is not None and not np.any(catalog.y_cut.softness):
        grid = catalog.y_cut.limit + np.sinh(np.linspace(0, 4, 1401))

    @jax.jit
    def compute(values):
        block = block_of(model, values, 1)

        def at(y):
            changed = jnp.asarray(rows).at[:, 1].set(y)
            return block.pointwise(changed), block.log_prob(changed)

        keys = jax.random.split(jax.random.key(0), 2000)
        drawn = jax.lax.map(lambda key: block.replicate(key, rows)["y"].simulated, keys)
        here = block.pointwise(rows), block.cdf(rows), block.atom(rows) + np.zeros(N)
        return *jax.lax.map(at, grid), *here, drawn

    pointwise, joint, here, cdf, atom, drawn = map(np.array, compute(values))
    bulk = np.ma.masked_array(joint, pointwise < -12) - np.maximum(pointwise, -1e3)
    assert bulk.ptp(axis=0).max() < 1e-6  # so leaving it out leaves only x
    running = cumulative_simpson(np.exp(pointwise), x=grid, axis=0, initial=0)
    for i in np.flatnonzero(side == 0):
        assert running[-1, i] == pytest.approx(1, abs=3e-3)
        assert cdf[i] == pytest.approx(np.interp(rows[i, 1], grid, running[:, i]), abs=3e-3)
    np.testing.assert_allclose(atom, np.where(side == 0, 0, np.exp(here)), atol=1e-6)
    np.testing.assert_allclose(cdf[side != 0], np.where(side < 0, atom, 1)[side != 0], atol=1e-6)
    np.testing.assert_allclose((drawn <= rows[:, 1]).mean(axis=0), cdf, atol=0.045)


def test_count_cdf_matches_scipy_in_both_tails():
    def counts(shape, mean):
        return stats.poisson(mean) if shape > 1e12 else stats.nbinom(shape, shape / (shape + mean))

    rows = [(n, 1e14, 1e9, 1, 0, stats.poisson(1e9).cdf(n)) for n in (999_900_000, 1e9 + 5e4)]
    for first, second in itertools.product(
        itertools.product([0.01, 1, 1e3, 1e14], [0.5, 400]), [(1e14, 3), (1e14, 2e4), (0.5, 300)]
    ):
        for q in 1e-6, 0.3, 0.8, 0.9999:
            k = np.arange(counts(*first).ppf(q) + counts(*second).ppf(q) + 1)
            exact = counts(*second).pmf(k) @ counts(*first).cdf(k[::-1])
            rows.append((k[-1], *first, *second, exact))
    n, a, mean_a, c, mean_c, exact = np.array(rows, float).T
    ours = np.array(jax.jit(count_cdf)(n, (a, mean_a), (c, mean_c)))
    assert np.all(
        np.abs(ours - exact) < np.minimum(1e-5, 3e-3 * np.minimum(exact, 1 - exact) + 1e-10)
    )


@pytest.mark.parametrize("background", [{}, {"background": 2.5}, {"off_counts": 9, "off_ratio": 3}])
def test_the_cdf_of_counts_sums_their_probabilities_given_the_off_counts(background):
    catalog = catalogs.Poisson(np.arange(600), exposure=2.0, **background)

    @jax.jit
    def compute(catalog):
        noise = dist.Gamma(4.0, 1.5) if "off_counts" in background else None
        block = catalog.marginal(dist.Gamma(2.0, 0.06), noise)
        block.level = 2
        return block.cdf(catalog.observed), block.atom(catalog.observed)

    cdf, atom = compute(catalog)
    np.testing.assert_allclose(cdf, np.cumsum(atom), atol=1e-5)
    assert cdf[-1] == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("errors", ["y", "y, and independent x", "x and y"])
def test_correlated_objects_use_exact_conditionals(errors):
    n, rng = 8, np.random.default_rng(0)
    data, root = pairs(n), rng.normal(0, 0.15, (2 * n, 2 * n))
    noise = root @ root.T
    given = {"cov": noise}
    if errors != "x and y":
        x_err = data["x_err"] * (errors != "y")
        noise[:n], noise[:, :n] = 0, 0
        noise[:n, :n] = np.diag(x_err**2)
        given = {"cov": noise[n:, n:], "x_err": x_err}
    model = zoo.CorrelatedRegression(data["x"], data["y"], **given)
    rows, held = model.catalog.observed, np.arange(n) % 3 == 0

    @jax.jit
    def compute(values):
        block = block_of(model, values)
        residuals = block.residuals(rows)
        keys = jax.random.split(jax.random.key(0), 4000)
        drawn = jax.lax.map(lambda key: block.replicate(key, rows)["y"].simulated, keys)
        listed = np.append(np.flatnonzero(held), [-1, -1])
        folded = residuals.log_prob(listed), residuals.log_held(listed)
        return block.pointwise(rows), block.cdf(rows), *folded, drawn

    pointwise, cdf, folded, log_held, drawn = map(np.array, compute(TRUTH))
    total = noise + np.kron(0.81 * np.outer([1, 0.8], [1, 0.8]) + np.diag([0, 0.16]), np.eye(n))
    offset = (rows - [0.1, 1.08]).T.ravel()

    def conditional(out):
        out = np.concatenate([np.zeros(n, bool), out])
        gain = np.linalg.solve(total[~out][:, ~out], total[~out][:, out]).T
        return offset[out] - gain @ offset[~out], total[out][:, out] - gain @ total[~out][:, out]

    z, variance = np.array([[v.item() for v in conditional(one)] for one in np.eye(n) > 0]).T
    np.testing.assert_allclose(pointwise, stats.norm.logpdf(z, 0, np.sqrt(variance)), atol=1e-8)
    np.testing.assert_allclose(cdf, stats.norm.cdf(z, 0, np.sqrt(variance)), atol=1e-8)
    z, cov = conditional(held)
    assert log_held == pytest.approx(stats.multivariate_normal(cov=cov).logpdf(z))
    np.testing.assert_allclose(folded[held], stats.norm.logpdf(z, 0, np.sqrt(np.diag(cov))))
    z, cov = conditional(np.ones(n, bool))
    np.testing.assert_allclose(drawn.mean(axis=0), rows[:, 1] - z, atol=0.06)
    np.testing.assert_allclose(np.cov(drawn.T), cov, atol=0.1 * cov.max())


def test_simulated_measurements_are_censored_as_the_real_ones_were():
    new = pairs(200, seed=1)
    rows = np.column_stack([new["x"], new["y"]])
    simulated = catalogs.Pairs(**censored(pairs(200), 0.8)).with_observed(rows)
    np.testing.assert_array_equal(simulated.observed[:, 1], np.maximum(new["y"], 0.8))
    np.testing.assert_array_equal(simulated.y_axis.side, -1.0 * (new["y"] < 0.8))
    np.testing.assert_array_equal(rows[:, 1], new["y"])


def test_the_unknown_thresholds_of_detections_follow_the_true_ones():
    rng, data = np.random.default_rng(1), pairs(5000)
    true = rng.normal(0.8, 0.5, 5000)
    low, high = catalogs.Pairs(**censored(data, true)).thresholds["y"]
    assert np.all(low <= np.maximum(data["y"], true)) and np.all(high == np.inf)
    assert stats.ks_2samp(low, true).statistic < 0.03
