"""Objects of uncertain class, with their labels summed out (BEAMS).

Every model with class probabilities comes down to a few Normal terms for each object's response,
given whatever else was measured. This file does the rest.
"""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtr

from .._math import log_total
from ..tables import Columns
from .base import Marginal
from .normal import LOG_2PI
from .tails import Limit, log_mills, positive_moments

LOG_ZERO = -1e30  # an impossible class; unlike -inf, it has finite gradients
MAX_CLASSES = 12
REACH = 8.0  # in sd, of the quadrature over the response
_x, _w = np.polynomial.legendre.leggauss(16)
NODES, WEIGHTS = (_x + 1) / 2, _w / 2


class Contaminant(NamedTuple):
    """A class that lies `offset` from the main one, with a `scatter` of its own.

    Each is a scalar, or has a value per object.
    """

    offset: Any
    scatter: Any


class Recalibration(NamedTuple):
    """ln(odds of the main class) becomes `shift` + `slope` × the classifier's.

    `shift` may have an entry per contaminant. Probabilities of 0 and 1 stay as they are.
    """

    shift: Any = 0.0
    slope: Any = 1.0


class Skew(NamedTuple):
    """A term is moved by gain × E, summed over E > 0 with weight exp(pull E − precision E²/2)."""

    precision: Any
    pull: Any
    gain: Any

    def given(self, offset: Array, variance: Array) -> tuple[Array, Array]:
        """Return the mean over the sd, and the sd, of the Normal that is cut to give E."""
        sd = jax.lax.rsqrt(self.precision + self.gain**2 / variance)
        return (self.pull + self.gain * offset / variance) * sd, sd


class Terms(NamedTuple):
    """Weighted Normals for the response, as (term, object). The main class comes first."""

    log_weight: Array
    mean: Array
    variance: Array
    skew: Skew | None = None

    def log_density(self, y: Array) -> Array:
        offset = y - self.mean
        found = self.log_weight - 0.5 * (offset**2 / self.variance + LOG_2PI)
        if self.skew is None:
            return found - 0.5 * jnp.log(self.variance)
        t, sd = self.skew.given(offset, self.variance)
        return found + log_mills(t) + 0.5 * (jnp.log(sd**2 / self.variance) + LOG_2PI)

    def moments(self) -> tuple[Array, Array]:
        if self.skew is None:
            return self.mean, self.variance
        sd = jax.lax.rsqrt(self.skew.precision)
        mean, variance = positive_moments(self.skew.pull * sd, jnp)
        step = self.skew.gain * sd
        return self.mean + step * mean, self.variance + step**2 * variance


