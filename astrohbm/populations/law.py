"""The base of every population law."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from .._math import LOG_ZERO, log_total
from ..tables.units import convert
from .quadrature import ORDER, Axis, Rule, draw, panels

MAX_DIMENSIONS = 3  # of a quadrature


class Extent(NamedTuple):
    """Where a catalog's estimates lie along one axis: 101 even quantiles, and a typical error."""

    quantiles: np.ndarray
    noise: float

    @property
    def centre(self) -> float:
        return float(self.quantiles[50])

    @property
    def spread(self) -> float:
        """A scale for the values, which stays positive for a constant column."""
        return float(np.hypot(self.quantiles.std(), self.noise)) or abs(self.centre) or 1.0

    def logarithmic(self) -> "Extent":
        """Return the extent of ln x, with values that the noise hides put at the noise."""
        positive = self.quantiles[self.quantiles > 0]
        floor = max(self.noise / 3, positive.min(initial=np.inf) if positive.size else 0) or 1.0
        logs = np.log(np.maximum(self.quantiles, floor))
        return Extent(logs, float(np.log1p(self.noise / np.exp(logs[50]))) or 1e-3)


class Default(NamedTuple):
    """A default prior by name and numbers, with the parameter's range and shape.

    `options` are those of `workflow.Prior`. A family of None leaves the prior to the user.
    """

    family: str | None = None
    parameters: tuple[Any, ...] = ()
    options: Mapping[str, Any] = {}
    low: float = -np.inf
    high: float = np.inf
    shape: tuple[int, ...] = ()
    guess: Any = None
    gap: float = 1.0  # the scale of its lead over the like parameter of a mixture's previous part


