"""X-ray spectra against independent calculations, simulations and two Chandra sources."""

import re

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from astropy import units as u
from astropy.cosmology import Planck18
from astropy.io import fits
from helpers import assert_covers, assert_quantiles, grid_cdf, object_log_probs
from scipy import integrate, optimize, stats
from scipy.special import logsumexp
from xray_spectra import depth, folded, instrument, noise_shape, observe, power_law, rates

import astrohbm as ahb
from astrohbm import catalogs, zoo
from astrohbm.catalogs.xray.energy_bins import CROSS_SECTION, EnergyBins
from astrohbm.catalogs.xray.folded import log_moment

CCD, FINE = instrument(), instrument(150, 900)
DATA = observe(CCD, np.random.default_rng(0), 1e-4 * folded(CCD, power_law(2, 0.3)), 60, 5)
slow = pytest.mark.slow


def convolved(n, source, shape, mean):
    """ln P(n) for Poisson counts plus negative binomial ones."""
    k = np.arange(n + 1)
    terms = stats.nbinom.logpmf(k, shape, shape / (shape + mean))
    return logsumexp(terms + stats.poisson.logpmf(n - k, source))


def test_the_exact_sum_and_its_gradient_hold_in_the_tails():
    cases = [
        (0, 1, 2, 1),
        (1, 1e-30, 0.05, 3),
        (7, 2, 1e6, 0.1),
        (150, 0.1, 3, 0.2),
        (90, 95, 9, 4),
    ]
    n, *parameters = np.array(cases, float).T

    def total(source, shape, mean):
        found = log_moment(n, source, shape, mean / (shape + mean)) - source
        found -= shape * jax.numpy.log1p(mean / shape) + jax.scipy.special.gammaln(n + 1)
        return found.sum(), found

    slopes, found = jax.jit(jax.grad(total, (0, 1, 2), has_aux=True))(*parameters)
    np.testing.assert_allclose(found, [convolved(*case) for case in cases], 1e-8)
    for i, step in enumerate(np.eye(3) * 1e-3):
        up, down = (map(convolved, n, *(parameters * np.exp(s)[:, None])) for s in (step, -step))
        expected = np.subtract([*up], [*down]) / 2e-3
        np.testing.assert_allclose(slopes[i] * parameters[i], expected, 1e-5, 1e-5)


@slow
def test_the_exact_sum_is_the_same_in_runs_of_channels():
    rng = np.random.default_rng(0)
    n, inputs = 1.0 * rng.poisson(np.linspace(0, 40, 1500)), rng.gamma(2, 1, (3, 1500))

    @jax.jit
    def both(n, inputs):
        slopes = jax.grad(lambda inputs: log_moment(n, *inputs).sum())(inputs)
        return jax.numpy.vstack([log_moment(n, *inputs), slopes])

    halves = [both(n[half], inputs[:, half]) for half in (slice(750), slice(750, None))]
    np.testing.assert_allclose(both(n, inputs), np.hstack(halves), 1e-10, 1e-12)


@pytest.mark.parametrize("brightness", [1, pytest.param(300, marks=slow)])
def test_the_likelihood_is_that_of_latent_backgrounds(brightness):
    source = brightness * 1e-4 * folded(FINE, power_law(1.6, 0.8, 0.5))
    data = observe(FINE, np.random.default_rng(1), source, 60 * brightness, 5)
    catalog, means = catalogs.XrayCounts(**data), 60 * brightness * noise_shape(FINE)

    @jax.jit
    def ours(catalog):
        def spectrum(bins):
            return brightness * 1e-4 * bins.power_law(1.6) * bins.transmission(0.8, 0.5)

        block = catalog.marginal(spectrum, dist.Gamma(3.0, 3.0 / means))
        rough, block.level = block.source(), 2
        value = catalog.observed
        return rough, block.source(), block.log_prob(value), block.log_prob_sum(value)

    rough, fine, terms, total = map(np.asarray, ours(catalog))
    np.testing.assert_allclose(fine, source, 3e-3)
    assert 1e-6 < np.abs(rough - fine).sum() / fine.sum() < 1e-3 and catalog.few == (
        brightness == 1
    )
    assert total == pytest.approx(terms.sum(), abs=1e-7)
    for i in range(0, 150, 10):
        (n, off), b = catalog.observed[i], means[i] * np.geomspace(1e-5, 40, 20_000)
        joint = stats.poisson.pmf(n, fine[i] + b) * stats.poisson.pmf(off, 5 * b)
        expected = np.trapezoid(joint * stats.gamma.pdf(b, 3, scale=means[i] / 3), b)
        assert terms[i] == pytest.approx(np.log(expected), abs=1e-5)


