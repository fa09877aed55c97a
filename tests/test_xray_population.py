"""The population of photon indices against direct integration and simulated surveys."""

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from helpers import assert_covers
from scipy import stats
from scipy.special import logsumexp
from xray_spectra import (
    folded,
    instrument,
    noise_shape,
    power_law,
    survey,
    write_arf,
    write_pha,
    write_rmf,
)

import astrohbm as ahb
from astrohbm import catalogs, zoo
from astrohbm.catalogs.xray import index_tables

CCD = instrument(75, 100)
slow = pytest.mark.slow


def test_a_table_is_the_integral_over_source_and_background_counts():
    spectra = [index_tables.Events.of(one) for one in survey(6, 0)[0]]
    (shapes, means, profiles), one = index_tables._backgrounds(spectra), spectra[0]
    split = [index_tables._split(one.counts.sum(), (2.0, 30.0), (shapes[0], means[0]), 1)]
    rule = lambda _: (np.asarray(split[0].share), np.asarray(split[0].log_terms))  # noqa: E731
    table, indices, _ = index_tables._Source(one, np.zeros(100), None, profiles[0], rule, 0).table()
    s, b = np.arange(0.25, 200, 0.5)[:, None, None], np.arange(0.1, 40, 0.2)[:, None]
    prior = stats.gamma.logpdf(s, 2, scale=15) - s - b
    prior += stats.gamma.logpdf(b, shapes[0], scale=means[0] / shapes[0])
    direct = []
    for index in indices[::32]:
        shape = folded(CCD, power_law(index))
        mean = s * shape[one.struck] / shape.sum() + b * profiles[0]
        direct.append(logsumexp(np.log(mean) @ one.counts + prior[..., 0]))
    assert np.ptp(table[::32, 0] - direct) < 0.01 and np.ptp(direct) > 5


def test_the_block_integrates_gaussian_likelihoods_at_any_population_width():
    centre, sd = np.array([1.0, 2.0, 2.2, 2.9]), np.array([0.5, 0.02, 0.3, 0.2])
    index = centre[:, None] + sd[:, None] * np.linspace(-6, 6, 65)
    column = np.tile(np.linspace(20, 24, 33), (4, 1))
    table = stats.norm.logpdf(index, centre[:, None], sd[:, None])[..., None]
    catalog = catalogs.PhotonIndices(
        table + stats.norm.logpdf(column, 22, 0.4)[:, None], index, column, np.ones(4)
    )

    @jax.jit
    def both(width):
        block = catalog.marginal(dist.Normal(2.0, width), dist.Normal(21.7, 0.5))
        block.level = 1
        return block.log_prob(None), block.posterior(None)["photon_index"]

    for width, error in (1e-4, 0.004), (0.1, 0.002), (1.0, 0.001):
        found, member = jax.device_get(both(width))
        expected = stats.norm.logpdf(centre, 2, np.hypot(sd, width))
        expected += stats.norm.logpdf(22, 21.7, np.hypot(0.4, 0.5))
        np.testing.assert_allclose(found, expected, atol=error)
        (mean,), (variance,) = jax.tree.map(lambda leaf: leaf[None], member).moments()
        exact = 1 / (sd**-2 + width**-2)
        assert np.all(np.abs(mean - exact * (centre / sd**2 + 2 / width**2)) < 0.05 * exact**0.5)
        np.testing.assert_allclose(variance, exact, 0.06)


def test_files_columns_and_bad_input(tmp_path):
    write_rmf(tmp_path / "ccd.rmf", CCD)
    write_arf(tmp_path / "ccd.arf", CCD)
    counts = np.random.default_rng(0).poisson(40 * noise_shape(CCD), (3, 75))
    paths = [write_pha(tmp_path / f"{i}.pha", n, BACKFILE="none") for i, n in enumerate(counts)]
    data = {"file": paths, "z": [0.5, np.nan, 1.0]}
    options = {"band": (0.5, 8), "redshift": "z", "nH": 0.1, "data": data}
    read = zoo.XraySpectrum.population("file", **options, missing="drop").catalog
    spectra = [catalogs.XrayCounts(n, **CCD) for n in counts[::2]]
    given = zoo.XraySpectrum.population(spectra, redshift=[0.5, 1], nH=0.1).catalog
    np.testing.assert_allclose(read.log_likelihood, given.log_likelihood, 1e-5)
    assert read.columns.rows.tolist() == [0, 2]
    for arguments, change, message in [
        ("file", options, "'z'.*row 1"),
        (paths, {}, "A band is two energies"),
        (spectra, {"galactic_nH": 3e20}, "in 10²² cm⁻²"),
        (spectra, {"redshift": [1, 2, 3]}, "spectra has 2, redshift has 3"),
        (spectra[:1], {}, "takes 2 to"),
    ]:
        with pytest.raises(ValueError, match=message):
            zoo.XraySpectrum.population(arguments, **change)


@slow
def test_the_workflow_on_absorbed_sources(tmp_path):
    spectra, z, index = survey(100, 0, absorbed=True)
    fit = ahb.fit(zoo.XraySpectrum.population(spectra, redshift=z), seed=0)
    assert fit.converged, fit
    truth = {"photon_index_mean": 1.9, "photon_index_sd": 0.3, "log10_nH_mean": 22}
    for name, value in (truth | {"log10_nH_sd": 0.6}).items():
        assert abs(fit[name].mean() - value) < 3 * fit[name].std()
    members = fit.members()
    assert np.std(members["photon_index_mean"] - index) < index.std()
    fit.save(tmp_path / "fit.nc")
    loaded = ahb.load(tmp_path / "fit.nc")
    assert repr(loaded) == repr(fit)
    np.testing.assert_array_equal(loaded.members().as_array(), members.as_array())
    check = fit.check()
    assert np.isfinite(check.elpd) and check.notes and fit.plot().axes[0].lines
    with pytest.raises(ValueError, match="spectra cannot be simulated"):
        ahb.calibrate(fit.model)


@slow
@pytest.mark.parametrize("absorbed, size, runs", [(False, 100, 60), (True, 40, 20)])
def test_intervals_cover(absorbed, size, runs):
    ranks, pulls, held = [], [], []
    truth = {"photon_index_mean": 1.9, "photon_index_sd": 0.3}
    truth |= {"log10_nH_mean": 22, "log10_nH_sd": 0.6} if absorbed else {}
    for seed in range(runs):
        spectra, z, index = survey(size, seed, absorbed)
        model = zoo.XraySpectrum.population(spectra, redshift=z, nH=None if absorbed else 0)
        fit = ahb.fit(model, seed=seed, ess=400)
        assert fit.converged, fit
        ranks.append([np.mean(fit[name] < value) for name, value in truth.items()])
        pulls.append([(np.median(fit[k]) - v) / fit[k].std() for k, v in truth.items()])
        if seed < 5:
            members = fit.members()
            held += [*(members["photon_index_lo"] < index) & (index < members["photon_index_hi"])]
    for name, rank, pull in zip(truth, np.transpose(ranks), np.transpose(pulls), strict=True):
        found = [np.mean(np.abs(rank - 0.5) < prob / 2) for prob in (0.683, 0.95)]
        print(f"{name}: covers {found[0]:.2f}, {found[1]:.2f}; bias {pull.mean():.2f} sd")
    print(f"members: cover {np.mean(held):.2f}")
    for rank, pull in zip(np.transpose(ranks), np.transpose(pulls), strict=True):
        assert_covers(rank)
        assert abs(pull.mean()) < 0.15 + 2 / np.sqrt(runs)
    assert np.mean(held) == pytest.approx(0.683, abs=0.1)
