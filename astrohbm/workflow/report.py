"""The text form that checks, calibrations and comparisons share."""

import textwrap
from collections.abc import Mapping, Sequence


def text(
    heading: Sequence[str], rows: Sequence[Sequence[str]], sections: Mapping[str, Sequence[str]]
) -> str:
    """Lay out heading lines, a table whose first row is its header, and titled lists."""
    lines = [textwrap.fill(line, 100) for line in heading] + [""] * bool(rows)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *cells in rows:
        padded = (cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=True))
        lines.append("  ".join([name.ljust(widths[0]), *padded]).rstrip())
    for title, items in sections.items():
        lines += ["", title] * bool(items)
        lines += [
            textwrap.fill(i, 100, initial_indent="  ", subsequent_indent="    ") for i in items
        ]
    return "\n".join(lines)


def p_value(p: float) -> str:
    """Stop at the smallest value that the tests' approximations can support."""
    return "p < 1e-6" if p < 1e-6 else f"p = {p:.1g}" if p < 0.1 else f"p = {p:.2f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
