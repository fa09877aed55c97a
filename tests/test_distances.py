"""Distances from parallaxes, against SciPy on fine grids, simulations and a published catalog."""

import astropy.units as u
import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from helpers import assert_covers, assert_quantiles, grid_cdf, object_log_probs
from numpyro import handlers
from scipy import stats
from scipy.special import logsumexp
from stars import CANDLE, TRUTHS, stars

import astrohbm as ahb
from astrohbm import catalogs, populations, zoo

slow = pytest.mark.slow
LAWS = {
    "exponential": stats.gamma(3, scale=500),
    "uniform": stats.powerlaw(3, scale=2000),
    "cluster": stats.gamma(400, scale=2),
}
# Precise, marginal, zero, negative, far below zero, two-peaked, and beyond the uniform law's edge.
PARALLAX = np.array([100.0, 1.2, 0.6, 0.0, -0.7, -4.0, 25.0, 0.2])
ERR = np.array([2.0, 0.05, 0.3, 1.0, 0.3, 0.4, 6.0, 0.05])


def on_grid(population, parallax, err, modulus=None, sd=None):
    """Return distances, and the log terms of a midpoint rule over each star's distance."""
    edges = np.geomspace(0.1, 2000 if population == "uniform" else 1e5, 100_001)
    r = np.sqrt(edges[1:] * edges[:-1])[:, None]
    terms = LAWS[population].logpdf(r) + np.log(np.diff(edges))[:, None]
    if parallax is not None:
        terms = terms + stats.norm.logpdf(parallax, 1000 / r, err)
    if modulus is not None:
        terms = terms + stats.norm.logpdf(modulus, 5 * np.log10(r / 10), sd)
    return r, terms


def block_of(model, values):
    return handlers.trace(handlers.substitute(model, values)).get_trace()["measured"]["fn"]


@pytest.mark.parametrize("population", TRUTHS)
def test_likelihood_matches_a_fine_grid(population):
    rows = slice(population == "cluster", None)  # no cluster at 800 pc has a star at 10
    parallax, err = PARALLAX[rows], ERR[rows]
    model = zoo.Distances(
        parallax - 0.03, parallax_err=err, zero_point=-0.03, population=population
    )
    expected = logsumexp(on_grid(population, parallax, err)[1], axis=0)
    np.testing.assert_allclose(object_log_probs(model, TRUTHS[population], 4), expected, 2e-6, 2e-5)


def test_a_candle_under_both_cuts_matches_a_fine_grid():
    mag, dust = np.array([0.7, 10.0, 11.9, 11.0, 11.5, 12.0, 4.0, 11.0]), np.arange(8) / 20
    model = zoo.Distances(
        PARALLAX + 0.02,
        parallax_err=ERR,
        parallax_limit=PARALLAX + 0.02 - 2 * ERR,
        zero_point_err=0.1,
        mag=mag,
        mag_err=0.3,
        extinction=dust,
        mag_limit=12,
        covariates=dust,
    )
    values = TRUTHS["exponential"] | CANDLE | {"slope": 2.0, "zero_point_offset": 0.02}
    shift = 0.6 + 3 * dust
    r, prior = on_grid("exponential", None, None)
    passing = stats.norm.logsf(PARALLAX - 2 * ERR, 1000 / r, ERR)
    bright = stats.norm.logcdf(12 - shift, 5 * np.log10(r / 10), 0.5)
    joint = logsumexp(on_grid("exponential", PARALLAX, ERR, mag - shift, 0.5)[1], axis=0)
    expected = joint - logsumexp(prior + passing + bright, axis=0)
    np.testing.assert_allclose(object_log_probs(model, values, 2), expected, atol=1e-4)

    def given_magnitude(values):
        block = block_of(model, values)
        return block.pointwise(model.catalog.observed), block.cdf(model.catalog.observed)

    seen = on_grid("exponential", None, None, mag - shift, 0.5)[1]
    kept = logsumexp(seen + passing, axis=0)
    over = logsumexp(seen + stats.norm.logsf(PARALLAX, 1000 / r, ERR), axis=0)
    pointwise, cdf = jax.jit(given_magnitude)(values)
    np.testing.assert_allclose(pointwise, joint - kept, atol=5e-3)
    np.testing.assert_allclose(cdf, -np.expm1(over - kept), atol=1e-3)


