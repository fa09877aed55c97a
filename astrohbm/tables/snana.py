"""Light curves in SNANA's text format: a file per object, of `KEY: value` and `OBS:` lines."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .read import _read_bytes
from .values import BLANK

if TYPE_CHECKING:
    from astropy.table import Table

MAX_BYTES = 2**26  # of one file
SUFFIXES = (".dat", ".txt", ".snana", ".text")
TEXT = ("SNID", "BAND", "FIELD", "SURVEY", "IAUC", "FILTERS")  # even if they look like numbers
MODERN = {"FLT": "BAND", "DECL": "DEC", "SEARCH_PEAKMJD": "PEAKMJD", "Z_HELIO": "REDSHIFT_HELIO"}
MODERN |= {f"{old}_ERR": f"{new}_ERR" for old, new in MODERN.items()}
NUMBERS = ("MJD", "FLUXCAL", "FLUXCALERR")
REMARKS = ("TRIGGER", "DETECTION")  # simulations write these among the measurements
_KEY = re.compile(r"(?:^|\s)([A-Za-z][\w()]*) ?:")
_STANDARD = re.compile(
    r"(?i)SNID|SURVEY|RA|DECL?|NOBS|NVAR|ZP_FLUXCAL|(SEARCH_)?PEAKMJD|Z_HELIO"
    r"|(MWEBV|VPEC|REDSHIFT_(HELIO|CMB|FINAL))(_ERR)?"
)
_NUMBER = re.compile(r"(?i)[+-]?((\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?|inf|nan)", re.ASCII)


def read_light_curves(source: str | os.PathLike[str] | Iterable[str | os.PathLike[str]]) -> Table:
    """Read SNANA text light curves into one table, with a row per measurement.

    Parameters
    ----------
    source : path, or list of paths
        Files, gzipped or not; a ``.LIST`` file that names them; or a folder, from which every
        ``.dat``, ``.txt``, ``.text`` and ``.snana`` file is read.

    Returns
    -------
    astropy.table.Table
        The ``VARLIST`` columns, and each header key repeated in its object's rows. ``KEY: a +- b``
        also gives ``KEY_ERR``. What a file lacks is masked. The older names ``FLT``, ``DECL`` and
        ``SEARCH_PEAKMJD`` become ``BAND``, ``DEC`` and ``PEAKMJD``.

    Raises
    ------
    ValueError
        If a file is damaged or cut short, or two hold the same ``SNID``.
    """
    from astropy.table import Table

    given = [source] if isinstance(source, str | os.PathLike) else source
    files = [file for path in given for file in _files(Path(path).expanduser())]
    if not files:
        raise ValueError(f"No light curves ({', '.join(SUFFIXES)}) were found in {source}.")
    curves: list[dict[str, list[str]]] = []
    seen: dict[str, Path] = {}
    for file in files:
        try:
            curves.append(_parse(_text(file)))
        except ValueError as error:
            raise ValueError(f"Cannot read {file}: {error}") from error
        if (name := curves[-1]["SNID"][0]) in seen:
            raise ValueError(f"{seen[name]} and {file} both hold SNID {name}; keep one.")
        seen[name] = file
    keys = dict.fromkeys(key for curve in curves for key in curve)
    return Table(
        {
            key: _column(key, [c for one in curves for c in one.get(key, [""] * len(one["SNID"]))])
            for key in keys
        }
    )


def _text(file: Path) -> str:
    data = _read_bytes(file, MAX_BYTES)
    if data.startswith(b"SIMPLE  ="):
        raise ValueError("it is FITS. Open HEAD and PHOT files with read_table, and join them.")
    if b"\0" in data:
        raise ValueError("it holds NUL bytes. Save it as plain text, in ASCII or UTF-8.")
    return data.decode("utf-8-sig", "replace")  # only comments hold more than ASCII


def _files(path: Path) -> list[Path]:
    if path.is_dir():
        found = (file for file in sorted(path.iterdir()) if not file.name.startswith("."))
        return [file for file in found if file.name.lower().removesuffix(".gz").endswith(SUFFIXES)]
    if path.suffix.upper() != ".LIST":
        return [path]
    # SNANA's lists leave out the .gz of files that were compressed later.
    listed = [path.parent / name for name in re.sub("#.*", "", _text(path)).split()]
    return [f if f.exists() or not Path(f"{f}.gz").exists() else Path(f"{f}.gz") for f in listed]


def _lines(text: str) -> Iterator[tuple[int, str, str]]:
    """Yield each line's number, its first key in capitals and its text, but for comments."""
    skipping = False
    for number, whole in enumerate(text.splitlines(), 1):
        line = whole.partition("#")[0].strip()
        key = line.partition(":")[0].strip().upper()
        if key.startswith("DOCUMENTATION"):
            skipping = key == "DOCUMENTATION"
        elif line and not skipping:
            yield number, key, line
    if skipping:
        raise ValueError("its DOCUMENTATION: has no DOCUMENTATION_END:. Is it cut short?")


