"""Segmentation of light curves, against enumeration, closed forms, simulations and COUP."""

import itertools

import astropy.units as u
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from astropy.stats import bayesian_blocks
from astropy.table import MaskedColumn, Table
from scipy import integrate, stats
from scipy.special import gammaln, logsumexp, softmax, xlogy

import astrohbm as ahb
from astrohbm import zoo
from astrohbm.catalogs import CountSeries
from astrohbm.zoo.segmentation.shares import Share, Shares

slow = pytest.mark.slow
TIME = np.array([0, 1, 2, 6, 7, 8.5, 9, 10])  # with a gap
EXPOSURE = np.array([1, 0.5, 2, 1, 0, 1, 3, 1])
COUNTS = np.array([2, 0, 5, 9, 0, 14, 4, 0])


def log_segment(n, e, shape, rate):
    """ln of a segment's likelihood with its Gamma rate integrated out, less each bin's constant."""
    return (
        shape * np.log(rate) - gammaln(shape) + gammaln(shape + n) - (shape + n) * np.log(rate + e)
    )


def enumerated(counts, time, exposure, shape, mean, own, shared=0.0, groups=()):
    """Weigh every pattern of changes: in any of the bands alone, in any groups, and in all."""
    bins, bands = counts.shape
    kinds = [*([band] for band in range(bands)), *groups] + [range(bands)] * (bands > 1)
    flags = np.array(list(itertools.product([0, 1], repeat=(bins - 1) * len(kinds))))
    flags = flags.reshape(len(flags), bins - 1, -1)
    expected = np.diff(time)[:, None] * np.append(own, shared)[: flags.shape[-1]]
    log_weight = np.where(flags, np.log(-np.expm1(-expected)), -expected).sum(axis=(1, 2))
    joint, inside = flags[..., -1], [np.isin(range(bands), kind) for kind in kinds]
    changed = np.pad(flags @ inside > 0, ((0, 0), (1, 0), (0, 0)))
    labels = changed.cumsum(axis=1)
    same = labels[:, :, None] == labels[:, None]
    n, e = (np.einsum("pstb,tb->psb", same, column) for column in (counts, exposure))
    log_weight += (log_segment(n, e, shape, shape / mean) / same.sum(axis=2)).sum(axis=(1, 2))
    log_weight += np.sum(xlogy(counts, exposure) - gammaln(counts + 1))
    weight = softmax(log_weight)
    rates = stats.gamma(shape + n, scale=1 / (shape / mean + e))
    return {
        "log_prob": logsumexp(log_weight),
        "change": np.tensordot(weight, changed, 1),
        "change_shared": np.append(0, weight @ joint),
        "change_grouped": np.tensordot(weight, flags[..., bands:-1], 1),
        "constant": weight[0],
        "mean": np.tensordot(weight, rates.mean(), 1),
        "cdf": lambda x: np.tensordot(weight, rates.cdf(x), 1),
    }


def by_segments(counts, shape, mean, own, shared):
    """ln L by the other recursion: over where segments start, with rates in closed form."""
    bins = len(counts)
    first, after = np.arange(bins + 1)[:, None], np.arange(bins + 1)

    def chains(log_pieces, rate):
        """ln Σ over the ways to cut each stretch into pieces, at changes of this rate."""
        pieces = np.where(after > first, log_pieces - rate * (after - first - 1), -np.inf)
        total = pieces.copy()
        for end in range(2, bins + 1):
            cut = logsumexp(total[:, :end] + pieces[:end, end], axis=1) + np.log(-np.expm1(-rate))
            total[:, end] = np.logaddexp(pieces[:, end], cut)
        return total

    inner = 0
    for band in counts.T:
        sums = np.append(0, band.cumsum())
        pieces = log_segment(abs(sums - sums[:, None]), abs(after - first), shape, shape / mean)
        inner = inner + chains(pieces, own)
    return (chains(inner, shared) if shared else inner)[0, -1] - gammaln(counts + 1).sum()


