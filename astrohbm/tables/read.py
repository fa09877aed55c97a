"""Read a table from a local file, whatever its format."""

from __future__ import annotations

import gzip
import io
import os
import re
import warnings
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from astropy.table import Table

MAX_BYTES = 2 * 1024**3


def read_table(
    path: str | os.PathLike[str],
    *,
    table: str | int | None = None,
    missing_values: float | str | Iterable[float | str] = (),
    delimiter: str | None = None,
    decimal: str | None = None,
    header_line: int | None = None,
    names: Sequence[str] | None = None,
    encoding: str = "utf-8-sig",
    max_bytes: int = MAX_BYTES,
) -> Table:
    """Read a table from a local file.

    Reads FITS, VOTable, HDF5, Parquet, ECSV, CDS/MRT, IPAC, SNANA, SExtractor and delimited
    text (CSV, TSV, whitespace), gzipped or not. The content decides the format, not the name.

    Parameters
    ----------
    path : str or path-like
        A local file. A CDS data file is read with the ``ReadMe`` beside it.
    table : str or int, optional
        Which table of a FITS, VOTable or HDF5 file that holds several: its name, or the
        number that the error message lists.
    missing_values : float, str or a list of them, optional
        Values to mask in every column, such as ``-99``. NaN, blanks and markers such as
        ``NA`` or ``--`` among numbers are always masked.
    delimiter : str, optional
        The character between cells; ``" "`` means any run of spaces or tabs.
    decimal : {".", ","}, optional
        The decimal mark. The other character may then group thousands.
    header_line : int, optional
        The line that holds the column names, counting from 1; 0 if there is none.
    names : list of str, optional
        Column names, in place of the file's. Unnamed columns are ``col1``, ``col2``, ...
    encoding : str, optional
        The encoding of a text file.
    max_bytes : int, optional
        Refuse a file that is larger than this once decompressed.

    Returns
    -------
    astropy.table.Table
        Titles and comments of a delimited file are kept in ``meta["comments"]``.

    Raises
    ------
    ValueError
        If the file is damaged, ambiguous or too large. The message names the cause.
    """
    # These load astropy and pyarrow, which `import astrohbm` must not pay for.
    from astrohbm.tables import _binary, _text

    if re.match(r"[A-Za-z][\w+.-]+://", os.fspath(path)):
        raise ValueError(f"read_table reads local files only; download {path} first.")
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ','; got {decimal!r}.")
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"#\r\n'):
        raise ValueError(f"delimiter must be one character, such as ';'; got {delimiter!r}.")
    if header_line is not None and (isinstance(header_line, bool) or header_line < 0):
        raise ValueError(f"header_line counts from 1, or is 0 for none; got {header_line!r}.")
    if isinstance(names, str) or (names is not None and len(set(names)) < len(names)):
        raise ValueError(f"names must be a list of distinct names; got {names!r}.")
    if isinstance(missing_values, str) or not isinstance(missing_values, Iterable):
        missing_values = [missing_values]
    missing = [str(value) for value in missing_values]
    layout = _text.Options(delimiter, decimal, header_line, names)

    file = Path(path).expanduser()
    try:
        data = _read_bytes(file, max_bytes)
        if reader := _binary.reader_for(data):
            layout.refuse("this file describes its own columns")
            result = reader(data, table, max_bytes)
        elif table is not None:
            raise ValueError("table= is for FITS, VOTable and HDF5; a text file holds one table.")
        else:
            text = _decode(data, encoding)
            del data
            result = _text.read_text(text, file, layout, missing)
    except ValueError as error:
        raise ValueError(f"Cannot read {file}: {error}") from error
    for note in result.meta.pop(_binary.NOTES, ()):
        warnings.warn(f"{file}: {note}", stacklevel=2)
    _mask(result, missing)
    return result


def _read_bytes(file: Path, max_bytes: int) -> bytes:
    if file.exists() and not file.is_file():
        raise ValueError("it is a folder or a device, not a file.")
    with file.open("rb") as raw:
        zipped = raw.read(2) == b"\x1f\x8b"
        raw.seek(0)
        stream: Any = gzip.GzipFile(fileobj=raw) if zipped else raw
        try:
            # Seeking decompresses without keeping anything, so a bomb costs no memory.
            size = stream.seek(max_bytes + 1) if zipped else file.stat().st_size
            if size > max_bytes:
                raise ValueError(
                    f"it holds over {max_bytes:,} bytes. Raise max_bytes= if it fits in memory."
                )
            stream.seek(0)
            return stream.read()
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"the gzip data are damaged or cut short ({error}).") from error


def _decode(data: bytes, encoding: str) -> str:
    advice = (
        "Save it as UTF-8, or pass encoding= (such as 'cp1252' or 'utf-16'). "
        "Save a spreadsheet as CSV; unpack any archive other than gzip."
    )
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding).read()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"it is in no known format, and line {line} is not {error.encoding} text. {advice}"
        ) from error
    if "\0" in text:
        raise ValueError(f"it is in no known format, and holds NUL bytes. {advice}")
    return text


def _mask(table: Table, missing: list[str]) -> None:
    """Mask NaN and the user's missing values, in place, so that all formats agree."""
    import numpy as np
    from astropy.table import Column, MaskedColumn

    from astrohbm.tables._cells import NUMBER

    numbers = [
        int(value) if value.lstrip("+-").isdigit() else float(value)
        for value in missing
        if NUMBER.fullmatch(value)
    ]
    for name, column in list(table.columns.items()):
        if not isinstance(column, Column) or column.dtype.kind not in "fiuUS":
            continue
        values = np.asarray(column)
        if values.dtype.kind in "US":
            mask = np.isin(values, np.array(missing, dtype=values.dtype.kind))
        else:
            mask = np.isnan(values)
            for number in numbers:
                mask |= values == number  # a Python scalar, so -99.9 matches in float32 too
        if (mask & ~np.ma.getmaskarray(column)).any():
            table[name] = MaskedColumn(column, mask=mask | np.ma.getmaskarray(column))
