import astropy.units as u
import numpy as np
import pytest
from helpers import assert_covers, assert_quantiles, grid_cdf, object_log_probs, sources
from scipy import integrate, stats
from scipy.special import logsumexp

import astrohbm as ahb
from astrohbm import zoo

FLAT = {"flux_mean": 1e13, "flux_sd": 1e13}  # an exponential that is flat over any counts


def negative_binomial(mean, sd):
    return stats.nbinom((mean / sd) ** 2, 1 / (1 + sd**2 / mean))


@pytest.mark.parametrize("sd", [0.3, 5.0, 40.0])
@pytest.mark.parametrize("kind", ["none", "known", "measured"])
@pytest.mark.parametrize("exposure", [2.0, np.geomspace(0.1, 300, 8)], ids=["equal", "unequal"])
def test_likelihood_equals_the_sum_over_source_and_background_counts(kind, sd, exposure):
    counts, off = np.array([0, 1, 3, 10, 40, 0, 900, 5000]), np.array([0, 9, 2, 40, 1, 7, 0, 300])
    values = {"flux_mean": 5.0, "flux_sd": sd, "background_mean": 4.0, "background_sd": 3.0}
    options = {"known": {"background": 4.0}, "measured": {"off_counts": off, "off_ratio": 2.5}}
    model = zoo.Counts(counts, exposure=exposure, **options.get(kind, {}))
    expected = []
    for n, m, time in zip(counts, off, exposure * np.ones(8), strict=True):
        k, log_off = np.arange(n + 1), 0.0
        noise = stats.poisson(4.0 if kind == "known" else 0.0)
        if kind == "measured":
            log_off = negative_binomial(2.5 * 4, 2.5 * 3).logpmf(m)
            noise = stats.nbinom(16 / 9 + m, 1 - 1 / (1 + 4 / 9 + 2.5))
        source = negative_binomial(5 * time, sd * time)
        expected.append(log_off + logsumexp(source.logpmf(k) + noise.logpmf(n - k)))
    values["background_index"] = 0.0
    np.testing.assert_allclose(object_log_probs(model, values, level=2), expected, atol=1e-5)
    np.testing.assert_allclose(object_log_probs(model, values), expected, atol=0.02)


def test_no_spread_is_poisson():
    counts = np.array([0, 90, 130])
    ours = object_log_probs(zoo.Counts(counts), {"flux_mean": 100.0, "flux_sd": 0.0})
    np.testing.assert_allclose(ours, stats.poisson(100).logpmf(counts), atol=1e-9)


def test_posterior_matches_a_grid_in_its_tails():
    _, exposure, counts = sources(15, seed=3)
    model = zoo.Counts(counts, exposure=exposure)
    mean, ratio = np.linspace(30, 300, 300)[:, None], np.linspace(1e-4, 2.5, 500)
    scaled = (mean * exposure[:, None, None], mean * ratio * exposure[:, None, None])
    log_p = negative_binomial(*scaled).logpmf(counts[:, None, None]).sum(axis=0)
    scale = model.priors["flux_mean"].parameters[0]
    density = np.exp(log_p - ratio**2 / 18) / (1 + (mean / scale) ** 2)
    fit = ahb.fit(model, seed=0, ess=10000)
    assert_quantiles(fit["flux_mean"], grid_cdf(mean[:, 0], density.sum(axis=1)), 6000)
    assert_quantiles(fit["flux_sd"] / fit["flux_mean"], grid_cdf(ratio, density.sum(axis=0)), 6000)


@pytest.mark.parametrize(
    ("counts", "background", "points", "digits"),
    [
        (0, 0, (0.0513, 0.6931, 2.9957), 4),
        (91, 0, (76.812, 91.667, 108.325), 3),
        (160, 154.543, (1.177, 11.271, 30.305), 3),
        (10**6, 10, (998346.7, 999990.7, 1001636.4), 1),
    ],
)
def test_one_source_under_a_flat_prior(counts, background, points, digits):
    fit = ahb.fit(zoo.Counts([counts], background=background, priors=FLAT))
    row = fit.members(prob=0.9, quantiles=[0.5])[0]
    assert fit.converged
    found = row["flux_lo"], row["flux_q0.5"], row["flux_hi"]
    np.testing.assert_allclose(found, points, rtol=0, atol=0.6 * 10.0**-digits)


def test_members_with_a_measured_background_match_quadrature():
    priors = {"flux_mean": 3.0, "flux_sd": 4.0, "background_mean": 4.0, "background_sd": 2.0}
    counts, off = np.array([0, 6, 60]), np.array([5, 20, 3])
    table = ahb.fit(zoo.Counts(counts, off_counts=off, off_ratio=3, priors=priors)).members()
    root, b = np.linspace(0, 110**0.25, 3000)[1:], np.linspace(0, 30, 1500)
    flux = root**4
    for row, n, m in zip(table, counts, off, strict=True):
        noise = stats.gamma.pdf(b, 4) * stats.poisson.pmf(m, 3 * b)
        like = stats.poisson.pmf(n, flux[:, None] + b) @ noise
        density = like * stats.gamma.pdf(flux, 9 / 16, scale=16 / 3) * root**3
        density /= integrate.trapezoid(density, root)
        mean = integrate.trapezoid(density * flux, root)
        assert row["flux_mean"] == pytest.approx(mean, rel=1e-3)
        sd = np.sqrt(integrate.trapezoid(density * (flux - mean) ** 2, root))
        assert row["flux_sd"] == pytest.approx(sd, rel=1e-3)
        ends = grid_cdf(root, density)(np.array([row["flux_lo"], row["flux_hi"]]) ** 0.25)
        np.testing.assert_allclose(ends, [0.1585, 0.8415], atol=1e-3)


