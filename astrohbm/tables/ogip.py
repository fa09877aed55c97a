"""X-ray spectra (OGIP/92-007) and their responses (CAL/GEN/92-002), as plain arrays."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .ogip_response import Extension, Response, extensions, read_response
from .values import list_rows

DUBIOUS = 2  # the quality that grouping tools give to channels that are left over


class Pha(NamedTuple):
    """A spectrum, with an entry per channel. `region` is BACKSCAL × AREASCAL."""

    table: Extension
    channel: np.ndarray
    counts: np.ndarray
    good: np.ndarray
    exposure: float
    area_scale: np.ndarray
    region: np.ndarray


def energy_band(band: Any) -> tuple[float, float]:
    """Return the ends of a band in keV. A Quantity may be an energy or a wavelength."""
    try:
        low, high = (float(kilovolts(end)) for end in band)
    except (TypeError, ValueError):
        raise ValueError(f"A band is two energies in keV, as (0.5, 7); got {band!r}.") from None
    if hasattr(band[0], "unit"):
        low, high = sorted((low, high))
    if not 0 < low < high < np.inf:
        raise ValueError(f"A band needs 0 < low < high, in keV; got {band!r}.")
    return low, high


def kilovolts(energy: Any) -> np.ndarray:
    """Return energies as plain numbers in keV."""
    if getattr(energy, "unit", None):
        from astropy import units

        energy = units.Quantity(energy).to_value("keV", units.spectral())
    return np.asarray(energy, float)


def read_ogip(
    path: str | os.PathLike[str],
    band: Any,
    *,
    rmf: Any = None,
    arf: Any = None,
    background: Any = None,
    row: int | None = None,
    modelled_background: bool = False,
    responses: dict[Any, Response] | None = None,
) -> tuple[dict[str, Any], list[str]]:
    """Return the arguments of `catalogs.XrayCounts` for a band's good channels, and notes.

    `responses` keeps the last RMF between calls.
    """
    low, high = energy_band(band)
    source = _read_pha(Path(path).expanduser(), row)
    rmf, arf, background = (
        _companion(source.table, keyword, argument, given)
        for keyword, argument, given in (
            ("RESPFILE", "rmf", rmf),
            ("ANCRFILE", "arf", arf),
            ("BACKFILE", "background", background),
        )
    )
    if rmf is None:
        raise ValueError(f"{path} names no response in RESPFILE. Give its path as rmf=.")
    if _named_file(source.table, "CORRFILE") and np.any(source.table.get("CORRSCAL", 1.0) != 0):
        raise ValueError(f"{path} has a CORRFILE to subtract, which a Poisson fit cannot use.")
    response, area = read_response(rmf, arf, {} if responses is None else responses)
    notes = list(response.notes)
    index = _align(source, response.channel, rmf, notes)
    lower, upper = response.channel_lo[index], response.channel_hi[index]
    inside = ((lower + upper) / 2 >= low) & ((lower + upper) / 2 <= high)
    if not inside.any():
        raise ValueError(
            f"No channel lies between {low:g} and {high:g} keV. Those of {path} run from "
            f"{lower.min():g} to {upper.max():g} keV."
        )
    good = source.good
    if background is not None:
        off = _read_pha(background, row, shared=True)
        match = _align(source, off.channel, background, notes)
        good = good & off.good[match]
    keep = inside & good
    if (inside & ~good).any():
        flagged = list_rows(source.channel[inside & ~good].astype(int)).replace("row", "channel")
        notes.append(f"Left out {flagged}, which QUALITY marks as bad.")
    if not keep.any():
        raise ValueError(f"QUALITY marks every channel of {path} in the band as bad.")
    if not np.all((scale := source.area_scale[keep]) >= 0):
        raise ValueError(f"AREASCAL in {path} must not be negative or NaN.")
    if np.any(source.table.get("SYS_ERR", 0.0) > 0):
        notes.append("The file's SYS_ERR has no part in a Poisson likelihood.")
    found = {
        "counts": _whole(source, keep, "Give the spectrum as it was extracted"),
        "channel": source.channel[keep],
        "channel_lo": lower[keep],
        "channel_hi": upper[keep],
        "response": response.matrix[index[keep]] * scale[:, None],
        "energy_lo": response.energy_lo,
        "energy_hi": response.energy_hi,
        "area": area,
        "exposure": source.exposure,
    }
    if background is not None:
        for one, other in (source.table, off.table), (off.table, source.table):
            if not one.has("BACKSCAL") and np.any(other.get("BACKSCAL", 1.0) != 1):
                raise ValueError(f"{other.path} has a BACKSCAL, so {one.path} needs one too.")
        with np.errstate(all="ignore"):  # the catalog names channels with no valid ratio
            ratio = (off.exposure * off.region[match] / (source.exposure * source.region))[keep]
            if modelled_background:
                return found | {"background": off.counts[match[keep]] / ratio}, notes
        remedy = "If it is a model, pass modelled_background=True"
        found |= {"off_counts": _whole(off, match[keep], remedy), "off_ratio": ratio}
        found["region"] = source.region[keep]
    elif modelled_background:
        raise ValueError("modelled_background=True needs a background file.")
    return found, notes


def _read_pha(path: Path, row: int | None, shared: bool = False) -> Pha:
    """Read one spectrum. A `shared` file may be of type I when the source's is of type II."""
    table = extensions(path, "SPECTRUM")[0]
    name = "COUNTS" if "COUNTS" in table.columns else "RATE"
    if table.stored(name).ndim == 2 and table.stored("CHANNEL").ndim == 2:
        count = len(table.stored(name))
        row = 0 if row is None and count == 1 else row
        if row not in range(count):
            raise ValueError(
                f"{path} holds {count} spectra (type II). Choose one with row=, counting from 0."
            )
        table = table._replace(columns={key: rows[row] for key, rows in table.columns.items()})
    elif row is not None and not shared:
        raise ValueError(f"{path} holds one spectrum, so it takes no row=.")
    if table.word("HDUCLAS2") == "NET":
        raise ValueError(
            f"{path} has had its background subtracted (HDUCLAS2 = NET), so its counts are not "
            "Poisson. Give the total spectrum and its background file."
        )
    exposure = table.get("EXPOSURE", np.nan)
    if np.ptp(exposure) != 0 or not 0 < exposure.flat[0] < np.inf:
        raise ValueError(f"{path} needs one positive EXPOSURE.")
    seconds = float(exposure.flat[0])
    counts = table.column(name, finite=False) * (seconds if name == "RATE" else 1)
    channel, order = table.channels()
    quality = table.get("QUALITY", 0.0)
    grouped = np.any(table.get("GROUPING", 0.0) == -1)
    good = (quality == 0) | ((quality == DUBIOUS) & grouped)
    area_scale, back_scale = table.get("AREASCAL", 1.0), table.get("BACKSCAL", 1.0)
    columns = counts, good, area_scale, back_scale
    if any(column.shape not in ((1,), order.shape) for column in columns):
        raise ValueError(f"The columns of {path} need one value for each CHANNEL.")
    counts, good, area_scale, back_scale = (np.broadcast_to(c, len(order))[order] for c in columns)
    return Pha(table, channel, counts, good, seconds, area_scale, area_scale * back_scale)


