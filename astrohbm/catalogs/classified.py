"""One response per object, with a probability for its class."""

from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from ..selection import Threshold
from ..tables import Columns
from ..tables.covariance import is_marked
from . import systematics as shared
from .base import Catalog
from .classes import (
    Contaminant,
    Mixture,
    Recalibration,
    Terms,
    add_probabilities,
    choose,
    log_probabilities,
    shares,
)
from .members import NormalMixture
from .relations import errors
from .replicas import Replica
from .tails import Limit


class Classified(Catalog):
    """An exact x and a measured y per object, with the probability of its class.

    Parameters
    ----------
    x, y : array, shape (object,)
    y_err : array or float
    prob : array, shape (object,) or (object, class)
        The probability of the main class, among detected objects and before y is seen; or that
        of every class, with the main one first.
    systematics : array, shape (N, N) or (N, S)
        A covariance between the objects' y; or how far each of S systematics moves y at 1σ.
    y_selection : selection.Threshold
        A cut on the measured y.
    data, missing
        As for `catalogs.Poisson`.
    like : Classified, optional
        A catalog whose units these new objects take.
    """

    traced = ("observed", "x", "variance", "log_prior", "templates", "limit")

    def __init__(
        self,
        x: Any,
        y: Any,
        *,
        y_err: Any = None,
        prob: Any = None,
        systematics: Any = None,
        y_selection: Threshold | None = None,
        data: Any = None,
        missing: str | None = None,
        like: "Classified | None" = None,
    ) -> None:
        if prob is None:
            raise TypeError(
                "prob= is needed: each object's probability of being in the main class."
            )
        refuse_second_correction(data, y, y_selection, [y_err], prob)
        self.columns = columns = Columns(data, missing, None if like is None else like.columns)
        columns.add("x", x)
        columns.add("y", y)
        add_error(columns, "y_err", 0 if y_err is None else y_err, "y")
        add_probabilities(columns, prob)
        errors.add_threshold(columns, "y", y_selection)
        cov = shared.add_systematics(columns, systematics, "y")
        columns.finish()
        self.x, self.observed = columns.full("x"), columns.full("y")
        self.variance, self.log_prior = columns.full("y_err") ** 2, log_probabilities(columns)
        self.limit = y_selection and Limit.of(columns, "y", y_selection.keep)
        floor = (1e-4 * np.ptp(self.observed)) ** 2 + 1e-300
        self.templates = shared.templates(columns, cov, (self.variance + floor)[:, None, None])

    def marginal(
        self,
        curve: Any,
        scatter: Any,
        contaminants: Contaminant | Sequence[Contaminant],
        *,
        recalibration: Recalibration | None = None,
        shifts: Any = None,
    ) -> "Responses":
        """Return the distribution of y, given the main class's `curve` at each object."""
        return Responses(self, curve, scatter, contaminants, recalibration, shifts)

    def arguments(self) -> dict[str, Any]:
        found = {k: v for k, v in super().arguments().items() if k not in ("y_limit", "y_softness")}
        return found | {"y_selection": self.limit and self.limit.threshold()}

    def member_unit(self, name: str) -> Any:
        return member_unit(name, self.columns.units["y"][0])


class Responses(Mixture):
    """y ~ Normal(curve + the class's offset, the class's scatter and the error in quadrature)."""

    support = dist.constraints.real
    pytree_data_fields: ClassVar[tuple[str, ...]] = ("centre", "scatter", "shifts")
    member = "y"

    def __init__(
        self,
        catalog: Any,
        centre: Any,
        scatter: Any,
        contaminants: Contaminant | Sequence[Contaminant],
        recalibration: Recalibration | None,
        shifts: Any,
    ) -> None:
        self.centre, self.scatter, self.shifts = centre, scatter, shifts
        super().__init__(catalog, contaminants, recalibration, catalog.limit)

    def curve(self) -> Any:
        return self.centre

    def covariates(self, value: Array) -> dict[str, Array]:
        return {"x": self.catalog.x}

    def replicate(self, key: Array, value: Array) -> dict[str, Replica]:
        return {self.member: Replica(value, self.sample(key))}

    def residual(self, value: Any) -> tuple[Any, Any]:
        """Return each object's distance from the main class, and its variance there."""
        (moved,) = shared.moves(self.catalog.templates, self.shifts)
        return value - moved - self.curve(), self.catalog.variance + self.scatter**2

    def terms(self, value: Any) -> Terms:
        offset, intrinsic = self.by_term([0.0], self.scatter)
        (moved,) = shared.moves(self.catalog.templates, self.shifts)
        mean, variance = self.curve() + moved + offset, self.catalog.variance + intrinsic
        chance = self.limit.log_chance(mean, variance) if self.limit else 0.0
        return Terms(self.log_weights(chance), mean, variance)

    def sample_one(self, key: Array) -> Array:
        keys, terms = jax.random.split(key, 3), self.terms(None)
        mean, variance = choose(keys[0], self.log_weights(0.0), terms.mean, terms.variance)
        noise = jnp.sqrt(variance) * jax.random.normal(keys[1], mean.shape)
        if self.limit is not None:
            noise += variance * self.limit.condition(keys[2], noise, mean, variance)[0]
        return mean + noise

    def posterior(self, value: Array) -> dict[str, Any]:
        terms = self.terms(value)
        weights, error = shares(terms.log_density(value)), self.catalog.variance
        (moved,) = shared.moves(self.catalog.templates, self.shifts)
        share = error / terms.variance
        true = NormalMixture(
            weights, value - moved - share * (value - terms.mean), error * jnp.maximum(1 - share, 0)
        )
        found = {self.member: true, "residual": self.residual(value)[0]}
        return found | self.class_probabilities(weights)


def add_error(columns: Columns, name: str, value: Any, like: str | None = None) -> None:
    """Read an optional error column."""
    columns.add(name, value, like=like, kind="difference")
    if value is not None:
        remedy = "Give the size of each error; if these mean 'missing', mask them"
        columns.require(name, ~(columns[name] < 0), "must not be negative", remedy)


def member_unit(name: str, unit: Any) -> Any:
    """Return the unit of a member's column, given that of the response."""
    if name == "residual":
        return getattr(unit, "function_unit", unit)
    return unit if name in ("y", "mu") else None


def refuse_second_correction(
    data: Any, response: Any, selection: Any, errs: Sequence[Any], prob: Any
) -> None:
    """Refuse to model a selection or contamination that a survey has already corrected for."""
    if selection is not None and is_marked(response, data, "bias_corrected"):
        raise ValueError(
            "These values are already corrected for selection bias, so a selection would correct "
            "them twice. Leave it out, or fit uncorrected values."
        )
    if prob is not None and any(is_marked(err, data, "beams_inflated") for err in errs):
        raise ValueError(
            "These errors are already inflated for contamination, so prob= would count it twice. "
            'Leave it out, or load the errors that are not inflated (form="beams").'
        )
