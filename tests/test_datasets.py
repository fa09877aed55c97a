"""The container, and the cosmological loaders against plain SciPy fits."""

import numpy as np
import pytest
from astropy.table import Table
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import cumulative_trapezoid
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import least_squares

from astrohbm import datasets
from astrohbm.datasets.dataset import marked
from astrohbm.datasets.files import registry

real = pytest.mark.usefixtures("real_data")
C = 299792.458


@pytest.fixture
def toy():
    rows = {"z": np.arange(4.0), "mu": marked(np.arange(4.0), "bias_corrected")}
    rows |= {"own": np.arange(36.0).reshape(4, 3, 3), "samples": [np.ones(n) for n in range(4)]}
    cov = marked(np.arange(16.0).reshape(4, 4), "beams_inflated")
    table = Table({"name": list("abcd")})
    return datasets.Dataset("Toy", "Its authors", table, rows, cov=cov, whole={"area": 3.5})


@pytest.mark.parametrize("rows", [[1, 3], [1, -1], slice(1, None, 2), [False, True, False, True]])
def test_rows_and_covariance_are_cut_together(toy, rows):
    part = toy.cut(rows)
    assert list(part) == list(toy) and part["area"] == 3.5 and part.citation == toy.citation
    assert list(part.table["name"]) == ["b", "d"] and list(part["z"]) == [1, 3]
    assert part["cov"].tolist() == [[5, 7], [13, 15]] and list(map(len, part["samples"])) == [1, 3]
    assert_array_equal(part["own"], toy["own"][1::2])
    assert part["mu"].meta == part.table["mu"].meta == {"bias_corrected": True}
    assert part["cov"].meta == {"beams_inflated": True}
    part["cov"][:], part["z"][:] = 0, 0
    assert toy["cov"][1, 1] == 5 and toy["z"][1] == 1


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([True, False], "2 entries for 4 rows"),
        ([False] * 4, "no rows"),
        ([], "no rows"),
        ([4], "from 0 to 3"),
        ([0, 1, 1, 0], "booleans"),
        ([0.5], "boolean mask"),
        ("z > 1", "boolean mask"),
        (np.ma.array([True] * 4, mask=[1, 0, 0, 0]), "masked"),
    ],
)
def test_bad_cuts(toy, rows, message):
    with pytest.raises(ValueError, match=message):
        toy.cut(rows)


def test_a_dataset_explains_itself(toy):
    for part in "Toy: 4 rows", "array (4, 4), beams inflated", "Cite: Its authors":
        assert part in repr(toy)
    assert "name" not in toy and toy.get("name") is None and toy != toy.cut([0])
    with pytest.raises(KeyError, match="column of .table"):
        toy["name"]
    with pytest.raises(TypeError, match="cut"):
        toy[toy["z"] > 1]


@pytest.mark.parametrize(
    ("load", "message"),
    [
        (lambda: datasets.pantheon_plus(form="beams"), "distances, light_curves"),
        (lambda: datasets.pantheon_plus("light_curves"), "True or False"),
        (lambda: datasets.pantheon_plus(True, "light_curves"), "Cepheid"),
        (lambda: datasets.des_dovekie("lightcurves"), "Did you mean 'light_curves'"),
        (lambda: datasets.jla("light_curves"), "True or False"),
        (lambda: datasets.desi_bao(3), "1, 2"),
        (lambda: datasets.boss_quasars((2.0, 2.4)), "between 2.2 and 3.5"),
        (lambda: datasets.boss_quasars((2.2, 2.43)), "steps of 0.05"),
    ],
)
def test_bad_options(monkeypatch, tmp_path, load, message):
    monkeypatch.setenv("ASTROHBM_DATA", str(tmp_path))  # so that nothing could be downloaded
    with pytest.raises(ValueError, match=message):
        load()


def test_salt2_covariance_matches_transformed_draws():
    sd = np.array([1e-7, 0.5, 0.04])
    cov = sd[:, None] * [[1, -0.4, -0.7], [-0.4, 1, 0.1], [-0.7, 0.1, 1]] * sd
    draws = np.random.default_rng(0).multivariate_normal(
        [1e-5, 0, 0], cov, 100_000, method="cholesky"
    )
    draws[:, 0] = -2.5 * np.log10(draws[:, 0])
    table = {"x0": [1e-5], "x0ERR": sd[:1], "x1ERR": sd[1:2], "cERR": sd[2:]}
    table |= {"COV_x1_x0": [cov[0, 1]], "COV_c_x0": [cov[0, 2]], "COV_x1_c": [cov[1, 2]]}
    assert_allclose(datasets.salt2_covariance(table), [np.cov(draws.T)], rtol=0.08)
    assert datasets.salt2_covariance(table, cov_x1_c=0)[0, 1, 2] == 0
    with pytest.raises(ValueError, match="'x0' must be positive.*row 0"):
        datasets.salt2_covariance(table | {"x0": [-9]})


def comoving(z, matter):
    grid = np.linspace(0, 2.4, 24001)
    integral = cumulative_trapezoid(1 / hubble(grid, matter), grid, initial=0)
    return np.interp(z, grid, integral)


def hubble(z, matter):
    return np.sqrt(matter * (1 + z) ** 3 + 1 - matter)


def modulus(data, matter, h0=70):
    z = data["z"]
    return 25 + 5 * np.log10((1 + data.get("z_helio", z)) * C / h0 * comoving(z, matter))


