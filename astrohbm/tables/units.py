"""Units of columns. None stands for a column without one, which is taken as it comes."""

from typing import Any

import numpy as np


def convert(array: Any, unit: Any, to: Any, label: str, difference: bool) -> Any:
    """Return `array` in the unit `to`. A `difference`, such as an error, has no zero point."""
    if unit is None or unit == to:
        return array
    if to is None:
        if str(unit) == "%":
            raise ValueError(f"Column {label!r} is in percent; give it in its value's units.")
        return array
    try:
        if difference:
            return array * _of_differences(unit).to(_of_differences(to))
        return np.asarray(unit.to(to, array))
    except (TypeError, ValueError):
        raise ValueError(
            f"Column {label!r} is in {str(unit)!r}, which cannot be converted to {str(to)!r}."
        ) from None


def pure_number(array: Any, unit: Any, label: str) -> Any:
    """Return a ratio or a number of counts, with any scale in its unit applied."""
    if unit is None or str(unit).lower() in ("ct", "cts", "count", "counts", "ph", "electron"):
        return array
    try:
        return array * unit.to("")
    except (TypeError, ValueError):
        raise ValueError(
            f"Column {label!r} is in {str(unit)!r}, but must be a pure number or counts. "
            "Multiply a rate by its exposure."
        ) from None


def plain_covariance(cov: Any, units: list[Any]) -> Any:
    """Return a covariance without its unit, given those of the values that it describes."""
    if getattr(cov, "unit", None) is None:
        return cov
    if units[0] is None or any(unit != units[0] for unit in units):
        raise ValueError("Give cov as plain numbers, in the units of the values' products.")
    return convert(np.asarray(cov), cov.unit, _of_differences(units[0]) ** 2, "cov", True)


def quotient(top: Any, bottom: Any) -> Any:
    """Return the unit of a ratio of differences, or None if astropy cannot form it."""
    top, bottom = _of_differences(top), _of_differences(bottom)
    try:
        return top if bottom is None else bottom**-1 if top is None else top / bottom
    except ValueError:  # astropy does no arithmetic with a unit that it does not know
        return None


def _of_differences(unit: Any) -> Any:
    """A difference of logarithms, such as mag(AB) or dex(solMass), is in plain mag or dex."""
    return getattr(unit, "function_unit", unit)