def simulated(seed, bins, bands, mean, own, shared):
    rng = np.random.default_rng(seed)
    changed = (rng.random((bins, 1)) < -np.expm1(-shared)) | (
        rng.random((bins, bands)) < -np.expm1(-own)
    )
    last = np.maximum.accumulate(changed * np.arange(bins)[:, None])
    rate = np.take_along_axis(rng.gamma(2, mean / 2, (bins, bands)), last, 0)
    return rng.poisson(rate), rate


def block(catalog, shape, mean, own, shared=0.0, level=0):
    found = catalog.marginal(dist.Gamma(shape, shape / mean), own, shared)
    found.level = level
    return found


@jax.jit
def total(catalog, *parameters):
    return block(catalog, *parameters).log_prob_sum(catalog.observed)


@pytest.mark.parametrize("bands", [1, 2, pytest.param(3, marks=slow)])
def test_members_match_the_enumeration_of_every_segmentation(bands):
    bins = {1: 8, 2: 5, 3: 4}[bands]
    counts = np.column_stack([COUNTS, COUNTS[::-1] * (EXPOSURE > 0) + 1, 3 * COUNTS])[:bins, :bands]
    exposure = np.column_stack([EXPOSURE, EXPOSURE + 0.5, EXPOSURE])[:bins, :bands]
    mean, share = np.array([4.0, 2.0, 9.0])[:bands], np.arange(1, bands + 1) / sum(range(bands + 1))
    priors = {"change_rate": 0.3, "rate_shape": 1.5, "rate_mean": mean.squeeze()}
    priors |= {"together": 0.6, "band_share": share} if bands > 1 else {}
    changes = (0.12 * share, 0.18) if bands > 1 else (0.3,)
    exact = enumerated(counts, TIME[:bins], exposure, 1.5, mean, *changes)

    rows = np.random.default_rng(0).permutation(bins)
    model = zoo.Segmentation(counts[rows], time=TIME[rows], exposure=exposure[rows], priors=priors)
    fit = ahb.fit(model, seed=0)
    assert fit.run.stats["lp"].item() == pytest.approx(exact["log_prob"], abs=1e-3)
    table = fit.members(quantiles=[0.005, 0.995])[np.argsort(rows)]
    assert table.meta["constant"] == pytest.approx(exact["constant"], rel=1e-3)

    def stacked(name):
        return np.column_stack([table[name.format(s)] for s in model.catalog.suffixes])

    np.testing.assert_allclose(stacked("change{}"), exact["change"], atol=1e-4)
    np.testing.assert_allclose(stacked("rate{}_mean"), exact["mean"], rtol=1e-3)
    for name, level in ("lo", 0.1585), ("hi", 0.8415), ("q0.005", 0.005), ("q0.995", 0.995):
        found = exact["cdf"](stacked("rate{}_" + name))
        np.testing.assert_allclose(stats.norm.ppf(found), stats.norm.ppf(level), atol=0.03)
    if bands > 1:
        np.testing.assert_allclose(table["change_shared"], exact["change_shared"], atol=1e-4)


@slow
@pytest.mark.parametrize(
    ("bands", "groups", "level"), [(3, [[0, 1], [0, 2], [1, 2]], 0), (4, [[0, 1], [1, 2, 3]], 2)]
)
def test_groups_of_bands_match_the_enumeration(bands, groups, level):
    counts = np.array([[2, 9, 1, 3], [9, 2, 3, 8], [1, 6, 4, 7]])[:, :bands]
    own, time = np.linspace(0.05, 0.3, bands + len(groups)), np.array([0, 1, 3.0])
    exact = enumerated(counts, time, np.ones(counts.shape), 1.5, 4.0, own, 0.2, groups)

    @jax.jit
    def ours(catalog):
        found = block(catalog, 1.5, 4.0, own, 0.2, level)
        return found.log_prob_sum(catalog.observed), found.posterior(catalog.observed)

    log_prob, found = ours(CountSeries(counts, time=time, groups=groups))
    assert log_prob == pytest.approx(exact["log_prob"], abs=1e-3)
    assert found["constant"][0] == pytest.approx(exact["constant"], rel=1e-3)
    for band in range(bands):
        np.testing.assert_allclose(found[f"change_{band}"], exact["change"][:, band], atol=1e-4)
        np.testing.assert_allclose(found[f"rate_{band}"].mean, exact["mean"][:, band], 1e-3)
    np.testing.assert_allclose(found["change_shared"], exact["change_shared"], atol=1e-4)
    np.testing.assert_allclose(found["change_0_1"][1:], exact["change_grouped"][:, 0], atol=1e-4)


