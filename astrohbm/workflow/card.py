"""A fit on one screen, as text or as HTML for notebooks."""

from collections.abc import Sequence
from html import escape
from typing import TYPE_CHECKING

import numpy as np

from ..tables import unknown
from . import report

if TYPE_CHECKING:
    from .result import Fit

MAX_ROWS = 30


def rounded(values: list[float], error: float) -> list[str]:
    """Format `values` to the second significant digit of `error`."""
    largest = max(map(abs, values))
    if not (0 < error < np.inf and np.isfinite(largest)):
        return [f"{value:.6g}" for value in values]
    last = int(np.floor(np.log10(error))) - 1
    if -7 < last < 4:
        return [f"{round(value, -last):z.{max(0, -last)}f}" for value in values]
    powers = [int(np.floor(np.log10(abs(value)))) if value else last for value in values]
    return [
        f"{v:.{np.clip(power - last, 1, 15)}e}" for v, power in zip(values, powers, strict=True)
    ]


def named_labels(fit: "Fit") -> list[str]:
    """Return the scalar parameters' labels, with names in place of indices where there are any."""
    names = {
        f"{name}[{i}]": f"{name}[{entry}]"
        for name, entries in fit.account.index_names.items()
        for i, entry in enumerate(entries)
    }
    return [names.get(label, label) for label in fit.run.diagnostics.labels]


def numbered_labels(fit: "Fit") -> list[str]:
    """Return the labels by index, except where the names are numbers, which indices would mimic."""
    numbers = {k for k, names in fit.account.index_names.items() if any(map(str.isdigit, names))}
    labels = zip(fit.run.diagnostics.labels, named_labels(fit), strict=True)
    return [named if label.partition("[")[0] in numbers else label for label, named in labels]


def positions(fit: "Fit", names: Sequence[str] | None) -> list[int]:
    """Return the places among the scalar parameters of `names`: parameters, or single entries."""
    labels = list(zip(numbered_labels(fit), named_labels(fit), strict=True))
    if names is None:
        return list(range(len(labels)))
    found = []
    for name in [names] if isinstance(names, str) else names:
        matches = [i for i, own in enumerate(labels) if name in (*own, own[0].partition("[")[0])]
        if not matches:
            raise ValueError(unknown("parameter", name, fit.keys()))
        found += matches
    return found


def text(fit: "Fit", prob: float) -> str:
    heading = [f"{fit.account.title}: {_verdict(fit)}", _method(fit)]
    return report.text(heading, _table(fit, prob), dict(_sections(fit)))


def html(fit: "Fit", prob: float) -> str:
    colour = "#c62828" if not fit.converged else "#b26a00" if fit.warnings else "#2e7d32"
    header, *rows = _table(fit, prob)

    def row(cells: list[str], tag: str) -> str:
        aligns = ["left"] + ["right"] * (len(cells) - 1)
        styled = (
            f'<{tag} style="text-align:{align};padding:2px 8px">{_literal(cell)}</{tag}>'
            for cell, align in zip(cells, aligns, strict=True)
        )
        return f"<tr>{''.join(styled)}</tr>"

    sections = (
        f"<details{' open' * (heading != 'Priors')}><summary><b>{heading}</b></summary><ul>"
        f"{''.join(f'<li>{_literal(item)}</li>' for item in items)}</ul></details>"
        for heading, items in _sections(fit)
    )
    return (
        f'<div class="tex2jax_ignore mathjax_ignore" style="border-left:4px solid {colour};'
        f'padding-left:12px"><b>{_literal(fit.account.title)}</b> <span style="background:{colour};'
        f'color:white;padding:1px 8px;border-radius:4px">{_verdict(fit)}</span>'
        f'<div style="opacity:0.75;margin:4px 0">{_literal(_method(fit))}</div>'
        f"<table><thead>{row(header, 'th')}</thead>"
        f"<tbody>{''.join(row(cells, 'td') for cells in rows)}</tbody></table>"
        f"{''.join(sections)}</div>"
    )


def _literal(words: str) -> str:
    """Escape HTML, and isolate dollar signs so that MathJax pairs none of them."""
    return escape(words).replace("$", "<span>$</span>")


def _verdict(fit: "Fit") -> str:
    if not fit.converged:
        return "APPROXIMATE, NOT CONVERGED" if fit.approximate else "NOT CONVERGED"
    count, verdict = len(fit.warnings), "approximate, converged" if fit.approximate else "converged"
    return f"{verdict}, with {report.counted(count, 'warning')}" if count else verdict


def _method(fit: "Fit") -> str:
    cost = f"in {fit.seconds:.2f} s, seed {fit.seed}"
    if fit.is_point:
        return f"MAP {cost}; Pareto k {fit.pareto_k:z.2f} for a Gaussian at the mode"
    if fit.run.count == 1:
        return "Every parameter is fixed."
    quality = f"; Pareto k {fit.pareto_k:z.2f}" if fit.approximate else ""
    return f"{fit.run.count:,} draws by {fit.method} {cost}{quality}"


def _table(fit: "Fit", prob: float) -> list[list[str]]:
    labels, stats = fit.statistics(prob)
    units = fit.account.units
    rows = [["", "median", f"{prob:.1%} interval", "ESS", "R-hat", "unit" * bool(units)]]
    for i, label in enumerate(named_labels(fit)[:MAX_ROWS]):
        low, high = stats["lo"][i], stats["hi"][i]
        varies = np.isfinite(stats["ess_bulk"][i])
        median, *ends = rounded([stats["median"][i], low, high], (high - low) / 2 * varies)
        # Rounded down, so that neither figure seems to be on the other side of its limit.
        ess, r_hat = np.floor(stats["ess_bulk"][i]), np.floor(1000 * stats["r_hat"][i]) / 1000
        cells = [" to ".join(ends), f"{ess:.0f}", f"{r_hat:.3f}"]
        unit = units.get(labels[i].partition("[")[0], "")
        rows.append(
            [
                label,
                median,
                *(cells if varies else ["fixed" if np.isfinite(stats["mean"][i]) else "", "", ""]),
                unit,
            ]
        )
    if len(labels) > MAX_ROWS:
        rows.append([f"{len(labels) - MAX_ROWS:,} more in summary()", *[""] * 5])
    if fit.is_point:
        rows[0][1] = "peak"
        return [[name, value, unit] for name, value, *_, unit in rows]
    return rows


def _sections(fit: "Fit") -> list[tuple[str, list[str]]]:
    account = fit.account
    sections = {
        "Why it has not converged": fit.problems,
        "Warnings": account.warnings,
        "Notes": account.notes,
        "Priors": [f"{name}: {prior}" for name, prior in account.priors.items()][:MAX_ROWS],
    }
    return [(heading, items) for heading, items in sections.items() if items]
