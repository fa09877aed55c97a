"""Per-object arithmetic in float32, for devices on which float64 is slow.

A column is held as offset + scale × unit. The unit values are of order 1 and in float32, while the
offset, the scale and the parameters stay in float64. Traced code is replayed on that form, so large
units cannot overflow, a common offset is removed before rounding, and no rounded constant is added
once per object. Sums over objects, and any operation not listed here, are in float64.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from .devices import Placement

LARGEST, SMALLEST = 1e30, 1e-30  # stand for float64's own extremes in float32
CALLS = ("jit", "pjit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2", "checkpoint")
LAYOUT = ("slice", "squeeze", "reshape", "broadcast_in_dim", "transpose", "copy", "copy_p")
UNCHANGED = ("stop_gradient", "optimization_barrier", "convert_element_type")
# f(k x) = k f(x), or f(x) for a comparison, for any positive k.
HOMOGENEOUS = ("max", "min", "abs", "select_n", "clamp", "lt", "le", "gt", "ge", "eq", "ne")
UNITLESS = ("exp", "log1p", "expm1", "erf", "erfc", "logistic", "tanh", "asinh", "is_finite")
POWERS = {"sqrt": 0.5, "rsqrt": -0.5, "square": 2}


class Scaled(NamedTuple):
    """`offset + scale × unit`. The first two have length 1 along the objects."""

    offset: Any
    scale: Any
    unit: Any

    def double(self) -> Any:
        return self.offset + self.scale * self.unit.astype(float)

    @property
    def size(self) -> Any:
        size = abs(self.offset) + abs(self.scale)
        return jnp.where((size > 0) & (size < np.inf), size, 1.0)


class SinglePlacement(Placement):
    """Standardised float32 columns on the default devices."""

    def restore(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def run(arrays: list[Any], *rest: Any) -> Any:
            code, like = jax.make_jaxpr(function, return_shape=True)(self.types, *rest)
            inputs = [
                a._replace(unit=self._trim(a.unit, s))
                if isinstance(a, Scaled)
                else self._trim(a, s)
                for a, s in zip(arrays, self._shapes, strict=True)
            ]
            found = _replay(code, [*inputs, *jax.tree.leaves(rest)], self.length)
            return jax.tree.unflatten(jax.tree.structure(like), list(map(_double, found)))

        return run

    def _backend(self, work: float) -> None:
        return None

    def _put(self, arrays: list[Any]) -> Any:
        leaves, structure = jax.tree.flatten(list(map(self._standardised, arrays)))
        return jax.tree.unflatten(structure, super()._put(leaves))

    def _standardised(self, array: Any) -> Any:
        if array.dtype.kind != "f" or array.shape.count(self.length) != 1:
            return array
        axis, array = array.shape.index(self.length), np.asarray(array)
        finite = np.where(np.isfinite(array), array, 0.0)
        low, high = finite.min(axis, keepdims=True), finite.max(axis, keepdims=True)
        # Only a narrow range is centred, since that would cost small values their digits.
        offset = np.where(high - low < np.minimum(abs(low), abs(high)) / 4, low, 0.0)
        scale = np.exp2(np.frexp(np.maximum(high - offset, offset - low))[1]) * (high > low)
        scale += (scale == 0) & (offset == 0)
        unit = (array - offset) / np.where(scale > 0, scale, 1)
        return Scaled(offset, scale, unit.astype(np.float32))


def _scaled(column: Any, length: int) -> Scaled:
    """Return a column that was computed in float64 to float32."""
    finite = jnp.where(jnp.isfinite(column), abs(column), 0.0)
    scale = finite.max(column.shape.index(length), keepdims=True)
    return Scaled(0 * scale, scale, (column / jnp.where(scale > 0, scale, 1.0)).astype(jnp.float32))


def _double(value: Any) -> Any:
    return value.double() if isinstance(value, Scaled) else value


def _single(value: Any, size: Any, dither: Any) -> Any:
    """Return `value / size` in float32.

    A number that all objects share is rounded up for some and down for others, in the proportion
    that keeps its mean. Otherwise its error would add up over the catalog.
    """
    if isinstance(value, Scaled):
        return _single(value.offset, size, dither) + _single(value.scale, size, dither) * value.unit
    if np.dtype(jnp.result_type(value)).kind != "f":
        return value
    ratio = jnp.asarray(value) / size
    held = jnp.sign(ratio) * jnp.clip(abs(ratio), SMALLEST, LARGEST)
    rounded = jnp.where(jnp.isfinite(ratio), held, ratio).astype(jnp.float32)
    left = jnp.nan_to_num(held - rounded, posinf=0, neginf=0).astype(jnp.float32)
    step = jnp.where(left == 0, 0, abs(jnp.spacing(rounded)))
    return rounded + (left + step * dither)


def _dither(shape: tuple[int, ...], length: int) -> Any:
    """Return a number per object, spread evenly between -½ and ½."""
    turns = jnp.arange(length, dtype=jnp.uint32) * np.uint32(0x9E3779B9) >> 8
    return (turns.astype(jnp.float32) / 2**24 - 0.5).reshape(
        [n if n == length else 1 for n in shape]
    )


def _replay(code: Any, inputs: list[Any], length: int) -> list[Any]:
    jaxpr = getattr(code, "jaxpr", code)
    names, given = [*jaxpr.constvars, *jaxpr.invars], [*getattr(code, "consts", ()), *inputs]
    values = dict(zip(names, given, strict=True))

    def read(variables: Any) -> list[Any]:
        return [v.val if isinstance(v, Literal) else values[v] for v in variables]

    for eqn in jaxpr.eqns:
        arguments, shape = read(eqn.invars), eqn.outvars[0].aval.shape if eqn.outvars else ()
        found: Any
        if eqn.primitive.name in CALLS:
            found = _replay(eqn.params.get("jaxpr") or eqn.params["call_jaxpr"], arguments, length)
        else:
            found = _apply(eqn, arguments, length) if shape.count(length) == 1 else None
            if found is None:
                found = eqn.primitive.bind(*map(_double, arguments), **eqn.params)
            found = found if eqn.primitive.multiple_results else [found]
        values.update(zip(eqn.outvars, found, strict=True))
    return read(jaxpr.outvars)


def _apply(eqn: Any, arguments: list[Any], length: int) -> Any:
    """Return the result of one per-object operation, or None to have it done in float64."""
    name, params, out = eqn.primitive.name, eqn.params, eqn.outvars[0].aval
    small = tuple(1 if n == length else n for n in out.shape)

    def result(offset: Any, scale: Any, unit: Any) -> Any:
        if unit.dtype.kind != "f":
            return unit
        offset, scale = (jnp.broadcast_to(jnp.asarray(v, float), small) for v in (offset, scale))
        return Scaled(offset, scale, jnp.broadcast_to(unit, out.shape))

    if name in LAYOUT and out.dtype.kind == "f":
        return _rearranged(eqn, arguments[0], length, result)
    if name in (*UNITLESS, *POWERS, "integer_pow", "log", "mul", "div"):  # costly to emulate
        arguments = [_scaled(a, length) if _is_double_column(a, length) else a for a in arguments]
    if not any(isinstance(a, Scaled) for a in arguments):
        return None
    if name in UNCHANGED and out.dtype.kind == "f":
        return arguments if eqn.primitive.multiple_results else arguments[0]
    if any(_is_double_column(a, length) for a in arguments):
        return None
    bind, first, last = functools.partial(eqn.primitive.bind, **params), arguments[0], arguments[-1]
    single = functools.partial(_single, dither=_dither(out.shape, length))
    columns = [a for a in arguments if isinstance(a, Scaled)]
    if name == "neg":
        return result(-first.offset, -first.scale, first.unit)
    if name in ("add", "add_any", "sub"):
        sign = -1.0 if name == "sub" else 1.0
        offsets = [a.offset if isinstance(a, Scaled) else a for a in arguments]
        if len(columns) == 1:
            scale = columns[0].scale * (1.0 if columns[0] is first else sign)
            return result(offsets[0] + sign * offsets[1], scale, columns[0].unit)
        scale = jnp.maximum(abs(first.scale), abs(last.scale))
        size = jnp.where(scale > 0, scale, 1.0)
        unit = single(first.scale, size) * first.unit + single(sign * last.scale, size) * last.unit
        return result(offsets[0] + sign * offsets[1], scale, unit)
    if name in ("mul", "div"):
        join = operator.mul if name == "mul" else operator.truediv
        if len(columns) == 1 and (name == "mul" or columns[0] is first):
            factor, column = last if columns[0] is first else first, columns[0]
            return result(join(column.offset, factor), join(column.scale, factor), column.unit)
        if len(columns) == 1:
            return result(0.0, first / last.size, 1 / single(last, last.size))
        units = (single(a, a.size) for a in arguments)
        return result(0.0, join(first.size, last.size), join(*units))
    if name in POWERS or name == "integer_pow":
        power = POWERS.get(name) or params["y"]
        return result(0.0, first.size**power, bind(single(first, first.size)))
    if name == "log":
        return result(jnp.log(first.size), 1.0, bind(single(first, first.size)))
    if name in HOMOGENEOUS:
        # Constants such as 1e-300 and 1e100 are bounds, and must not set the scale.
        varied = [jnp.where(a.scale == 0, 0.0, a.size) for a in columns]
        size = functools.reduce(jnp.maximum, varied)
        size = jnp.where(size > 0, size, columns[0].size)
        singles = (jnp.broadcast_to(single(a, size), out.shape) for a in arguments)
        return result(0.0, size, bind(*singles))
    return result(0.0, 1.0, bind(single(first, 1.0))) if name in UNITLESS else None


def _rearranged(eqn: Any, value: Any, length: int, result: Callable[..., Any]) -> Any:
    """Move the offset and scale about with the unit values."""

    def shrunk(entry: Any) -> Any:
        return tuple(1 if n == length else n for n in entry) if isinstance(entry, tuple) else entry

    if _is_double_column(value, length):
        return None
    params = {name: shrunk(entry) for name, entry in eqn.params.items()}
    if not isinstance(value, Scaled):
        if eqn.primitive.name != "broadcast_in_dim":
            return None
        return result(eqn.primitive.bind(value, **params), 0.0, jnp.zeros((), jnp.float32))
    offset, scale = (eqn.primitive.bind(part, **params) for part in value[:2])
    return result(offset, scale, eqn.primitive.bind(value.unit, **eqn.params))


def _is_double_column(value: Any, length: int) -> bool:
    plain = not isinstance(value, Scaled) and length in jnp.shape(value)
    return plain and np.dtype(jnp.result_type(value)).kind == "f"
