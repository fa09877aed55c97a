"""The reader of SNANA's text light curves."""

import gzip
import re

import numpy as np
import pytest

import astrohbm as ahb

OLD = """SURVEY: TEST
SNID: 007
RA: 10.5 deg   DECL: -3.0 deg
MWEBV: 0.05 +- 0.003  # a comment: with a colon
REDSHIFT_FINAL: 0.03 +- 0.001 (CMB)
SEARCH_PEAKMJD: 57001.0
NOBS: 2
NVAR: 5
VARLIST: MJD FLT FIELD FLUXCAL FLUXCALERR
OBS: 57000.5 g NULL 100.0 2.0
OBS: 57003.5 r NULL -1.5e1 2.5
END:
"""
NEW = """DOCUMENTATION:
  PURPOSE: a test
  VARLIST: not this one
DOCUMENTATION_END:
SNID: b
PEAKMJD: 58000
VARLIST: MJD BAND FLUXCAL FLUXCALERR PHOTFLAG
OBS: 58000.0 g nan 1.0 4096
END_PHOTOMETRY:
NSPECTRA: 1
VARNAMES_SPEC: LAMMIN LAMMAX FLAM FLAMERR
SPEC: 4000 4010 1.0 0.1
"""


def test_old_and_new_files_make_one_table(tmp_path):
    (tmp_path / "a.DAT").write_bytes(b"\xef\xbb\xbf" + OLD.replace("\n", "\r\n").encode())
    (tmp_path / "b.txt.gz").write_bytes(gzip.compress(NEW.encode()))
    (tmp_path / "all.LIST").write_text("a.DAT\nb.txt\n")
    (tmp_path / "all.README").write_text("Not a light curve.")
    for source in tmp_path, tmp_path / "all.LIST", [str(tmp_path / "a.DAT"), tmp_path / "b.txt.gz"]:
        table = ahb.read_light_curves(source)
        assert table["SNID"].tolist() == ["007", "007", "b"]
        assert table["BAND"].tolist() == ["g", "r", "g"]
        assert table["FLUXCAL"].tolist() == [100.0, -15.0, None]
        assert table["PEAKMJD"].tolist() == [57001, 57001, 58000]
        assert table["MWEBV_ERR"].tolist() == [0.003, 0.003, None]
        assert table["DEC"][0] == -3 and "NSPECTRA" not in table.colnames


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (OLD.partition("OBS: 57003")[0], "NOBS is 2, but it has 1"),
        (OLD.replace(" 2.5\n", "\n"), "line 11 has 4 values for the 5 names"),
        (OLD + OLD, "second light curve"),
        (OLD.partition("5\nEND")[0], "may be cut short"),
        (OLD.replace("100.0", "1_00"), "line 10 has '1_00' for FLUXCAL,"),
        (OLD.replace("NOBS: 2", "MWEBV: 0.5"), "line 7 gives MWEBV again"),
        (NEW.replace("END_PH", "58001 r 1 1 0\nEND_PH"), "line 9 .* lacks OBS"),
        (NEW.replace("DOCUMENTATION_END:", ""), "no DOCUMENTATION_END"),
        (OLD.replace("SNID", "NAME"), "it has no SNID"),
        ("\0".join(OLD), "NUL bytes"),
        ("mjd,flux\n1,2\n", "not a SNANA light curve"),
        ("SIMPLE  =                    T", "it is FITS"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, text, message):
    (tmp_path / "bad.dat").write_text(text)
    with pytest.raises(ValueError, match=f"bad.dat: .*{message}"):
        ahb.read_light_curves(tmp_path)


HEADER = {"SNID": "007", "MWEBV": 0.05, "REDSHIFT_FINAL": 0.031, "HOST_OBJID": "9007199254740993"}
PHOTOMETRY = {
    "MJD": [57000.25, 57003.5, 57010.75],
    "BAND": ["g", "R", "r"],
    "FLUXCAL": [100.5, -15.25, 3e-05],
    "FLUXCALERR": [2.125, 2.5, 12.75],
}
ODD = ["1_0", "1,5", "1.2.3", "−4", "0x1F", "１２", "1D3", "***", "<3", "1e", "OBS:", "", "1 2"]
CAUSES = "cut short|values for the|not a number|lacks OBS|second light curve"


