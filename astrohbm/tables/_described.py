"""Text formats that describe their own columns: ECSV, IPAC, SExtractor and CDS/MRT."""

import fnmatch
import re
from pathlib import Path

from astropy.table import Table

from astrohbm.tables._binary import NOTES, parsing

MAX_COLUMNS = 10_000
HEAD = 1_000_000  # characters searched for a header
_DESCRIPTION = re.compile(r"^Byte-by-byte Description of file:(.*)\n", re.MULTILINE | re.IGNORECASE)


def read(text: str, file: Path) -> Table | None:
    """Read `text`, the content of `file`; return None if it is in none of these formats."""
    head = text[:HEAD]
    if kind := format_of(head):
        return _read_headed(text.lstrip("\n"), kind)
    if found := _readme_description(file, head):
        description, listed = found
        table = _read_cds(description + text)
        if listed and len(table) < listed:
            table.meta[NOTES] = [f"it has {len(table):,} of the {listed:,} rows in its ReadMe."]
        return table
    if not _DESCRIPTION.search(head):
        return None
    if file.name.lower().startswith("readme"):
        raise ValueError("it describes tables. Pass a data file from the same folder.")
    return _read_cds(text)


def format_of(head: str) -> str | None:
    """Name the format, other than CDS, that a file starting with `head` is in."""
    if re.match(r"\s*# %ECSV", head):
        return "ECSV"
    # Unlike other tables with bars, IPAC has them in the header alone.
    if re.match(r"(?:\\.*\n| *\n)*+(?:\|.*\| *\n){1,4}+(?:\s*\Z|\n* [^|\n]*(?:\n|\Z))", head):
        return "IPAC"
    if re.match(r"# +1 [A-Z][A-Z_0-9]+ .*\n# +\d+ [A-Z][A-Z_0-9]+ ", head):
        return "SExtractor"
    return None


def _read_headed(text: str, kind: str) -> Table:
    # SExtractor numbers its columns, and astropy makes up those between.
    if kind == "SExtractor" and re.search(r"^# *\d{5}", text[:HEAD], re.MULTILINE):
        raise ValueError(f"it has more than {MAX_COLUMNS:,} columns.")
    lines = text.split("\n")
    with parsing(kind):
        table = Table.read(lines, format=f"ascii.{kind.lower()}", guess=False)
    if kind == "IPAC":
        bars = next(line for line in lines if line.startswith("|"))
        rows = [line for line in lines if line.strip() and line[0] not in "|\\"]
        _refuse_overflow(rows, [k for k, mark in enumerate(bars) if mark == "|"], "its header.")
    return table


def _readme_description(file: Path, head: str) -> tuple[str, int] | None:
    """Return the part of a neighbouring CDS ReadMe that describes `file`, and its rows or 0."""
    readmes = [file.with_name(name) for name in ("ReadMe", "ReadMe.txt", "README", "readme")]
    readme = next((path for path in readmes if path.is_file()), None)
    if readme is None or head.startswith("#") or _DESCRIPTION.search(head):
        return None
    with readme.open(encoding="utf-8-sig", errors="replace") as stream:
        text = stream.read(HEAD)
    name = file.name.lower().removesuffix(".gz")
    for found in _DESCRIPTION.finditer(text):
        patterns = found[1].lower().replace(",", " ").split()
        if any(fnmatch.fnmatchcase(name, p.removesuffix(".gz")) for p in patterns):
            rules = list(re.finditer(r"^[-=]{10,} *$", text[found.end() :], re.MULTILINE))
            if len(rules) < 3:
                raise ValueError(f"its description in {readme} is incomplete.")
            listed = re.search(rf"(?im)^{re.escape(name)}(?:\.gz)? +\d+ +(\d+) ", text)
            description = text[found.start() : found.end() + rules[2].end()] + "\n"
            return description, int(listed[1]) if listed else 0
    return None


def _read_cds(text: str) -> Table:
    lines = [line for line in text.split("\n") if line.strip()]
    with parsing("CDS/MRT"):
        table = Table.read(lines, format="ascii.cds", guess=False)
    found = re.findall(r"^ *(\d+)(?: *- *(\d+))? +[AIFE]\d", text[:HEAD], re.MULTILINE)
    spans = [range(int(first) - 1, int(last or first)) for first, last in found]
    beside = {k for span in spans for k in (span.start - 1, span.stop) if k >= 0}
    _refuse_overflow(
        lines[len(lines) - len(table) :],
        sorted(k for k in beside if not any(k in span for span in spans)),
        "its byte-by-byte description. Pass delimiter= and names= to ignore that.",
    )
    return table


def _refuse_overflow(rows: list[str], edges: list[int], source: str) -> None:
    """astropy cuts at the stated bytes, even through the middle of a number."""
    for row, line in enumerate(rows, 1):
        for k in edges:
            if k < len(line) and line[k] in "0123456789.-":
                raise ValueError(
                    f"row {row} has {line[k]!r} at byte {k + 1}, outside the columns of {source}"
                )