@pytest.mark.parametrize("population", ["exponential", pytest.param("uniform", marks=slow)])
def test_members_match_a_fine_grid(population):
    model = zoo.Distances(
        PARALLAX, parallax_err=ERR, population=population, priors=TRUTHS[population]
    )
    fit, (r, terms) = ahb.fit(model), on_grid(population, PARALLAX, ERR)
    table, shortest = fit.members(quantiles=[0.001, 0.99]), fit.members(interval="hdi")
    assert table["distance_mean"].unit == u.pc and "distance_mode" not in table.colnames
    r = r[:, 0]
    for star, short, weight in zip(
        table, shortest, np.exp(terms - logsumexp(terms, 0)).T, strict=True
    ):
        mean, cdf = weight @ r, np.cumsum(weight) - weight / 2
        sd = np.sqrt(weight @ (r - mean) ** 2)
        assert (star["distance_mean"], star["distance_sd"]) == pytest.approx((mean, sd), rel=1e-3)
        found = [star[f"distance_{name}"] for name in ("q0.001", "lo", "hi", "q0.99")]
        scores = stats.norm.ppf([0.001, 0.1585, 0.8415, 0.99])
        np.testing.assert_allclose(stats.norm.ppf(np.interp(found, r, cdf)), scores, atol=0.01)
        start = np.linspace(1e-6, 0.317, 2000)
        low, high = (np.interp(start + share, cdf, r) for share in (0, 0.683))
        best = np.argmin(high - low)
        expected = r[np.argmax(weight / r)], low[best], high[best]
        found = [short[f"distance_{name}"] for name in ("mode", "lo", "hi")]
        np.testing.assert_allclose(found, expected, atol=0.02 * sd)


@slow
def test_shortest_intervals_serve_other_models_too():
    flat = {"flux_mean": 1e13, "flux_sd": 1e13}
    table = ahb.fit(zoo.Counts([0, 4], priors=flat)).members(prob=0.9, interval="hdi")
    np.testing.assert_allclose(table["flux_mode"], [0, 4], atol=0.01)
    low, high = np.asarray(table["flux_lo"]), np.asarray(table["flux_hi"])
    assert (low[0], high[0]) == pytest.approx((0, np.log(10)), abs=0.01)
    assert np.diff(stats.gamma.cdf([low[1], high[1]], 5)) == pytest.approx(0.9, abs=0.002)
    assert stats.gamma.pdf(low[1], 5) == pytest.approx(stats.gamma.pdf(high[1], 5), rel=0.03)


def test_the_length_scale_matches_its_exact_posterior():
    data = stars(8, err=(0.3, 1.0))[1]
    fit = ahb.fit(zoo.Distances(**data, priors={"length_scale": dist.LogNormal(6, 1)}), seed=0)
    r, scales = np.geomspace(1, 1e6, 4000)[:, None], np.geomspace(20, 5e4, 600)
    like = stats.norm.pdf(data["parallax"], 1000 / r, data["parallax_err"])
    density = ((r * stats.gamma.pdf(r, 3, scale=scales)).T @ like).prod(axis=1)
    density *= stats.lognorm.pdf(scales, 1, scale=np.exp(6))
    assert fit.converged
    assert_quantiles(fit["length_scale"], grid_cdf(scales, density), 1000)


@slow
@pytest.mark.parametrize(
    "population, options",
    [
        ("exponential", {}),
        ("uniform", {"err": (0.005, 0.05)}),
        ("cluster", {}),
        ("exponential", {"candle": True, "mag_limit": 11.0, "least_signal": 2}),
    ],
)
def test_a_large_catalog_is_summed_within_the_tolerance(population, options):
    model = zoo.Distances(**stars(20_000, 1, population, **options)[1])
    fit = ahb.fit(model, seed=0)
    assert fit.converged and fit.level < len(model.catalog.subsets)

    def error(values):
        block = block_of(model, values)
        block.level = fit.level
        few, block.level = block.log_prob_sum(model.catalog.observed), 1
        return few - block.log_prob(model.catalog.observed).sum()

    assert np.ptp(jax.lax.map(error, fit.run.subset(fit.run.spaced(12)))) < 0.1
    for name, value in (TRUTHS[population] | (CANDLE if "candle" in options else {})).items():
        assert abs(fit[name].mean() - value) < 3.5 * fit[name].std()
    if population == "exponential" and not options:  # in several pieces
        true, table = stars(20_000, 1)[0], fit.members()
        inside = (table["distance_lo"] < true) & (true < table["distance_hi"])
        assert inside.mean() == pytest.approx(0.683, abs=0.01)