def test_each_thinned_response_nears_the_whole_in_any_order_of_channels():
    ccd, rows = instrument(2400, 1200), np.random.default_rng(0).permutation(2400)
    ccd["response"][[0, 700]] = 0
    shuffled = {name: ccd[name][rows] for name in ("response", "channel_lo", "channel_hi")}
    copies = catalogs.XrayCounts(np.zeros(2400), **ccd | shuffled).copies
    assert [len(copy.values) for copy in copies] == [768, 1536, 2400]
    rate = rates(ccd, power_law(1.0, 2.0), 4)
    exact = ccd["response"][rows] @ rate
    found = jax.jit(lambda copies: [copy.fold(rate, 2400) for copy in copies])(copies)
    errors = np.abs(np.array(found) - exact).sum(axis=1) / exact.sum()
    assert np.all(errors < [1e-3, errors[0] / 3, 1e-12]), errors


def test_absorption_is_the_average_of_the_published_fit():
    bins = EnergyBins(np.array([0.2, 0.26, 0.999, 3.5, 9]), np.array([0.21, 0.27, 1.001, 3.6, 9.5]))
    for z in 0, 1:
        for found, *ends in zip(
            bins.optical_depth(z, np), *np.multiply(bins[:2], 1 + z), strict=True
        ):
            area = integrate.quad(depth, *ends, points=CROSS_SECTION[:, 0].clip(*ends))[0]
            assert found == pytest.approx(area / np.ptp(ends), 1e-7)
    assert bins.optical_depth(0, np)[2] == pytest.approx(2.422, 1e-4)


def test_components_and_fluxes_have_their_closed_forms():
    def cutoff(energy, height, fold=4.0):
        return height * jax.numpy.exp(-energy / fold)

    values = {"photon_index": 1.5, "norm": 1e-3, "kT": 1.0, "blackbody_norm": 1e-4, "height": 2e-4}
    values |= {"line_energy": [6.4, 7.0], "line_flux": [1e-5, 2e-5], "line_width": [0.0, 0.2]}
    options = {"lines": [6.4, 7.0], "redshift": 1.0, "galactic_nH": 1e21 / u.cm**2}
    model = zoo.XraySpectrum(
        **DATA,
        continuum=["power_law", "blackbody", cutoff],
        priors=values | {"nH": 2.0},
        **options,
    )

    def density(e, absorbed):
        total = 1e-3 * e**-1.5 + 2e-4 * np.exp(-2 * e / 4)
        total += 1e-4 * 8.0525 * e**2 / 0.5**4 / np.expm1(e / 0.5)
        total += 1e-5 * stats.norm.pdf(e, 3.2, 0.002) + 2e-5 * stats.norm.pdf(e, 3.5, 0.1)
        return total * np.exp(-absorbed * (2 * depth(2 * e) + 0.1 * depth(e)))

    bins, fine = EnergyBins.across(0.5, 8), np.linspace(0.5, 8, 100_001)
    photons = np.asarray(jax.jit(lambda m: m.photons(m.priors, bins))(model))
    expected = np.trapezoid(fine * density(fine, 1), fine) * u.keV.to("erg")
    assert bins.energy_flux(photons) == pytest.approx(expected, rel=1e-4, abs=0)
    assert not model.pure and model.priors["fold"] == 4


