"""A toy CCD, spectra simulated on it without the package's help, and OGIP files of them."""

import numpy as np
from astropy.io import fits
from scipy.special import ndtr

from astrohbm.catalogs import XrayCounts
from astrohbm.catalogs.xray.energy_bins import CROSS_SECTION

EXPOSURE = 1e4


def instrument(channels=150, energies=200):
    edges, bounds = np.linspace(0.3, 9.3, energies + 1), np.linspace(0.5, 8, channels + 1)
    energy = (edges[1:] + edges[:-1]) / 2
    response = np.diff(ndtr((bounds[:, None] - energy) / (0.05 * np.sqrt(energy))), axis=0)
    return {
        "channel_lo": bounds[:-1],
        "channel_hi": bounds[1:],
        "response": np.where(response > 1e-7, response, 0),
        "energy_lo": edges[:-1],
        "energy_hi": edges[1:],
        "area": 500 * np.exp(-0.8 * np.log(energy / 1.6) ** 2) * np.where(energy > 2.1, 0.7, 1),
        "exposure": EXPOSURE,
    }


def depth(energy):
    """The optical depth of 10²² cm⁻² at each energy."""
    _, c0, c1, c2 = CROSS_SECTION.T[:, np.searchsorted(CROSS_SECTION[:, 0], energy) - 1]
    return 0.01 * (c0 + c1 * energy + c2 * energy**2) / energy**3


def power_law(index, nH=0.0, redshift=0.0):
    return lambda energy: energy**-index * np.exp(-nH * depth(energy * (1 + redshift)))


def rates(ccd, density, parts=50):
    """Detected photons per second in each energy bin, by a fine midpoint rule."""
    low, width = ccd["energy_lo"], ccd["energy_hi"] - ccd["energy_lo"]
    energy = low[:, None] + width[:, None] * np.arange(0.5, parts) / parts
    return density(energy).mean(axis=1) * width * ccd["area"]


def folded(ccd, density, parts=50):
    return ccd["exposure"] * ccd["response"] @ rates(ccd, density, parts)


def noise_shape(ccd, lines=True):
    """A soft background over a flat one, with two fluorescence lines as on Chandra's ACIS-I."""
    energy = (ccd["channel_lo"] + ccd["channel_hi"]) / 2
    bumps = [h * np.exp(-0.5 * ((energy - at) / 0.1) ** 2) for at, h in ((2.15, 1.5), (7.5, 3))]
    shape = 1 + 1.5 / energy**2 + lines * sum(bumps)
    return shape / shape.sum()


def observe(ccd, rng, source, background, off_ratio, lines=True):
    noise = background * noise_shape(ccd, lines)
    off = {"off_counts": rng.poisson(noise * off_ratio), "off_ratio": off_ratio}
    return ccd | {"counts": rng.poisson(source + noise)} | off


def survey(size, seed, absorbed=False, background=10):
    """Sources of about 30 counts, whose backgrounds differ in level and, for some, in shape."""
    rng, ccd = np.random.default_rng(seed), instrument(75, 100)
    index, z = rng.normal(1.9, 0.3, size), rng.uniform(0, 2, size)
    nH = absorbed * 10 ** rng.normal(0, 0.6, size)
    spectra = []
    for i in range(size):
        source = folded(ccd, power_law(index[i], nH[i], z[i]), 10)
        source *= 15 * (1 + rng.pareto(2)) / source.sum()
        data = observe(ccd, rng, source, background * rng.lognormal(0, 0.5), 8, lines=i % 2)
        spectra.append(XrayCounts(**data))
    return spectra, z, index


def write(path, name, columns, **keywords):
    """Append a table. A column is an array, or (array, format, unit)."""
    made = []
    for label, column in columns.items():
        array, form, unit = column if isinstance(column, tuple) else (np.asarray(column), "", None)
        form = form or f"{array[0].size}{'J' if array.dtype.kind == 'i' else 'E'}"
        made.append(fits.Column(label, form, unit, array=array))
    table = fits.BinTableHDU.from_columns(made, name=name)
    table.header.update({key: value for key, value in keywords.items() if value is not None})
    if not path.exists():
        fits.PrimaryHDU().writeto(path)
    with fits.open(path, "append") as file:
        file.append(table)
    return path


def write_rmf(path, ccd, first=1, tlmin=True, variable=True, parts=None, order=slice(None)):
    """Write each energy's run of channels as two groups, or none if it is empty."""
    path.unlink(missing_ok=True)
    for matrix in parts or [ccd["response"]]:
        rows = {"F_CHAN": [], "N_CHAN": [], "MATRIX": []}
        for column in matrix.T[order]:
            runs = [run for run in np.array_split(np.flatnonzero(column), 2) if len(run)]
            rows["F_CHAN"].append(np.array([run[0] + first for run in runs], int))
            rows["N_CHAN"].append(np.array([len(run) for run in runs], int))
            rows["MATRIX"].append(column[column > 0])
        columns = {"ENERG_LO": ccd["energy_lo"][order], "ENERG_HI": ccd["energy_hi"][order]}
        columns["N_GRP"] = [len(row) for row in rows["F_CHAN"]]
        for label, found in rows.items():
            size = max(map(len, found)) + 1
            padded = np.array([np.pad(r, (0, size - len(r)), constant_values=7) for r in found])
            form = "PE()" if label == "MATRIX" else "PJ()"
            columns[label] = (np.array(found, object), form, None) if variable else padded
        write(path, "MATRIX", columns, TLMIN4=first if tlmin else None)
    bounds = {"E_MIN": ccd["channel_lo"], "E_MAX": ccd["channel_hi"]}
    return write(path, "EBOUNDS", {"CHANNEL": first + np.arange(len(matrix))} | bounds)


def write_arf(path, ccd, order=slice(None)):
    path.unlink(missing_ok=True)
    names = {"ENERG_LO": "energy_lo", "ENERG_HI": "energy_hi", "SPECRESP": "area"}
    return write(path, "SPECRESP", {label: ccd[name][order] for label, name in names.items()})


def write_pha(path, counts, first=1, columns=None, **keywords):
    """A column given as None is left out."""
    path.unlink(missing_ok=True)
    columns = {"CHANNEL": first + np.arange(len(counts)), "COUNTS": counts} | (columns or {})
    header = {"EXPOSURE": EXPOSURE, "RESPFILE": "ccd.rmf", "ANCRFILE": "ccd.arf"}
    header |= {"BACKFILE": "off.pha", "BACKSCAL": 1.0, "AREASCAL": 1.0} | keywords
    return write(path, "SPECTRUM", {k: v for k, v in columns.items() if v is not None}, **header)
