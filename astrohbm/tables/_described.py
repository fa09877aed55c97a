"""Text formats that describe their own columns: ECSV, IPAC, SExtractor and CDS/MRT."""

import fnmatch
import re
from pathlib import Path

from astropy.table import Table

from astrohbm.tables._binary import parsing

HEAD = 1_000_000  # characters searched for a header
_DESCRIPTION = re.compile(r"^Byte-by-byte Description of file:(.*)\n", re.MULTILINE | re.IGNORECASE)


def read(text: str, file: Path) -> Table | None:
    """Read `text`, the content of `file`; return None if it is in none of these formats."""
    head = text[:HEAD]
    if kind := format_of(head):
        with parsing(kind):
            lines = text.lstrip("\n").split("\n")
            return Table.read(lines, format=f"ascii.{kind.lower()}", guess=False)
    if description := _readme_description(file, head):
        return _read_cds(description + text)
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


def _readme_description(file: Path, head: str) -> str | None:
    """Return the part of a neighbouring CDS ReadMe that describes `file`."""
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
            return text[found.start() : found.end() + rules[2].end()] + "\n"
    return None


def _read_cds(text: str) -> Table:
    lines = [line for line in text.split("\n") if line.strip()]
    with parsing("CDS/MRT"):
        table = Table.read(lines, format="ascii.cds", guess=False)
    # astropy cuts at the stated bytes, even through the middle of a number.
    spans = re.findall(r"^ *(\d+)(?: *- *(\d+))? +[AIFE]\d", text[:HEAD], re.MULTILINE)
    described = {k for first, last in spans for k in range(int(first) - 1, int(last or first))}
    edges = [k for k in {k + step for k in described for step in (-1, 1)} - described if k >= 0]
    for row, line in enumerate(lines[len(lines) - len(table) :], 1):
        for k in edges:
            if k < len(line) and line[k] in "0123456789.-":
                raise ValueError(
                    f"row {row} has {line[k]!r} at byte {k + 1}, outside the columns of its "
                    "byte-by-byte description. Pass delimiter= and names= to ignore that."
                )
    return table