def best_fit(residual, cov, start):
    root = cholesky(cov, lower=True)
    found = least_squares(lambda p: solve_triangular(root, residual(*p), lower=True), start)
    return found.x, np.sqrt(np.diag(np.linalg.inv(found.jac.T @ found.jac))), 2 * found.cost


@real
@pytest.mark.slow
def test_every_checksum_matches():
    for file in registry().values():
        assert len(file.fetch()[1]) == file.size


@real
@pytest.mark.parametrize(
    ("load", "size", "matter", "error", "chi2"),
    [
        (datasets.pantheon_plus, 1590, 0.3323, 0.0182, 1402.9),
        (datasets.des_dovekie, 1820, 0.3308, 0.0153, 1631.4),
        (lambda: datasets.jla(binned=True), 31, 0.2970, 0.0338, None),
        (datasets.union3, 22, 0.3577, 0.0271, None),
    ],
    ids=["Pantheon+", "DES", "JLA", "Union3"],
)
def test_hubble_diagrams(load, size, matter, error, chi2):
    data = load()
    assert len(data.table) == size and data["mu"].meta["bias_corrected"]
    assert_array_equal(data["cov"], data["cov"].T)
    mu = np.asarray(data["mu"])
    start = [0.3, np.mean(mu - modulus(data, 0.3))]
    best, sd, found = best_fit(lambda m, off: mu - modulus(data, m) - off, data["cov"], start)
    print(f"{data.name}: Om0 = {best[0]:.4f} ± {sd[0]:.4f}, chi2 = {found:.1f}")
    assert best[0] == pytest.approx(matter, abs=0.08 * error)  # a mode, against a mean
    assert sd[0] == pytest.approx(error, rel=0.02)
    assert chi2 is None or found == pytest.approx(chi2, abs=0.1)


@real
def test_sh0es():
    data = datasets.pantheon_plus(calibrators=True)
    known, mu = data["calibrator_mu"], np.asarray(data["mu"])
    assert np.isfinite(known).sum() == 77
    best, sd, _ = best_fit(
        lambda m, h0, off: mu - np.where(np.isnan(known), modulus(data, m, h0), known) - off,
        data["cov"],
        [0.3, 70, -19],
    )
    print(best, sd)
    assert_allclose((best - [0.333, 73.5, -19.244]) / sd, 0, atol=0.1)
    assert_allclose(sd, [0.018, 1.0, 0.030], rtol=0.05)


@real
@pytest.mark.parametrize(
    ("release", "expected"), [(1, [0.2939, 101.94, 12.74]), (2, [0.2975, 101.54, 10.27])]
)
def test_desi(release, expected):
    data = datasets.desi_bao(release)
    z = data["z"]

    def residual(matter, h_rd):
        across, along = comoving(z, matter), 1 / hubble(z, matter)
        kinds = [data["kind"] == f"D{letter}_over_rs" for letter in "MHV"]
        distance = np.select(kinds, [across, along, np.cbrt(z * across**2 * along)])
        return data["value"] - C / 100 / h_rd * distance

    best, sd, chi2 = best_fit(residual, data["cov"], [0.3, 100])
    print(best, sd, chi2)
    assert_allclose([*best, chi2], expected, rtol=5e-4)


@real
def test_planck():
    data = datasets.planck_distance_priors()
    assert list(data) == ["mean", "cov"] and data["mean"][1] == 301.471
    assert_allclose(np.sqrt(np.diag(data["cov"])), data.table["sd"])


@real
def test_des_forms_agree_and_never_inflate_twice():
    distances, beams = datasets.des_dovekie(), datasets.des_dovekie("beams")
    assert distances["cov"].meta["beams_inflated"] and not hasattr(beams["mu_err"], "meta")
    table = beams.table
    total = np.hypot(table["MUERR_RENORM"], table["MUERR_SYS"])
    assert_allclose(np.sqrt(np.diag(distances["cov"])), total, rtol=0.01)  # the rows line up
    assert beams["mu_err"].max() < 0.5 < 400 < table["MUERR_RENORM"].max()
    assert (beams["prob"] < 0.5).sum() == 122 and (
        beams["prob"][table["survey"] != "DES"] == 1
    ).all()
    assert_array_equal(datasets.des_dovekie("light_curves")["z"], beams["z"])


@real
@pytest.mark.parametrize(
    ("load", "size", "corrected"),
    [
        (lambda: datasets.pantheon_plus(form="light_curves"), 1465, False),
        (lambda: datasets.des_dovekie("light_curves"), 1820, False),
        (datasets.jla, 740, True),
    ],
    ids=["Pantheon+", "DES", "JLA"],
)
def test_light_curves(load, size, corrected):
    data = load()
    table, cov = data.table, data["cov"]
    assert set(data) - {"prob"} == {"z", "mB", "x1", "c", "cov", "z_helio"}
    assert cov.shape == (size, 3, 3) and np.linalg.eigvalsh(cov).min() > 0
    assert len(set(table.columns[0])) == size and hasattr(data["mB"], "meta") == corrected
    assert_allclose(np.sqrt(cov[:, 0, 0]), table["dmb" if corrected else "mBERR"], rtol=1e-4)
    assert np.median(cov[:, 0, 2]) > 0  # fainter goes with redder; in x0 the sign is reversed
    assert table["host_mass"].min() >= 5 and table["host_mass_err"].min() >= 0
    assert len(set(table["survey"])) >= 4
