"""Simulated objects that a search recovered."""

import numbers
from typing import Any

import numpy as np

from ..tables import Columns
from ..tables.densities import density_at


class Injections:
    """Estimates the detected share of any population, by reweighting simulated detections.

    Parameters
    ----------
    found : array, shape (injection,) or (injection, dimension), or column names
        True values of the injections that were detected.
    draw_density : array, column name, distribution or function
        The normalised density from which all injections were drawn, at each found one. The
        draws must reach wherever the population has detectable objects.
    n_generated : int
        How many were drawn, found or not.
    data, missing
        As for catalogs.
    """

    def __init__(
        self,
        found: Any,
        draw_density: Any,
        n_generated: int,
        *,
        data: Any = None,
        missing: str | None = None,
    ) -> None:
        self.columns = columns = Columns(data, missing)
        columns.add("found", found, ndim=2)
        columns.add("draw_density", density_at(draw_density, columns["found"]))
        columns.require("draw_density", columns["draw_density"] > 0, "must be positive")
        count = columns.length
        columns.finish()
        valid = isinstance(n_generated, numbers.Real) and count <= n_generated < np.inf
        if not valid:
            raise ValueError(
                f"n_generated counts the missed injections too, so it must be at least {count:,}; "
                f"got {n_generated!r}."
            )
        self.n_generated = float(n_generated)

    def arguments(self) -> dict[str, Any]:
        return {**self.columns.arrays, "n_generated": self.n_generated}
