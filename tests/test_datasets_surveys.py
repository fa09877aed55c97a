"""The loaders for population studies, against published figures and their own files."""

import h5py
import jax
import numpy as np
import pytest
from astropy.cosmology import Planck15
from numpy.testing import assert_allclose
from scipy import stats
from scipy.optimize import minimize

import astrohbm as ahb
from astrohbm import datasets, zoo

pytestmark = pytest.mark.usefixtures("real_data")


@pytest.mark.parametrize(
    ("z_range", "size", "published"),
    [
        ((2.2, 2.4), 8419, [-6.16, -25.50, -3.34, -1.61]),
        ((2.4, 2.5), 3403, [-6.40, -25.86, -3.61, -1.60]),
        ((2.6, 2.7), 1883, [-5.98, -25.16, -3.13, -1.05]),
        ((3.0, 3.1), 1127, [-6.77, -26.48, -4.72, -1.70]),
    ],
)
def test_boss_luminosity_function(z_range, size, published):
    data = datasets.boss_quasars(z_range)
    tiles = data["tiles"]
    weight = np.asarray(tiles["efficiency"] * tiles["volume"] * tiles["dM"])

    def cost(p):
        def phi(mag):
            return 10 ** p[0] / sum(10 ** (0.4 * (s + 1) * (np.asarray(mag) - p[1])) for s in p[2:])

        return phi(tiles["M1450"]) @ weight - np.log(phi(data["M1450"])).sum()

    best = minimize(cost, [-6, -25.5, -3.5, -1.5], method="Nelder-Mead").x
    print(best)
    assert len(data.table) == size
    assert_allclose(best, published, atol=0.04)


def test_batse_corrected_counts():
    data, everything = datasets.batse(), datasets.batse(short=True)
    assert (len(everything.table), everything.table["triggered"].sum()) == (3906, 2068)
    binned = data["binned"]
    assert binned["count"].sum() == pytest.approx(7249, abs=1)
    weights = 1 / np.asarray(jax.jit(data["efficiency"])(data["flux"]))
    counts = np.histogram(data["flux"], [*binned["low"], binned["high"][-1]], weights=weights)[0]
    print(np.round(counts / binned["count"].data, 2))
    assert np.abs((counts - binned["count"]) / binned["count_err"])[2:].max() < 1.2


def test_kepler_occurrence():
    data = datasets.kepler()
    edges = data["period_edges"], data["radius_edges"]
    assert len(data.table) == 552 and data["efficiency"].shape == (24, 48)
    cells = tuple(
        np.digitize(data[k], e) - 1 for k, e in zip(["period", "radius"], edges, strict=True)
    )
    efficiency = data["efficiency"][cells]
    assert list(data["radius"][efficiency == 0]) == [0.53]
    efficiency = np.where(data["radius"] > 1, efficiency, np.inf)  # leave out the most uncertain
    weights = 1 / efficiency / data["n_stars"]
    occurrence = 100 * np.histogram(data["period"], 6.25 * 2 ** np.arange(5), weights=weights)[0]
    print(occurrence)
    assert_allclose(occurrence, [8.9, 13.7, 15.8, 15.2], rtol=0.12)
    transit = 0.05061 * (np.sqrt(edges[0][1:] * edges[0][:-1]) / 10) ** (-2 / 3)
    assert_allclose(data["efficiency"], data["completeness"] * transit[:, None], rtol=0.07)


def test_photoz():
    data = datasets.photoz()
    assert data["values"].shape == (100, 200) and (np.diff(data["grid"]) > 0).all()
    assert_allclose(np.trapezoid(data["values"], data["grid"]), 1)


def test_ossos():
    data = datasets.ossos()
    blocks, efficiency = data["blocks"], data["efficiency"]
    assert len(data.table) == 237 and (data["mag"] <= data.table["mag_lim"]).all()
    areas = dict(zip(blocks["block"], blocks["area"], strict=True))
    assert_allclose(list(areas.values()), [21 * 0.9079, 21 * 0.9055, 20 * 0.9151, 21 * 0.9103])
    for row in blocks:  # the survey sets each limit where the efficiency falls to about 40%
        at = row["mag_lim"] + np.array([0, 0.01, -4])
        limit, beyond, bright = np.asarray(efficiency(at, row["block"], row["rate_max"]))
        assert 0.3 < limit < 0.55 and beyond == 0 and 0.8 < bright < 0.95
    double = (
        0.902244687 / 4 * np.prod(1 - np.tanh((24.5 - 24.7926483) / np.r_[0.285338759, 0.76984036]))
    )
    assert float(efficiency(24.5, "2014BH")) == pytest.approx(double)
    with pytest.raises(ValueError, match="0.5 to 15"):
        efficiency(24, "2013AE", 20)


