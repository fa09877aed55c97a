"""Laws that are NumPyro distributions underneath."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from .law import Default, Extent, Law
from .quadrature import SPREAD_KNOTS, Axis

LN10 = float(np.log(10))


class Standard(Law):
    """A subclass builds its `distribution`."""

    normalised = True
    lowest: ClassVar[float] = -np.inf

    def distribution(self) -> Any:
        raise NotImplementedError

    def log_shape(self, x: Sequence[Array]) -> Array:
        value = jnp.stack(jnp.broadcast_arrays(*x), axis=-1) if self.event_shape else x[0]
        return self.distribution().log_prob(value)

    def axis(self, dimension: int, previous: Sequence[Array]) -> Axis:
        found = self.distribution()
        low, high = _ends(found.support)
        log = (
            isinstance(low, float | int) and low == 0 and isinstance(high, float) and high == np.inf
        )
        parts: Any = low, high, *_placement(found, log)
        if self.event_shape:
            parts = tuple(jnp.broadcast_to(part, self.event_shape)[dimension] for part in parts)
        return Axis(SPREAD_KNOTS, parts[0], parts[1], log, parts[2], parts[3])

    def normal(self) -> tuple[list[Any], list[list[Any]], bool] | None:
        found = self.distribution()
        if type(found) is dist.MultivariateNormal:
            return list(found.loc), [list(row) for row in found.covariance_matrix], False
        if type(found) in (dist.Normal, dist.LogNormal):
            log = type(found) is dist.LogNormal
            return [found.loc / LN10**log], [[(found.scale / LN10**log) ** 2]], log
        return None

    def bounds(self) -> list[tuple[float, float]]:
        return [(self.lowest, np.inf)]

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        self.require_values()
        return self.distribution().sample(key, sample_shape)


class Normal(Standard):
    """A normal distribution of true values."""

    like_values, like_errors, positive, location = ("mean",), ("sd",), (), "mean"

    def __init__(self, mean: Any = None, sd: Any = None) -> None:
        super().__init__({"mean": mean, "sd": sd})
        if (fixed := self.fixed("sd")) is not None and np.asarray(fixed) < 0:
            raise ValueError(f"sd must not be negative; got {sd}.")

    def distribution(self) -> Any:
        mean = self.values["mean"]
        sd = jnp.maximum(self.values["sd"], 1e-13 * jnp.abs(mean) + 1e-100)
        return dist.Normal(mean, sd, validate_args=False)

    def defaults(self, extents: Sequence[Extent]) -> dict[str, Default]:
        return dict(zip(("mean", "sd"), _location_and_scale(extents[-1], 1.0), strict=True))


class LogNormal(Standard):
    """log10 of the true value is Normal(log10_mean, log10_sd)."""

    positive, location, lowest = ("log10_sd",), "log10_mean", 0.0

    def __init__(self, log10_mean: Any = None, log10_sd: Any = None) -> None:
        super().__init__({"log10_mean": log10_mean, "log10_sd": log10_sd})

    def distribution(self) -> Any:
        mean, sd = self.values["log10_mean"], self.values["log10_sd"]
        return dist.LogNormal(LN10 * mean, LN10 * sd, validate_args=False)

    def defaults(self, extents: Sequence[Extent]) -> dict[str, Default]:
        found = _location_and_scale(extents[-1].logarithmic(), LN10)
        return dict(zip(("log10_mean", "log10_sd"), found, strict=True))


class Gamma(Standard):
    """A gamma distribution, by its mean and standard deviation."""

    like_values, like_errors, positive = ("mean",), ("sd",), ("mean", "sd")
    location, lowest = "mean", 0.0

    def __init__(self, mean: Any = None, sd: Any = None) -> None:
        super().__init__({"mean": mean, "sd": sd})

    def distribution(self) -> Any:
        mean, sd = self.values["mean"], self.values["sd"]
        # Beyond a shape of 1e8, rounding would swamp the log density.
        shape = 1 / ((sd / mean) ** 2 + 1e-8)
        return dist.Gamma(shape, shape / mean, validate_args=False)

    def defaults(self, extents: Sequence[Extent]) -> dict[str, Default]:
        scale = max(extents[-1].quantiles.mean(), extents[-1].spread)
        sd = Default("HalfNormal", (3,), {"per": "mean", "absolute": True}, low=0)
        return {
            "mean": Default("HalfCauchy", (3 * scale,), low=0, guess=scale, gap=5 * scale),
            "sd": sd
            if "mean" in self.free()
            else Default("HalfNormal", (3 * self.values["mean"],), low=0),
        }


class FromNumPyro(Standard):
    """Any continuous NumPyro distribution, as `build(**parameters)`.

    Parameters
    ----------
    build : distribution, distribution class, or callable that returns a distribution
    **parameters
        A prior or a number for each argument of `build`.
    """

    pytree_data_fields = ("values", "given")
    pytree_aux_fields = ("build",)
    like_values, vectors, pure = (), None, False
    given: Any
    build: Any

    def __init__(self, build: Callable[..., Any] | dist.Distribution, **parameters: Any) -> None:
        ready = isinstance(build, dist.Distribution)
        self.given, self.build = (build, None) if ready else (None, build)
        self.values = {name: self._checked(name, value) for name, value in parameters.items()}
        shapes = []

        def inspect(trial: Mapping[str, Any]) -> None:
            found = self.bind(trial).distribution()
            if not isinstance(found, dist.Distribution) or found.support.is_discrete:
                raise TypeError("A population must be a law or a continuous NumPyro distribution.")
            if found.batch_shape or found.event_dim > 1:
                raise ValueError(
                    f"The population has shape {found.shape()}; it must be one distribution of "
                    "numbers or vectors. Use .to_event(1) for independent dimensions; for a law "
                    "that differs by object, make that property a dimension of a Custom law."
                )
            shapes.append(found.event_shape)

        jax.eval_shape(inspect, self._trial(1.0))
        super().__init__(parameters, shapes[0][0] if shapes[0] else 1)

    def distribution(self) -> Any:
        return self.given if self.build is None else self.build(**self.values)

    def defaults(self, extents: Sequence[Extent]) -> dict[str, Default]:
        return {k: Default(shape=() if v is None else v.shape()) for k, v in self.free().items()}

    def bounds(self) -> list[tuple[float, float]]:
        with dist.distribution.validation_enabled(False):
            first, second = (
                np.array([np.broadcast_to(end, self.dimensions) for end in _ends(found.support)])
                for found in (self.bind(self._trial(size)).distribution() for size in (1.0, 2.0))
            )
        return [tuple(ends) for ends in np.where(first == second, first, [[-np.inf], [np.inf]]).T]

    def arguments(self) -> dict[str, Any]:
        return {"build": self.build or self.given, **self.values}

    def _trial(self, size: float) -> dict[str, Any]:
        """Stand-ins for the free parameters, which differ so that ranges stay open."""
        free = enumerate(self.free().items(), 1)
        return {name: np.full(() if v is None else v.shape(), i * size) for i, (name, v) in free}


def as_law(population: Any) -> Law:
    """Return a law as it is, and wrap any other NumPyro distribution."""
    if isinstance(population, Law):
        return population
    if isinstance(population, dist.Distribution):
        return FromNumPyro(population)
    hint = "() with its arguments" if isinstance(population, type) else ""
    raise TypeError(
        "The population must be a law from astrohbm.populations or a NumPyro distribution; got "
        f"{population!r}.{f' Call it: {population.__name__}{hint}.' if hint else ''}"
    )


def _location_and_scale(extent: Extent, unit: float) -> tuple[Default, Default]:
    centre, spread = extent.centre / unit, extent.spread / unit
    return (
        Default("StudentT", (3, centre, 5 * spread), guess=centre, gap=5 * spread),
        Default("HalfNormal", (5 * spread,), low=0, guess=spread),
    )


def _ends(support: Any) -> tuple[Any, Any]:
    while hasattr(support, "base_constraint"):
        support = support.base_constraint
    return getattr(support, "lower_bound", -np.inf), getattr(support, "upper_bound", np.inf)


def _placement(found: Any, log: bool) -> tuple[Any, Any]:
    """Return a distribution's centre and scale: those of ln x if `log`."""
    while isinstance(found, dist.Independent):
        found = found.base_dist
    if isinstance(found, dist.LogNormal):
        return found.loc, found.scale
    if isinstance(found, dist.Gamma) and log:
        shape = found.concentration + 1  # the peak of x times the density, where its tail begins
        return jnp.log(shape / found.rate), shape**-0.5
    located = getattr(found, "base_dist", found) if "Truncated" in type(found).__name__ else found
    if not log and hasattr(located, "loc") and hasattr(located, "scale"):
        return jnp.clip(located.loc, *_ends(found.support)), located.scale
    try:
        low, centre, high = (found.icdf(q) for q in (0.16, 0.5, 0.84))
        return (jnp.log(centre), jnp.log(high / centre)) if log else (centre, (high - low) / 2)
    except (NotImplementedError, ImportError):
        pass
    try:
        mean, variance = found.mean, found.variance
    except NotImplementedError:
        raise TypeError(
            f"{type(found).__name__} gives neither quantiles nor moments, so there is no telling "
            "where it lies. Give its log density and bounds to populations.Custom."
        ) from None
    if log:
        return jnp.log(mean), jnp.sqrt(jnp.log1p(variance / mean**2))
    return mean, jnp.sqrt(variance)