@slow
def test_simulated_stars_are_those_that_rejection_gives():
    options = {"err": (0.2, 0.2), "candle": True, "mag_limit": 11.0, "least_signal": 4}
    model = zoo.Distances(**stars(5000, **options)[1])
    truth = TRUTHS["exponential"] | CANDLE
    ours = ahb.simulate(model, draws=2, truth=truth, seed=0)["measured"].reshape(-1, 2)
    theirs = model.catalog.observed
    for rows in ours, theirs:
        assert rows[:, 0].min() > 0.8 and rows[:, 1].max() < 11
    for statistic in (
        lambda v: v[:, 0],
        lambda v: v[:, 1],
        lambda v: v[:, 1] + 5 * np.log10(v[:, 0]),
    ):
        assert stats.ks_2samp(statistic(ours), statistic(theirs)).pvalue > 0.003


def test_units_and_each_stars_own_length_scale():
    scale = np.geomspace(0.2, 3, 8)
    model = zoo.Distances(
        PARALLAX / 1000 * u.arcsec,
        parallax_err=1000 * ERR * u.uas,
        zero_point=-20 * u.uas,
        zero_point_err=10 * u.uas,
        length_scale=scale * u.kpc,
    )
    assert model.priors["zero_point_offset"].scale == pytest.approx(0.01)
    stretch = scale / 0.5  # a length scale this much longer is a parallax this much larger
    terms = on_grid("exponential", (PARALLAX + 0.02) * stretch, ERR * stretch)[1]
    np.testing.assert_allclose(
        object_log_probs(model, {"zero_point_offset": 0.0}, 2),
        logsumexp(terms, axis=0) + np.log(stretch),
        atol=1e-4,
    )


@slow
def test_any_law_serves_and_what_lies_below_zero_is_left_out():
    catalog, r = catalogs.Parallaxes(PARALLAX[1:5], ERR[1:5]), np.linspace(0.05, 2e4, 200_000)
    parts = [populations.Gamma(800, 40), populations.ExponentialDensity(500)]
    mixed = 0.3 * LAWS["cluster"].pdf(r) + 0.7 * LAWS["exponential"].pdf(r)
    like = stats.norm.pdf(PARALLAX[1:5], 1000 / r[:, None], ERR[1:5])
    for law, density in (
        (populations.Mixture(parts, weights=[0.3, 0.7]), mixed),
        (dist.Normal(700.0, 600.0), stats.norm.pdf(r, 700, 600)),
    ):
        block = catalog.marginal(law)
        block.level = 2
        found = jax.jit(block.log_prob)(catalog.observed)
        np.testing.assert_allclose(found, np.log(density @ like / density.sum()), atol=1e-3)


