"""A threshold on a likelihood catalog: its columns, and the chance of passing it."""

from typing import Any

import jax
import numpy as np

from ...selection import Threshold
from ...tables import Columns
from ..integrals.counted import Counted
from ..integrals.measurements import LN10, Known, Measurement, Noisy
from ..integrals.rows import Measured
from .detectability import Detectability
from .parts import Parts

FIELDS = ("limit", "err", "softness")


def read(
    columns: Columns, threshold: Threshold, parts: Parts, labels: list[str], units: list[Any]
) -> None:
    """Add a threshold's `FIELDS` to `columns`, and refuse rows that it would have excluded."""
    dimension = _dimension(threshold, len(units))
    axes = parts.axes(dimension)
    if any(isinstance(axis, Noisy) and not axis.bounded for axis in axes):
        raise ValueError("A catalog with limits holds non-detections, so it takes no threshold.")
    counted, log = _scale(axes)
    measured = parts.join([getattr(axis, "value", np.nan) for axis in axes]) if axes else np.nan
    columns.add("value", measured, blanks=True)
    columns.labels["value"] = ["counts" if counted else labels[dimension]]
    columns.units["value"] = [None if counted else units[dimension]]
    columns.add("limit", threshold.limit, like="value")
    for name in FIELDS[1:]:
        columns.add(
            name, getattr(threshold, name), like=None if log else "value", kind="difference"
        )
        if name in columns:
            columns.require(name, ~(columns[name] < 0), "must not be negative")
    value, limit = columns["value"], columns["limit"]
    if log:
        columns.require("limit", limit > 0, "must be a positive value, not its logarithm")
    with np.errstate(all="ignore"):
        margin = np.log10(value / limit) if log else value - limit
    threshold.require_passed(columns, "value", margin, columns["softness"])


def detectability(
    threshold: Threshold, catalog: Any, parts: Parts, dimensions: int
) -> Detectability:
    """Return the integral for a threshold whose fields have been `read`."""
    dimension = _dimension(threshold, dimensions)
    axes, tail = parts.axes(dimension), 1 if threshold.keep == "above" else -1
    (counted, log), limit, softness = _scale(axes), threshold.limit, threshold.softness
    generative, foreign = True, False
    if counted:
        if threshold.err is not None or np.any(softness) or axes[0].off is not None:
            raise ValueError("A threshold on counts takes no err or softness, and no off_counts.")
        design = (
            parts.join([getattr(a, name) for a in axes]) for name in ("exposure", "background")
        )
        cut: Any = Counted(tail * np.ceil(tail * limit), *design, tail=tail)  # type: ignore[misc]
    else:
        own: Any = np.nan
        if axes and all(isinstance(axis, Known | Noisy) for axis in axes):
            value, own = (column[:, dimension] for column in catalog.estimates())
            own = own / value / LN10 if log else own
        if threshold.err is None and not np.ptp(own) <= 1e-9 * np.max(own):
            raise ValueError(
                "Threshold needs err, the error of the measurement that it cuts. Give each "
                "object's if depths differ, or the error at the limit if errors grow with value."
            )
        err = np.max(own) if threshold.err is None else threshold.err
        cut = Noisy(limit, np.hypot(err, softness), log, tail=tail)
        generative = bool(np.allclose(own, err, 1e-6, 0))
        foreign = bool(np.max(err) < 0.8 * np.min(own) or np.min(err) > 1.25 * np.max(own))

    cut = jax.tree.map(lambda a: np.ravel(a)[:1] if np.ptp(a) == 0 else a, cut)
    count = max(map(len, jax.tree.leaves(cut)))
    if count > 1 and dimensions > 1:
        raise ValueError(
            "Per-object depths are for one dimension. Give each field as its own survey, or use an "
            "Efficiency, or a LuminosityFunction with apparent=True."
        )
    found = Detectability(
        Measured(count, [cut if i == dimension else Measurement() for i in range(dimensions)])
    )
    found.dimension, found.generative, found.foreign = dimension, generative, foreign
    found.soft = Noisy(limit, softness, log, tail=tail) if np.any(softness) else None
    return found


def _dimension(threshold: Threshold, dimensions: int) -> int:
    dimension = 0 if threshold.dimension is None and dimensions == 1 else threshold.dimension
    if dimension not in range(-dimensions, dimensions):
        raise ValueError(
            f"Say which value the threshold cuts, with dimension= from 0 to {dimensions - 1}."
        )
    return dimension % dimensions  # type: ignore[operator]


def _scale(axes: list[Any]) -> tuple[bool, bool]:
    """Return whether the values that are cut are counts, and whether their errors are in dex."""
    scales = {(isinstance(a, Counted), getattr(a, "log", False)) for a in axes}
    if (True, False) not in scales:  # exact values suit either
        scales = {(False, a.log) for a in axes if isinstance(a, Noisy)} or {(False, False)}
    if len(scales) > 1:
        raise ValueError(
            "One threshold cannot cut values of different scales; use a survey for each."
        )
    return scales.pop()
