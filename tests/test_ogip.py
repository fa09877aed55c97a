"""Every layout that the OGIP memos allow gives one spectrum, and the rest name their fault."""

import gzip

import numpy as np
import pytest
from astropy import units as u
from astropy.io import fits
from xray_spectra import EXPOSURE, instrument, write, write_arf, write_pha, write_rmf

from astrohbm import zoo
from astrohbm.catalogs import XrayCounts

CCD = instrument(30, 40)
ON, OFF = np.random.default_rng(0).poisson([[3], [8]], (2, 30))
BAND = (0.5, 8)


@pytest.fixture
def pha(tmp_path):
    write_rmf(tmp_path / "ccd.rmf", CCD)
    write_arf(tmp_path / "ccd.arf", CCD)
    write_pha(tmp_path / "off.pha", OFF, BACKSCAL=4.0)
    return write_pha(tmp_path / "on.pha", ON)


def assert_same(path, rows=slice(None), scale=1.0, ratio=4.0, band=BAND, **options):
    catalog = XrayCounts.from_ogip(path, band=band, **options)
    np.testing.assert_array_equal(catalog.observed.T, [ON[rows], OFF[rows]])
    expected = (CCD["response"] * CCD["area"] * scale)[rows]
    np.testing.assert_allclose(catalog.response.toarray() * catalog.area, expected, 1e-6)
    np.testing.assert_allclose(catalog.off_ratio, ratio, 1e-6)
    np.testing.assert_allclose(catalog.bins[:2], [CCD["energy_lo"], CCD["energy_hi"]], 1e-6)
    assert catalog.exposure == EXPOSURE
    return " ".join(catalog.columns.notes)


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("tlmin, variable", [(True, True), (True, False), (False, True)])
def test_first_channel_and_array_layout(pha, first, tlmin, variable):
    write_rmf(pha.with_name("ccd.rmf"), CCD, first, tlmin, variable)
    notes = assert_same(pha)
    assert ("no TLMIN" in notes) != tlmin and ("matched in order" in notes) == (first == 0)
    write_pha(pha, ON, first)
    write_pha(pha.with_name("off.pha"), OFF, first, BACKSCAL=4.0)
    assert "matched in order" not in assert_same(pha)


def test_other_forms_of_the_response(pha):
    rmf, arf = pha.with_name("ccd.rmf"), pha.with_name("ccd.arf")
    write_rmf(rmf, CCD, parts=[0.3 * CCD["response"], 0.7 * CCD["response"]])
    assert_same(pha)
    write_rmf(rmf, CCD, order=slice(None, None, -1))
    write_arf(arf, CCD, order=slice(None, None, -1))
    assert_same(pha)
    with pytest.raises(ValueError, match="holds no effective area"):
        assert_same(pha, arf=False)
    columns = {f"energ_{end}": (1e3 * CCD[f"energy_{end}"], "E", "eV") for end in ("lo", "hi")}
    columns["specresp"] = CCD["area"] / 1e4, "E", "m**2"
    assert_same(pha, arf=write(pha.with_name("si.arf"), "SPECRESP", columns))
    (packed := pha.with_name("ccd.rmf.gz")).write_bytes(gzip.compress(rmf.read_bytes()))
    assert_same(pha, rmf=packed)
    write_rmf(rmf, CCD, parts=[CCD["response"] * CCD["area"]])
    assert_same(pha, arf=False)
    with pytest.raises(ValueError, match="Both .* hold the effective area"):
        assert_same(pha)


def test_exposure_backscal_and_areascal_as_keywords_or_columns(pha):
    off, ramp = pha.with_name("off.pha"), np.linspace(1, 2, 30)
    write_pha(pha, ON, BACKSCAL=2e-6, AREASCAL=0.5)
    write_pha(off, OFF, BACKSCAL=6e-6, AREASCAL=5.0, EXPOSURE=2 * EXPOSURE)
    assert_same(pha, scale=0.5, ratio=3 * 10 * 2)
    write_pha(pha, ON, columns={"AREASCAL": ramp}, AREASCAL=None)
    write_pha(off, OFF, columns={"BACKSCAL": ramp**2}, BACKSCAL=None)
    assert_same(pha, scale=ramp[:, None], ratio=ramp)


def test_rates_become_counts_and_a_model_must_be_declared(pha):
    write_pha(pha, ON, columns={"COUNTS": None, "RATE": ON / EXPOSURE})
    assert_same(pha)
    write_pha(pha.with_name("off.pha"), OFF * 1e-3, BACKSCAL=4.0)
    with pytest.raises(ValueError, match="whole counts: channel 1 .* modelled_background"):
        assert_same(pha)
    catalog = XrayCounts.from_ogip(pha, band=BAND, modelled_background=True)
    np.testing.assert_allclose(catalog.known, OFF * 1e-3 / 4, 1e-6)