def _whole(pha: Pha, rows: np.ndarray, remedy: str) -> np.ndarray:
    """Return counts, which a rate in single precision gives only to its rounding."""
    counts = pha.counts[rows]
    with np.errstate(invalid="ignore"):  # the catalog names those that are not finite
        wrong = np.abs(counts - counts.round()) > 2e-5 * np.abs(counts)
    if wrong.any():
        raise ValueError(
            f"{pha.table.path} does not hold whole counts: channel {pha.channel[rows][wrong][0]:g} "
            f"has {counts[wrong][0]:.6g}. {remedy}."
        )
    return counts.round()


def _align(source: Pha, channel: np.ndarray, path: Path, notes: list[str]) -> np.ndarray:
    """Return the position in another file's increasing `channel` of each of the source's."""
    index = np.minimum(np.searchsorted(channel, source.channel), len(channel) - 1)
    if np.array_equal(channel[index], source.channel):
        return index
    if len(channel) == len(source.channel) and {channel[0], source.channel[0]} == {0, 1}:
        notes.append(
            f"The spectrum numbers its channels from {source.channel[0]:g} and {path.name} from "
            f"{channel[0]:g}, so they were matched in order."
        )
        return np.arange(len(channel))
    raise ValueError(
        f"{source.table.path} has channels {source.channel[0]:g} to {source.channel[-1]:g}, but "
        f"{path} has {channel[0]:g} to {channel[-1]:g}. They do not belong together."
    )


def _named_file(table: Extension, keyword: str) -> str:
    name = table.columns.get(keyword, table.keyword(keyword)) if table.has(keyword) else ""
    name = (name.decode() if isinstance(name, bytes) else str(name)).strip()
    return "" if name.lower() in ("none", "") else name


def _companion(table: Extension, keyword: str, argument: str, given: Any) -> Path | None:
    """Return the file that the user gave, or else the one that the header names."""
    if given is not None:
        return None if given is False else Path(given).expanduser()
    if not (name := _named_file(table, keyword)):
        return None
    if not (path := table.path.parent / name).is_file():
        raise FileNotFoundError(
            f"{table.path} names {name!r} in {keyword}, but there is no file {path}. "
            f"Give its path as {argument}=."
        )
    return path