def two_of_three(seed, bins=60):
    """Bands 0 and 2 change together every tenth bin, and band 1 is steady."""
    rng = np.random.default_rng(seed)
    levels = np.resize([[10, 30, 50], [40, 30, 15]], (bins // 10, 3))
    return rng.poisson(np.repeat(levels, 10, axis=0))


def test_groups_are_found_unless_the_priors_leave_them_no_share():
    model = zoo.Segmentation(counts := two_of_three(0, 30))
    assert model.catalog.groups == ((0, 2),) and "groups" not in model.given()
    assert model.index_names()["band_share"][3] == " + ".join(model.catalog.band_names[::2])
    for priors in {"together": 1}, {"band_share": dist.Dirichlet(np.ones(3))}:
        assert not zoo.Segmentation(counts, priors=priors).catalog.groups


@slow
def test_a_steady_band_is_not_drawn_into_the_changes_of_two_others(tmp_path):
    fit = ahb.fit(zoo.Segmentation(two_of_three(0)), seed=0, ess=400)
    members = fit.members()
    print(fit, members["change_1"][10::10], members["change_0_2"][10::10])
    assert fit.converged and np.median(fit["together"]) < 0.25
    assert members["change_1"].max() < 0.2 and members["change_0_2"][10::10].min() > 0.7
    fit.save(tmp_path / "fit.nc")
    assert ahb.load(tmp_path / "fit.nc").model.catalog.groups == ((0, 2),)
    simulated = ahb.simulate(fit, draws=1, seed=0)
    assert not simulated.skipped and fit.check().passed and fit.plot().axes


def test_shares_keep_their_priors_in_the_samplers_coordinates():
    @jax.jit
    def densities(z):
        found = []
        for prior, free in (Share(0.0, 1.0), z[0]), (Shares(np.ones(2)), z[:1]):
            to_shares = dist.biject_to(prior.support)
            stretch = to_shares.log_abs_det_jacobian(free, shares := to_shares(free))
            found += [prior.log_prob(shares) + stretch, to_shares.inv(shares).sum()]
        return found

    for z in -5.0, 0.3, 4.0:
        np.testing.assert_allclose(densities(np.array([z])), [stats.norm.logpdf(z), z] * 2, 1e-8)


@pytest.mark.parametrize("mean", [0.05, 3, 1e4, 1e7])
def test_faint_and_bright_curves_match_the_closed_form(mean):
    counts = simulated(0, 60, 1, mean, 0.1, 0)[0]
    catalog = CountSeries(counts)
    catalog._lay_out(512)  # one size, so that they compile once
    for shape, scale, own in (1.0, 1.0, 0.1), (0.2, 5.0, 1e-4), (10.0, 0.7, 3.0):
        exact = by_segments(counts, shape, scale * mean, own, 0)
        assert total(catalog, shape, scale * mean, own) == pytest.approx(exact, abs=0.01)


@slow
@pytest.mark.parametrize(("bands", "mean"), [(2, 0.5), (4, 10), (2, 1e5)])
def test_each_level_nears_the_closed_form_on_a_long_curve(bands, mean):
    counts = simulated(1, 150, bands, mean, 0.01, 0.05)[0]
    catalog, exact = CountSeries(counts), by_segments(counts, 2.0, mean, 0.01, 0.05)
    log_prob = jax.jit(
        lambda c, level: block(c, 2.0, mean, 0.01, 0.05, level).log_prob_sum(c.observed),
        static_argnums=1,
    )
    errors = [float(log_prob(catalog, level)) - exact for level in (0, 2)]
    print(bands, mean, errors)
    assert abs(errors[0]) < 0.2 and abs(errors[1]) < 0.03


@pytest.mark.parametrize("bands", [1, pytest.param(3, marks=slow)])
def test_the_backward_recursion_is_the_derivative(bands):
    catalog = CountSeries(simulated(2, 30, bands, 5, 0.05, 0.1)[0])

    @jax.jit
    def both(*parameters):
        def plain(*parameters):
            return block(catalog, *parameters).log_prob(catalog.observed).sum()

        fast = jax.grad(total, (1, 2, 3, 4))(catalog, *parameters)
        return jnp.hstack(fast), jnp.hstack(jax.grad(plain, (0, 1, 2, 3))(*parameters))

    found = both(1.7, np.linspace(4, 6, bands), np.linspace(0.02, 0.08, bands), 0.1)
    np.testing.assert_allclose(*found, rtol=1e-8)


def test_a_background_and_another_law_match_quadrature():
    counts, exposure, background = np.array([7, 2]), np.array([1, 2.0]), np.array([3, 4.5])
    catalog, law = CountSeries(counts, exposure=exposure, background=background), stats.lognorm(0.8)

    def mean_of(*terms):
        def integrand(rate):
            mean = rate * exposure + background
            return law.pdf(rate) * np.prod([f(counts[i], mean[i]) for f, i in terms])

        return integrate.quad(integrand, 0, np.inf)[0]

    @jax.jit
    def ours(catalog):
        found = catalog.marginal(dist.LogNormal(0, 0.8), 0.5)
        return [f(catalog.observed) for f in (found.log_prob, found.cdf, found.atom)]

    pmf, cdf, stay = stats.poisson.pmf, stats.poisson.cdf, np.exp(-0.5)
    first = mean_of((pmf, 0))
    probs, cdfs = (
        [mean_of((f, 0)), stay * mean_of((pmf, 0), (f, 1)) / first + (1 - stay) * mean_of((f, 1))]
        for f in (pmf, cdf)
    )
    np.testing.assert_allclose(ours(catalog), [np.log(probs), cdfs, probs], rtol=1e-3)


def photons(seed, edges, rates):
    rng = np.random.default_rng(seed)
    pieces = zip(itertools.pairwise(edges), rates, strict=True)
    return np.concatenate([rng.uniform(a, b, rng.poisson(r * (b - a))) for (a, b), r in pieces])


def test_bins_find_a_millisecond_burst_and_a_brief_dropout_in_a_long_observation():
    time = photons(0, [0, 4321, 4321.001, 7000, 7015, 1e4], [2, 12_000, 2, 0, 2])
    catalog = CountSeries.from_arrivals(time, good_times=(0, 1e4))
    start, stop = catalog.edges()
    assert catalog.observed.sum() == len(time) and len(catalog) < 300
    assert (stop - start)[np.searchsorted(start, 4321.0005) - 1] < 1e-3
    assert np.abs(start[:, None] - [7000, 7015]).min(axis=0).max() < 1


@pytest.mark.parametrize("tick", [0, 1.0, 3.24104])
def test_a_steady_source_needs_few_bins_even_if_the_clock_ticks(tick):
    time = photons(1, [0, 500 * (tick or 1)], [40])
    catalog = CountSeries.from_arrivals(np.floor(time / tick) * tick if tick else time)
    expected = 40 * catalog.exposure[:, 0]
    assert len(catalog) <= 96
    assert stats.chi2.sf(np.sum((catalog.observed - expected) ** 2 / expected), len(catalog)) > 1e-3


def test_good_times_bands_and_units():
    time = photons(2, [0, 100, 300, 400], [1, 0, 1])
    table = Table({"t": time * u.s, "band": np.where(np.arange(len(time)) % 3, "soft", "hard")})
    good = Table({"START": [0.3, 0, 0.05] * u.ks, "STOP": [0.4, 0.06, 0.1] * u.ks})
    model = zoo.Segmentation.from_arrivals(
        "t", band="band", good_times=good, background=[60, 0] / u.min / 10, data=table
    )
    catalog = model.catalog
    assert catalog.band_names == ["hard", "soft"] and model.units()["rate_mean"] == 1 / u.s
    assert catalog.observed.sum(axis=0).tolist() == [
        np.sum(table["band"] == name) for name in catalog.band_names
    ]
    np.testing.assert_allclose(catalog.exposure.sum(axis=0), 200)
    np.testing.assert_allclose(catalog.background.sum(axis=0), [20, 0])
    with pytest.raises(ValueError, match="'t' must lie within good_times"):
        CountSeries.from_arrivals("t", good_times=[0, 100], data=table)
    kept = CountSeries.from_arrivals("t", good_times=[0, 100], data=table, missing="drop")
    assert kept.observed.sum() == np.sum(time < 100) and "Dropped" in kept.columns.notes[0]


def test_extreme_units_and_no_photons():
    plain = CountSeries(COUNTS, time=TIME, exposure=EXPOSURE)
    scaled = CountSeries(COUNTS.astype(">i4"), time=1e9 + TIME * 1e3, exposure=EXPOSURE * 1e-44)
    np.testing.assert_allclose(total(scaled, 1.5, 4e44, 3e-4), total(plain, 1.5, 4.0, 0.3), 1e-7)
    empty = CountSeries(0 * COUNTS, time=TIME, exposure=EXPOSURE)
    exact = enumerated(0 * COUNTS[:, None], TIME, EXPOSURE[:, None], 1.5, 4.0, 0.3)["log_prob"]
    assert total(empty, 1.5, 4.0, 0.3) == pytest.approx(exact, abs=1e-3)


def test_a_dropped_row_is_a_gap():
    counts = MaskedColumn(COUNTS, mask=np.arange(8) == 2, name="n")
    with pytest.raises(ValueError, match=r"'n' must not be masked.*row 2"):
        CountSeries(counts)
    assert CountSeries(counts, missing="drop").lapse.tolist() == [0, 1, 2, 1, 1, 1, 1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"counts": [1, -2, 3]}, "must not be negative"),
        ({"counts": [1, 2.5, 3]}, "whole numbers.*from_arrivals"),
        ({"counts": [1]}, "two bins"),
        ({"counts": []}, "no rows"),
        ({"counts": np.ones((2, 40))}, "16 bands, in columns"),
        ({"counts": np.ones(50_001)}, "50,000 bins"),
        ({"time": [0, 1, 1]}, "must not repeat.*rows 1 and 2"),
        ({"time": [0, 1]}, "same number of rows"),
        ({"time": 2.0}, "width="),
        ({"width": [1, 0, 1]}, "must be positive"),
        ({"time": [0, 1, 2] * u.s, "width": 1 * u.m}, "cannot be converted"),
        ({"time": [0, 1, 2], "width": 3}, "must not overlap"),
        ({"exposure": [1, 0, 1]}, "must be 0 where exposure and background are 0"),
        ({"exposure": 0, "background": 1}, "Every exposure"),
        ({"exposure": np.ones((3, 2))}, r"shape \(3, 2\) but counts has \(3,\)"),
        ({"background": -1}, "must not be negative"),
        ({"counts": np.ones((3, 3)), "groups": [[0, 3]]}, "bands 0 to 2, but not all"),
        ({"priors": {"together": 0.5}}, "no prior 'together'"),
        ({"priors": {"change_rate": 0}}, "above zero.*constant"),
        ({"counts": np.ones((3, 2)), "priors": {"band_share": [0.5, 0.2]}}, "sum to 1"),
        ({"counts": np.ones((3, 2)), "priors": {"band_share": dist.Beta(1, 1)}}, "sum to 1"),
    ],
)
def test_bad_bins_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        zoo.Segmentation(**{"counts": [1, 2, 3]} | arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"time": [1.0]}, "give good_times="),
        ({"time": [1, np.nan, 3]}, "must not be masked"),
        ({"band": np.arange(20) / 7}, "Group energies"),
        ({"good_times": [[30, 0]]}, "stop after it starts"),
        ({"good_times": [0, 10, 30]}, "a start and a stop"),
        ({"background": [1, 2]}, "one for each of the 1 bands"),
    ],
)
def test_bad_photons_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        zoo.Segmentation.from_arrivals(**{"time": np.arange(20.0)} | arguments)


