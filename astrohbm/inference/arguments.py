"""A plain program's arguments and observations, as arrays that JAX accepts."""

import itertools
from typing import Any

import numpy as np
from numpyro.primitives import Messenger

from ..tables.values import list_rows, unmask


def prepare(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Copy every numeric column among the arguments, without its unit."""
    units: dict[str, Any] = {}

    def visit(value: Any, label: str) -> Any:
        if type(value) is dict:
            return {key: visit(item, f"{label}[{key!r}]") for key, item in value.items()}
        if type(value) is list and _is_column(value):
            value = np.array(value)
        if type(value) in (list, tuple):
            return type(value)(visit(item, f"{label}[{i}]") for i, item in enumerate(value))
        if hasattr(value, "dtype") and getattr(value, "unit", None) is not None:
            units[label] = value.unit
        return plain(value, label)

    args = tuple(visit(value, f"Argument {i + 1}") for i, value in enumerate(args))
    kwargs = {key: visit(value, f"Argument {key!r}") for key, value in kwargs.items()}
    for (first, unit), (second, other) in itertools.combinations(units.items(), 2):
        if unit != other and unit.is_equivalent(other):
            raise ValueError(
                f"{first} is in {unit} and {second} in {other}, but a NumPyro program sees only "
                "numbers. Convert them to one unit, or pass their .value."
            )
    return args, kwargs


def plain(value: Any, label: str) -> Any:
    """Copy a numeric column to a native array. Anything else passes unchanged."""
    if not hasattr(value, "dtype") or not (getattr(value, "ndim", 0) or hasattr(value, "unit")):
        return value
    array, mask = unmask(value, label)
    if array.dtype.kind not in "biuf":
        return value
    if mask.any() and not hasattr(value, "isna"):  # pandas marks with NaN, which stays visible
        rows = list_rows(np.unique(np.nonzero(np.atleast_1d(mask))[0]))
        raise ValueError(f"{label} is masked in {rows}. Leave those rows out, or fill them.")
    return array.astype(float if array.dtype.kind == "f" else array.dtype.newbyteorder("="))


class PlainObservations(Messenger):
    """Converts table columns that a program reads for itself and passes as `obs=`."""

    def process_message(self, msg: dict[str, Any]) -> None:
        value: Any = msg.get("value")
        if msg["type"] == "sample" and (isinstance(value, np.ndarray) or hasattr(value, "isna")):
            native = type(value) is np.ndarray and value.dtype.isnative
            msg["value"] = value if native else plain(value, f"Site {msg['name']!r}")


def _is_column(items: list[Any]) -> bool:
    """Whether a list is data. One of integers alone may be sizes, which must stay static."""
    kinds = set(map(type, items))
    return bool(kinds - {int}) and kinds <= {int, float, np.float64}