@slow
def test_a_candle_is_saved_predicts_and_names_spurious_parallaxes(tmp_path):
    data = stars(100, candle=True)[1]
    period = np.linspace(-1, 1, 100)
    data["mag"] -= 2 * period
    data["parallax"][7], data["parallax"][3] = -8 * data["parallax_err"][7], np.nan
    options = {"covariates": period, "length_scale": 500, "zero_point_err": 0.02}
    fit = ahb.fit(zoo.Distances(**data, **options, missing="drop"), seed=0)
    assert fit.converged and fit["slope"].mean() == pytest.approx(-2, abs=0.4)
    assert fit.dropped_rows == [3] and any("of row 7 are over 5σ" in w for w in fit.warnings)
    fit.save(tmp_path / "fit.nc")
    loaded = ahb.load(tmp_path / "fit.nc")
    new = {name: data[name][:3] for name in ("parallax", "parallax_err", "mag")}
    found = loaded.predict(**new, mag_err=0.05, covariates=period[:3], length_scale=500)
    np.testing.assert_allclose(found["distance_hi"], fit.members()["distance_hi"][:3], rtol=0.01)
    alone = loaded.predict(-0.1, parallax_err=1e3, length_scale=500)
    assert alone["distance_mean"][0] == pytest.approx(1500, rel=1e-3)  # the prior's mean
    assert loaded.plot().axes and np.isfinite(loaded.check(folds=0).elpd)
    with pytest.raises(ValueError, match="length_scale exactly when"):
        fit.predict(1.0, parallax_err=0.1)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"parallax_err": None}, "both parallax and parallax_err"),
        ({"parallax_err": [0.1, 0, 0.1]}, "must be positive.*row 1"),
        ({"parallax_err": [0.1, 0.1]}, "same number of rows"),
        ({"parallax_err": 1 * u.pc}, "cannot be converted to 'mas'"),
        ({"parallax": np.ma.array([1, -99, 3], mask=[0, 1, 0])}, "masked.*row 1"),
        ({"parallax_limit": 0}, "above parallax_limit.*row 1"),
        ({"mag": [9, 10, 11], "mag_limit": 10.5}, "brighter than.*row 2"),
        ({"mag": [9, 99, 11]}, "within ±50.*row 1"),
        ({"mag": [9, 10, 11], "covariates": [1, 1, 1]}, "constant"),
        ({"mag_limit": 12}, "needs mag="),
        ({"population": "clustre"}, "cluster"),
        ({"population": "cluster", "length_scale": 1}, "needs population="),
        ({"population": "uniform", "priors": {"max_distance": 200}}, "row 1.*far beyond"),
        ({"priors": {"length_scale": 0}}, "must be positive"),
        ({"priors": {"zero_point": 0}}, "zero_point_offset"),
        ({"zero_point_err": [1, 2, 3]}, "one number"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        zoo.Distances(**{"parallax": [2.0, -0.2, 3.0], "parallax_err": 0.1} | options)


COVERED = {
    "exponential": {},
    "exponential, parallax over 3σ": {"least_signal": 3},
    "uniform": {"population": "uniform"},
    "cluster": {"population": "cluster", "err": (0.02, 0.1)},
    "candle, magnitude limit": {"candle": True, "mag_limit": 11.0},
}


@slow
@pytest.mark.parametrize("name", COVERED)
def test_intervals_cover(name):
    options, ranks, inside = COVERED[name], {}, []
    truth = CANDLE if "candle" in options else TRUTHS[options.get("population", "exponential")]
    for seed in range(runs := 40 if "candle" in options else 100):
        true, data = stars(100, seed, **options)
        fit = ahb.fit(zoo.Distances(**data), seed=seed, ess=400)
        assert fit.converged, (seed, fit.problems)
        for parameter, value in truth.items():
            ranks.setdefault(parameter, []).append(np.mean(fit[parameter] < value))
        if seed < 20:
            table = fit.members()
            inside += list((table["distance_lo"] < true) & (true < table["distance_hi"]))
    for parameter, found in ranks.items():
        covered = [np.mean(np.abs(np.subtract(found, 0.5)) < p / 2) for p in (0.683, 0.95)]
        bias = -stats.norm.ppf(np.clip(found, 1e-3, 1 - 1e-3)).mean()
        shares = " | ".join(f"{share:.0%}" for share in (*covered, np.mean(inside)))
        print(f"| {name} | `{parameter}` | {bias:+.2f} | {shares} |")
        assert_covers(found)
        assert abs(bias) < 0.15 + 2 / np.sqrt(runs)
    assert np.mean(inside) == pytest.approx(0.683, abs=0.035)


@slow
def test_a_magnitude_limit_removes_the_malmquist_bias():
    """In a uniform population that a limit cuts, the detected candles are 1.38 σ² too bright."""
    data = stars(400, 0, "uniform", (0.01, 0.03), candle=True, mag_limit=10.7)[1]
    fits = [
        ahb.fit(zoo.Distances(**data | change, priors={"max_distance": 2000}), seed=0)
        for change in ({}, {"mag_limit": None})
    ]
    right, naive = (fit["absolute_magnitude"] for fit in fits)
    print(f"M = {right.mean():.3f} ± {right.std():.3f}, and {naive.mean():.3f} without the limit")
    assert abs(right.mean() - 0.6) < 3 * right.std()
    assert right.mean() - naive.mean() == pytest.approx(1.38 * 0.4**2, abs=0.05)


@slow
def test_an_edge_that_a_cut_hides_converges_and_is_named():
    data = stars(100, 1, "uniform", candle=True, mag_limit=11.0)[1]
    fit = ahb.fit(zoo.Distances(**data), seed=0)
    assert fit.converged and any("only from below" in warning for warning in fit.warnings)


def test_ruprecht_147(real_data):
    """The file's distances are those of Bailer-Jones et al. 2018, who took out -0.029 mas."""
    table = ahb.read_table(real_data / "stars/Ruprecht_147.csv")
    given = {"parallax_err": "parallax_error", "zero_point": -0.029, "data": table}
    fit = ahb.fit(zoo.Distances("parallax", length_scale="rlen", **given))
    found = fit.members(prob=0.6827, interval="hdi")
    for ours, theirs, within in (
        ("mode", "rest", 0.005),
        ("lo", "b_rest", 0.02),
        ("hi", "B_rest", 0.02),
    ):
        gap = np.abs(found[f"distance_{ours}"].value - table[theirs]) / found["distance_sd"].value
        print(f"{ours}: median {np.median(gap):.4f} sd, at most {gap.max():.4f} sd")
        assert gap.max() < within