def test_a_rate_far_outside_the_law_is_named():
    priors = {"change_rate": 0.1, "rate_mean": 4.0, "rate_shape": 1.5}
    model = zoo.Segmentation(np.where(np.arange(8) == 5, 5000, COUNTS), priors=priors)
    (warning,) = model.doubts({name: np.array([value]) for name, value in priors.items()})
    assert "row 5 lies far outside" in warning


def test_a_law_with_an_edge_is_refused():
    with pytest.raises(ValueError, match="over all positive values"):
        CountSeries(COUNTS).marginal(dist.Uniform(0, 5), 0.1)


@slow
def test_the_posterior_of_the_change_rate_matches_a_grid_in_its_tails():
    counts = simulated(3, 30, 1, 5, 0.1, 0)[0]
    fit = ahb.fit(
        zoo.Segmentation(counts, priors={"rate_mean": 5, "rate_shape": 2}), seed=0, ess=1e4
    )
    grid = np.linspace(-11, 7, 120)
    weight = softmax(
        [by_segments(counts, 2, 5, rate, 0) for rate in np.exp(grid)]
        + stats.norm.logpdf(grid, np.log(2 / 29), 2)
    )
    levels = [0.005, 0.16, 0.5, 0.84, 0.995]
    found = np.interp(
        np.log(np.quantile(fit["change_rate"], levels)), grid, weight.cumsum() - weight / 2
    )
    np.testing.assert_allclose(stats.norm.ppf(found), stats.norm.ppf(levels), atol=0.15)