def test_members_average_over_the_population():
    _, exposure, counts = sources(10)
    fit = ahb.fit(zoo.Counts(counts, exposure=exposure), seed=0)
    shape = (fit["flux_mean"] / fit["flux_sd"])[:, None] ** 2
    each = stats.gamma(shape + counts, scale=1 / (shape / fit["flux_mean"][:, None] + exposure))
    table = fit.members()
    np.testing.assert_allclose(table["flux_mean"], each.mean().mean(axis=0))
    np.testing.assert_allclose(each.cdf(table["flux_hi"]).mean(axis=0), 0.8415, atol=1e-4)


@pytest.mark.slow
def test_shrinkage_coverage_and_ensemble_spread_over_simulated_catalogs():
    ranks, gains, spreads, inside = [], [], [], []
    for seed in range(100):
        flux, exposure, counts = sources(60, seed)
        fit = ahb.fit(zoo.Counts(counts, exposure=exposure), seed=seed)
        table = fit.members()
        assert fit.converged
        ranks.append([np.mean(fit["flux_mean"] < 100), np.mean(fit["flux_sd"] < 30)])
        gains.append(np.std(table["flux_mean"] - flux) / np.std(counts / exposure - flux))
        spreads.append([np.std(table[c]) / flux.std() for c in ("flux_mean", "flux_ensemble")])
        inside.append(np.mean((table["flux_lo"] < flux) & (flux < table["flux_hi"])))
    for column in np.transpose(ranks):
        assert_covers(column)
    assert np.mean(gains) < 0.7 and max(gains) < 1
    assert np.mean(inside) == pytest.approx(0.683, abs=0.03)
    means, ensemble = np.mean(spreads, axis=0)
    assert means < 0.8 and ensemble == pytest.approx(1, abs=0.06)


def test_measured_backgrounds_leave_no_bias():
    rng = np.random.default_rng(0)
    flux, background = rng.gamma(4, 0.5, 20000), rng.gamma(4, 0.75, 20000)
    model = zoo.Counts(
        rng.poisson(flux + background), off_counts=rng.poisson(background), off_ratio=1
    )
    fit = ahb.fit(model, seed=0)
    assert fit.converged
    for name, truth in {"flux_mean": 2, "flux_sd": 1, "background_mean": 3}.items():
        assert abs(fit[name].mean() - truth) < 3 * fit[name].std() < 0.15


def test_zero_exposure_contributes_nothing():
    values = {"flux_mean": 5.0, "flux_sd": 2.0}
    assert object_log_probs(zoo.Counts([4, 0], exposure=[1, 0]), values)[1] == pytest.approx(0)
    row = ahb.fit(zoo.Counts([4, 0], exposure=[1, 0], priors=values)).members()[1]
    assert (row["flux_mean"], row["flux_sd"]) == pytest.approx((5, 2))


def test_awkward_catalogs_converge():
    rng = np.random.default_rng(0)
    zeros = ahb.fit(zoo.Counts(np.zeros(100)), seed=0)
    assert zeros.converged and np.quantile(zeros["flux_mean"], 0.95) < 0.1
    assert "little about flux_sd" in zeros.warnings[0]
    assert np.all(zeros.members()["flux_hi"] > 0)
    for mean, count in (100, 1000), (10000, 10000):
        equal = ahb.fit(zoo.Counts(rng.poisson(mean, count)), seed=0)
        assert equal.converged and not equal.warnings
        assert np.quantile(equal["flux_sd"], 0.05) < 0.01 * mean


def test_a_population_beyond_the_default_prior_warns():
    counts = np.where(np.arange(20000) < 40, 1000, 0)
    assert (
        "flux_sd is pressed against its default" in ahb.fit(zoo.Counts(counts), seed=0).warnings[0]
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"counts": [3, -1]}, "not be negative.*row 1.*raw counts"),
        ({"counts": [3, 1.5], "missing": "drop"}, "whole numbers.*row 1.*raw counts"),
        ({"counts": [3, 1], "exposure": [1, 0]}, "exposure and background are 0.*row 1"),
        ({"counts": [0, 0], "exposure": 0}, "Every exposure is zero"),
        ({"counts": [3], "off_counts": [2]}, "go together"),
        ({"counts": [3], "off_counts": [2], "off_ratio": 1, "background": 1}, "not both"),
        ({"counts": [3, 4], "covariates": [1, 1]}, "constant"),
        ({"counts": [3e12]}, "at most"),
    ],
)
def test_bad_counts(arguments, message):
    with pytest.raises(ValueError, match=message):
        zoo.Counts(**arguments)


def test_predict_and_units():
    priors = {"flux_mean": 5.0, "flux_sd": 2.0}
    fit = ahb.fit(zoo.Counts([4, 9], exposure=[1, 2] * u.s, priors=priors), seed=0)
    row = fit.predict(exposure=1 * u.min, background=10)
    assert row["flux_mean"].unit == 1 / u.s and fit.units["flux_mean"] == "1 / s"
    assert row["flux_sd"][0] == pytest.approx(2, rel=0.01)
    assert row["counts_mean"][0] == pytest.approx(310, rel=0.01)
    assert row["counts_sd"][0] == pytest.approx(np.sqrt(310 + 120**2), rel=0.02)


def test_globular_cluster_counts(real_data):
    """The maximum-likelihood negative binomial has intercept -11.731, slope -0.879, shape 1.102."""
    table = ahb.read_table(real_data / "counts/GCs.csv")
    fit = ahb.fit(zoo.Counts("N_GC", covariates="MV_T", data=table), seed=0)
    assert fit.converged and not fit.warnings
    for name, value in {"intercept": -11.731, "slope": -0.879, "shape": 1.102}.items():
        assert abs(fit[name].mean() - value) < 0.25 * fit[name].std()
