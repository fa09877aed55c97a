"""Likelihood catalogs in FITS files. The layout is in docs/catalogs.md."""

import json
import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from ...tables import unknown
from ...tables.replacing import replacing
from ..counts.poisson import Poisson
from .base import Combined, Joint, Likelihoods, Mixed
from .gaussian import Exact, Gaussian
from .tabulated import Grid, Samples

LAYOUT_VERSION = 1
KINDS = {
    kind.__name__.upper(): kind for kind in (Exact, Gaussian, Poisson, Grid, Samples, Joint, Mixed)
}


def write(
    catalog: Likelihoods, path: str | os.PathLike[str], objects: Any, overwrite: bool
) -> None:
    from astropy.io import fits
    from astropy.table import Table

    if Path(path).expanduser().exists() and not overwrite:
        raise FileExistsError(f"{path} exists. Pass overwrite=True to replace it.")
    primary = fits.PrimaryHDU()
    primary.header["AHBLIKE"] = LAYOUT_VERSION, "layout of per-object likelihoods"
    hdus = fits.HDUList([primary])
    _append(hdus, catalog, 0)
    if objects is not None:
        objects = Table.from_pandas(objects) if hasattr(objects, "iloc") else Table(objects)
        if len(objects) == len(catalog) + len(catalog.columns.dropped):
            objects = objects[catalog.columns.rows]
        if len(objects) != len(catalog):
            raise ValueError(
                f"objects has {len(objects):,} rows, and the catalog {len(catalog):,}."
            )
        hdus.append(fits.BinTableHDU(objects, name="OBJECTS"))
    with replacing(path) as partial, partial.open("wb") as stream:
        hdus.writeto(stream, checksum=True)


def read(path: str | os.PathLike[str]) -> Likelihoods:
    """Open a FITS file of likelihoods, such as `catalog.write` makes."""
    from astropy.io import fits
    from astropy.utils.exceptions import AstropyUserWarning

    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*(verification failed|truncated)", AstropyUserWarning)
        try:
            with fits.open(Path(path).expanduser(), memmap=False, checksum=True) as hdus:
                version = hdus[0].header.get("AHBLIKE")
                if version is None:
                    raise ValueError(
                        f"{path} has no AHBLIKE keyword; open plain tables with read_table."
                    )
                if version > LAYOUT_VERSION:
                    raise ValueError(
                        f"{path} has layout {version}, and this astrohbm reads up to "
                        f"{LAYOUT_VERSION}. Upgrade astrohbm."
                    )
                return _build(hdus, 1)
        except (AstropyUserWarning, KeyError, TypeError) as error:
            raise ValueError(f"{path} is damaged, or does not follow the layout: {error}") from None


def _append(hdus: Any, catalog: Likelihoods, parent: int) -> None:
    from astropy.io import fits
    from astropy.table import Table

    number = 1 + sum(hdu.name == "CATALOG" for hdu in hdus)
    given = catalog.arguments()
    header = {"KIND": type(catalog).__name__.upper(), "PARENT": parent}
    header["NAMES"] = json.dumps(catalog.columns.names())
    tables = {"CATALOG": given}
    if isinstance(catalog, Combined):
        del given["parts"]
        header["PARTS"] = len(catalog.parts)
    elif isinstance(catalog, Grid):
        tables = {"CATALOG": {"values": given["values"]}}
        tables["GRID"] = {f"axis{i}": grid[None] for i, grid in enumerate(catalog.grids)}
    elif isinstance(catalog, Samples):
        tables = {"CATALOG": {"lengths": given.pop("lengths")}, "SAMPLES": given}
    else:
        if isinstance(catalog, Gaussian):
            header["LOG"] = given.pop("log")
        given.update({name: catalog.columns.full(name) for name in given})
    for name, columns in tables.items():
        hdu = fits.BinTableHDU(
            Table({k.upper(): v for k, v in columns.items()}), name=name, ver=number
        )
        hdu.header.update(header if name == "CATALOG" else {})
        hdus.append(hdu)
    for part in getattr(catalog, "parts", ()):
        _append(hdus, part, number)


def _build(hdus: Any, number: int) -> Likelihoods:
    from astropy.table import Table

    def columns(name: str) -> dict[str, Any]:
        hdu = hdus[name, number]
        table = Table.read(hdu, unit_parse_strict="silent") if len(hdu.columns) else {}
        return {key.lower(): table[key] for key in table.keys()}  # noqa: SIM118  (it iterates by row)

    header, given = hdus["CATALOG", number].header, columns("CATALOG")
    kind = KINDS.get(str(header["KIND"]).upper())
    if kind is None:
        raise ValueError(unknown("KIND", header["KIND"], KINDS))
    if issubclass(kind, Combined):
        parts = [
            h.ver for h in hdus if h.name == "CATALOG" and h.header.get("PARENT") == number < h.ver
        ]
        if len(parts) != header["PARTS"]:
            raise KeyError(f"{header['PARTS']} parts are named, and {len(parts)} are there")
        given["parts"] = [_build(hdus, part) for part in parts]
    elif kind is Grid:
        axes = columns("GRID").values()
        given |= {
            "grid": [np.ravel(a.quantity if a.unit else a.value) for a in axes],
            "prior": "flat",
        }
    elif kind is Samples:
        given |= columns("SAMPLES")
    elif kind is Gaussian:
        given["log"] = header.get("LOG", False)
    catalog = kind(**given)
    if "NAMES" in header:
        catalog.columns.rename(json.loads(header["NAMES"]))
    return catalog