@slow
@pytest.mark.parametrize(("bands", "bins", "runs"), [(1, 50, 60), (2, 16, 30)])
def test_intervals_cover_and_probabilities_of_change_are_calibrated(bands, bins, runs):
    priors = {
        "change_rate": dist.LogNormal(np.log(8 / bins), 0.5),
        "rate_mean": dist.LogNormal(np.log(5), 0.3),
        "rate_shape": dist.LogNormal(0.5, 0.4),
    }
    rng, inside, surplus, variance = np.random.default_rng(11), [], 0, 0
    start = zoo.Segmentation(np.full((bins, bands), 5), priors=priors)
    start.catalog._lay_out(96)
    for seed in range(runs):
        truth = {name: rng.lognormal(prior.loc, prior.scale) for name, prior in priors.items()}
        truth["rate_mean"] = rng.lognormal(np.log(5), 0.3, bands)
        together, share = rng.random() * (bands > 1), rng.dirichlet(np.ones(bands))
        truth |= {"together": together} if bands > 1 else {}
        chance = -np.expm1(-truth["change_rate"] * np.append(together, (1 - together) * share))
        events = rng.random((bins, bands + 1)) < chance
        changed = events[:, :1] | events[:, 1:]
        levels = rng.gamma(
            truth["rate_shape"], truth["rate_mean"] / truth["rate_shape"], (bins, bands)
        )
        rate = np.take_along_axis(
            levels, np.maximum.accumulate(changed * np.arange(bins)[:, None]), 0
        )
        fit = ahb.fit(
            start.with_observed({"counts": rng.poisson(rate).squeeze()}), seed=seed, ess=400
        )
        assert fit.converged
        table, suffix, row = fit.members(), start.catalog.suffixes[0], rng.integers(1, bins)
        ranks = [np.mean(fit[name] < truth[name], axis=0).flat[0] for name in truth]
        covered = table[f"rate{suffix}_lo"][row] < rate[row, 0] < table[f"rate{suffix}_hi"][row]
        inside.append([*(np.abs(np.array(ranks) - 0.5) < 0.3415), covered])
        excess = changed[1:, 0].sum() - table[f"change{suffix}"].sum()
        surplus, variance = surplus + excess, variance + excess**2
    coverage = np.mean(inside, axis=0)
    print(dict(zip([*truth, "rate"], coverage, strict=True)), surplus / np.sqrt(variance))
    np.testing.assert_allclose(coverage, 0.683, atol=3 * np.sqrt(0.683 * 0.317 / runs))
    assert abs(surplus) < 3 * np.sqrt(variance)


