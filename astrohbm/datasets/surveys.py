"""Survey catalogs with their selection functions."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
import numpy as np

from . import files
from .dataset import Dataset

BOSS_REDSHIFTS = 2.2, 3.5


def boss_quasars(z_range: tuple[float, float] = BOSS_REDSHIFTS) -> Dataset:
    """Colour-selected BOSS DR9 quasars with low <= z < high, and the selection over that range.

    Gives ``z, M1450``; ``area`` in deg²; the cosmology ``Om0, H0`` of the magnitudes; and
    ``tiles``, a table of the centres ``z, M1450``, widths ``dz, dM``, ``efficiency`` and comoving
    ``volume`` in Mpc³. The expected number is Σ φ × efficiency × volume × dM.
    """
    from astropy.cosmology import FlatLambdaCDM

    steps = np.asarray(z_range, float) / 0.05
    if (
        steps.shape != (2,)
        or not BOSS_REDSHIFTS[0] <= z_range[0] < z_range[1] <= BOSS_REDSHIFTS[1]
        or not np.allclose(steps, steps.round())
    ):
        raise ValueError(
            "z_range is (low, high) between 2.2 and 3.5, in the selection's steps of 0.05; "
            f"got {z_range!r}."
        )
    table = files.table("point_process/boss_qlf/bossdr9color.dat")["z", "M1450", "p"]
    names = ["counter", "z", "M1450", "efficiency", "dz", "dM"]
    tiles = files.table("point_process/boss_qlf/ross13_selfunc2.dat", names=names)[names[1:]]
    table, tiles = (t[(z_range[0] <= t["z"]) & (t["z"] < z_range[1])] for t in (table, tiles))
    area, cosmology = 2236.0, {"Om0": 0.3, "H0": 70.0}
    per_steradian = FlatLambdaCDM(**cosmology).differential_comoving_volume(np.asarray(tiles["z"]))
    tiles["volume"] = per_steradian.value * np.radians(1) ** 2 * area * tiles["dz"]
    return Dataset(
        "BOSS DR9 quasars",
        "Ross et al. 2013; Kulkarni, Worseck & Hennawi 2019",
        table,
        {"z": table["z"], "M1450": table["M1450"]},
        whole={"tiles": tiles, "area": area, **cosmology},
        notes=[
            "Some faint quasars lie where the efficiency is 0; the published fits keep them. "
            "Choose redshifts with z_range=, which cuts the tiles too."
        ],
    )


def batse(short: bool = False) -> Dataset:
    """Gamma-ray bursts of the off-line scan of BATSE's records, triggered or not.

    Gives the peak ``flux`` in photons/cm²/s; ``efficiency(flux)``; and ``binned``, a table of
    efficiency-corrected counts ``low, high, count, count_err``. Bursts shorter than two time
    bins, to which neither applies, are left out unless ``short=True``.
    """
    names = ["name", "start", "trigger", "flux", "ra", "dec", "position_err", "T90", "N50"]
    table = files.table("point_process/batse/Stern_cat.txt", names=[*names, "K98", "gap"])
    table["triggered"], table["long"] = table["trigger"] != 1, table["N50"] > 1
    binned = files.table("point_process/batse/Stern.txt", names=["low", "count", "count_err"])
    binned.add_column([*binned["low"][1:], 50.0], index=1, name="high")
    table = table if short else table[table["long"]]
    return Dataset(
        "BATSE bursts",
        "Stern et al. 2001 (ApJ 563, 80); Palmerio & Daigne 2021",
        table,
        {"flux": table["flux"]},
        whole={"efficiency": batse_efficiency, "binned": binned},
        notes=[
            "The efficiency holds for the table's long bursts (N50 > 1). Below a flux of 0.1 it "
            "is small and uncertain. The binned counts are 4% higher than it implies, and in the "
            "faintest bin 2.7 times."
        ],
    )


def batse_efficiency(flux: Any) -> Any:
    """Return the chance that the scan finds a long burst of this peak flux, in photons/cm²/s."""
    return 0.7 * (-jnp.expm1(-((0.75 * jnp.asarray(flux) / 0.097) ** 2))) ** 2.34


def kepler() -> Dataset:
    """Petigura's Kepler planets around Sun-like stars.

    Gives ``period`` in days and ``radius, radius_err`` in Earth radii; ``n_stars``; and on the
    cells between ``period_edges`` and ``radius_edges``, the ``efficiency`` (a planet transits and
    is found) and the ``completeness`` (a transiting planet is found).
    """
    import h5py

    columns = {1: "kic", 2: "koi", 3: "period", 13: "radius", 14: "radius_err"}
    table = files.table("point_process/kepler/table_ekoi836.tex")
    table = table[table["col5"] == "P"][[f"col{number}" for number in columns]]
    table.rename_columns(table.colnames, list(columns.values()))
    with h5py.File(files.stream("point_process/kepler/completeness.h5")) as file:
        whole = {
            "period_edges": np.exp(file["ln_period_bin_edges"]),
            "radius_edges": np.exp(file["ln_radius_bin_edges"]),
            "efficiency": np.exp(file["ln_detect_eff"][1:-1, 1:-1]),  # without the padding
            "completeness": np.exp(file["ln_completeness"][1:-1, 1:-1]),
            "n_stars": 42557,
        }
    low, high = whole["period_edges"][[0, -1]]
    outside = (table["period"] < low) | (table["period"] > high)
    table = table[~outside]
    return Dataset(
        "Kepler planets",
        "Petigura, Howard & Marcy 2013; Foreman-Mackey, Hogg & Morton 2014 (arXiv:1406.3020)",
        table,
        {key: table[key] for key in ("period", "radius", "radius_err")},
        whole=whole,
        notes=[
            f"{outside.sum()} planets with periods outside the grid are left out, because their "
            "efficiency is unknown. One planet's measured radius lies where the efficiency is 0."
        ],
    )


def photoz() -> Dataset:
    """Photometric-redshift curves of 100 CFHTLenS galaxies: ``values`` (100, 200) on ``grid``."""
    from astropy.table import Table

    stored = np.load(files.stream("photoz/CFHTLens_sample.P.npy"))
    grid, curves = stored[-1], stored[:-1]
    return Dataset(
        "CFHTLenS photometric redshifts",
        "Hildebrandt et al. 2012",
        Table({"z_peak": grid[curves.argmax(axis=1)]}),
        {"values": curves / np.trapezoid(curves, grid)[:, None]},
        whole={"grid": grid},
        notes=["Each curve integrates to 1. They appear to be posteriors, of a prior not given."],
    )