def test_quality_and_band_choose_the_channels(pha):
    quality, off_quality = np.zeros((2, 30), int)
    quality[[0, 3, 29]], off_quality[5] = (1, 5, 2), 1
    write_pha(pha.with_name("off.pha"), OFF, columns={"QUALITY": off_quality}, BACKSCAL=4.0)
    write_pha(pha, ON, columns={"QUALITY": quality})
    assert "channels 1, 4, 6 and 30" in assert_same(pha, np.delete(np.arange(30), [0, 3, 5, 29]))
    write_pha(pha, ON, columns={"QUALITY": quality, "GROUPING": np.resize([1, -1], 30)})
    assert_same(pha, np.delete(np.arange(30), [0, 3, 5]))
    for band in (2, 7), [2000, 7000] * u.eV, [1.771, 6.2] * u.AA:
        assert not assert_same(pha, slice(6, 26), band=band)


def test_a_subset_of_channels_and_a_row_of_type_two(pha):
    write_pha(pha, ON[10:20], first=11)
    assert_same(pha, slice(10, 20))
    columns = {"CHANNEL": [np.arange(1, 31)] * 2, "COUNTS": [0 * ON, ON], "BACKSCAL": [9.0, 2.0]}
    columns["ANCRFILE"] = ["lost.arf", "ccd.arf"], "12A", None
    write_pha(pha, [0, 0], columns=columns, BACKSCAL=None, ANCRFILE=None)
    assert_same(pha, ratio=2, row=1)
    with pytest.raises(ValueError, match="holds 2 spectra"):
        assert_same(pha)


@pytest.mark.parametrize(
    "change, message",
    [
        ({"HDUCLAS2": "NET"}, "background subtracted"),
        ({"EXPOSURE": None}, "positive EXPOSURE"),
        ({"RESPFILE": "NONE"}, "names no response"),
        ({"ANCRFILE": "none"}, "no ARF is named"),
        ({"BACKFILE": "lost.pha"}, "'lost.pha' in BACKFILE.* background="),
        ({"RESPFILE": "ccd.arf"}, "no EBOUNDS table"),
        ({"CORRFILE": "off.pha", "CORRSCAL": 1.0}, "CORRFILE"),
        ({"BACKSCAL": 0.0}, "off_ratio"),
        ({"QUALITY": 1}, "every channel"),
        ({"first": 5}, "do not belong together"),
        ({"columns": {"COUNTS": None}}, "no COUNTS or RATE"),
        ({"columns": {"COUNTS": ON - 3}}, "whole counts"),
    ],
)
def test_a_bad_spectrum_names_its_fault(pha, change, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        assert_same(write_pha(pha, ON, **change))


def test_bad_responses_and_options_name_their_fault(pha):
    for band, message in ((20, 30), "from 0.5 to 8 keV"), ((7, 2), "low < high"), (3, "two energ"):
        with pytest.raises(ValueError, match=message):
            assert_same(pha, band=band)
    with pytest.raises(TypeError, match="Did you mean 'redshift'"):
        zoo.XraySpectrum.from_ogip(pha, band=BAND, redshfit=1)
    with pytest.raises(ValueError, match="grids must be the same"):
        assert_same(pha, arf=write_arf(pha.with_name("other.arf"), instrument(30, 41)))
    fits.setval(rmf := pha.with_name("ccd.rmf"), "TLMIN4", value=0, ext=1)
    with pytest.raises(ValueError, match="TLMIN and EBOUNDS allow 0 to 29"):
        assert_same(pha)
    for content in rmf.read_bytes()[:6000], b"channel counts\n1 2\n":
        rmf.write_bytes(content)
        with pytest.raises(ValueError, match="ccd.rmf"):
            assert_same(pha)


@pytest.mark.parametrize(
    "name, ratio, totals",
    [("3c273/3c273.pi", 1 / 0.1349, [736, 216]), ("cdfs179/179.pi", 32.4418, [2830, 19068])],
)
def test_chandra_files(real_data, name, ratio, totals):
    catalog = XrayCounts.from_ogip(real_data / "xray_spectra" / name, band=(0.001, 15))
    assert catalog.observed.sum(axis=0).tolist() == totals and not catalog.columns.notes
    np.testing.assert_allclose(catalog.off_ratio, ratio, 2e-4)
