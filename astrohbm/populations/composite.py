"""Laws made of other laws."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._math import log_total
from .law import Default, Extent, Law, require_shares
from .quadrature import FAR, Axis, merge, stack
from .standard import as_law


class Composite(Law):
    """Its parts' parameters are `<name>_<parameter>`, or `<parameter>_<number>` for a list."""

    pytree_data_fields = ("values", "parts")
    pytree_aux_fields = ("names",)

    def _set_parts(self, parts: Any) -> None:
        if not isinstance(parts, Mapping | list | tuple) or len(parts) < 2:
            raise TypeError(f"{type(self).__name__} takes a list or dict of two or more laws.")
        self.names = tuple(map(str, parts)) if isinstance(parts, Mapping) else None
        self.parts = [as_law(p) for p in (parts.values() if isinstance(parts, Mapping) else parts)]

    @property
    def pure(self) -> bool:  # type: ignore[override]
        return all(part.pure for part in self.parts)

    def name(self, number: int, parameter: str) -> str:
        hidden, parameter = "_" * parameter.startswith("_"), parameter.removeprefix("_")
        return hidden + (
            f"{self.names[number]}_{parameter}" if self.names else f"{parameter}_{number}"
        )

    def parameter_names(self) -> list[str]:
        return [*self._gather(lambda _, part: dict.fromkeys(part.parameter_names())), *self.values]

    def free(self) -> dict[str, Any]:
        return self._gather(lambda _, part: part.free()) | super().free()

    def derived(self) -> dict[str, Any]:
        return self._gather(lambda _, part: part.derived())

    def faint_bound(self) -> dict[str, Any]:
        return self._gather(lambda _, part: part.faint_bound())

    def units(self, units: Sequence[Any]) -> dict[str, Any]:
        return self._gather(lambda i, part: part.units(units[self.span(i)]))

    def in_units(self, units: Sequence[Any]) -> Self:
        new = copy.copy(self)
        new.parts = [part.in_units(units[self.span(i)]) for i, part in enumerate(self.parts)]
        return new

    def bind(self, values: Mapping[str, Any]) -> Self:
        new = super().bind(values)
        new.parts = [
            part.bind(
                {
                    k: values[self.name(i, k)]
                    for k in part.parameter_names()
                    if self.name(i, k) in values
                }
            )
            for i, part in enumerate(self.parts)
        ]
        return new

    def defaults(self, extents: Sequence[Extent]) -> dict[str, Default]:
        def renamed(i: int, part: Law) -> dict[str, Default]:
            found = part.defaults(extents[self.span(i)])
            for name, default in found.items():
                links = {
                    k: self.name(i, v) for k, v in default.options.items() if isinstance(v, str)
                }
                found[name] = default._replace(options={**default.options, **links})
            return found

        return self._gather(renamed)

    def arguments(self) -> dict[str, Any]:
        parts = dict(zip(self.names, self.parts, strict=True)) if self.names else self.parts
        return {"parts": parts, **self.values}

    def span(self, number: int) -> slice:
        """Return the dimensions that a part describes."""
        return slice(None)

    def _gather(self, find: Callable[[int, Law], Mapping[str, Any]]) -> dict[str, Any]:
        return {
            self.name(i, name): value
            for i, part in enumerate(self.parts)
            for name, value in find(i, part).items()
        }