def _parse(text: str) -> dict[str, list[str]]:
    header: dict[str, str] = {}
    names: list[str] = []
    rows: list[list[str]] = []
    ended = False
    for number, key, line in _lines(text):
        words = line.partition(":")[2].split()
        if key == "VARLIST":
            if names:
                raise ValueError(f"line {number} starts a second light curve; a file holds one.")
            names = [MODERN.get(name.upper(), name.upper()) for name in words]
        elif key == "OBS":
            rows.append(_checked(words, names, number))
        elif names and (ended or key.startswith("END") or "SPECTR" in key):
            ended = True
        elif names and key in REMARKS:
            continue
        elif names and (len(words) == len(names) or not _KEY.match(line)):
            raise ValueError(f"line {number} lies among the measurements, but lacks OBS:.")
        else:
            _add_keys(header, line, number)
    header = {MODERN[k]: v for k, v in header.items() if k in MODERN} | header
    for key, found in ("SNID", header.get("SNID")), ("VARLIST", names), ("OBS", rows):
        if not found:
            raise ValueError(f"it is not a SNANA light curve, or is cut short: it has no {key}:.")
    stated = header.pop("NOBS", None)
    if stated is not None and stated.lstrip("0") != str(len(rows)):
        raise ValueError(f"NOBS is {stated}, but it has {len(rows)} OBS lines. Is it cut short?")
    if not ended and (stated is None or not text[-1].isspace()):
        raise ValueError("it may be cut short. If it is whole, add END: as its last line.")
    if len(set(names)) < len(names):
        raise ValueError("its VARLIST repeats a name.")
    cells = dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))
    kept = {k: [v] * len(rows) for k, v in header.items() if k not in (*cells, *MODERN, "NVAR")}
    return {"SNID": []} | cells | kept


def _checked(words: list[str], names: list[str], number: int) -> list[str]:
    if len(words) != len(names):
        raise ValueError(
            f"line {number} has {len(words)} values for the {len(names)} names of the VARLIST "
            "before it."
        )
    for name, word in zip(names, words, strict=True):
        if name in NUMBERS and not (_NUMBER.fullmatch(word) or word.lower() in BLANK):
            raise ValueError(f"line {number} has {word[:40]!r} for {name}, which is not a number.")
    return words


def _add_keys(header: dict[str, str], line: str, number: int) -> None:
    _, *pairs = _KEY.split(line)
    for name, value in zip(pairs[::2], pairs[1::2], strict=True):
        words = re.sub(r"\+/?-|\+_|±", " ± ", value).split() or [""]
        if _STANDARD.fullmatch(name):  # in other keys, such as SIM_PEAKMAG_g, case can matter
            name = name.upper()
            if header.get(name, words[0]) != words[0]:
                raise ValueError(f"line {number} gives {name} again, with another value.")
        header[name] = words[0]
        if len(words) > 2 and words[1] == "±":
            header[f"{name}_ERR"] = words[2]


def _column(key: str, cells: list[str]) -> Any:
    """Return numbers if every cell is one or is blank, and otherwise text."""
    from astropy.table import Column, MaskedColumn

    words, index = np.unique(cells, return_inverse=True)
    values, blank = words, words == ""
    numbers = np.where(np.isin(np.char.lower(words), BLANK), "nan", words)
    # A float would round an identifier of over 15 digits.
    long = key.endswith("ID") and np.char.str_len(words).max() > 15
    if not (key in TEXT or long) and all(map(_NUMBER.fullmatch, numbers)):
        values = numbers.astype(float)
        blank = np.isnan(values)
    return MaskedColumn(values[index], mask=blank[index]) if blank.any() else Column(values[index])