@slow
@pytest.mark.parametrize(
    ("own", "shared", "low", "high"), [(1e-9, 0.3, 0.75, 1), (0.2, 1e-9, 0, 0.3)]
)
def test_it_learns_how_often_bands_change_together(own, shared, low, high, tmp_path):
    counts = simulated(4, 48, 2, 3000, own, shared)[0]
    table = Table(counts, names=["_soft $x$", "hard"])
    model = zoo.Segmentation(table.colnames, time=np.arange(48) * u.s, width=1 * u.s, data=table)
    fit = ahb.fit(model, seed=0, ess=400)
    print(np.quantile(fit["together"], [0.16, 0.5, 0.84]))
    assert fit.converged and low < np.median(fit["together"]) < high
    if shared < own:
        return
    assert fit.check().passed
    fit.save(tmp_path / "fit.nc")
    loaded = ahb.load(tmp_path / "fit.nc")
    np.testing.assert_array_equal(
        loaded.members().as_array(), (members := fit.members()).as_array()
    )
    assert members["rate_1_mean"].unit == 1 / u.s and "rate_mean[hard]" in repr(loaded)
    assert len(loaded.plot().axes[0].get_legend().get_texts()) == 3
    assert fit.predict([0.5] * u.min)["rate_1_mean"][0] == members["rate_1_mean"][30]
    with pytest.raises(ValueError, match="must lie in a bin"):
        fit.predict([81.0])


