"""Gauss-Legendre panels between the knots of a population and those of a likelihood.

Each factor of the integrand names where it bends, so the panels resolve both, however narrow
either is. Nodes lie on the first axis and objects on the last; a further dimension puts its
nodes ahead of those of the dimensions before it.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

ORDER = 6  # nodes per panel at level 0
FAR = 1e100  # stands for infinity, and its inverse for zero
# Knots for a distribution with a centre and a scale, in asinh((x - centre) / scale).
SPREAD_KNOTS = np.array([-20, -6, -3.6, -2.5, -1.5, 0, 1.5, 2.5, 3.6, 6, 20])


class Axis(NamedTuple):
    """One dimension of a population, with a coordinate u in which its density is smooth.

    u is x, or ln x if `log`; given a `centre` and `scale`, it is then the asinh of that,
    standardised. `knots` are in u, sorted along their first axis.
    """

    knots: Any
    low: Any
    high: Any
    log: bool = False
    centre: Any = None
    scale: Any = None
    jumps: bool = False  # the density is discontinuous at knots, so that no rule may skip them

    def forward(self, x: Any) -> Array:
        t = jnp.log(jnp.clip(x, 1 / FAR, FAR)) if self.log else jnp.clip(x, -FAR, FAR)
        return t if self.scale is None else jnp.arcsinh((t - self.centre) / self.scale)

    def inverse(self, u: Array) -> tuple[Array, Any]:
        """Return x and ln dx/du."""
        t, log_slope = u, jnp.zeros(())
        if self.scale is not None:
            grown = jnp.exp(jnp.clip(u, -600, 600))
            t = self.centre + self.scale * (grown - 1 / grown) / 2
            log_slope = jnp.log(self.scale * (grown + 1 / grown) / 2)
        return (jnp.exp(t), log_slope + t) if self.log else (t, log_slope)

    def confine(self, x: Any) -> tuple[Array, Array]:
        """Return `x` moved into the support, and whether it was there."""
        low = jnp.maximum(self.low, 1 / FAR) if self.log else self.low
        inside = (x >= self.low) & (x <= self.high)
        return jnp.where(x < low, low, jnp.where(x > self.high, self.high, x)), inside


class Rule(NamedTuple):
    """Nodes along one axis. `log_weight` is `log_step` times any likelihood."""

    x: Array
    log_weight: Any
    log_step: Any = 0.0
    edges: Any = None  # of the panels, in u; None where the value is known exactly
    axis: Axis | None = None
    cell: Any = None  # for a table, the interval of its grid that holds each node

    @property
    def order(self) -> int:
        return len(self.x) // (len(self.edges) - 1)

    def times(self, log_factor: Any) -> "Rule":
        return self._replace(log_weight=self.log_weight + log_factor)


@functools.cache
def gauss(order: int) -> tuple[np.ndarray, np.ndarray]:
    """Return Gauss-Legendre nodes and weights on (0, 1)."""
    nodes, weights = np.polynomial.legendre.leggauss(order)
    return (nodes + 1) / 2, weights / 2


def lift(array: Any, ndim: int) -> Any:
    """Insert axes after the first, so that the others line up from the right."""
    return array.reshape(len(array), *[1] * (ndim - array.ndim), *array.shape[1:])


def stack(*knots: Any) -> Array:
    return jnp.stack(jnp.broadcast_arrays(*knots))


def locate(edges: Any, x: Array) -> Array:
    """Return the interval of `edges` that holds each x. The end ones go on for ever."""
    method = "compare_all" if len(edges) < 64 else "scan"  # an unrolled search compiles slowly
    return jnp.searchsorted(edges[1:-1], x, "right", method=method)


def merge(a: Array, b: Array) -> Array:
    """Merge two arrays that are sorted along their first axes. It fuses, as a sort would not."""
    if len(a) > len(b):
        a, b = b, a

    def padded(array: Array, before: int, after: int) -> Array:
        rest = [(0, 0)] * (array.ndim - 1)
        array = jnp.pad(array, [(before, 0), *rest], constant_values=-np.inf)
        return jnp.pad(array, [(0, after), *rest], constant_values=np.inf)

    # The k-th smallest is the least, over i, of the larger of a[i - 1] and b[k - i].
    shifted = np.arange(len(a) + len(b)) - np.arange(len(a) + 1)[:, None] + len(a)
    return jnp.maximum(padded(a, 1, 0)[:, None], padded(b, len(a), len(a))[shifted]).min(axis=0)


def panels(
    axis: Axis, order: int, ndim: int, knots: Any = None, within: bool = False, alone: bool = False
) -> Rule:
    """Return a rule for ∫ dx over the support, as arrays of `ndim` axes.

    A likelihood gives its `knots` in x. It may be zero outside them (`within`), and they may be
    so close that the population's own can be left out (`alone`).
    """
    edges, cell = lift(axis.knots, ndim), None
    if knots is not None:
        own = axis.forward(lift(knots, ndim))
        edges = own if alone and not axis.jumps else merge(edges, own)
        if len(edges) > len(own):
            passed = (lift(axis.knots, ndim)[:, None] <= edges[:-1]).sum(axis=0)
            cell = jnp.clip(lift(np.arange(len(passed)), ndim) - passed, 0, len(own) - 2)
            cell = jnp.repeat(cell, order, axis=0)
        if within:
            edges = jnp.clip(edges, own[0], own[-1])
    low, high = axis.forward(axis.low), axis.forward(axis.high)
    edges = jnp.where(edges <= low, low, jnp.where(edges >= high, high, edges))
    nodes, weights = (lift(part, ndim) for part in gauss(order))
    width = jnp.maximum(jnp.diff(edges, axis=0), 1e-300)[:, None]
    x, log_slope = axis.inverse(edges[:-1, None] + width * nodes)
    log_step = jnp.log(width) + np.log(weights) + log_slope
    x, log_step = (part.reshape(-1, *part.shape[2:]) for part in (x, log_step))
    return Rule(x, log_step, log_step, edges, axis, cell)


def draw(key: Array, rules: list[Rule], log_terms: Array, shape: tuple[int, ...]) -> list[Array]:
    """Draw from a quadrature's integrand: a node by its weight, then a point in the node's cell.

    If the objects' rules differ, they line up with the last axis of `shape`.
    """
    count = log_terms.shape[-1]
    total = jnp.cumsum(
        jnp.exp(log_terms - log_terms.max(tuple(range(len(rules))))).reshape(-1, count), 0
    )
    uniform = jax.random.uniform(key, (len(rules) + 1, *shape))
    target = (uniform[-1] * total[-1].reshape(-1 if count > 1 else ())).reshape(-1, count)
    chosen = jax.vmap(jnp.searchsorted, 1, 1)(total, target).reshape(shape)
    index: Any = (*jnp.unravel_index(chosen, log_terms.shape[:-1]), np.arange(count).squeeze())
    drawn = []
    for rule, jitter in zip(rules, uniform, strict=False):
        assert rule.axis is not None
        *outer, last = index[-rule.x.ndim :]
        panel, node = jnp.divmod(outer[0], rule.order)
        edges = jnp.broadcast_to(rule.edges, (len(rule.edges), *log_terms.shape[1 - rule.x.ndim :]))
        low, high = (edges[panel + side, *outer[1:], last] for side in (0, 1))
        weights = gauss(rule.order)[1]
        place = jnp.asarray(np.cumsum(weights))[node] - jitter * jnp.asarray(weights)[node]
        drawn.append(rule.axis.inverse(low + (high - low) * place)[0])
    return drawn