class Law(dist.Distribution):
    """A distribution of true values whose parameters may be left for a zoo model to fit.

    Each parameter is a number, which fixes it; a NumPyro distribution, which is its prior; or
    None, for its default prior. With numbers alone, as inside a NumPyro program, the law is an
    ordinary distribution.

    A subclass defines `axis`, `log_shape` and `defaults`.
    """

    pytree_data_fields: ClassVar[tuple[str, ...]] = ("values",)
    pytree_aux_fields: ClassVar[tuple[str, ...]] = ()
    like_values: ClassVar[tuple[str, ...]] = ("low", "high")  # in the unit of the catalog
    like_errors: ClassVar[tuple[str, ...]] = ()  # in the unit of its differences
    positive: ClassVar[tuple[str, ...]] = ()
    vectors: ClassVar[tuple[str, ...] | None] = ()  # None if any parameter may be one
    location: ClassVar[str | None] = None  # the parameter that orders alike mixture components
    normalised = False  # `log_shape` integrates to 1
    pure = True  # it holds no user code

    def __init__(self, values: Mapping[str, Any], dimensions: int = 1) -> None:
        self.values = {name: self._checked(name, value) for name, value in values.items()}
        low, high = self.fixed("low"), self.fixed("high")
        if low is not None and high is not None and not np.all(low < high):
            raise ValueError(f"low must be less than high; got {low} and {high}.")
        super().__init__((), (dimensions,) * (dimensions > 1), validate_args=False)

    def axis(self, dimension: int, previous: Sequence[Array]) -> Axis:
        """Describe one dimension, given the true values along those before it."""
        raise NotImplementedError

    def log_shape(self, x: Sequence[Array]) -> Array:
        """Return the log density up to a constant, for values inside the support."""
        raise NotImplementedError

    def defaults(self, extents: Sequence[Extent]) -> dict[str, Default]:
        """Return default priors for a catalog of this extent."""
        return {}

    def derived(self) -> dict[str, Any]:
        """Return quantities to report beside the parameters."""
        return {}

    def normal(self) -> tuple[list[Any], list[list[Any]], bool] | None:
        """Return the mean, covariance and whether they are of log10 x, if the law is normal."""
        return None

    @property
    def has_amplitude(self) -> bool:
        """Whether `log_shape` is scaled so that its coefficient is the usual φ*."""
        return False

    @property
    def dimensions(self) -> int:
        return self.event_shape[0] if self.event_shape else 1

    @property
    def support(self) -> Any:
        if self.dimensions > 1:
            return dist.constraints.real_vector
        axis = self.axis(0, [])
        return dist.constraints.interval(axis.low, axis.high)

    def bounds(self) -> list[tuple[float, float]]:
        """Return the widest range of each dimension, whatever the free parameters may be."""
        low, high = self.fixed("low"), self.fixed("high")
        ends = (-np.inf if low is None else low, np.inf if high is None else high)
        return list(zip(*(np.broadcast_to(end, self.dimensions) for end in ends), strict=True))

    def fixed(self, name: str) -> Any:
        """Return a parameter if it is a known number, or else None."""
        value = self.values.get(name)
        return value if isinstance(value, np.ndarray) else None

    def parameter_names(self) -> list[str]:
        """Return the name of every parameter, fixed or not."""
        return list(self.values)

    def free(self) -> dict[str, Any]:
        """Return the parameters that have no value, each with its prior or None."""
        values = self.values.items()
        return {k: v for k, v in values if v is None or isinstance(v, dist.Distribution)}

    def bind(self, values: Mapping[str, Any]) -> Self:
        """Return the law with these of its parameters replaced."""
        new = copy.copy(self)
        new.values = {name: values.get(name, value) for name, value in self.values.items()}
        return new

    def units(self, units: Sequence[Any]) -> dict[str, Any]:
        """Return the units of the parameters, given those of the catalog's dimensions."""
        differences = getattr(units[-1], "function_unit", units[-1])
        return dict.fromkeys(self.like_values, units[-1]) | dict.fromkeys(
            self.like_errors, differences
        )

    def in_units(self, units: Sequence[Any]) -> Self:
        """Return the law with any Quantity as a plain number in the catalog's units."""
        wanted, plain = self.units(units), {}
        for name, value in self.values.items():
            if (unit := getattr(value, "unit", None)) is not None:
                difference = name in self.like_errors
                plain[name] = np.asarray(
                    convert(value.value, unit, wanted.get(name), name, difference)
                )
        return self.bind(plain)

    def faint_bound(self) -> dict[str, Any]:
        """Return the parameter that bounds a steep law's faint end, moved out by a factor of 2."""
        return {}

    def arguments(self) -> dict[str, Any]:
        """Return the keyword arguments that build this law again."""
        return self.values | {name: getattr(self, name) for name in self.pytree_aux_fields}

    def rules(self, rule: Callable[[int, Axis, list[Array]], Rule]) -> tuple[list[Rule], Array]:
        """Nest `rule(dimension, axis, previous)`. Return the rules, and the integral's terms."""
        rules: list[Rule] = []
        for dimension in range(self.dimensions):
            previous = [earlier.x for earlier in rules]
            rules.append(rule(dimension, self.axis(dimension, previous), previous))
        log_shape = jnp.maximum(self.log_shape([found.x for found in rules]), LOG_ZERO)
        return rules, sum((found.log_weight for found in rules), log_shape)

    def log_norm(self, level: int = 1) -> Any:
        """Return the log of the integral of `log_shape`."""
        if self.normalised:
            return jnp.zeros(())
        return log_total(self._unweighted(level + (self.dimensions == 1))[1], self.dimensions)[0]

    def log_inside(self, x: Sequence[Array]) -> Array:
        """Return `log_shape` anywhere: outside the support, `LOG_ZERO` with a finite gradient."""
        confined: list[Array] = []
        inside: Any = True
        for dimension, values in enumerate(x):
            values, here = self.axis(dimension, confined).confine(values)
            confined, inside = [*confined, values], inside & here
        return jnp.where(inside, jnp.maximum(self.log_shape(confined), LOG_ZERO), LOG_ZERO)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        self.require_values()
        value = jnp.asarray(value, float)
        log_shape = self.log_inside(
            list(jnp.moveaxis(value, -1, 0)) if self.event_shape else [value]
        )
        return jnp.where(log_shape > LOG_ZERO / 2, log_shape - self.log_norm(), -jnp.inf)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        self.require_values()
        drawn = draw(key, *self._unweighted(drawing_level(self.dimensions)), sample_shape)
        return jnp.stack(drawn, axis=-1) if self.event_shape else drawn[0]

    def require_values(self) -> None:
        for name in self.free():
            raise ValueError(
                f"{type(self).__name__} needs a value for {name!r} here. Sample it with "
                "numpyro.sample, or give the law to zoo.Population or zoo.PointProcess."
            )
        if any(hasattr(leaf, "unit") for leaf in jax.tree.leaves(self)):
            raise ValueError("Inside a NumPyro program, give a law's parameters as plain numbers.")

    def _unweighted(self, level: int) -> tuple[list[Rule], Array]:
        if self.dimensions > MAX_DIMENSIONS:
            raise NotImplementedError(f"Quadrature stops at {MAX_DIMENSIONS} dimensions.")
        return self.rules(lambda d, axis, _: panels(axis, ORDER << level, d + 2))

    def _checked(self, name: str, value: Any) -> Any:
        if value is None or isinstance(value, dist.Distribution):
            return value
        if isinstance(value, list | tuple) and any(isinstance(v, jax.core.Tracer) for v in value):
            value = jnp.array(value, float)
        if not isinstance(value, jax.core.Tracer):
            if np.asarray(value).dtype.kind not in "iuf" or np.isnan(np.asarray(value)).any():
                raise TypeError(
                    f"{name} must be a number, a NumPyro distribution as its prior, or None for "
                    f"its default prior; got {value!r}."
                )
            value = value if hasattr(value, "unit") else np.asarray(value, float)
            if name in self.positive and np.any(np.asarray(value) <= 0):
                raise ValueError(f"{name} must be positive; got {value}.")
        if value.ndim and self.vectors is not None and name not in self.vectors:
            raise ValueError(
                f"{name} must be one number; got shape {value.shape}. For a range, use "
                "dist.Uniform. For a law that differs by object, make that property a dimension."
            )
        return value

    def __repr__(self) -> str:
        return type(self).__name__


def drawing_level(dimensions: int) -> int:
    """Return a level at which a quadrature's cells are fine enough to draw from evenly."""
    return (4, 2, 1)[min(dimensions, MAX_DIMENSIONS) - 1]


def require_shares(name: str, shares: np.ndarray | None, count: int) -> None:
    """Refuse fixed weights or fractions that do not make up a whole."""
    if shares is not None and (
        shares.size != count or shares.min() < 0 or abs(shares.sum() - 1) > 1e-6
    ):
        raise ValueError(f"{name} needs {count} shares that sum to 1.")
