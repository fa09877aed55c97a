"""Find the delimiter and the header of a delimited text table from its first lines."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import dropwhile

from astropy import units as u

from astrohbm.tables._cells import MARKERS, NUMBER

Lines = dict[int, str]  # by line number
Rows = dict[int, list[str]]

DELIMITERS = "\t;|&,"  # in order of preference: the comma last, as it may be a decimal mark
# Looser than a number: limits, dates and sexagesimal angles are data too, not names.
_VALUE = re.compile(r"[<>≤≥~=+−-]* ?[.,]?\d[\d.,:/ %+−-]*([eEdD][+-]?\d+)?")
_RULE = re.compile(r"[-=_+:|,;\s]*")
_ADVICE = "Pass header_line= (0 if there is no header), and names= or delimiter= if needed."


@dataclass
class Header:
    """Column names and units, and the line after which the rows start."""

    names: list[str]
    end: int
    units: list[str] | None = None
    note: str | None = None


def split(line: str, delimiter: str) -> list[str]:
    """Return the cells of one line, whose quoted delimiters have been hidden."""
    cells = line.split() if delimiter == " " else [c.strip() for c in line.split(delimiter)]
    return [c[1:-1].strip() if len(c) > 1 and c[0] == c[-1] == '"' else c for c in cells]


def common_width(rows: Rows) -> int:
    """Return the most frequent number of cells in a row."""
    return Counter(map(len, rows.values())).most_common(1)[0][0] if rows else 0


def find_delimiter(lines: Lines, comments: Lines, decimal: str | None) -> str:
    """Return the delimiter that gives the most lines the same number of cells."""
    sample = [re.sub(r'"[^"]*"', _stand_in, line).split(" # ")[0] for line in lines.values()]
    # Those that matter hold a digit; the rest may be a long title.
    rows = [line for line in sample if re.search(r"\d", line)][-20:] or sample
    spaced = [[cell for cell in line.split() if "," in cell] for line in rows if "," in line]
    decimal_commas = all(
        len(cells) > 1 and all(re.fullmatch(r"[+-]?\d+,\d+([eE][+-]?\d+)?", c) for c in cells)
        for cells in spaced
    ) and not any("," in line for line in sample[:1] if line not in rows)

    def numbers(delimiter: str, part: list[str] = rows) -> int:
        return sum(bool(NUMBER.fullmatch(c)) for line in part for c in split(line, delimiter))

    def agreement(delimiter: str, titles: bool = True) -> int:
        widths = Counter(len(split(line, delimiter)) for line in sample)
        del widths[1]
        for line in _header_comments(comments if titles else {}).values():
            if (width := len(_comment_names(line, delimiter))) in widths:
                widths[width] += 1
        return max(widths.values(), default=0)

    candidates = [d for d in DELIMITERS if 2 * sum(d in line for line in rows) >= len(rows)]
    if "," in candidates and (decimal_commas or (decimal == "," and '"' not in str(lines))):
        candidates.remove(",")
    if not candidates:
        return " "
    best = max(candidates, key=agreement)
    table = list(dropwhile(lambda line: best not in line, sample))
    if len({line.count(best) for line in table}) == 1 and numbers(best, table[:1]) == 0 < numbers(
        best, table
    ):
        return best  # names above even rows, whatever the title
    # A ragged CSV is still a CSV, but uneven tabs are just white space.
    support = max(agreement(best), 0 if best == "\t" else sum(best in line for line in sample))
    # A comment of two words is no header to "NGC 1,0.5", whose number needs the comma.
    return " " if agreement(" ", numbers(" ") >= numbers(best)) > support else best


def _stand_in(quoted: re.Match[str]) -> str:
    return "0" if re.search(r"\d", quoted[0]) else "x"


def find_header(
    lines: Lines, comments: Lines, delimiter: str, header_line: int | None, named: bool
) -> Header:
    """Locate the column names. `named` says that the caller has names of its own."""
    rows = {n: split(line, delimiter) for n, line in lines.items()}
    if header_line == 0:
        return Header([], 0)
    if header_line in comments:
        return Header(_comment_names(comments[header_line], delimiter), header_line)
    if header_line is not None:
        if header_line not in rows:
            raise ValueError(f"header_line={header_line} points to an empty or absent line.")
        return _with_units(header_line, rows, lines, delimiter)

    width = common_width(rows)
    full = {n: row for n, row in rows.items() if len(row) == width and not _is_rule(lines[n])}
    present = [[row[j] for row in full.values() if row[j] not in MARKERS] for j in range(width)]
    typical = list(full.values())[-max(1, len(full) // 2) :]
    filled = [
        [row[j] for row in typical if row[j] not in MARKERS] or present[j][-1:]
        for j in range(width)
    ]
    used = [j for j in range(width) if any(row[j] for row in full.values())]
    numeric = [j for j in used if 2 * sum(map(_is_value, filled[j])) >= (len(filled[j]) or 1)]

    # Where the columns hold numbers, a header has words and a data row has none.
    headers: list[int] = []
    mixed: list[int] = []
    data: list[int] = []
    for n, row in rows.items():
        if len(row) != width and not (used and delimiter != " " and used[-1] < len(row)):
            continue
        if any(row[width:]) or _is_rule(lines[n]):
            continue
        cells = [row[j] for j in numeric or used if row[j] not in MARKERS]
        values = sum(map(_is_value, cells))
        sparse = 2 * sum(bool(row[j]) for j in used) <= len(used) and not (width == 2 and row[-1])
        if cells and not sparse:  # a title padded with delimiters is sparse
            (data if values == len(cells) else mixed if values else headers).append(n)

    # "Year,2024,," above a header is part of a padded title.
    padded = {n for n in data + mixed if headers and n < headers[0] and _is_padded(rows[n], used)}
    first = min(set(data + mixed) - padded, default=max(rows) + 1)
    above = [n for n in headers if n < first] if numeric else headers[:1]
    if numeric and above:
        if not _are_units(rows[above[-1]]):
            above = [n for n in above if not _is_padded(rows[n], used)] or above
        return _choose_header(above, rows, lines, delimiter)
    start = min(full, default=first)
    splits = [delimiter, " "] if numeric else [delimiter]  # "# x y" may head a numeric CSV
    if header := _commented_header(comments, start, splits, width):
        return header
    if above:
        return _with_units(above[0], rows, lines, delimiter)
    opening = [full[start][j] for j in numeric if full[start][j] not in MARKERS]
    if headers or not all(map(_is_value, opening)):
        n = headers[0] if headers else start
        raise ValueError(f"line {n} ({lines[n][:60]!r}) could be the header or a row. {_ADVICE}")
    if not (before := [n for n in rows if n < start and not _is_rule(lines[n])]):
        return Header([], 0)

    n = before[-1]
    if any(map(_is_value, rows[n])) and named:
        return Header([], 0)  # a ragged row, which the caller reports
    if named:
        return Header([], n)
    if len(rows[n]) == width - 1 and not any(map(_is_value, rows[n])):
        # R leaves its row names out of the header. It quotes them, or they count from 1.
        if all(lines[k].startswith('"') for k in (n, *full)):
            return Header(["", *rows[n]], n)
        if delimiter in " \t" and all(r[0] == str(k) for k, r in enumerate(full.values(), 1)):
            note = f"line {n} is one name short, so the first column is taken as R's row numbers."
            return Header(["", *rows[n]], n, note=note)
    raise ValueError(
        f"line {n} ({lines[n][:60]!r}) has {len(rows[n])} cells, but line {start} has {width}. "
        "Mend the line, put # before a title, or pass names=, delimiter= or decimal=."
    )


def _choose_header(found: list[int], rows: Rows, lines: Lines, delimiter: str) -> Header:
    # An empty line ends a title.
    block = [n for n in found if all(k in rows for k in range(n, found[-1]))]
    if len(found) > 1 and _are_units(rows[found[-1]]) and len(block) == 1:
        block = found[-2:]
    header = _with_units(block[-2:][0], rows, lines, delimiter)
    if header.end < found[-1]:
        raise ValueError(f"lines {block[-2]} and {block[-1]} could each be the header. {_ADVICE}")
    return header


def _with_units(n: int, rows: Rows, lines: Lines, delimiter: str) -> Header:
    """Return the header on line `n`, with the line of units and the rule that may follow it."""
    header = Header(rows[n], n)
    after = [k for k in rows if k > n][:2]
    ruled = [k for k in after if _is_rule(lines[k])]
    if after and after[0] not in ruled and len(row := rows[after[0]]) == len(rows[n]):
        vizier = bool(ruled) and delimiter != " " and not any(map(_is_value, row))
        # Above words, "g" or "K" is a value; above numbers, it is a unit.
        below = [rows[k] for k in rows if k > after[0] and len(rows[k]) == len(row)]
        over_numbers = all(
            any(_is_value(other[j]) for other in below) for j, cell in enumerate(row) if _bare(cell)
        )
        if vizier or (over_numbers and _are_units(row)):
            header.units, header.end = [_bare(cell) for cell in row], after.pop(0)
    if after and after[0] in ruled:
        header.end = after[0]
    return header


def _commented_header(comments: Lines, start: int, splits: list[str], width: int) -> Header | None:
    found: Rows = {}
    for n, line in _header_comments({k: c for k, c in comments.items() if k < start}).items():
        for names in (_comment_names(line, delimiter) for delimiter in splits):
            if len(names) == width and not any(map(_is_value, names)):
                found.setdefault(n, names)
    if not found:
        return None
    n = max(found)
    if upper := found.get(n - 1):
        if _are_units(found[n]):
            return Header(upper, n, [_bare(cell) for cell in found[n]])
        if any(a == b for a, b in zip(upper, found[n], strict=True)):
            return Header(upper, n)  # the second line restates the first, as in EAZY catalogues
    return Header(found[n], n)


def _header_comments(comments: Lines) -> Lines:
    """Return the comments where names are usually put: the first, and the last two."""
    worded = [n for n, line in comments.items() if re.search(r"[^\W_]", line)]
    return {n: comments[n] for n in worded[:1] + worded[-2:]}


def _comment_names(comment: str, delimiter: str) -> list[str]:
    line = comment.lstrip(" ").lstrip("#%")
    if delimiter != " ":
        return split(line, delimiter)
    if re.fullmatch(r"(\s*\[[^][]+\])+\s*", line):
        return re.findall(r"\[([^][]+)\]", line)
    names = split(line, " ")
    return [] if any(name.endswith((",", ":", "=")) for name in names) else names  # prose


def _is_value(cell: str) -> bool:
    return bool(_VALUE.fullmatch(cell) or NUMBER.fullmatch(cell))


def _is_padded(row: list[str], used: list[int]) -> bool:
    return not _is_value(row[0]) and not row[used[-1]]


def _is_rule(line: str) -> bool:
    return bool(_RULE.fullmatch(line)) and ("---" in line or "===" in line)


def _bare(cell: str) -> str:
    return "" if cell in MARKERS else re.sub(r"^[\[(](.*)[\])]$", r"\1", cell)


def _are_units(row: list[str]) -> bool:
    cells = [cell for cell in map(_bare, row) if cell not in MARKERS]
    return bool(cells) and not any(
        _is_value(cell) or isinstance(u.Unit(cell, parse_strict="silent"), u.UnrecognizedUnit)
        for cell in cells
    )