def test_a_narrow_line_is_the_same_in_split_bins():
    bins = EnergyBins(CCD["energy_lo"], CCD["energy_hi"])
    whole, parts = jax.jit(lambda energy: (bins.line(energy), bins.split(4).line(energy)))(4.91)
    np.testing.assert_allclose(np.reshape(parts, (-1, 4)).sum(axis=1), whole, atol=1e-12)
    assert np.dot(np.asarray(whole), bins.centre) == pytest.approx(4.91, abs=5e-4)


def test_pileup_matches_a_simulation_of_frames():
    rng, frames, alpha = np.random.default_rng(0), 400_000, 0.6
    rate, bins = rates(FINE, power_law(2.5)), EnergyBins(FINE["energy_lo"], FINE["energy_hi"])
    rate *= 0.3 / rate.sum()
    number = rng.poisson(0.9 * 3.2 * 0.3, frames)
    energy = rng.choice(bins.centre, number.sum(), p=rate / 0.3)
    energy += rng.uniform(-0.005, 0.005, len(energy))
    sums = np.bincount(np.repeat(np.arange(frames), number), energy, frames)
    good = (number > 0) & (rng.random(frames) < alpha ** (number - 1.0))
    seen = np.histogram(sums[good], np.linspace(0.3, 9.3, 31))[0]
    pileup = catalogs.Pileup(3.2, alpha, 0.9)
    events, finer = jax.jit(lambda r: [pileup.events(r, bins, level) for level in (0, 3)])(rate)
    np.testing.assert_allclose(events, finer, 0.01)
    expected = (np.asarray(events) - 0.1 * rate).reshape(30, -1).sum(axis=1) * 3.2 * frames
    assert stats.chi2.sf(((seen - expected) ** 2 / expected).sum(), 30) > 0.001


