"""Turn columns of text cells into typed, masked columns."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from astropy.table import Column, MaskedColumn

MARKERS = (
    *("", "NA", "N/A", "n/a", "na", "#N/A", "<NA>", "nan", "NaN", "NAN", "-nan"),
    *("null", "NULL", "None", "INDEF", "-", "--", "---", "–", "—", "...", "…"),
)
_EXPONENT = r"(?:[eE][+-]?\d+)?"
NUMBER = re.compile(rf"[+-]?(?:(?:\d+(?:\.\d*)?|\.\d+){_EXPONENT}|(?i:inf|infinity))")
# A number under each decimal mark, with the other mark free to group thousands.
_WRITTEN = {
    mark: rf"^[+-]?(((\d+|[1-9]\d{{0,2}}([{other}]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)"
    rf"{_EXPONENT}|(?i:inf|infinity))$"
    for mark, other in (".,", ",.")
}
_OTHER = {".": ",", ",": "."}


def convert(
    cells: dict[str, pa.Array], lines: np.ndarray, decimal: str | None, missing: Sequence[str]
) -> list[Column]:
    """Return one column per entry of `cells`; `lines` holds each row's line number."""
    markers = pa.array([*MARKERS, *missing], pa.large_string())
    gaps, present = {}, {}
    for name, column in cells.items():
        gaps[name] = pc.is_in(column, markers).to_numpy(zero_copy_only=False)
        present[name] = column.filter(~gaps[name]) if gaps[name].any() else column
    parsed = {name: _parse(column) for name, column in present.items()}
    unparsed = [present[name] for name in cells if parsed[name] is None]
    if decimal == "," or any(_has(column, ",") and _marks(column) for column in unparsed):
        for name, mark in _decimal_marks(present, gaps, lines, decimal).items():
            plain = pc.replace_substring(present[name], _OTHER[mark], "")
            parsed[name] = _parse(pc.replace_substring(plain, mark, "."))

    columns = []
    for name, column in cells.items():
        numbers, mask = parsed[name], gaps[name]
        if numbers is None:  # among words, "NA" or "-" may be a real value
            values = text_values(column)
            mask = values == ""
        else:
            values = np.full(len(mask), np.nan if numbers.dtype.kind == "f" else 0, numbers.dtype)
            values[~mask] = numbers
        if mask.any():
            columns.append(MaskedColumn(values, name=name, mask=mask, copy=False))
        else:
            columns.append(Column(values, name=name, copy=False))
    return columns


def text_values(column: pa.Array) -> np.ndarray:
    """Return strings as an array, of objects if padding to the longest would waste memory."""
    values = column.to_numpy(zero_copy_only=False)
    longest = pc.max(pc.utf8_length(column)).as_py() or 1
    return values if longest > 256 else values.astype(f"U{longest}")


def _has(column: pa.Array, text: str) -> bool:
    return bool(pc.any(pc.match_substring(column, text)).as_py())


def _all_match(column: pa.Array, pattern: str) -> bool:
    """Test the first cells before the rest, which settles most columns at no cost."""
    parts = (column[:50], column[50:])
    return all(pc.all(pc.match_substring_regex(p, pattern), min_count=0).as_py() for p in parts)


def _cast(column: pa.Array, *types: pa.DataType) -> np.ndarray | None:
    for kind in types:
        try:
            column[:50].cast(kind)
            return column.cast(kind).to_numpy(zero_copy_only=False)
        except pa.ArrowInvalid:
            continue
    return None


def _parse(column: pa.Array) -> np.ndarray | None:
    """Return the cells as integers, floats or booleans, or None if any is something else."""
    if len(column) == 0:
        return np.empty(0)
    if _all_match(column, r"^[+-]?\d+$"):
        # Integers beyond 64 bits stay text: they are identifiers, which floats would round.
        whole = _cast(pc.ascii_ltrim(column, "+"), pa.int64(), pa.uint64())
        # The degrees of a declination may be "-00", whose sign only a float can keep.
        if whole is not None and not whole.all() and np.abs(whole).max() <= 90:
            return _cast(column, pa.float64()) if _has_minus_zero(column) else whole
        return whole
    if (values := _cast(column, pa.float64())) is not None:
        if np.abs(values).max() >= 2**53 and _all_match(column, r"^[+-]?\d+(\.0*)?$"):
            return _parse(pc.replace_substring_regex(column, r"\.0*$", ""))  # an ID with ".0"
        return values
    if _all_match(column, "^(?i:true|false)$"):
        return _cast(column, pa.bool_())
    if _all_match(column, r"^[-+−.\deEdD]+$") and (
        _has(column, "−") or not _all_match(column, "^[^dD]*$")
    ):
        # Typeset minus signs and Fortran exponents. "03D1" has no point, and is a name.
        plain = pc.replace_substring(column, "−", "-")
        plain = pc.replace_substring_regex(plain, r"(\.\d*)[dD]", r"\1e")
        return None if plain.equals(column) else _parse(plain)
    return None


def _has_minus_zero(column: pa.Array) -> bool:
    return bool(pc.any(pc.match_substring_regex(column, "^-0+$")).as_py())


def _marks(column: pa.Array) -> str:
    """Return the decimal marks under which every cell is a number."""
    column = pc.replace_substring(column, "−", "-")
    return "".join(mark for mark in ".," if _all_match(column, _WRITTEN[mark]))


def _decimal_marks(
    present: dict[str, pa.Array],
    gaps: dict[str, np.ndarray],
    lines: np.ndarray,
    decimal: str | None,
) -> dict[str, str]:
    """Return the decimal mark of each column that needs rewriting; refuse to guess at 1,234."""
    marks = {n: _marks(c) for n, c in present.items() if _has(c, ",") or _has(c, ".")}
    if decimal:
        return {name: decimal for name in marks if decimal in marks[name]}
    commas = "," in marks.values() and "." not in marks.values()
    for name, column in present.items():
        if marks.get(name) == ".," and _has(column, "." if commas else ","):
            row = pc.index(pc.match_substring_regex(column, "[.,]"), True).as_py()
            raise ValueError(
                f"{column[row].as_py()!r} in column {name!r}, line {lines[~gaps[name]][row]}, "
                "could hold a decimal mark or a thousands separator. "
                "Pass decimal=',' or decimal='.'."
            )
    # Beside columns with decimal points, "1,2" is more likely a list of references: text.
    mark = "," if commas else "."
    return {name: mark for name in marks if mark in marks[name]}
