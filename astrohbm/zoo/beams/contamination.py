"""The contaminants' parameters, which every model with class probabilities shares."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..._tree import Tree
from ...catalogs.classes import Contaminant, Recalibration
from ...tables import list_rows
from ...workflow import Prior
from ...workflow.model import Parameter

TRENDS = ("contaminant_slope", "contaminant_curvature")
OUTLIER = 5.0  # robust sd
CERTAIN = 0.9999


class Contamination(Tree):
    """Default priors for the contaminants of a catalog, and their values at one draw.

    The offset is a polynomial of degree `offset_degree` in x − `pivot`. By default the scatter is
    above the main class's, so that the two cannot change places.
    """

    traced = ("pivot",)
    static = ("count", "degree", "recalibrate")

    def __init__(self, catalog: Any, x: np.ndarray, offset_degree: int, recalibrate: bool) -> None:
        if offset_degree not in (0, 1, 2):
            raise ValueError(f"offset_degree must be 0, 1 or 2; got {offset_degree!r}.")
        self.count, self.degree = len(catalog.log_prior) - 1, int(offset_degree)
        self.recalibrate = flag("recalibrate", recalibrate)
        if not self.count and (self.degree or self.recalibrate):
            raise ValueError("offset_degree= and recalibrate= describe contaminants; give prob=.")
        self.pivot = np.asarray(x.mean())

    def parameters(
        self, y_scale: float, x_scale: float, scatter: bool, **kind: Any
    ) -> dict[str, Parameter]:
        """Return the defaults. `scatter` says if the main class has one; `kind` is for `Prior`."""
        if not self.count:
            return {}
        shape = (self.count,) * (self.count > 1)
        found = {
            name: Parameter(Prior("Normal", 0, y_scale / x_scale**power, **kind), shape)
            for power, name in enumerate(["contaminant_offset", *TRENDS[: self.degree]])
        }
        spread = Prior("HalfNormal", y_scale, above="scatter" if scatter else None, **kind)
        found["contaminant_scatter"] = Parameter(spread, shape, low=0)
        if self.recalibrate:
            shift = Prior("Normal", 0, 1.5, nuisance=True, absolute=True)
            slope = Prior("LogNormal", 0, 0.7, nuisance=True, absolute=True)
            found |= {"prob_shift": Parameter(shift, shape), "prob_slope": Parameter(slope, low=0)}
        return found

    def guesses(
        self, log_prior: np.ndarray, residual: np.ndarray, scatter: float
    ) -> dict[str, Any]:
        """Return starting values, from the residuals about a first fit of the main class."""
        if not self.count:
            return {}
        weight = np.exp(2 * log_prior[1:]) + 1e-6
        weight /= weight.sum(axis=1, keepdims=True)
        offset = weight @ residual
        spread = np.sqrt((weight * (residual - offset[:, None]) ** 2).sum(axis=1) + 2 * scatter**2)
        return {"contaminant_offset": np.squeeze(offset), "contaminant_scatter": np.squeeze(spread)}

    def at(self, values: Mapping[str, Any], x: Any) -> dict[str, Any]:
        """Return the arguments that a catalog's `marginal` takes about classes."""

        def entry(name: str, k: int) -> Any:
            return values[name][k] if self.count > 1 else values[name]

        contaminants = []
        for k in range(self.count):
            offset = entry("contaminant_offset", k)
            for power, name in enumerate(TRENDS[: self.degree], 1):
                offset = offset + entry(name, k) * (x - self.pivot) ** power
            contaminants.append(Contaminant(offset, entry("contaminant_scatter", k)))
        recalibration = None
        if self.recalibrate:
            recalibration = Recalibration(values["prob_shift"], values["prob_slope"])
        return {"contaminants": contaminants, "recalibration": recalibration}

    def notes(self, x_name: str) -> tuple[str, ...]:
        return (f"contaminant_offset applies at {x_name} = {self.pivot:.4g}.",) * bool(self.degree)

    def index_names(self) -> dict[str, list[str]]:
        """Number the contaminants by their column of `prob`."""
        numbered = ["contaminant_offset", *TRENDS, "contaminant_scatter", "prob_shift"]
        return {n: [str(k + 1) for k in range(self.count)] for n in numbered if self.count > 1}

    def arguments(self) -> dict[str, Any]:
        return {"offset_degree": self.degree, "recalibrate": self.recalibrate}


def shift_parameters(catalog: Any) -> dict[str, Parameter]:
    """Return the size of each systematic, in units of its template."""
    if catalog.templates is None:
        return {}
    prior = Prior("Normal", 0, 1, nuisance=True, absolute=True)
    return {"shifts": Parameter(prior, catalog.templates.shape[-1:])}


def misfits(catalog: Any, residual: np.ndarray, sd: np.ndarray, scatter: bool) -> list[str]:
    """Doubt errors that are too small, and far objects that cannot be contaminants.

    The scale is robust, so that outliers do not hide each other by inflating a fitted `scatter`.
    """
    pull, found = (residual - robust_centre(residual, catalog.log_prior)[0]) / sd, []
    scale, noise = robust_centre(pull, catalog.log_prior)[1], 1.2 / np.sqrt(len(pull))
    if not scatter and scale > 1.15 + 3 * noise:
        found.append(
            f"The residuals are {scale:.1f} times their errors, so the intervals are too narrow. "
            "Pass scatter=True."
        )
    # Only a fitted scatter can have been inflated, and a small sample cannot show that it was.
    least = min(scale * (1 + 3 * noise), 1) if scatter else 1
    far = np.abs(pull) > OUTLIER * max(scale, least, 0.05)
    if np.any(far := far & (catalog.log_prior[0] > np.log(CERTAIN))):
        found.append(
            f"The main class cannot explain {list_rows(catalog.columns.rows[far])}, over "
            f"{OUTLIER:g}σ away. Check them, or let them be contaminants by a prob= under 1."
        )
    return found


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False; got {value!r}.")
    return bool(value)


def robust_centre(values: np.ndarray, log_prior: np.ndarray) -> tuple[float, float]:
    """Return the median and a robust sd of the values, weighted towards the main class."""
    weights = np.exp(2 * log_prior[0]) + 1e-9
    low, middle, high = np.quantile(
        values, [0.25, 0.5, 0.75], weights=weights, method="inverted_cdf"
    )
    return middle, (high - low) / 1.349