@pytest.mark.parametrize(
    "change, message",
    [
        ({"counts": DATA["counts"] - 0.5}, "whole counts.*raw counts"),
        ({"counts": np.ma.masked_array(DATA["counts"], np.arange(150) == 4)}, "'counts'.*row 4"),
        ({"off_counts": DATA["off_counts"][1:]}, "counts has 150, off_counts has 149"),
        ({"off_ratio": None}, "together"),
        ({"background": 1.0}, "not both"),
        ({"response": CCD["response"].T}, r"needs \(150, 200\)"),
        ({"response": -CCD["response"]}, "not negative"),
        ({"area": CCD["area"] * np.nan}, "'area'"),
        ({"exposure": 0}, "positive number of seconds"),
        ({"channel_hi": CCD["channel_lo"]}, "must be above channel_lo"),
        ({"off_counts": None, "off_ratio": None, "area": 0 * CCD["area"]}, "Narrow the band"),
        ({"continuum": "powerlaw"}, "Did you mean 'power_law'"),
        ({"continuum": lambda energy, height: height}, "'height' has no default prior"),
        ({"continuum": lambda energy, background=1: energy}, "has its own 'background'"),
        ({"priors": {"nh": 1}}, "Did you mean 'nH'"),
        ({"priors": {"nH": 7e20}}, "units of 10²²"),
        ({"galactic_nH": 7e20}, "between 0 and 1000"),
        ({"redshift": -1}, "between 0 and inf"),
        ({"lines": [-6.4]}, "positive rest-frame"),
        ({"knots": [3, 2]}, "increasing energies"),
        ({"frame_time": 0}, "frame_time must be positive"),
        ({"exposur": 1}, "Did you mean 'exposure'"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        zoo.XraySpectrum(**DATA | change)


def test_units_containers_and_dropped_rows_give_the_same_data():
    plain = catalogs.XrayCounts(**DATA)
    counts = np.ma.masked_array(DATA["counts"].astype(">i2"), np.arange(150) == 149)
    change = {name: 1e3 * DATA[name] * u.eV for name in ("channel_lo", "channel_hi", "energy_lo")}
    change |= {"area": DATA["area"] / 1e4 * u.m**2, "exposure": 10 * u.ks, "counts": "n"}
    other = catalogs.XrayCounts(**DATA | change, data={"n": counts}, missing="drop")
    np.testing.assert_allclose(other.response.toarray(), CCD["response"][:149])
    for name in "observed", "energy":
        np.testing.assert_allclose(getattr(other, name), getattr(plain, name)[:149])
    np.testing.assert_allclose([*other.bins[:2], other.area], [*plain.bins[:2], plain.area])
    assert other.exposure == 1e4 and other.columns.dropped.tolist() == [149]


@slow
def test_a_known_background_adds_to_the_poisson_mean():
    noise, values = noise_shape(CCD) * 60, {"photon_index": 2.0, "nH": 0.3, "norm": 1e-4}
    model = zoo.XraySpectrum(DATA["counts"], **CCD, background=noise)
    expected = stats.poisson.logpmf(DATA["counts"], 1e-4 * folded(CCD, power_law(2, 0.3)) + noise)
    np.testing.assert_allclose(object_log_probs(model, values, 3), expected, atol=0.02)


@slow
def test_the_workflow_with_a_measured_background(tmp_path):
    rng = np.random.default_rng(0)
    noise = 300 * noise_shape(CCD, lines=False) * rng.gamma(16, 1 / 16, 150)
    source = 5e-4 * folded(CCD, power_law(1.8, 0.5))
    data = {"counts": rng.poisson(source + noise), "off_counts": rng.poisson(10 * noise)}
    fit = ahb.fit(zoo.XraySpectrum(**CCD, **data, off_ratio=10), seed=0)
    assert fit.converged and not fit.warnings and fit.check().passed
    assert fit["background_scatter"].mean() == pytest.approx(0.25, abs=0.07)
    members = fit.members()
    held = (members["background_lo"] < noise) & (noise < members["background_hi"])
    assert held.mean() == pytest.approx(0.683, abs=0.11)
    assert members["source_counts"].sum() == pytest.approx(data["counts"].sum() - 300, abs=25)
    fit.save(tmp_path / "fit.nc")
    loaded = ahb.load(tmp_path / "fit.nc")
    np.testing.assert_array_equal(loaded.members().as_array(), members.as_array())
    result = ahb.calibrate(fit, runs=10, seed=0)
    assert result.summary()["p_value"].min() > 1e-3 and result.failed <= 2


@slow
def test_thirty_counts_give_the_exact_posterior_and_fluxes():
    source = folded(CCD, power_law(1.8))
    counts = np.random.default_rng(2).poisson(30 * source / source.sum())
    fit = ahb.fit(zoo.XraySpectrum(counts, **CCD, absorption=None, redshift=1.0), seed=0, ess=4000)
    grid = np.linspace(0, 4, 401)
    shapes = np.array([folded(CCD, power_law(index), 4) for index in grid])
    log_density = np.log(shapes / shapes.sum(axis=1)[:, None]) @ counts - (grid - 2) ** 2 / 8
    assert_quantiles(fit["photon_index"], grid_cdf(grid, np.exp(log_density)), 3000)
    power, (row,) = 2 - fit["photon_index"], fit.predict((2, 10), prob=0.9)
    flux = fit["norm"] * (10**power - 2**power) / power * u.keV.to("erg")
    found = [row[f"flux_{end}"] for end in ("lo", "median", "hi")]
    np.testing.assert_allclose(found, np.quantile(flux, [0.05, 0.5, 0.95]), 1e-5)
    luminosity = flux / 2**power * 4 * np.pi * Planck18.luminosity_distance(1).to_value("cm") ** 2
    assert row["luminosity_mean"] == pytest.approx(luminosity.mean(), 1e-5)
    fit.plot().canvas.draw()


@slow
@pytest.mark.parametrize("background", [0, 20])
def test_no_source_gives_an_upper_limit(background):
    fit = ahb.fit(
        zoo.XraySpectrum(**observe(CCD, np.random.default_rng(0), 0, background, 5)), seed=0
    )
    counts = fit["norm"] / fit["_norm_per_count"]
    assert fit.converged and any("say little about photon_index" in w for w in fit.warnings)
    assert 1.5 < np.quantile(counts, 0.95) < 3.5 + background


@slow
@pytest.mark.parametrize("free", ["blackbody", "redshift"])
def test_a_line_is_recovered_with_a_blackbody_or_a_redshift(free):
    def density(e):
        warm = (free == "blackbody") * 2e-5 * 8.0525 * e**2 / 0.15**4 / np.expm1(e / 0.15)
        return 1e-3 * e**-1.8 + warm + 1e-4 * stats.norm.pdf(e, 6.4 / 1.3, 0.01)

    counts = np.random.default_rng(0).poisson(folded(CCD, density))
    truth = {"line_flux": 1e-4, "norm": 1e-3}
    if free == "blackbody":
        options = {"continuum": ["power_law", "blackbody"], "redshift": 0.3}
        truth |= {"kT": 0.195, "blackbody_norm": 2e-5, "line_energy": 6.4}
    else:
        options = {"priors": {"redshift": dist.Uniform(0.2, 0.4), "line_energy": 6.4}}
        truth |= {"redshift": 0.3}
    fit = ahb.fit(zoo.XraySpectrum(counts, **CCD, lines=6.4, absorption=None, **options), seed=0)
    assert fit.converged, fit
    for name, value in truth.items():
        assert abs(fit[name].mean() - value) < 3.5 * fit[name].std() < value


@slow
def test_pileup_hardens_a_spectrum_unless_it_is_modelled():
    rate = 3e-4 * rates(CCD, power_law(2))
    bins = EnergyBins(CCD["energy_lo"], CCD["energy_hi"])
    events = np.asarray(catalogs.Pileup(3.2, 0.6).events(rate, bins))
    data = CCD | {"exposure": 1e5, "absorption": None}
    counts = np.random.default_rng(0).poisson(1e5 * CCD["response"] @ events)
    fit = ahb.fit(zoo.XraySpectrum(counts, **data, frame_time=3.2), seed=0)
    assert fit.converged, fit
    for name, value in ("photon_index", 2), ("pileup_alpha", 0.6), ("norm", 3e-4):
        assert abs(fit[name].mean() - value) < 3.5 * fit[name].std()
    naive = ahb.fit(zoo.XraySpectrum(counts, **data), seed=0)["photon_index"]
    assert naive.mean() < 2 - 8 * naive.std()


@slow
@pytest.mark.parametrize("background, ratio, nH, runs", [(10, 5, None, 100), (60, 1, 0.3, 60)])
def test_intervals_cover_at_thirty_counts(background, ratio, nH, runs):
    """The background has lines, which the model's smooth spectrum lacks."""
    ranks, pulls, failed, energy = [], [], 0, np.linspace(0.5, 8, 5001)
    for seed in range(runs):
        rng = np.random.default_rng(seed)
        index, column = rng.uniform(1.4, 2.4), nH or 10 ** rng.uniform(-2, 0.5)
        density = power_law(index, column)
        norm = 30 / (source := folded(CCD, density)).sum()
        data = observe(CCD, rng, norm * source, background, ratio)
        fit = ahb.fit(zoo.XraySpectrum(**data, priors=nH and {"nH": nH}), seed=seed, ess=400)
        flux = norm * np.trapezoid(energy * density(energy), energy) * u.keV.to("erg")
        truth = {"photon_index": index, "flux": flux, "background": background}
        truth |= {} if nH else {"nH": column}
        ranks.append([np.mean(fit[name] < value) for name, value in truth.items()])
        pulls.append([(np.median(fit[k]) - v) / fit[k].std() for k, v in truth.items()])
        if not nH:  # its posterior spans decades, so the median of even an exact one is low
            pulls[-1][-1] = np.median(np.log(fit["nH"] / column)) / np.log(fit["nH"]).std()
        failed += not fit.converged
        assert not any("counts where the fit expects" in doubt for doubt in fit.warnings)
    for name, rank, pull in zip(truth, np.transpose(ranks), np.transpose(pulls), strict=True):
        held = [np.mean(np.abs(rank - 0.5) < prob / 2) for prob in (0.683, 0.95)]
        print(f"{name}: covers {held[0]:.2f}, {held[1]:.2f}; bias {pull.mean():.2f} sd; {failed=}")
    for rank in np.transpose(ranks):
        assert_covers(rank)
    assert np.all(np.abs(np.mean(pulls, axis=0)) < 0.15 + 2 / np.sqrt(runs))
    assert failed <= runs / 20


def test_sherpas_own_statistic_gives_its_fit_of_3c273(real_data):
    path = real_data / "xray_spectra/3c273/3c273.pi"
    catalog = catalogs.XrayCounts.from_ogip(path, band=(0.001, 15))
    group = np.cumsum(fits.getdata(path, 1)["GROUPING"] == 1)
    used = np.unique(group[(catalog.energy > 0.1) & (catalog.energy < 6)])
    bins, ratio = catalog.bins, catalog.off_ratio[0]
    on, off = (np.bincount(group, counts)[used] for counts in catalog.observed.T)
    variance = (1 + np.sqrt(on + 0.75)) ** 2 + ((1 + np.sqrt(off + 0.75)) / ratio) ** 2  # Gehrels
    seen = catalog.area * (bins.high - bins.low) * np.exp(-0.07 * bins.optical_depth(0, np))

    def residuals(p):
        counts = catalog.exposure * catalog.response @ (1e-4 * p[1] * bins.centre ** -p[0] * seen)
        return (on - off / ratio - np.bincount(group, counts)[used]) / np.sqrt(variance)

    best = optimize.least_squares(residuals, [2, 2])
    assert len(used) - 2 == 42 and 2 * best.cost == pytest.approx(37.908, abs=2)
    np.testing.assert_allclose(best.x, [2.1585, 2.2484], 0.02)  # its absorber was phabs


@slow
def test_3c273(real_data):
    path = real_data / "xray_spectra/3c273/3c273.pi"
    fit = ahb.fit(zoo.XraySpectrum.from_ogip(path, band=(0.3, 6), priors={"nH": 0.07}), seed=0)
    print(fit)
    assert fit.converged and not fit.warnings
    for name, value in ("photon_index", 2.1585), ("norm", 2.2484e-4):
        assert abs(fit[name].mean() - value) < fit[name].std() < 0.06 * value


@slow
def test_a_column_that_the_softest_counts_of_3c273_rule_out_is_named(real_data):
    def fitted(low, **priors):
        path = real_data / "xray_spectra/3c273/3c273.pi"
        fit = ahb.fit(zoo.XraySpectrum.from_ogip(path, band=(low, 6), priors=priors), seed=0)
        print(fit)
        return fit

    (warning,) = fitted(0.1, nH=0.07).warnings
    assert re.match(r"From 0\.[12]\d* to 0\.[23]\d* keV there are", warning)
    wide, narrow = fitted(0.1), fitted(0.3)
    assert wide.converged and not wide.warnings and np.quantile(wide["nH"], 0.999) < 0.07
    ours, theirs = wide["photon_index"], narrow["photon_index"]
    assert abs(ours.mean() - theirs.mean()) < theirs.std()


@slow
def test_cdfs_179(real_data):
    path = real_data / "xray_spectra/cdfs179/179.pi"
    model = zoo.XraySpectrum.from_ogip(path, band=(0.5, 8), redshift=0.605, galactic_nH=0.0088)
    fit = ahb.fit(model, seed=0)
    print(fit)
    off = model.catalog.observed[:, 1].sum()
    assert fit.converged and fit["background"].mean() == pytest.approx(off / 32.4418, 0.01)
    assert 22 + np.log10(fit["nH"]).mean() == pytest.approx(22.292, abs=0.12)
