"""A law that the user writes as a log intensity."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..tables import unknown
from .law import MAX_DIMENSIONS, Default, Extent, Law
from .quadrature import Axis, stack

PANELS = 6
WIDE = 30  # a positive range wider than this factor is integrated in the logarithm


class Custom(Law):
    """ln dN/dx = log_intensity(x, **parameters), up to a constant, between `low` and `high`.

    Parameters
    ----------
    log_intensity : callable
        Written with `jax.numpy`. It takes one array per dimension, and they broadcast.
    low, high : float, or one per dimension
        Finite bounds.
    breaks : sequence, or one sequence per dimension, optional
        Where the intensity jumps, bends or peaks sharply: numbers, or names of parameters.
    normalised : bool
        The intensity integrates to 1. Beyond three dimensions it must.
    **parameters
        A prior or a number for each further argument of `log_intensity`.
    """

    pytree_aux_fields = ("log_intensity", "breaks", "logs", "normalised")
    vectors, pure = None, False

    def __init__(
        self,
        log_intensity: Callable[..., Any],
        low: Any,
        high: Any,
        *,
        breaks: Sequence[Any] = (),
        normalised: bool = False,
        **parameters: Any,
    ) -> None:
        if not callable(log_intensity):
            raise TypeError(f"log_intensity must be a function; got {log_intensity!r}.")
        dimensions = max(
            len(end) if isinstance(end, list | tuple) else np.size(end) for end in (low, high)
        )
        super().__init__({"low": low, "high": high, **parameters}, dimensions)
        self.log_intensity, self.normalised = log_intensity, normalised
        if dimensions > MAX_DIMENSIONS and not normalised:
            raise ValueError(
                f"Beyond {MAX_DIMENSIONS} dimensions, write a density that integrates to 1 and "
                "pass normalised=True."
            )
        if any(
            not np.isfinite(end).all()
            for end in map(self.fixed, ("low", "high"))
            if end is not None
        ):
            raise ValueError("Custom needs finite low and high, to know where to integrate.")
        by_axis = [breaks] if dimensions == 1 else breaks or [()] * dimensions
        if len(by_axis) != dimensions or any(isinstance(b, str | float | int) for b in by_axis):
            raise ValueError("breaks must be a list or, beyond one dimension, a list for each.")
        for name in {at for row in by_axis for at in row if isinstance(at, str)} - {*parameters}:
            raise ValueError(unknown("parameter to break at", name, parameters))
        self.breaks = tuple(tuple(row) for row in by_axis)
        self.logs = tuple(bool(0 < WIDE * first < last) for first, last in self.bounds())

    def log_shape(self, x: Sequence[Array]) -> Array:
        parameters = {k: v for k, v in self.values.items() if k not in ("low", "high")}
        try:
            found = self.log_intensity(*x, **parameters)
        except jax.errors.JAXTypeError as error:
            raise ValueError(
                "Write log_intensity with jax.numpy, and jnp.where for `if`."
            ) from error
        return found + jnp.zeros(jnp.broadcast_shapes(*map(jnp.shape, x)))

    def axis(self, dimension: int, previous: Sequence[Array]) -> Axis:
        low, high = (
            jnp.broadcast_to(self.values[end], self.dimensions)[dimension]
            for end in ("low", "high")
        )
        axis = Axis(None, low, high, self.logs[dimension], jumps=bool(self.breaks[dimension]))
        first, last = axis.forward(low), axis.forward(high)
        knots = first + (last - first) * np.linspace(0, 1, PANELS + 1)
        if axis.jumps:
            breaks = stack(
                *(self.values[at] if isinstance(at, str) else at for at in self.breaks[dimension])
            )
            knots = jnp.sort(jnp.concatenate([knots, axis.forward(breaks)]))
        return axis._replace(knots=knots)

    def defaults(self, extents: Sequence[Extent]) -> dict[str, Default]:
        return {k: Default(shape=() if v is None else v.shape()) for k, v in self.free().items()}
