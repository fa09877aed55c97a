"""True values that follow a relation with intrinsic scatter."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.nn import log_softmax

STUDENT_NODES = 16


class Line(NamedTuple):
    """y = intercept + slope · x. With several predictors, the last axis of `slope` is theirs."""

    intercept: Any
    slope: Any


class Outliers(NamedTuple):
    """A `fraction` of objects whose true y is Normal(mean, sd), whatever their x."""

    fraction: Any
    mean: Any
    sd: Any


class Components(NamedTuple):
    """Normal components on the first axis; `mean` and `cov` are nested lists over predictors."""

    log_weight: Any
    mean: list[Any]
    cov: list[list[Any]]


class Branches(NamedTuple):
    """y as a mixture, on the first axis, of Normal(follows · curve + offset, variance)."""

    log_weight: Any
    follows: Any
    offset: Any
    variance: Any


class Relation(dist.Distribution):
    """The joint distribution of true (x, y), with y = curve(x) + scatter.

    Parameters may be scalars or hold one value per object.

    Parameters
    ----------
    x : Normal, MultivariateNormal, or a MixtureSameFamily of either
        The population of true predictors.
    curve : Line or callable
        A callable takes one predictor, with the objects on its last axis.
    scatter : array or callable
        The standard deviation of y about the curve, or a function of x that gives it.
    dof : float, optional
        Makes the scatter Student-t, with `scatter` as its scale.
    outliers : Outliers, optional
    x_shift : array, shape (object,) or (object, P), optional
        Moves the population of x for each object, as when groups differ.
    """

    support = dist.constraints.real_vector
    pytree_data_fields = ("x", "dof", "outliers", "x_shift")
    pytree_aux_fields = ("curve", "scatter")

    def __init__(
        self,
        x: Any,
        curve: Line | Callable[[Array], Array],
        scatter: Any,
        *,
        dof: Any = None,
        outliers: Outliers | None = None,
        x_shift: Any = None,
    ) -> None:
        normal = x.component_distribution if isinstance(x, dist.MixtureSameFamily) else x
        if not isinstance(normal, dist.Normal | dist.MultivariateNormal) or x.batch_shape:
            raise TypeError("x must be one Normal or MultivariateNormal, or a mixture of them.")
        self.x, self.curve, self.scatter = x, curve, scatter
        self.dof, self.outliers, self.x_shift = dof, outliers, x_shift
        self.predictors = x.event_shape[0] if x.event_shape else 1
        if self.predictors > 1 and not self.is_linear:
            raise ValueError("A curve, or scatter that changes with x, needs a single predictor.")
        super().__init__((), (self.predictors + 1,), validate_args=False)

    @property
    def is_linear(self) -> bool:
        """Whether y is a line plus scatter that does not depend on x."""
        return isinstance(self.curve, Line) and not callable(self.scatter)

    @property
    def slopes(self) -> list[Any]:
        assert isinstance(self.curve, Line)
        return self._by_predictor(self.curve.slope)

    def mean_y(self, x: list[Any]) -> Any:
        if not isinstance(self.curve, Line):
            return self.curve(x[0])
        return self.curve.intercept + sum(b * v for b, v in zip(self.slopes, x, strict=True))

    def scatter_at(self, x: list[Any]) -> Any:
        return self.scatter(x[0]) if callable(self.scatter) else self.scatter

    def components(self) -> Components:
        """Return the population of x with shape (component, 1) or (component, object)."""
        normal, size = self.x, self.predictors
        log_weight: Any = np.zeros((1, 1))
        if isinstance(self.x, dist.MixtureSameFamily):
            normal = self.x.component_distribution
            log_weight = log_softmax(self.x.mixing_distribution.logits)[:, None]
        if isinstance(normal, dist.Normal):
            cov = jnp.reshape(normal.scale**2, (-1, 1, 1, 1))
        else:
            cov = jnp.reshape(normal.covariance_matrix, (-1, size, size, 1))
        loc = jnp.reshape(normal.loc, (-1, size, 1))
        mean = [loc[:, i] for i in range(size)]
        if self.x_shift is not None:
            mean = [m + s for m, s in zip(mean, self._by_predictor(self.x_shift), strict=True)]
        return Components(
            log_weight, mean, [[cov[:, i, j] for j in range(size)] for i in range(size)]
        )

    def branches(self, x: list[Any], ndim: int, level: int) -> Branches:
        """Return the scatter at `x` as normal branches, ahead of `ndim` other axes."""

        def column(values: Any) -> Any:
            return jnp.reshape(values, (-1, *[1] * ndim))

        variance = self.scatter_at(x) ** 2
        if self.dof is None and self.outliers is None:
            return Branches(np.zeros((1,) * (ndim + 1)), 1.0, 0.0, variance)
        normal = np.zeros(1), np.ones(1)
        log_weight, inflation = normal if self.dof is None else _student_nodes(self.dof, level)
        if self.outliers is None:
            return Branches(column(log_weight), 1.0, 0.0, column(inflation) * variance)
        fraction, mean, sd = self.outliers
        regular = column(np.arange(len(inflation) + 1) < len(inflation))
        log_weight = column(jnp.append(log_weight, 0.0)) + jnp.log1p(-fraction)
        return Branches(
            jnp.where(regular, log_weight, jnp.log(jnp.maximum(fraction, 1e-300))),
            regular * 1.0,
            jnp.where(regular, 0.0, mean),
            jnp.where(regular, column(jnp.append(inflation, 0.0)) * variance, sd**2),
        )

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        x, y = value[..., :-1] if self.x.event_shape else value[..., 0], value[..., -1]
        log_y = self._about_curve(x).log_prob(y)
        if self.outliers is not None:
            fraction, mean, sd = self.outliers
            stray = jnp.log(fraction) + dist.Normal(mean, sd).log_prob(y)
            log_y = jnp.logaddexp(jnp.log1p(-fraction) + log_y, stray)
        return self.x.log_prob(x if self.x_shift is None else x - self.x_shift) + log_y

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        """Draw true values. Per-object parameters line up with the last of `sample_shape`."""
        x_key, y_key = jax.random.split(key)
        x = self.sample_x(x_key, sample_shape)
        return jnp.concatenate([x, self.sample_y(y_key, x)[..., None]], axis=-1)

    def sample_x(self, key: Array, shape: tuple[int, ...]) -> Array:
        x = self.x.sample(key, shape) + (0.0 if self.x_shift is None else self.x_shift)
        return x.reshape(*shape, self.predictors)

    def sample_y(self, key: Array, x: Array) -> Array:
        keys, shape = jax.random.split(key, 3), x.shape[:-1]
        about = self._about_curve(x if self.x.event_shape else x[..., 0])
        y = about.expand(shape).sample(keys[0])
        if self.outliers is None:
            return y
        fraction, mean, sd = self.outliers
        stray = mean + sd * jax.random.normal(keys[1], shape)
        return jnp.where(jax.random.uniform(keys[2], shape) < fraction, stray, y)

    def _about_curve(self, x: Array) -> dist.Distribution:
        columns = self._by_predictor(x)
        mean, scatter = self.mean_y(columns), self.scatter_at(columns)
        if self.dof is None:
            return dist.Normal(mean, scatter, validate_args=False)
        return dist.StudentT(self.dof, mean, scatter, validate_args=False)

    def _by_predictor(self, array: Any) -> list[Any]:
        return [array[..., i] for i in range(self.predictors)] if self.x.event_shape else [array]


def _student_nodes(dof: Any, level: int) -> tuple[Array, Array]:
    """Return Student's t as log weights and variances of normals, whose precision is Gamma.

    The rule is a trapezoid in asinh(log precision), which reaches far outliers in few nodes.
    """
    half, depth = dof / 2, 12.0 + 5 * level
    width = 3 / jnp.sqrt(half + 1.5)
    low = -jnp.arcsinh((jnp.sqrt(2 * depth / (half + 1)) + 1.5 * depth / (half + 0.3)) / width)
    high = jnp.arcsinh(jnp.log1p(jnp.sqrt(2 * depth / half) + depth / half) / width)
    u = low + (high - low) * np.linspace(0, 1, STUDENT_NODES << level)
    log_precision = width * jnp.sinh(u)
    log_weight = half * (log_precision - jnp.expm1(log_precision)) + jnp.log(jnp.cosh(u))
    return log_softmax(log_weight), jnp.exp(-log_precision)
