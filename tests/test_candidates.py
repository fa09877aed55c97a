"""Many candidates, against SciPy sums, the textbook latent model and simulated searches."""

import astropy.units as u
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from helpers import (
    BATTERY_SIZE,
    assert_covers,
    assert_quantiles,
    assert_same_posterior,
    grid_cdf,
    latent_draws,
)
from numpy.testing import assert_allclose
from numpyro import factor, sample
from scipy import stats

import astrohbm as ahb
from astrohbm import catalogs, zoo

SIZE = 400
SHAPE, RATE = 2.5, 0.3
NOISE = 6.0, 2.0  # the shape and rate of measured backgrounds


def search(seed, size=SIZE, fraction=0.15, flux=lambda rng, n: rng.gamma(3, 4, n), background=3.0):
    rng = np.random.default_rng(seed)
    true = (rng.random(size) < fraction) * flux(rng, size)
    return true, rng.poisson(true + background)


def joint(n, absent, shape=SHAPE, rate=RATE):
    """The chance that k of n counts came from a source, for each k; `absent` is the rest's law."""
    k = np.arange(n + 1)
    return stats.nbinom.pmf(k, shape, rate / (1 + rate)) * absent.pmf(n - k)


def block(catalog, fraction=0.3):
    noise = None if catalog.off_ratio is None else dist.Gamma(*NOISE)
    marginal = catalog.marginal(fraction, dist.Gamma(SHAPE, RATE), noise)
    marginal.level = 2
    return marginal


COUNTS, OFF = np.array([0, 1, 4, 9, 30, 300]), np.array([3, 0, 12, 40, 9, 11])
MEASURED = [stats.nbinom(NOISE[0] + m, (NOISE[1] + 4) / (NOISE[1] + 5)) for m in OFF]
DESIGNS = {
    "none": ({}, [stats.poisson(0)] * 6),
    "one": ({"background": 2.0}, [stats.poisson(2)] * 6),
    "each": ({"background": OFF / 4}, [stats.poisson(m / 4) for m in OFF]),
    "measured": ({"off_counts": OFF, "off_ratio": 4}, MEASURED),
}


@pytest.mark.parametrize("design", DESIGNS)
def test_the_block_matches_direct_sums(design):
    options, laws = DESIGNS[design]

    @jax.jit
    def evaluate(catalog):
        marginal, value = block(catalog), catalog.observed
        return marginal.log_prob(value), marginal.posterior(value)["prob"]

    log_prob, prob = evaluate(catalogs.CandidateCounts(COUNTS, **options))
    real = np.array([0.3 * joint(n, law).sum() for n, law in zip(COUNTS, laws, strict=True)])
    total = real + [0.7 * law.pmf(n) for n, law in zip(COUNTS, laws, strict=True)]
    off = stats.nbinom.logpmf(OFF, NOISE[0], NOISE[1] / (NOISE[1] + 4)) * (design == "measured")
    assert_allclose(log_prob, np.log(total) + off, atol=1e-5)
    assert_allclose(prob, real / total, rtol=1e-5)


@pytest.mark.slow
def test_simulated_counts_follow_the_likelihood():
    marginal = block(catalogs.CandidateCounts(np.zeros(20_000), background=2.0))
    drawn = np.asarray(jax.jit(lambda m: m.sample(jax.random.key(0)))(marginal))
    law = stats.poisson(2)
    expected = np.cumsum([0.3 * joint(n, law).sum() + 0.7 * law.pmf(n) for n in range(30)])
    assert_allclose(np.mean(drawn[:, None] <= np.arange(30), axis=0), expected, atol=0.01)


@pytest.mark.parametrize("design", ["each", pytest.param("measured", marks=pytest.mark.slow)])
def test_the_cdf_and_its_step(design):
    options, laws = DESIGNS[design]
    terms = [
        [0.3 * joint(k, law).sum() + 0.7 * law.pmf(k) for k in range(n + 1)]
        for n, law in zip(COUNTS, laws, strict=True)
    ]
    evaluate = jax.jit(lambda c: (block(c).cdf(c.observed), block(c).atom(c.observed)))
    cdf, atom = evaluate(catalogs.CandidateCounts(COUNTS, **options))
    assert_allclose(cdf, [sum(row) for row in terms], atol=1e-6)
    assert_allclose(atom, [row[-1] for row in terms], rtol=1e-5)


def test_a_fraction_of_zero_or_one_is_kept():
    catalog = catalogs.CandidateCounts([300, 0], background=2.0)

    def total(fraction):
        marginal = block(catalog, fraction)
        return marginal.log_prob(catalog.observed).sum(), marginal.posterior(catalog.observed)[
            "prob"
        ]

    gradient, prob = jax.jit(jax.grad(total, has_aux=True))(jnp.array([0.0, 1.0]))
    assert np.isfinite(gradient).all() and prob.tolist() == [0, 1]


