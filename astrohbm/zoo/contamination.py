"""The contaminants' parameters, which every model with class probabilities shares."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import numpyro

from .._tree import Tree
from ..catalogs.classes import Contaminant, Recalibration
from ..workflow import Prior
from ..workflow.model import Parameter

TRENDS = ("contaminant_slope", "contaminant_curvature")


class Contamination(Tree):
    """Default priors for the contaminants of a catalog, and their values at one draw.

    The offset is a polynomial of degree `offset_degree` in x − `pivot`. By default the scatter is
    the main class's with `contaminant_excess` added in quadrature, so it is always the larger.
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
        self, given: Mapping[str, Any], y_scale: float, x_scale: float, scatter: bool, **kind: bool
    ) -> dict[str, Parameter]:
        """Return the defaults. `scatter` says if the main class has one; `kind` is for `Prior`."""
        if not self.count:
            return {}
        shape = (self.count,) * (self.count > 1)
        found = {
            name: Parameter(Prior("Normal", 0, y_scale / x_scale**power, **kind), shape)  # type: ignore[arg-type]
            for power, name in enumerate(["contaminant_offset", *TRENDS[: self.degree]])
        }
        spread = "excess" if scatter and "contaminant_scatter" not in given else "scatter"
        found[f"contaminant_{spread}"] = Parameter(Prior("HalfNormal", y_scale, **kind), shape, 0)  # type: ignore[arg-type]
        if self.recalibrate:
            shift = Prior("Normal", 0, 1.5, nuisance=True, absolute=True)
            slope = Prior("LogNormal", 0, 0.7, nuisance=True, absolute=True)
            found |= {"prob_shift": Parameter(shift, shape), "prob_slope": Parameter(slope, low=0)}
        return found

    def guesses(self, log_prior: np.ndarray, residual: np.ndarray) -> dict[str, Any]:
        """Return starting values, from the residuals about a first fit of the main class."""
        if not self.count:
            return {}
        weight = np.exp(2 * log_prior[1:]) + 1e-6
        weight /= weight.sum(axis=1, keepdims=True)
        offset = weight @ residual
        spread = np.sqrt((weight * (residual - offset[:, None]) ** 2).sum(axis=1))
        found = {"offset": offset, "excess": spread, "scatter": spread}
        return {f"contaminant_{name}": np.squeeze(value) for name, value in found.items()}

    def record(self, values: dict[str, Any]) -> None:
        """Add `contaminant_scatter` to the values and the trace, if it was not sampled."""
        if "contaminant_excess" in values:
            scatter = (values["scatter"] ** 2 + values["contaminant_excess"] ** 2) ** 0.5
            values["contaminant_scatter"] = numpyro.deterministic("contaminant_scatter", scatter)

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
        names = ["offset", "slope", "curvature", "excess", "scatter"]
        numbered = [*(f"contaminant_{name}" for name in names), "prob_shift"]
        return {n: [str(k + 1) for k in range(self.count)] for n in numbered if self.count > 1}

    def arguments(self) -> dict[str, Any]:
        return {"offset_degree": self.degree, "recalibrate": self.recalibrate}


def shift_parameters(catalog: Any) -> dict[str, Parameter]:
    """Return the size of each systematic, in units of its template."""
    if catalog.templates is None:
        return {}
    prior = Prior("Normal", 0, 1, nuisance=True, absolute=True)
    return {"shifts": Parameter(prior, catalog.templates.shape[-1:])}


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
