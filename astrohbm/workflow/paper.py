"""A fit's summary in the forms that go into a paper."""

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from . import card

if TYPE_CHECKING:
    from astropy.table import Table

    from .result import Fit

SOFTWARE = "Phan, Pradhan & Jankowiak 2019 (arXiv:1912.11554), for NumPyro"
SPECIAL = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "−": "$-$",
}
GREEK = """alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu mu nu xi pi rho sigma
tau upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"""
SPECIAL |= {  # pdfLaTeX stops at these letters
    letter: f"$\\{name}$"
    for letter, name in zip("αβγδεζηθικλμµνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ", GREEK.split(), strict=True)
}


def table(fit: "Fit", names: Sequence[str] | None, prob: float, interval: str) -> "Table":
    from astropy.table import Table

    summary = fit.summary(prob, interval=interval)
    shown, sites = card.named_labels(fit), [label.partition("[")[0] for label in summary.index]
    columns = {"parameter": shown, "unit": [fit.units.get(site, "") for site in sites]}
    found = Table(columns | {name: column.to_numpy() for name, column in summary.items()})
    found.meta.update(prob=prob, interval=interval, converged=fit.converged, seed=fit.seed)
    return found[card.positions(fit, names)]


def latex(fit: "Fit", names: Any, prob: float, interval: str) -> str:
    symbols = names if isinstance(names, Mapping) else {}
    rows = table(fit, names, prob, interval)
    has_units = any(rows["unit"])
    kind = "HDI" if interval == "hdi" else "interval"
    value = "Mode" if fit.is_point else f"Median, {100 * prob:.4g}\\% {kind}"
    lines = [["Parameter", value, "Unit"]]
    for row, numbered in zip(
        rows, np.take(card.numbered_labels(fit), card.positions(fit, names)), strict=True
    ):
        site, bracket, entry = row["parameter"].partition("[")
        label = symbols.get(site, _escaped(site)) + _escaped(bracket + entry)
        label = symbols.get(row["parameter"], symbols.get(numbered, label))
        guard = "{}" * label.lstrip().startswith(("[", "*"))  # or the line break above takes it
        lines.append([guard + label, _estimate(row), _unit(row["unit"])])
    body = [" & ".join(cells[: 2 + has_units]) + r" \\" for cells in lines]
    if not fit.converged and not fit.is_point:
        body.append(rf"\multicolumn{{{2 + has_units}}}{{l}}{{\textbf{{Not converged}}}} \\")
    spacing = r"{\renewcommand{\arraystretch}{1.4}%"  # or stacked errors touch the next row's
    opening = rf"\begin{{tabular}}{{lc{'l' * has_units}}}"
    return "\n".join(
        [spacing, opening, r"\hline", body[0], r"\hline", *body[1:], r"\hline", r"\end{tabular}}"]
    )


def _estimate(row: Any) -> str:
    """Round to the second digit of the smaller error, with any power of ten taken outside."""
    median = row["median"]
    errors = row["hi"] - median, median - row["lo"]
    if not np.isfinite(median):
        return "--"
    if not np.isfinite(row["ess_bulk"]) or not max(errors) > 0:
        digits, _, exponent = f"{median:.6g}".partition("e")
        return f"${digits}" + (rf" \times 10^{{{int(exponent)}}}$" if exponent else "$")
    # A posterior piled against a bound has one tiny error, which should not set the digits.
    error, size = max(min(errors), max(errors) / 30), max(abs(median), *errors)
    power = 0 if 1e-3 <= size < 1e5 else int(np.floor(np.log10(size)))
    last = int(np.floor(np.log10(error))) - 1 - power
    value, up, down = (
        f"{round(v / 10.0**power, -last):z.{max(0, -last)}f}" for v in (median, *errors)
    )
    if not power:
        return rf"${value} \pm {up}$" if up == down else f"${value}^{{+{up}}}_{{-{down}}}$"
    body = rf"({value} \pm {up})" if up == down else f"{value}^{{+{up}}}_{{-{down}}}"
    return rf"${body} \times 10^{{{power}}}$"


def _unit(text: str) -> str:
    from astropy.units import Unit, UnrecognizedUnit

    unit = Unit(text, parse_strict="silent")
    if not text or isinstance(unit, UnrecognizedUnit):
        return _escaped(text)
    return unit.to_string("latex_inline")


def _escaped(text: str) -> str:
    return re.sub(r"\s+", " ", text).translate(str.maketrans(SPECIAL))
