"""One column, in whatever container it came, as float64 with NaN for what is missing."""

import difflib
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np

BLANK = ("", "na", "n/a", "nan", "none", "null", "<na>", "-", "--", "...")
WORDS = {"true": 1, "t": 1, "yes": 1, "y": 1, "false": 0, "f": 0, "no": 0, "n": 0}
MAX_ROWS = 50_000_000
_NINES = np.array([99, 99.9, 99.99, 99.999, 999, 999.9, 999.99, 9999, 9999.9, 9999.99, 99999])
PLACEHOLDERS = np.concatenate([_NINES, -_NINES, [-9, -9.9, -9.99, -9.999]])


def list_rows(rows: Any, most: int = 8) -> str:
    """Return text such as 'rows 4 and 17', cut short after `most`."""
    rows = np.asarray(rows)
    words = [str(row) for row in rows[:most]]
    if len(rows) > most:
        words.append(f"{len(rows) - most:,} more")
    return f"row {words[0]}" if len(words) == 1 else f"rows {', '.join(words[:-1])} and {words[-1]}"


def unknown(kind: str, name: Any, valid: Iterable[Any]) -> str:
    """Say that `name` is no valid `kind`, with the nearest and all the valid names."""
    names = [str(option) for option in valid]
    folded = {option.lower(): option for option in names}
    close = difflib.get_close_matches(str(name).lower(), folded, 1)
    hint = f" Did you mean {folded[close[0]]!r}?" if close else ""
    more = f" and {len(names) - 100} more" if len(names) > 100 else ""
    return f"There is no {kind} {name!r}.{hint} Valid names: {', '.join(names[:100])}{more}."


def look_up(data: Any, name: str) -> Any:
    """Return column `name` of a Table, DataFrame, record array or mapping, in any letter case."""
    if data is None:
        raise ValueError(f"{name!r} looks like a column name, but no table was given as data=.")
    if hasattr(data, "keys"):
        names = list(data.keys())
    elif getattr(getattr(data, "dtype", None), "names", None):
        names = list(data.dtype.names)
    else:
        raise TypeError(
            f"data= must be a table with named columns, not {type(data).__name__}. "
            "Open files with astrohbm.read_table."
        )
    matches = [name] if name in names else [n for n in names if str(n).lower() == name.lower()]
    if len(matches) != 1:
        raise ValueError(unknown("column", name, names))
    return data[matches[0]]


def unmask(value: Any, label: str) -> tuple[np.ndarray, np.ndarray]:
    """Return a plain array and its mask."""
    if hasattr(value, "isna"):  # pandas
        array, mask = np.asarray(value), np.asarray(value.isna())
    else:
        try:
            array = np.asarray(getattr(value, "unmasked", value))
        except (TypeError, ValueError) as error:
            raise ValueError(f"{label!r} is not a column of numbers: {error}") from None
        mask = np.broadcast_to(np.asarray(getattr(value, "mask", False), bool), array.shape)
    if array.ndim and len(array) > MAX_ROWS:
        raise ValueError(f"Column {label!r} has {len(array):,} rows; the limit is {MAX_ROWS:,}.")
    return array, mask


def as_text(value: Any, label: str) -> tuple[np.ndarray, np.ndarray]:
    """Return stripped text, and which entries are missing."""
    array, mask = unmask(value, label)
    text = np.strings.strip(
        np.strings.decode(array) if array.dtype.kind == "S" else array.astype(str)
    )
    return text, mask | np.isin(np.strings.lower(text), BLANK)


def as_seen(name: str) -> str:
    """Return one spelling for names that look alike: with no-break spaces, or split accents."""
    return unicodedata.normalize("NFC", name).replace("\xa0", " ")


def as_float(value: Any, label: str, flag: bool = False) -> np.ndarray:
    """Return a float64 copy. A `flag` may also be spelled true/false or yes/no."""
    array, mask = unmask(value, label)
    if array.dtype.kind in "biuf":
        return np.where(mask, np.nan, array.astype(np.float64, copy=False))
    if array.dtype.kind not in "OSUT":
        raise ValueError(f"Column {label!r} must hold real numbers, not {array.dtype}.")
    text, blank = as_text(value, label)
    out, wrong = np.full(text.shape, np.nan), []
    for i in np.flatnonzero(~blank):
        word = str(text.flat[i])
        try:
            out.flat[i] = WORDS.get(word.lower(), word) if flag else word
        except ValueError:
            wrong.append(i)
    if wrong:
        rows = np.unique(np.array(wrong) // max(1, text[:1].size if text.ndim else 1))
        raise ValueError(
            f"Column {label!r} holds text such as {str(text.flat[wrong[0]])!r} in "
            f"{list_rows(rows)}. Give plain numbers, and flag limits in a column of their own."
        )
    return out


def placeholders(column: np.ndarray) -> np.ndarray:
    """Mark values such as -99 that lie far beyond all the others, as those for "no data" do."""
    found = np.zeros(len(column), bool)
    for end in np.fmin.reduce(column), np.fmax.reduce(column):
        if not np.isclose(end, PLACEHOLDERS, rtol=1e-6, atol=0).any():  # float32 rounds them
            continue
        rest = column[(np.abs(column) != abs(end)) & np.isfinite(column)]
        # Among whole numbers, such as counts, 99 is as likely as its neighbours.
        if len(rest) < 5 or (end > -99 and np.all(rest == np.round(rest))):
            continue
        if np.abs(rest - end).min() > np.ptp(np.quantile(rest, [0.1, 0.9])) > 0:
            found |= column == end
    return found