@slow
def test_coup_sources_against_bayesian_blocks_and_finer_bins(real_data, tmp_path):
    table = ahb.read_table(real_data / "point_process" / "COUP_var.tab.gz")
    for source, flares in ("COUP.263", False), ("COUP.551", True), ("COUP.554", True):
        time = np.array(table["Time"][table["Source"] == source], float)
        fit = ahb.fit(zoo.Segmentation.from_arrivals(time), seed=0)
        members, edges = fit.members(), bayesian_blocks(time, fitness="events")
        assert fit.converged and not fit.warnings
        assert members.meta["constant"] < 1e-30 if flares else members.meta["constant"] > 0.5
        assert (len(edges) > 2) == flares
        rate = np.array(members["rate_mean"])
        contrast = rate.max() / rate.min()
        assert contrast > 5 if flares else contrast < 1.2
        # In each of astropy's blocks, our rate must expect the photons that are there.
        cuts = np.append(members["start"], members["stop"][-1])
        expected = np.diff(np.interp(edges, cuts, np.append(0, np.cumsum(rate * np.diff(cuts)))))
        pulls = (np.histogram(time, edges)[0] - expected) / np.sqrt(expected)
        print(source, contrast, np.abs(pulls).max())
        assert np.abs(pulls).max() < 3

        # Quartering every bin tests the quadrature over the times of the changes.
        cuts = np.interp(np.arange(0, len(cuts) - 0.9, 0.25), np.arange(len(cuts)), cuts)
        counts = np.histogram(time, cuts)[0]
        model = zoo.Segmentation(counts, time=(cuts[1:] + cuts[:-1]) / 2, width=np.diff(cuts))
        finer = ahb.fit(model, seed=0)
        shift = np.log(finer["change_rate"]).mean() - np.log(fit["change_rate"]).mean()
        shift /= np.log(fit["change_rate"]).std()
        averaged = np.reshape(finer.members()["rate_mean"], (-1, 4)).mean(axis=1)
        pulls = (averaged - rate) / members["rate_sd"]
        print(source, shift, np.sqrt(np.mean(pulls**2)), np.abs(pulls).max())
        assert abs(shift) < 0.3 and np.sqrt(np.mean(pulls**2)) < 0.15
    fit.save(tmp_path / "fit.nc")
    assert repr(ahb.load(tmp_path / "fit.nc")) == repr(fit)
