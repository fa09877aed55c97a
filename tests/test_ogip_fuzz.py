"""Damaged OGIP files give the clean files' arrays, or an error that names the damage."""

import io
import re

import numpy as np
import pytest
from astropy.io import fits
from xray_spectra import EXPOSURE, instrument, write_arf, write_pha, write_rmf

from astrohbm.catalogs import XrayCounts

CCD = instrument(12, 16)
CCD["response"] = np.maximum(CCD["response"], 0.01 * (np.arange(12)[:, None] < np.arange(16) + 2))
ON, OFF = np.random.default_rng(0).poisson([[3], [8]], (2, 12))
# How the catalog names what it is given, if the reader leaves the checking to it.
ARGUMENTS = "'(off_)?counts'|'off_ratio'|'region'|'area'|'(energy|channel)_(lo|hi)'|^response"
SCALES = "EXPOSURE", "BACKSCAL", "AREASCAL"


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ogip")
    paths = [
        write_pha(folder / "on.pha", ON, BACKSCAL=2.0),
        write_pha(folder / "off.pha", OFF, BACKSCAL=8.0),
        write_arf(folder / "ccd.arf", CCD),
        write_rmf(folder / "ccd.rmf", CCD),
    ]
    return {path: path.read_bytes() for path in paths}


def pick(rng, options):
    return options[rng.integers(len(options))]


def keyword(table, rng):
    name = pick(rng, [key for key in table.header if key in (*SCALES, "TLMIN4", "EXTNAME")])
    value = pick(rng, [None, "", "many", True, -3, *[0] * (name in SCALES)])
    table.header.remove(name) if value is None else table.header.set(name, value)
    return table, f"{name} = {value!r}"


def column(table, rng):
    old = pick(rng, table.columns)
    size, others = len(table.data), [c for c in table.columns if c is not old]
    form, array = pick(rng, [(None, None), ("2E", np.ones((size, 2))), ("3A", ["n/a"] * size)])
    made = [
        c if c in others else fits.Column(c.name, form or "E", array=array) for c in table.columns
    ]
    return rebuilt(table, made if form else others), f"{old.name} as {form}"


def cell(table, rng):
    name, value = pick(rng, table.columns.names), pick(rng, [np.nan, np.inf, -np.inf, -20.0])
    ragged = table.data[name].dtype == object
    rows = [np.array(row, float, ndmin=1) for row in table.data[name]]
    pick(rng, rows)[0] = value
    new = fits.Column(name, "PD()" if ragged else "D", array=rows if ragged else np.ravel(rows))
    return rebuilt(
        table, [new if c.name == name else c for c in table.columns]
    ), f"{value} in {name}"


def group(table, rng):
    row, name = rng.integers(len(table.data)), pick(rng, ["N_GRP", "N_CHAN", "F_CHAN"])
    step = pick(rng, [-99, 99] if name == "F_CHAN" else [-1, 1, 30_000])
    table.data[name][row] += step
    return table, f"{name} {step:+} in row {row}"


def rows(table, rng):
    index = pick(rng, [[], [0, *range(len(table.data))]])
    made = [fits.Column(c.name, c.format, array=table.data[c.name][index]) for c in table.columns]
    return rebuilt(table, made), f"{len(index)} rows"


def rebuilt(table, columns):
    new = fits.BinTableHDU.from_columns(columns, name=table.name)
    new.header.update({k: v for k, v in table.header.items() if re.search("FILE|SCAL|EXPO|TLM", k)})
    return new


def damaged(path, content, rng):
    """Write one damaged file, and return what was done to it."""
    how = pick(
        rng,
        [None, keyword, keyword, column, cell, cell, rows, *[group] * 3 * (path.suffix == ".rmf")],
    )
    if how is None:
        path.write_bytes(content[: (size := rng.integers(len(content)))])
        return f"cut at {size}"
    with fits.open(io.BytesIO(content)) as file:
        index = 1 if how is group else rng.integers(1, len(file))
        file[index], what = how(file[index], rng)
        file.writeto(path, overwrite=True, output_verify="ignore")
    return what


def fault(folder, name):
    """Return what is wrong with the outcome of reading, or None."""
    try:
        catalog = XrayCounts.from_ogip(folder / "on.pha", band=(0.5, 8))
    except ValueError as error:
        return None if re.search(f"{name}|{ARGUMENTS}", str(error)) else repr(error)
    pairs = {
        "counts": (catalog.observed.T, [ON, OFF]),
        "response": (catalog.response.toarray() * catalog.area, CCD["response"] * CCD["area"]),
        "scales": ([catalog.exposure, *np.unique(catalog.off_ratio)], [EXPOSURE, 4]),
        "bins": (catalog.bins[:2], [CCD["energy_lo"], CCD["energy_hi"]]),
        "channels": (catalog.energy, (CCD["channel_lo"] + CCD["channel_hi"]) / 2),
    }
    for label, (found, expected) in pairs.items():
        if np.shape(found) != np.shape(expected) or not np.allclose(found, expected, 1e-5, 0):
            return f"wrong {label}"
    return None


@pytest.mark.parametrize("seeds", [range(30), pytest.param(range(30, 600), marks=pytest.mark.slow)])
def test_damage_is_harmless_or_named(clean, seeds):
    faults = []
    for seed in seeds:
        rng = np.random.default_rng(seed)
        path = pick(rng, [*clean, [*clean][-1]])
        what = damaged(path, clean[path], rng)
        if found := fault(path.parent, path.name):
            faults.append(f"seed {seed}, {path.name}, {what}: {found}")
        path.write_bytes(clean[path])
    assert not faults, "\n".join(faults)