@pytest.mark.slow
def test_a_small_search_matches_a_grid():
    """Draws that favour a candidate's reality must count for more in its flux."""
    counts, law = np.array([0, 2, 3, 3, 5, 7, 12, 1]), stats.poisson(3)
    priors = {"flux_mean": dist.Uniform(1, 30), "flux_sd": 1.0}
    fit = ahb.fit(zoo.Candidates(counts, background=3, priors=priors), seed=0, ess=6000)
    fraction, mean = np.linspace(0, 1, 201), np.linspace(1, 30, 300)[:, None]
    splits = [joint(n, law, mean**2, mean) for n in counts]
    real = np.array([fraction * split.sum(axis=1, keepdims=True) for split in splits])
    each = real + (1 - fraction) * law.pmf(counts)[:, None, None]
    posterior = each.prod(axis=0) / each.prod(axis=0).sum()
    assert fit.converged
    assert_quantiles(fit["fraction"], grid_cdf(fraction, posterior.sum(axis=0)), 4000)
    weights = (posterior * real / each).sum(axis=2)
    for row, split, weight in zip(fit.members(), splits, weights, strict=True):
        assert row["prob"] == pytest.approx(weight.sum(), abs=0.015)
        share = split / split.sum(axis=1, keepdims=True) * weight[:, None] / weight.sum()
        flux = stats.gamma(mean**2 + np.arange(split.shape[1]), scale=1 / (mean + 1))
        error = row["flux_if_real_mean"] - np.sum(share * flux.mean())
        assert abs(error) < 0.1 * row["flux_if_real_sd"]
        below = [np.sum(share * flux.cdf(row[f"flux_if_real_{end}"])) for end in ("lo", "hi")]
        assert_allclose(below, [0.1585, 0.8415], atol=0.03)


def test_equal_candidates_enter_a_list_together():
    table = {"prob": np.array([0.8, 1.0, 0.1, 0.8])}
    catalogs.CandidateCounts([5, 9, 1, 5], background=1).add_members(table)
    assert_allclose(table["fdr"], [0.4 / 3, 0, 1.3 / 4, 0.4 / 3])


def fit_counts(counts, seed=0):
    return ahb.fit(zoo.Candidates(counts, background=3), seed=seed, ess=400)


@pytest.mark.slow
def test_the_same_counts_are_less_convincing_among_empty_positions():
    def fit(fraction):
        counts = np.r_[9, search(0, BATTERY_SIZE - 1, fraction)[1]]
        background = np.full(BATTERY_SIZE, 3.0)
        return ahb.fit(zoo.Candidates(counts, exposure=1 * u.ks, background=background), seed=0)

    rich, empty = fit(0.4), fit(0)
    assert rich.converged and empty.converged and not rich.warnings and not empty.warnings
    table, nothing = map(zoo.Candidates.probabilities, (rich, empty))
    assert table["prob"][0] > 0.85 and nothing["prob"][0] < 0.5 and nothing["fdr"].min() > 0.1
    listed = zoo.Candidates.discoveries(rich, fdr=0.1)
    assert listed["flux_if_real_mean"].unit == 1 / u.ks and listed["prob"].unit is None
    assert np.all(np.diff(listed["prob"]) <= 0) and listed["fdr"][-1] <= 0.1
    assert 1 - listed["prob"].mean() == pytest.approx(listed["fdr"][-1])
    assert listed.colnames == rich.members().colnames and not len(zoo.Candidates.discoveries(empty))
    same = rich.members()[listed["row"]]
    assert_allclose(listed["flux_if_real_mean"], same["flux_if_real_mean"], rtol=0.03)
    longer = table["prob"] >= table["prob"][table["fdr"] > 0.1].max()
    assert 1 - table["prob"][longer].mean() > 0.1
    with pytest.raises(ValueError, match="such as 0.05"):
        zoo.Candidates.discoveries(rich, 5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("counts", "message"),
    [
        (np.sort(search(0, 20_000, 0)[1])[-SIZE:], "picked for their counts"),
        (search(0, fraction=0, background=4.0)[1], "understated"),
        (search(0, flux=lambda rng, n: 4 + 4 * rng.pareto(0.8, n))[1], "power law"),
    ],
    ids=["selected", "background", "tail"],
)
def test_misuse_is_named(counts, message):
    assert any(message in warning for warning in fit_counts(counts).warnings)


