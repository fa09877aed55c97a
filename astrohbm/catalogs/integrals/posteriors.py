"""Each object's posterior along each dimension, as a table of its CDF."""

import functools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial import legendre

from ..._math import log_total
from ...populations import Law, Mixture, Product
from ...populations.quadrature import Rule, gauss
from ..members import Tabulated
from .measurements import Resolution
from .rows import Measured, Rows, Sampled

SAMPLES_KEPT = 200  # points of an empirical CDF


def posteriors(rows: Rows, law: Law, level: int) -> list[Tabulated]:
    """Return one table per dimension."""
    if isinstance(rows, Sampled):
        return _of_samples(rows, law)
    assert isinstance(rows, Measured)
    if isinstance(law, Product) and rows.separable:
        parts = enumerate(law.parts)
        return [t for i, part in parts for t in posteriors(rows.within(law.span(i)), part, level)]
    several = sum(axis.noisy for axis in rows.axes) > 1
    lean = rows.resolution(level).lean and not isinstance(law, Mixture)
    rules, terms = rows.terms(law, Resolution(level + (not several), lean))
    terms = terms + jnp.zeros(rows.count)
    weights = jnp.exp(terms - log_total(terms, len(rules)))
    # Summing the inner dimensions leaves this one's nodes first, then the outer ones.
    return [
        _table(rule, weights.sum(tuple(range(len(rules) - 1 - i)))) for i, rule in enumerate(rules)
    ]


def _table(rule: Rule, weights: Array) -> Tabulated:
    count = weights.shape[-1]
    x = jnp.broadcast_to(rule.x, weights.shape)
    if rule.edges is None:
        value = x.reshape(-1, count)[0]
        step = np.array([0.0, 1.0])[:, None, None] + jnp.zeros(count)
        return Tabulated(value + 0 * step, step, 0 * step, value, 0 * value)
    assert rule.axis is not None
    mean, variance = _moments(x, weights)
    if rule.x[0].size == rule.x.shape[-1]:  # its nodes do not depend on the outer dimensions
        shape = (len(x), -1, count)
        weights, x = weights.reshape(shape).sum(1, keepdims=True), x.reshape(shape)[:, :1]
        log_step, edges = (
            rule.log_step.reshape(len(x), 1, -1),
            rule.edges.reshape(len(rule.edges), 1, -1),
        )
    else:
        log_step, edges = rule.log_step, rule.edges
    panels = weights.reshape(-1, rule.order, *weights.shape[1:])
    masses = panels.sum(axis=1)
    within = jnp.einsum("ij,pj...->pi...", _running(rule.order), panels)
    cdf = ((jnp.cumsum(masses, axis=0) - masses)[:, None] + within).reshape(weights.shape)
    density = jnp.where(log_step > -600, weights * jnp.exp(-jnp.maximum(log_step, -600)), 0)
    first, last = (rule.axis.inverse(edges)[0][end][None] + 0 * x[:1] for end in (0, -1))
    columns = (
        (first, x, last),
        (0 * first, cdf, masses.sum(axis=0)[None]),
        (density[:1], density, density[-1:]),
    )
    x, cdf, density = (jnp.concatenate(parts).reshape(len(x) + 2, -1, count) for parts in columns)
    return Tabulated(x, cdf, density, mean, variance)


def _of_samples(rows: Sampled, law: Law) -> list[Tabulated]:
    terms, tables = rows.terms(law), []
    weights = jnp.exp(terms - log_total(terms, 1))
    kept = np.unique(np.linspace(0, len(terms) - 1, SAMPLES_KEPT).astype(int))
    for x, order in zip(rows.x, rows.order, strict=True):
        ordered = jnp.take_along_axis(weights, order, 0)
        cdf = (jnp.cumsum(ordered, axis=0) - ordered / 2)[kept].at[0].set(0).at[-1].set(1)
        points = jnp.take_along_axis(x, order[kept], 0)
        density = jnp.gradient(cdf, axis=0) / jnp.maximum(jnp.gradient(points, axis=0), 1e-100)  # type: ignore[arg-type, operator]
        tables.append(
            Tabulated(points[:, None], cdf[:, None], density[:, None], *_moments(x, weights))
        )
    return tables


def _moments(x: Array, weights: Array) -> tuple[Array, Array]:
    axes = tuple(range(weights.ndim - 1))
    mean = (weights * x).sum(axes)
    return mean, (weights * (x - mean) ** 2).sum(axes)


def joined(tables: Sequence[Tabulated], order: Any) -> Tabulated:
    """Join the tables of several parts of a catalog, and put their objects in `order`."""
    size, components = np.max([table.x.shape[:2] for table in tables], axis=0)

    def padded(table: Tabulated, name: str) -> Array:
        array = getattr(table, name)
        if array.ndim == 1:
            return array
        array = jnp.pad(array, [(0, size - len(array)), (0, 0), (0, 0)], "edge")
        return jnp.pad(array, [(0, 0), (0, components - array.shape[1]), (0, 0)])

    columns = (jnp.concatenate([padded(t, name) for t in tables], -1) for name in Tabulated.traced)
    return Tabulated(*(column[..., order] for column in columns))


@functools.cache
def _running(order: int) -> np.ndarray:
    """Return the matrix that takes a panel's terms to their integral up to each node."""
    nodes, weights = gauss(order)
    lagrange = np.linalg.inv(legendre.legvander(2 * nodes - 1, order - 1))
    return legendre.legval(2 * nodes - 1, legendre.legint(lagrange, lbnd=-1)).T / (2 * weights)