def mutated(rng):
    """Return a file's bytes, the table that it must give if it is read, and whether it must be."""
    names = [str(name) for name in rng.permutation(list(PHOTOMETRY))[: rng.integers(3, 5)]]
    expected = {k: [v] * 3 for k, v in HEADER.items()} | {k: PHOTOMETRY[k] for k in names}
    case = [str, str.lower, str.title][rng.integers(3)]
    keys = [[f"{k if k == 'HOST_OBJID' else case(k)}:", v] for k, v in HEADER.items()]
    rows = [[case("OBS:"), *row] for row in zip(*map(PHOTOMETRY.get, names), strict=True)]
    varlist, damage = [case("VARLIST:"), *map(case, names)], rng.integers(12)
    row, number = rows[rng.integers(3)], 1 + rng.choice(np.flatnonzero(np.array(names) != "BAND"))
    if damage == 0:
        row[number] = rng.choice(ODD)
    elif damage == 1:
        row.pop(rng.integers(len(row)))
    elif damage == 2:
        varlist.pop(number)
    elif damage == 3:
        row[0] = rng.choice(["OBS", "OB:", "0BS:", "OBS;"])
    elif damage == 4 and "BAND" in names:
        band = 1 + names.index("BAND")
        row[band], row[number] = row[number], row[band]
    counted, ended = [(1, 1), (1, 0), (0, 1)][rng.integers(3)]
    lines = [*(keys[i] for i in rng.permutation(4)), *[[case("NOBS:"), 3]] * counted]
    lines += [varlist, *rows, *[[case(rng.choice(["END:", "END_PHOTOMETRY:"]))]] * ended]
    ending, text = rng.choice(["\n", "\r\n", "\r"]), ""
    for line in lines * (2 if damage == 5 else 1):
        text += rng.choice(["", " ", ending, f"# OBS: at 5 Å{ending}"])
        text += rng.choice([" ", "\t", "   "]).join(map(str, line)) + ending
    data = text.encode(rng.choice(["utf-8", "utf-8-sig", "latin-1"]), "replace")
    data = gzip.compress(data) if rng.random() < 0.1 else data
    if damage in (6, 7):
        data = data[: rng.integers(2, len(data)) if damage == 6 else -rng.integers(1, 12)]
    return data, expected, damage > 7


def test_a_mutated_file_gives_the_right_table_or_names_the_cause(tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "one.dat"
    for _ in range(200):
        data, expected, sound = mutated(rng)
        path.write_bytes(data)
        try:
            table = ahb.read_light_curves(path)
        except ValueError as error:
            assert not sound and re.search(f"one.dat: .*({CAUSES})", str(error)), data
        else:
            assert {name: table[name].tolist() for name in table.colnames} == expected, data


def test_an_empty_folder_and_a_repeated_object_are_refused(tmp_path):
    with pytest.raises(ValueError, match="No light curves"):
        ahb.read_light_curves(tmp_path)
    for name in "a.dat", "copy.dat":
        (tmp_path / name).write_text(OLD)
    with pytest.raises(ValueError, match="both hold SNID 007"):
        ahb.read_light_curves(tmp_path)


def test_foundation(real_data):
    table = ahb.read_light_curves(real_data / "light_curves/foundation_dr1")
    salt = ahb.read_table(real_data / "sn/foundation_dr1/Foundation_DR1.FITRES.TEXT")
    assert len(table) == 5709 and set(table["SNID"]) == set(salt["CID"])
    bright = table[table["FLUXCAL"] > 1000]
    np.testing.assert_allclose(27.5 - 2.5 * np.log10(bright["FLUXCAL"]), bright["MAG"], atol=1e-3)
    passbands = {"g": 4866, "r": 6215, "i": 7545, "z": 8679}
    catalog = ahb.zoo.SupernovaLightCurves.from_snana(table, passbands=passbands).catalog
    theirs = dict(zip(salt["CID"], salt["PKMJD"], strict=True))
    gaps = catalog.peak + catalog.stretch * catalog.start[0] - [theirs[n] for n in catalog.names]
    assert catalog.bands == list("griz") and np.median(np.abs(gaps - np.median(gaps))) < 0.8