def test_bad_input():
    with pytest.raises(ValueError, match="known background"):
        zoo.Candidates([1, 2])
    with pytest.raises(ValueError, match="raw counts"):
        zoo.Candidates([1.5, 2], background=1)
    with pytest.raises(ValueError, match="between 0 and 1"):
        zoo.Candidates([1, 2], background=1, priors={"fraction": 10})
    with pytest.raises(ValueError, match="Every exposure"):
        zoo.Candidates([1, 2], background=1, exposure=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        {"counts": np.zeros(100), "background": 0.5},
        {"counts": [5], "background": 0.8},
        {"counts": search(0, background=0)[1], "background": 0},
        {
            "counts": search(0, 1000, 0.2, lambda r, n: r.gamma(3, 300, n), 1e5)[1],
            "background": 1e5,
        },
        {"counts": search(0)[1], "background": 3, "exposure": np.r_[0, np.full(SIZE - 1, 1e15)]},
        {"counts": search(0, 100_000, 0.001)[1], "background": 3},
    ],
    ids=["zeros", "one", "no background", "bright sky", "tiny fluxes", "rare"],
)
def test_awkward_searches_converge(arguments):
    fit = ahb.fit(zoo.Candidates(**arguments), seed=0)
    print(fit)
    assert fit.converged and np.isfinite(zoo.Candidates.discoveries(fit).to_pandas()).all(axis=None)
    fit.plot().canvas.draw()


@pytest.mark.slow
def test_measured_backgrounds_match_the_latent_model():
    rng = np.random.default_rng(0)
    background, exposure = rng.gamma(9, 1 / 3, 60), rng.uniform(0.5, 1.5, 60)
    counts = rng.poisson(search(0, 60, 0.4)[0] * exposure + background)
    off = rng.poisson(4 * background)
    priors = {"fraction": dist.Uniform(0, 1), "flux_mean": dist.LogNormal(2.5, 0.5)}
    priors |= {"flux_sd": dist.LogNormal(1.7, 0.3), "background_mean": dist.LogNormal(1, 1)}
    priors |= {"background_sd": dist.LogNormal(0, 0.3)}

    def textbook():
        v = {name: sample(name, prior) for name, prior in priors.items()}

        def latent(name):
            mean, sd = v[f"{name}_mean"], v[f"{name}_sd"]
            return sample(name, dist.Gamma((mean / sd) ** 2, mean / sd**2).expand([60]))

        flux, b = latent("flux"), latent("background")
        real = jnp.log(v["fraction"]) + dist.Poisson(flux * exposure + b).log_prob(counts)
        absent = jnp.log1p(-v["fraction"]) + dist.Poisson(b).log_prob(counts)
        factor("data", (jnp.logaddexp(real, absent) + dist.Poisson(4 * b).log_prob(off)).sum())

    data = {"exposure": exposure, "off_counts": off, "off_ratio": 4}
    model = zoo.Candidates(counts, **data, priors=priors | {"background_index": 0})
    assert_same_posterior(
        ahb.fit(model, seed=0, ess=4000), latent_draws(textbook, {"fraction": 0.4})
    )


FLUXES = {
    "Gamma": lambda rng, n: rng.gamma(3, 4, n),
    "power law": lambda rng, n: 4 + 4 * rng.pareto(1.5, n),
    "none": lambda rng, n: np.zeros(n),
}


@pytest.mark.slow
@pytest.mark.parametrize(("fluxes", "runs"), [("Gamma", 500), ("power law", 50), ("none", 50)])
def test_simulated_searches(fluxes, runs):
    truth = {"fraction": 0.15, "flux_mean": 12, "flux_sd": 4 * np.sqrt(3)}
    ranks, false, found, alone, converged = [], [], [], [], 0
    for seed in range(runs):
        true, counts = search(seed, flux=FLUXES[fluxes])
        fit = fit_counts(counts, seed)
        converged += fit.converged
        ranks.append([np.mean(fit[name] < value) for name, value in truth.items()])
        listed = np.asarray(zoo.Candidates.probabilities(fit)["fdr"] <= 0.1)
        false.append(np.sum(true[listed] == 0) / max(listed.sum(), 1))
        found.append([np.sum(true[listed] > 0), np.sum(true > 0)])
        cut = stats.poisson.sf(counts - 1, 3) < 0.05
        alone.append(np.mean(true[cut] == 0))
    error = np.std(false) / np.sqrt(runs)
    covered = [np.mean(np.abs(np.array(ranks) - 0.5) < p / 2, axis=0) for p in (0.683, 0.95)]
    print(f"\n{fluxes}: {converged} of {runs} converged; false {np.mean(false):.3f} ± {error:.3f};")
    print(f"found {np.mean(found, axis=0)}; p < 0.05: false {np.mean(alone):.3f}; covers {covered}")
    assert converged == runs and np.mean(false) < 0.1 + 2 * error
    if fluxes == "Gamma":
        for column in np.transpose(ranks):
            assert_covers(column)
