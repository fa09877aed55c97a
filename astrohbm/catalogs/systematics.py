"""Errors that objects share, as templates that a few standard-normal shifts multiply.

Given the shifts the objects are independent, so classes can still be summed object by object.
"""

from typing import Any

import numpy as np

from ..tables import Columns
from ..tables.covariance import symmetric

MAX_SHIFTS = 300
NEGLIGIBLE = 0.01  # a mode's variance, in units of the independent errors along it


def add_systematics(columns: Columns, systematics: Any, like: str, width: int = 1) -> Any:
    """Read templates as a column; or return a covariance, which is cut once the rows are known.

    `width` is the number of measurements per object.
    """
    count, named = max(columns.length, 1), isinstance(systematics, str | list | tuple)
    named = named and any(isinstance(entry, str) for entry in systematics)
    if not named and np.shape(systematics) in ((count, count), (width * count, width * count)):
        return systematics
    if not named and width > 1 and np.shape(systematics) == (count, width):
        raise ValueError(
            f"systematics of shape {(count, width)} is ambiguous. Give {(count, width, 1)} for one "
            f"template of every measurement, or {(count, 1, width)} for {width} of {like}."
        )
    if named or np.ndim(systematics) < 3:
        columns.units["systematics"] = []
        columns.add("systematics", systematics, ndim=2)
        units = {unit for unit in columns.units["systematics"] if unit}
        if (own := columns.units[like][0]) and units - {getattr(own, "function_unit", own)}:
            raise ValueError(f"systematics must be in the units of {like}, {str(own)!r}.")
    else:
        columns.add("systematics", systematics, ndim=3)
    shape: Any = columns["systematics"].shape if systematics is not None else ()
    if len(shape) == 3 and shape[1] not in (1, width):
        raise ValueError(f"systematics has shape {shape}; it needs (object, {width}, shift).")
    if len(shape) > 1 and shape[-1] > MAX_SHIFTS:
        raise ValueError(f"systematics has {shape[-1]} templates; the limit is {MAX_SHIFTS}.")
    return None


def kept_covariance(columns: Columns, cov: Any) -> np.ndarray:
    """Return the part of a systematic covariance that belongs to the rows that were kept."""
    width = len(cov) // (columns.length + len(columns.dropped))
    kept = (columns.rows[:, None] * width + np.arange(width)).ravel()
    return symmetric(cov, kept, len(cov), "systematics")


def templates(columns: Columns, cov: Any, independent: np.ndarray) -> np.ndarray | None:
    """Return any templates as (measurement, object, shift), from the column or a covariance.

    `independent`, (object, width, width), is no more than each object's own covariance. Modes
    are left out if together they cannot add `NEGLIGIBLE` to any linear estimate's variance.
    """
    if cov is not None:
        cov, count = kept_covariance(columns, cov), columns.length
        width = len(cov) // count
        if width < independent.shape[1]:  # what is left of the first, given the others
            independent = 1 / np.linalg.inv(independent)[:, :1, :1]
        root = np.linalg.cholesky(independent)
        white, blocks = np.linalg.inv(root), cov.reshape(count, width, count, width)
        blocks = np.einsum("iab,ibjc,jdc->iajd", white, blocks, white, optimize=True)
        spectrum, modes = np.linalg.eigh(blocks.reshape(cov.shape))
        if spectrum[0] < -NEGLIGIBLE:
            raise ValueError("systematics must be positive semi-definite, if it is a covariance.")
        size = max(1, int(np.sum(spectrum > NEGLIGIBLE)))
        if size > MAX_SHIFTS:
            raise ValueError(
                f"systematics has {size:,} modes that matter; the limit is {MAX_SHIFTS}. It should "
                "not hold the statistical errors, or others that are independent between objects."
            )
        modes = (modes[:, -size:] * np.sqrt(np.maximum(spectrum[-size:], 0)))[:, ::-1]
        columns.arrays["systematics"] = root @ modes.reshape(count, width, size)
        columns.notes.append(
            f"The systematic covariance enters as {size} shift{'s' * (size > 1)}. Its other modes "
            f"would add under {NEGLIGIBLE:.0%} to any variance."
        )
    if "systematics" not in columns:
        return None
    given = columns.full("systematics")
    # Always three axes, so that saved templates are never read back as a covariance.
    given = given if given.ndim == 3 else given.reshape(len(given), 1, -1)
    columns.arrays["systematics"] = given
    return np.ascontiguousarray(given.transpose(1, 0, 2))


def moves(templates: Any, shifts: Any, width: int = 1) -> list[Any]:
    """Return how far the shifts move each of the `width` measurements."""
    if (templates is None) != (shifts is None):
        raise ValueError("Give shifts= exactly when the catalog has systematics as templates.")
    found = [] if templates is None else list(templates @ shifts)
    return found + [0.0] * (width - len(found))