class Mixture(Composite):
    """A sum of laws. `weights` are their shares of the population before any selection.

    By default, neighbouring parts that nothing tells apart are kept in order of location.
    """

    normalised, vectors = True, ("weights",)

    def __init__(self, parts: Any, *, weights: Any = None) -> None:
        self._set_parts(parts)
        if len({part.dimensions for part in self.parts}) > 1:
            raise ValueError("The parts of a Mixture must have the same number of dimensions.")
        super().__init__({"weights": weights}, self.parts[0].dimensions)
        require_shares("weights", self.fixed("weights"), len(self.parts))

    def log_weights(self, level: int = 1) -> list[Array]:
        """Return what multiplies each part's `log_shape`."""
        weights = jnp.log(jnp.maximum(self.values["weights"], 1e-300))
        return [weights[i] - part.log_norm(level) for i, part in enumerate(self.parts)]

    def log_shape(self, x: Sequence[Array]) -> Array:
        terms = zip(self.log_weights(), self.parts, strict=True)
        return log_total(stack(*(weight + part.log_inside(x) for weight, part in terms)), 1)

    def axis(self, dimension: int, previous: Sequence[Array]) -> Axis:
        axes = [part.axis(dimension, previous) for part in self.parts]
        low, high = stack(*(a.low for a in axes)).min(0), stack(*(a.high for a in axes)).max(0)
        whole = Axis(None, low, high, all(axis.log for axis in axes), jumps=True)
        knots = None
        for axis in axes:
            u = jnp.clip(axis.knots, axis.forward(axis.low), axis.forward(axis.high))
            own = whole.forward(jnp.clip(axis.inverse(u)[0], -FAR, FAR))
            knots = own if knots is None else merge(knots, own)
        return whole._replace(knots=knots)

    def bounds(self) -> list[tuple[float, float]]:
        ends = np.array([part.bounds() for part in self.parts])
        return list(zip(ends[..., 0].min(axis=0), ends[..., 1].max(axis=0), strict=True))

    def defaults(self, extents: Sequence[Extent]) -> dict[str, Default]:
        found, count = super().defaults(extents), len(self.parts)
        found["weights"] = Default(
            "Dirichlet", (np.ones(count),), {"absolute": True}, shape=(count,)
        )
        free = self.free()
        for i, part in enumerate(self.parts):
            name = self.name(i, part.location or "")
            if name not in free:
                continue
            # Each part starts on its own share of the data.
            share = np.quantile(extents[-1].quantiles, np.linspace(i, i + 1, 101) / count)
            local = part.defaults([extents[-1]._replace(quantiles=share)])
            for parameter, default in local.items():
                own = self.name(i, parameter)
                found[own] = found[own]._replace(guess=default.guess)
            before = self.name(i - 1, part.location or "")
            if i and _exchangeable(self.parts[i - 1], part):
                options = {"above": before, "absolute": found[name].options.get("absolute", False)}
                gap = (found[name].gap,)
                found[name] = found[name]._replace(
                    family="HalfNormal", parameters=gap, options=options
                )
        return found

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        self.require_values()
        last, *keys = jax.random.split(key, len(self.parts) + 1)
        drawn = [part.sample(k, sample_shape) for part, k in zip(self.parts, keys, strict=True)]
        which = jax.random.categorical(last, jnp.log(self.values["weights"]), shape=sample_shape)
        return jnp.choose(which[..., None] if self.event_shape else which, drawn, mode="clip")


class Product(Composite):
    """Independent laws, for the catalog's dimensions in order."""

    def __init__(self, parts: Any) -> None:
        self._set_parts(parts)
        super().__init__({}, sum(part.dimensions for part in self.parts))

    def span(self, number: int) -> slice:
        start = sum(part.dimensions for part in self.parts[:number])
        return slice(start, start + self.parts[number].dimensions)

    def part_of(self, dimension: int) -> int:
        return next(i for i in range(len(self.parts)) if dimension < self.span(i).stop)

    def log_shape(self, x: Sequence[Array]) -> Any:
        return sum(part.log_shape(x[self.span(i)]) for i, part in enumerate(self.parts))

    def log_norm(self, level: int = 1) -> Any:
        return sum(part.log_norm(level) for part in self.parts)

    def axis(self, dimension: int, previous: Sequence[Array]) -> Axis:
        i = self.part_of(dimension)
        return self.parts[i].axis(dimension - self.span(i).start, previous[self.span(i)])

    def bounds(self) -> list[tuple[float, float]]:
        return [ends for part in self.parts for ends in part.bounds()]

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        keys = jax.random.split(key, len(self.parts))
        drawn = (part.sample(k, sample_shape) for part, k in zip(self.parts, keys, strict=True))
        return jnp.concatenate([part.reshape(*sample_shape, -1) for part in drawn], axis=-1)


def _exchangeable(first: Law, second: Law) -> bool:
    """Whether two parts could swap places, with no fixed value or prior to tell them apart."""
    if jax.tree.structure(first) != jax.tree.structure(second):  # type: ignore[operator]
        return False
    pairs = zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True)
    return all(np.array_equal(a, b) for a, b in pairs)
