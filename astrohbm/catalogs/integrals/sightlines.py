"""The likelihood of a distance, from a parallax and a distance modulus."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ...populations.quadrature import Axis, Rule, lift, merge, panels, stack
from .measurements import LN10, STEPS, Measurement, Noisy, Resolution

MAS_PC = 1000.0  # a parallax in mas times its distance in pc
PER_LN = 5 / LN10  # magnitudes per e-fold of distance
REACH = 60.0  # in ln distance, beyond which no knot lies
# Nodes per panel, by level. The first steps are small, since it is mostly the sum over a subset of
# the stars that they refine.
ORDERS = (6, 8, 12, 20, 40, 80, 160, 320, 640)


class Sightline(Measurement):
    """Gaussian measurements of 1 / r and of 5 log10(r / 10 pc), for a true value r / `scale`.

    Either may be absent, or be a cut, which gives the chance of passing it.
    """

    traced = ("parallax", "modulus", "scale")

    def __init__(self, parallax: Noisy | None, modulus: Noisy | None, scale: Any) -> None:
        self.parallax, self.modulus, self.scale = parallax, modulus, scale

    def true_parallax(self, x: Any) -> Array:
        return MAS_PC / self.scale / x

    def true_modulus(self, x: Any) -> Array:
        return PER_LN * (jnp.log(x) + jnp.log(self.scale / 10))

    def rule(self, axis: Axis, fine: Resolution, ndim: int, shift: Any = 0.0) -> Rule:
        """Put panels in ln r between the knots of every factor, which resolves two modes too."""
        near, far = (jnp.clip(end, np.exp(-REACH), np.exp(REACH)) for end in (axis.low, axis.high))
        edges = lift(_log_knots(axis), ndim)
        if self.parallax is not None:
            knots = _knots(self.parallax, self.true_parallax(far), self.true_parallax(near))
            # Parallaxes near zero or below stand for any great distance; the law has knots there.
            knots[-1] = jnp.maximum(knots[-1], 1e-100)
            for i, step in list(enumerate(STEPS))[::-1]:
                knots[i] = jnp.maximum(knots[i], step * knots[i + 1])
            edges = merge(edges, jnp.log(self.true_parallax(lift(stack(*knots[::-1]), ndim))))
        if self.modulus is not None:
            knots = _knots(self.modulus, self.true_modulus(near), self.true_modulus(far))
            edges = merge(edges, (lift(stack(*knots), ndim) - self.true_modulus(1.0)) / PER_LN)
        if not any(part and part.bounded for part in (self.parallax, self.modulus)):
            # A cut may keep only the law's near tail, well inside its first knot.
            edges = jnp.concatenate([edges[:1] - lift(np.array([6.0, 2.0]), ndim), edges])
        # The integral does not depend on where its knots lie, and skipping them halves a gradient.
        rule = panels(Axis(lax.stop_gradient(edges), near, far, log=True), ORDERS[fine.level], ndim)
        for part, true in (self.parallax, self.true_parallax), (self.modulus, self.true_modulus):
            rule = rule if part is None else rule.times(part.log_likelihood(true(rule.x)))
        return rule


def _knots(measured: Noisy, low: Any, high: Any) -> list[Array]:
    """Return where a likelihood has fallen from its highest point between `low` and `high`."""
    nearest = jnp.clip(0.0, measured.standardise(low), measured.standardise(high))
    inner, outer = (jnp.sqrt(nearest**2 + reach**2) for reach in (3.0, 7.0))
    middle = nearest * jnp.sqrt(1 + 2 / (1 + nearest**2))
    return [measured.restore(z) for z in (-outer, -inner, middle, inner, outer)]


def _log_knots(axis: Axis) -> Array:
    """Return a law's knots in ln r, whatever its own coordinate."""
    knots = axis.knots if axis.scale is None else axis.centre + axis.scale * jnp.sinh(axis.knots)
    if axis.log:
        return jnp.clip(knots, -REACH, REACH)
    knots = jnp.clip(jnp.log(jnp.maximum(knots, 1e-100)), -REACH, REACH)
    # Mass that runs down to zero would otherwise lie in one panel of many e-folds.
    first = jnp.where(knots > -REACH, knots, REACH).min(axis=0)
    return merge(knots, stack(first - 9, first - 3))