class Mixture(Marginal):
    """A block whose objects are independent, and each in one of several classes.

    Its catalog has `log_prior`, the ln probability of each (class, object) among those detected.
    """

    pytree_data_fields: ClassVar[tuple[str, ...]] = ("contaminants", "recalibration", "limit")

    def __init__(
        self,
        catalog: Any,
        contaminants: Contaminant | Sequence[Contaminant],
        recalibration: Recalibration | None,
        limit: Limit | None,
    ) -> None:
        one = isinstance(contaminants, Contaminant)
        self.contaminants: Any = (contaminants,) if one else tuple(contaminants)
        self.catalog, self.recalibration, self.limit = catalog, recalibration, limit
        if len(self.contaminants) != (wanted := len(catalog.log_prior) - 1):
            raise ValueError(
                f"The catalog's prob= describes {wanted} classes of contaminant, but "
                f"{len(self.contaminants)} were given."
            )
        shape = catalog.observed.shape
        super().__init__(shape[:1], shape[1:], validate_args=False)

    def terms(self, value: Array) -> Terms:
        raise NotImplementedError

    def response(self, value: Array) -> Array:
        return value

    def sample_one(self, key: Array) -> Array:
        raise NotImplementedError

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        if jnp.ndim(value) > self.catalog.observed.ndim:
            return jax.lax.map(self.log_prob, value)
        y = self.response(value)
        total = log_total(self.terms(value).log_density(y), 1)
        return total if self.limit is None else total + self.limit.log_kept(y)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        if not sample_shape:
            return self.sample_one(key)
        draws = jax.lax.map(self.sample_one, jax.random.split(key, int(np.prod(sample_shape))))
        return draws.reshape(*sample_shape, *self.shape())

    def pointwise(self, value: Array) -> Array:
        terms = self.terms(value)
        if terms.skew is not None:
            log_mass = self._log_masses(terms, self.response(value))[1]
        else:
            chance = self.limit.log_chance(terms.mean, terms.variance) if self.limit else 0.0
            log_mass = log_total(terms.log_weight + chance, 1)
        return self.log_prob(value) - log_mass

    def cdf(self, value: Any) -> Array:
        terms, y = self.terms(value), self.response(value)
        if terms.skew is None and self.limit is None:
            below = ndtr((y - terms.mean) / jnp.sqrt(terms.variance))
            return (shares(terms.log_weight) * below).sum(axis=0)
        log_below, log_mass = self._log_masses(terms, y)
        return jnp.exp(log_below - log_mass)

    def class_probabilities(self, weights: Array) -> dict[str, Array]:
        """Return the members' columns, given the posterior weight of each term."""
        others = len(self.contaminants)
        found = {"prob": weights[: len(weights) - others].sum(axis=0)} if others else {}
        if others > 1:
            found |= {f"prob_{k + 1}": weight for k, weight in enumerate(weights[-others:])}
        return found

    def by_term(self, offsets: Sequence[Any], scatter: Any) -> tuple[Array, Array]:
        """Return each term's offset and intrinsic variance, given those of the main class."""
        pairs = [*((offset, scatter) for offset in offsets), *self.contaminants]
        offset, sd = (
            jnp.stack(jnp.broadcast_arrays(*map(jnp.atleast_1d, part)))
            for part in zip(*pairs, strict=True)
        )
        return offset, sd**2

    def log_weights(self, log_chance: Any, log_split: Any = None) -> Array:
        """Return each term's weight, over the chance that an object of its class is detected.

        `log_split` divides the main class among its terms, before selection.
        """
        log_prior = self.catalog.log_prior
        if self.recalibration is not None:
            shift = jnp.broadcast_to(self.recalibration.shift, (len(self.contaminants),))
            log_prior = self.recalibration.slope * log_prior - jnp.pad(shift, (1, 0))[:, None]
            log_prior -= log_total(log_prior, 1)
        if log_split is None:
            return log_prior - log_chance
        if self.limit is None:
            return jnp.concatenate([log_prior[0] + log_split, log_prior[1:]])
        main, others = jnp.split(log_chance, [len(log_split)])
        main = log_prior[0] + log_split - log_total(log_split + main, 1)
        return jnp.concatenate([main, log_prior[1:] - others])

    def _log_masses(self, terms: Terms, y: Array) -> tuple[Array, Array]:
        """Integrate the kept part of the terms: up to `y`, and over every response."""
        mean, variance = terms.moments()
        limit, sd = self.limit, jnp.sqrt(variance)
        side = limit.side if limit else 1
        # Flipped so that any limit lies above; the pieces end wherever the integrand turns.
        centre = side * mean
        low, high, knee = centre - REACH * sd, centre + 2 * REACH * sd, centre + REACH / 2 * sd
        if limit is not None:
            edge, soft = side * limit.value, limit.softness
            centre -= jnp.maximum(centre - edge, 0) * variance / (variance + soft**2)
            low, high = centre - REACH * sd, jnp.maximum(centre, edge) + REACH * soft
            high = jnp.minimum(high, centre + 2 * REACH * sd)
            knee = jnp.minimum(knee, edge - REACH / 2 * soft)
        inner = (jnp.clip(point, low, high) for point in (centre, knee, side * y))
        ends = jnp.sort(jnp.stack(jnp.broadcast_arrays(low, *inner, high)), axis=0)
        widths = jnp.diff(ends, axis=0)
        nodes = side * (ends[:-1] + widths * NODES[:, None, None, None])
        log_parts = terms.log_density(nodes) + jnp.log(widths * WEIGHTS[:, None, None, None])
        if limit is not None:
            log_parts += limit.log_kept(nodes)
        return log_total(jnp.where(nodes <= y, log_parts, -jnp.inf), 3), log_total(log_parts, 3)


def shares(log_terms: Array) -> Array:
    """Return each term's share of its object's total."""
    return jnp.exp(log_terms - log_total(log_terms, 1))


def choose(key: Array, log_weights: Array, *by_term: Any) -> list[Array]:
    """Draw a term for each object, and return its entries of the given arrays."""
    uniform = jax.random.uniform(key, log_weights.shape[1:])
    term = (jnp.cumsum(shares(log_weights), axis=0)[:-1] < uniform).sum(axis=0)
    chosen = term == np.arange(len(log_weights))[:, None]
    return [jnp.where(chosen, array, 0.0).sum(axis=0) for array in by_term]


def add_probabilities(columns: Columns, prob: Any) -> None:
    """Read the probability of the main class; or of each class, with the main one first."""
    columns.add("prob", prob, ndim=2, kind="number")
    if prob is None:
        return
    given = columns["prob"]
    remedy = "Give fractions, not percent; replace any placeholder, with 1 if the class is certain"
    columns.require("prob", ~((given < 0) | (given > 1)), "must be between 0 and 1", remedy)
    if given.ndim == 2:
        if given.shape[1] > MAX_CLASSES:
            raise ValueError(f"prob has {given.shape[1]} classes; the limit is {MAX_CLASSES}.")
        wrong = np.abs(given.sum(axis=1) - 1) > 0.02
        remedy = "Give a column for every class, with the main one first"
        columns.require("prob", ~wrong, "must sum to 1 over the classes", remedy, show=False)


def log_probabilities(columns: Columns) -> np.ndarray:
    """Return the ln probability of each (class, object). Without `prob` there is one class."""
    if "prob" not in columns:
        return np.zeros((1, columns.length))
    prob = columns.full("prob")
    prob = np.stack([prob, 1 - prob]) if prob.ndim == 1 else (prob / prob.sum(axis=1)[:, None]).T
    return np.log(prob, out=np.full(prob.shape, LOG_ZERO), where=prob > 0)
