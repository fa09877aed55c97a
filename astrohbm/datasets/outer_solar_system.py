"""Trans-Neptunian objects of the Outer Solar System Origins Survey."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from ..tables import unknown
from . import files
from .dataset import Dataset

if TYPE_CHECKING:
    from astropy.table import Table

FOLDER = "point_process/ossos"
BLOCKS = {"o3e": "2013AE", "o3o": "2013AO", "o3l": "2013BL", "o4h": "2014BH"}  # by name prefix


def ossos() -> Dataset:
    """The characterised detections of the first four OSSOS blocks.

    Gives ``mag, mag_err`` in r; each object's ``block`` and ``rate`` of motion in arcsec/hour;
    ``efficiency(mag, block, rate)``, of the measured magnitude; and ``blocks``, a table with a
    row per block and range of rates: ``area`` (deg², times the filling factor), ``mag_lim`` and
    the ``function`` and ``parameters`` of the efficiency.
    """
    from astropy.table import Table

    areas = _areas()
    blocks = Table(
        [
            {"block": block, "area": areas[block], **curve}
            for block in BLOCKS.values()
            for curve in _curves(block)
        ]
    )
    table = files.table(f"{FOLDER}/OSSOS_B.detections")
    table["block"] = [BLOCKS[name[:3]] for name in table["object"]]
    table["mag_lim"] = [_row(blocks, row["block"], row["rate"])["mag_lim"] for row in table]
    return Dataset(
        "OSSOS",
        "Bannister et al. 2016, 2018",
        table,
        {"mag": table["mag"], "mag_err": table["e_mag"], "block": table["block"]}
        | {"rate": table["rate"]},
        whole={"blocks": blocks, "efficiency": functools.partial(_efficiency, blocks)},
        notes=["The survey publishes its efficiency as a function of the measured magnitude."],
    )


def _efficiency(blocks: Table, mag: Any, block: str, rate: float = 3.0) -> Any:
    """Return the chance of detection, zero past `mag_lim`. Objects at 40 au move 3 arcsec/hour."""
    row, mag = _row(blocks, block, rate), jnp.asarray(mag)
    if row["function"] == "square":
        peak, curvature, middle, width = row["parameters"]
        plateau = peak - curvature * jnp.maximum(mag - 21, 0) ** 2
        found = plateau * jax.nn.sigmoid((middle - mag) / width)
    else:
        peak, middle, *widths = row["parameters"]
        first, second = (jax.nn.sigmoid(2 * (middle - mag) / width) for width in widths)
        found = peak * first * second
    return jnp.where(mag <= row["mag_lim"], found, 0.0)


def _row(blocks: Table, block: str, rate: float) -> Any:
    own = blocks[blocks["block"] == block]
    if not len(own):
        raise ValueError(unknown("block", block, BLOCKS.values()))
    if not own["rate_min"][0] <= rate <= own["rate_max"][-1]:
        raise ValueError(
            f"{block} covers {own['rate_min'][0]:g} to {own['rate_max'][-1]:g} arcsec/hour; "
            f"got {rate:g}."
        )
    return own[np.searchsorted(own["rate_max"], rate)]


def _lines(name: str) -> list[list[str]]:
    lines = files.stream(f"{FOLDER}/{name}").read().decode().splitlines()
    return [line.split() for line in lines if line.strip() and not line.startswith("#")]


def _curves(block: str) -> list[dict[str, Any]]:
    curves: list[dict[str, Any]] = []
    for key, *words in _lines(f"{block}.eff"):
        if key == "rates=":
            curves.append({"rate_min": float(words[0]), "rate_max": float(words[1])})
        elif key == "mag_lim=":
            curves[-1]["mag_lim"] = float(words[0])
        elif key.endswith("_param="):
            curves[-1] |= {"function": key.split("_")[0], "parameters": np.array(words, float)}
    return curves


def _areas() -> dict[str, float]:
    """Each block is a line that ends in its filling factor and file, then its polygon's corners."""
    lines, areas = _lines("pointings.list"), {}
    for i, line in enumerate(lines):
        if line[0] == "poly":
            x, y = np.array(lines[i + 1 : i + 1 + int(line[1])], float).T
            shoelace = abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2
            areas[line[-1].removesuffix(".eff")] = shoelace * float(line[-3])
    return areas
