"""Split delimited text and SNANA tables into cells; pyarrow does so without guessing."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from astropy import units as u
from astropy.table import Table

from astrohbm.tables import _cells, _described, _layout
from astrohbm.tables._binary import NOTES
from astrohbm.tables._described import HEAD, MAX_COLUMNS

_BLOCK = 20_000  # rows split at a time, to bound the memory for temporaries
_SAMPLE = 200  # lines that decide the layout
_HIDDEN = "\ufdd0\ufdd1\ufdd2"  # Unicode non-characters, standing in for quoted separators
_COMMENT = r"^ *#($|[^N]|N($|[^/]))"  # but not a spreadsheet's #N/A


@dataclass(frozen=True)
class Options:
    """The options of `read_table` that apply to delimited text."""

    delimiter: str | None
    decimal: str | None
    header_line: int | None
    names: Sequence[str] | None

    def given(self) -> list[str]:
        return [f"{key}=" for key, value in vars(self).items() if value is not None]

    def refuse(self, reason: str) -> None:
        if self.given():
            raise ValueError(f"{reason}, so leave out {' and '.join(self.given())}.")


def read_text(text: str, file: Path, options: Options, missing: Sequence[str]) -> Table:
    """Read `text`, the content of `file`."""
    head = text[:HEAD]
    if not options.given():
        if (table := _described.read(text, file)) is not None:
            return table
        if found := re.search(r"^ *VAR(NAMES|LIST):", head, re.MULTILINE):
            return _read_snana(text, found[0].strip(), missing)
    elif kind := _described.format_of(head):
        options.refuse(f"{kind} files describe their own columns")
    return _read_delimited(text, options, missing)


def _lines(text: str) -> pa.Array:
    return pc.split_pattern(pa.array([text], pa.large_string()), "\n").flatten()


def _matching(lines: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(lines, pattern).to_numpy(zero_copy_only=False)


def _read_snana(text: str, key: str, missing: Sequence[str]) -> Table:
    lines = pc.ascii_trim_whitespace(pc.replace_substring_regex(_lines(text), r"(^|\s)#.*", ""))
    numbers = np.arange(1, len(lines) + 1)
    is_header = _matching(lines, f"^{key}")
    headers = {tuple(line.split()[1:]) for line in lines.filter(is_header).to_pylist()}
    if len(headers) > 1:
        raise ValueError(f"its {key} lines differ. Split it into one file per table.")
    is_row = _matching(lines, "^OBS:" if key == "VARLIST:" else "^(SN|ROW|GAL|STAR|OBS):")
    meta = {}
    for k in np.flatnonzero(~is_row & ~is_header & _matching(lines, ".")):
        name, colon, value = lines[k].as_py().partition(":")
        if not colon and k > is_header.argmax():
            raise ValueError(f"line {k + 1} does not start with a SNANA key such as 'SN:'.")
        if value.strip():
            if k > is_header.argmax() and key == "VARNAMES:":
                raise ValueError(f"line {k + 1} starts with {name}:, not SN:, ROW: or GAL:.")
            meta[name] = value.strip()
    rows = pc.replace_substring_regex(lines.filter(is_row), r"^\w+:", "")
    names = list(headers.pop())
    table = _build(
        _split(rows, numbers[is_row], " ", len(names)), names, numbers[is_row], None, missing
    )
    table.meta.update(meta)
    return table


def _hide_quoted(text: str, delimiter: str) -> str:
    """Replace delimiters and line breaks inside quoted cells, so that plain splitting works."""
    breaks = re.escape(_breaks(delimiter))
    opening = rf'"(?:(?<![^{breaks}#]")|(?<=[{breaks}] "))'
    cell = rf'{opening}(?:[^"{breaks}]++|"")*+[{breaks}](?:[^"]++|"")*+"(?= *+(?:[{breaks}]|\Z)| )'
    hide = str.maketrans(dict(zip(_breaks(delimiter), _HIDDEN, strict=False)))
    return re.sub(cell, lambda found: found[0].translate(hide), text)


def _breaks(delimiter: str) -> str:
    return "\n \t" if delimiter == " " else "\n" + delimiter


def _sample(
    lines: pa.Array, numbers: np.ndarray, is_row: np.ndarray, is_comment: np.ndarray, start: int = 0
) -> tuple[_layout.Lines, _layout.Lines]:
    """Return the first lines from number `start` on, and the comments above the last of them."""
    rows = np.flatnonzero(is_row & (numbers >= start))[:_SAMPLE]
    if not len(rows):
        raise ValueError(f"no rows follow header_line={start}." if start else "it holds no rows.")
    rows = rows[: 3 + np.searchsorted(np.cumsum(pc.binary_length(lines.take(rows))), HEAD)]
    comments = np.flatnonzero(is_comment[: rows[-1]])
    return (
        dict(zip(numbers[rows].tolist(), lines.take(rows).to_pylist(), strict=True)),
        dict(zip(numbers[comments].tolist(), lines.take(comments).to_pylist(), strict=True)),
    )


def _classify(text: str, delimiters: str) -> tuple[pa.Array, np.ndarray, np.ndarray, np.ndarray]:
    """Return the lines, their numbers, and which of them are rows and which comments."""
    lines = _lines(text)
    numbers = np.arange(1, len(lines) + 1)
    if _HIDDEN[0] in text:
        extra = pc.count_substring(lines, _HIDDEN[0]).to_numpy()
        numbers += np.cumsum(extra) - extra
    is_comment = _matching(lines, _COMMENT)
    is_empty = pc.equal(pc.utf8_trim(lines, f' \t"\xa0{delimiters}'), "")
    return lines, numbers, ~is_comment & ~is_empty.to_numpy(zero_copy_only=False), is_comment


def _read_delimited(text: str, options: Options, missing: Sequence[str]) -> Table:
    start = options.header_line or 0
    delimiter = options.delimiter
    if delimiter is None:
        head = text if start or len(text) < 2 * HEAD else text[: 2 * HEAD]
        for candidate in ",;\t":
            head = _hide_quoted(head, candidate)
        rows, comments = _sample(*_classify(head, ",;"), start)
        comments = {n: line for n, line in comments.items() if n < min(rows)}
        delimiter = _layout.find_delimiter(rows, comments, options.decimal)
    quoted = '"' in text
    if quoted:
        text = _hide_quoted(text, delimiter)
    if delimiter == " " and "#" in text:
        text = re.sub(r"(?m)^([ \t]*+[^#\s][^#\n]*+)(?<=[ \t])#[ \t].*", r"\1", text)
    elif delimiter == "&":
        text = text.replace("\\\\\n", "\n").removesuffix("\\\\")  # LaTeX row ends
    lines, numbers, is_row, is_comment = _classify(text, delimiter)
    rows, comments = _sample(lines, numbers, is_row, is_comment, start)
    if max(len(_layout.split(line[:HEAD], delimiter)) for line in rows.values()) > MAX_COLUMNS:
        raise ValueError(f"it has more than {MAX_COLUMNS:,} columns.")
    header = _layout.find_header(
        rows, comments, delimiter, options.header_line, bool(options.names)
    )

    is_body = is_row & (numbers > header.end)
    body = {n: _layout.split(line, delimiter) for n, line in rows.items() if n > header.end}
    width = len(header.names)
    if width not in map(len, body.values()):  # the rows may all end with a spare delimiter
        width = _layout.common_width(body) or width
    cells = _split(lines.filter(is_body), numbers[is_body], delimiter, width)
    names = header.names + [""] * (width - len(header.names))
    if quoted:
        cells = [_unquote(column, delimiter) for column in cells]
        reveal = str.maketrans(dict(zip(_HIDDEN, _breaks(delimiter), strict=False)))
        names = [name.translate(reveal).replace('""', '"') for name in names]
    # Spare delimiters and borders leave columns with no name and no content.
    keep = [j for j in range(width) if names[j] or pc.max(pc.binary_length(cells[j])).as_py()]
    if not header.names and keep:
        keep = list(range(keep[0], keep[-1] + 1))
    if options.names:
        if len(options.names) == width:
            keep = list(range(width))
        elif len(options.names) != len(keep):
            raise ValueError(f"names= has {len(options.names)} names for {len(keep)} columns.")
    elif header.names and (any(names[width:]) or max(keep, default=0) >= len(header.names)):
        raise ValueError(
            f"the header has {len(header.names)} names, but line {min(body)} has {width} cells. "
            "Mend the header, or pass names= or delimiter=."
        )
    names = list(options.names or [names[j] for j in keep])
    table = _build([cells[j] for j in keep], names, numbers[is_body], options.decimal, missing)

    for column, j in zip(table.itercols(), keep, strict=True):
        if header.units and j < len(header.units) and header.units[j]:
            column.unit = u.Unit(header.units[j], parse_strict="silent")
    is_title = is_row & (numbers < header.end)
    if remarks := lines.filter(is_comment | is_title).to_pylist():
        table.meta["comments"] = [line.strip().lstrip("#").strip() for line in remarks]
    notes = [header.note] if header.note else []
    if delimiter != " " and len(table) and table.dtype[0].kind == "U":
        # An identifier such as "#12" cannot be told from a row that was commented out.
        for k in np.flatnonzero(is_comment & (numbers > header.end)):
            line = lines[k].as_py()
            if line[1:2].isalnum() and line.count(delimiter) == width - 1:
                notes.append(
                    f"line {numbers[k]} looks like a row, but lines that start with # are "
                    "comments. Put its first cell in quotes to read it."
                )
                break
    if len(table) and str(table[-1][0]).lower().rstrip(":") in ("total", "sum", "mean", "average"):
        notes.append("the last row looks like a summary. If it is, drop it with table[:-1].")
    table.meta.setdefault(NOTES, []).extend(notes)
    return table


def _split(rows: pa.Array, numbers: np.ndarray, delimiter: str, width: int) -> list[pa.Array]:
    """Return the columns of `rows`, each of which must have `width` cells."""
    columns: list[list[pa.Array]] = [[] for _ in range(width)]
    for start in range(0, len(rows), _BLOCK):
        block = rows[start : start + _BLOCK]
        if delimiter == " ":
            cells = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(block))
        else:
            cells = pc.split_pattern(block, delimiter)
        widths = pc.list_value_length(cells).to_numpy()
        if (widths != width).any():
            k = np.argmax(widths != width)
            raise ValueError(
                f"line {numbers[start + k]} has {widths[k]} cells where {width} are expected: "
                f"{block[k].as_py()[:60]!r}. Write NA for a missing value, quote a cell that "
                f"holds the delimiter {delimiter!r}, and put # before a remark."
            )
        flat = pc.utf8_trim_whitespace(cells.flatten())
        for j, column in enumerate(columns):
            column.append(flat.take(np.arange(j, len(flat), width)))
    return [pa.chunked_array(column, pa.large_string()) for column in columns]


def _unquote(column: pa.Array, delimiter: str) -> pa.Array:
    quoted = pc.and_(pc.starts_with(column, '"'), pc.ends_with(column, '"'))
    quoted = pc.and_(quoted, pc.not_equal(column, '"'))
    if not pc.any(quoted).as_py():
        return column
    inner = pc.replace_substring(pc.utf8_slice_codeunits(column, 1, -1), '""', '"')
    for hidden, shown in zip(_HIDDEN, _breaks(delimiter), strict=False):
        inner = pc.replace_substring(inner, hidden, shown)
    return pc.if_else(quoted, pc.utf8_trim_whitespace(inner), column)


def _build(
    cells: list[pa.Array],
    names: list[str],
    numbers: np.ndarray,
    decimal: str | None,
    missing: Sequence[str],
) -> Table:
    named: dict[str, pa.Array] = {}
    notes, taken = [], set(names)
    for j, (name, column) in enumerate(zip(names, cells, strict=True), 1):
        if not name or name in named:
            unique = f"{name}_{j}" if name else f"col{j}"
            while unique in taken:
                unique += "_"
            if name:
                notes.append(f"the name {name!r} is repeated; column {j} is read as {unique!r}.")
            name = unique
        named[name] = column
    return Table(_cells.convert(named, numbers, decimal, missing), meta={NOTES: notes}, copy=False)