def test_injections_have_the_density_that_they_were_drawn_from(real_data):
    """The file's density is exactly a product of simple normalised laws; rebuild ours from them."""
    data = datasets.black_holes()
    mass, ratio, z, density = map(np.asarray, data["injections"].columns.values())
    with h5py.File(real_data / "point_process/gw_o1o2/o1o2_bbhpop_siminj.hdf") as file:
        spins = np.array([file[f"injections/s{i}z_rec"] for i in (1, 2)])
        volume_time = file.attrs["N_exp/R(z=0)"]

    def chirp(m):
        return (m * m * ratio) ** 0.6 / (m + m * ratio) ** 0.2

    grid = np.linspace(0, 1, 4001)
    shell = 4e-9 * np.pi * Planck15.differential_comoving_volume(grid).value
    expected = stats.truncpareto.pdf(chirp(mass), 1.8, 80 / 3, scale=3) * 4 * ratio**3
    expected *= chirp(mass + 0.5) - chirp(mass - 0.5)
    expected *= np.interp(z, grid, shell) * data["observing_time"] / volume_time
    to_isotropic = stats.truncnorm.pdf(spins, -3, 3, scale=0.33) * 1.98 / np.log(0.99 / abs(spins))
    assert_allclose(density, expected * to_isotropic.prod(axis=0), rtol=0.01)
    assert (len(mass), data["n_generated"]) == (37767, 27559056)


def test_the_sample_prior_has_its_jacobian(real_data):
    data = datasets.black_holes()
    assert list(data.table["event"][[0, -1]]) == ["GW150914", "GW170823"]
    with h5py.File(real_data / "point_process/gw_o1o2/GW170729_o1o2_BBH_50.hdf5") as file:
        assert_allclose(data["mass_1"][5], file["mass_1_source"], rtol=1e-4)

    def sampled(mass, ratio, z):
        return np.array(
            [mass * (1 + z), mass * ratio * (1 + z), Planck15.luminosity_distance(z).value]
        )

    point = np.array([data[key][5][:50] for key in ("mass_1", "mass_ratio", "redshift")])
    steps = 1e-5 * np.eye(3)[:, :, None]
    jacobian = np.array([sampled(*(point + step)) - sampled(*(point - step)) for step in steps])
    ratio = data["prior"][5][:50] / (sampled(*point)[2] ** 2 * np.linalg.det(jacobian.T))
    assert_allclose(ratio, ratio[0], rtol=1e-5)


def test_sn1987a(real_data):
    data = datasets.sn1987a()
    copy = ahb.read_table(real_data / "point_process/sn1987a/events.csv")
    for key, name in {
        "time": "time_s",
        "energy": "energy_mev",
        "energy_err": "energy_err_mev",
    }.items():
        assert_allclose(data[key], copy[name])
    assert_allclose(data["background"], copy["bkg_vissani2015"].filled(0), rtol=0.12, atol=0.002)
    kamiokande, imb, baksan = data["detectors"].values()
    assert kamiokande.background_total * 30 == pytest.approx(5.554 - 0.289, rel=0.01)
    assert imb.background_total == 0 and baksan.background_total == pytest.approx(0.0307, rel=0.01)
    assert float(kamiokande.total_efficiency(10)) == pytest.approx(
        0.93 * 0.9175 * stats.norm.cdf(5.5 / 2.27)
    )
    assert_allclose(imb.efficiency(np.array([5, 15, 30, 99])), [0, 0, 0.3685, 1])
    assert float(baksan.total_efficiency(10)) == 0.5


def test_globular_clusters_go_straight_into_a_model():
    assert len(zoo.Counts(**datasets.globular_clusters()).catalog) == 420
