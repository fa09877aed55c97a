"""The hierarchical model of SALT2 parameters, with the true values integrated out."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array

from ...cosmology import Cosmology
from .. import systematics
from ..classes import (
    NODES,
    WEIGHTS,
    Contaminant,
    Mixture,
    Recalibration,
    Skew,
    Terms,
    choose,
    shares,
)
from ..members import NormalMixture
from ..normal import LOG_2PI, Factor, Matrix, Vector, dot
from ..replicas import Replica
from ..tails import Limit, PositiveMixture
from .moduli import OnCosmology

ORDER = (1, 2, 0)  # x1, c, mB: with mB last, a factorisation gives it conditional on the others
LEAST_DUST = 1e-9


class Candles(NamedTuple):
    """The population of true light-curve parameters. Each field is a scalar, or one per object.

        x1 ~ Normal(x1_mean, x1_sd),  c₀ ~ Normal(c_mean, c_sd),  E ~ Exponential(mean dust_mean)
        c  = c₀ + E
        mB ~ Normal(μ + offset − alpha x1 + beta c₀ + beta_dust E ∓ mass_step / 2, scatter)

    Supernovae in massive hosts are brighter by `mass_step`. Without `dust_mean`, E is zero.
    """

    offset: Any
    alpha: Any
    beta: Any
    scatter: Any
    x1_mean: Any
    x1_sd: Any
    c_mean: Any
    c_sd: Any
    mass_step: Any = None
    dust_mean: Any = None
    beta_dust: Any = None


class Standardised(OnCosmology, Mixture):
    """Each detected object's measured (mB, x1, c), whose response is mB.

    Contaminants share the main class's stretches and colours. A classifier has seen those
    already, so they must not count towards the class a second time.
    """

    support = dist.constraints.real_vector
    pytree_data_fields = ("cosmology", "candles", "shifts")

    def __init__(
        self,
        catalog: Any,
        cosmology: Cosmology,
        candles: Candles,
        contaminants: Contaminant | Sequence[Contaminant],
        recalibration: Recalibration | None,
        shifts: Any,
        limit: Limit | None,
    ) -> None:
        if (candles.dust_mean is None) != (candles.beta_dust is None):
            raise ValueError("Give dust_mean and beta_dust together.")
        self.cosmology, self.candles, self.shifts = cosmology, candles, shifts
        super().__init__(catalog, contaminants, recalibration, limit)

    def response(self, value: Array) -> Array:
        return value[:, 0]

    def covariates(self, value: Array) -> dict[str, Array]:
        return super().covariates(value) | {"x1": value[:, 1], "c": value[:, 2]}

    def replicate(self, key: Array, value: Array) -> dict[str, Replica]:
        columns = map(Replica, value.T, self.sample(key).T)
        return dict(zip(("mB", "x1", "c"), columns, strict=True))

    def residual(self, value: Any) -> tuple[Any, Any]:
        """Return the usual Hubble residual, mB + alpha x1 − beta c − μ − offset, and its variance.

        The expected mass step, dust and systematics are taken out. Selection bias is not.
        """
        catalog, candles = self.catalog, self.candles
        moved, tripp = self._moves(), [1.0, candles.alpha, -candles.beta]
        residual = dot(tripp, [value[:, i] - moved[i] for i in range(3)])
        residual = residual - self.distmod() - candles.offset
        variance = candles.scatter**2 + dot(tripp, [dot(row, tripp) for row in catalog.noise])
        if candles.mass_step is not None:
            chance = 1.0 if catalog.log_host is None else jnp.e**catalog.log_host
            residual = residual + candles.mass_step * (chance * catalog.host_side).sum(axis=0)
        if candles.dust_mean is not None:
            excess = (candles.beta_dust - candles.beta) * candles.dust_mean
            residual, variance = residual - excess, variance + excess**2
        return residual, variance

    def terms(self, value: Array) -> Terms:
        mean, _, total = self._gaussian()
        factor = Factor(total)
        x1, c, mB = factor.reduce([value[:, i] - m for i, m in zip(ORDER, mean, strict=True)])
        (x1_var, c_var, variance), (x1_weight, c_weight, _) = factor.pivots, factor.inverse
        log_others = -0.5 * (x1**2 * x1_weight + c**2 * c_weight + jnp.log(x1_var * c_var))
        chance = self._log_chance(mean[2], total[2][2])
        log_weight = self.log_weights(chance, self.catalog.log_host) + log_others - LOG_2PI
        if self.candles.dust_mean is None:
            return Terms(log_weight, value[:, 0] - mB, variance)
        dust = self._dust()
        gain = self.candles.beta_dust - factor.lower[2][1]
        skew = Skew(c_weight, c * c_weight - 1 / dust, gain)
        return Terms(log_weight - jnp.log(dust), value[:, 0] - mB, variance, skew)

    def sample_one(self, key: Array) -> Array:
        keys, (mean, _, total), count = (
            jax.random.split(key, 4),
            self._gaussian(),
            len(self.catalog),
        )
        chance = self._log_chance(mean[2], total[2][2])
        log_shares = self.log_weights(chance, self.catalog.log_host) + chance
        mean[2], total[2][2] = choose(keys[0], log_shares, mean[2], total[2][2])
        factor, white = Factor(total), jax.random.normal(keys[1], (3, count))
        steps = [jnp.sqrt(pivot) * row for pivot, row in zip(factor.pivots, white, strict=True)]
        noise = [dot([*row, 1.0], steps[: i + 1]) for i, row in enumerate(factor.lower)]
        dimming = 0.0 if self._tail() is None else self._tail()
        if self.limit is None:
            dimming *= jax.random.exponential(keys[2], (count,))
        else:
            pull, dimming = self.limit.condition(
                keys[3], noise[2], mean[2], total[2][2], self._tail()
            )
            noise = [part + row[2] * pull for part, row in zip(noise, total, strict=True)]
        x1, c, mB = (m + part for m, part in zip(mean, noise, strict=True))
        reddening = 0.0 if self._tail() is None else dimming / self.candles.beta_dust
        return jnp.column_stack([mB + dimming, x1, c + reddening])

    def posterior(self, value: Array) -> dict[str, Any]:
        candles, terms, (mean, true, total) = self.candles, self.terms(value), self._gaussian()
        weights, factor = shares(terms.log_density(value[:, 0])), Factor(total)
        found = {"residual": self.residual(value)[0]} | self.class_probabilities(weights)
        dust: Any = 0.0
        if terms.skew is not None:
            t, sd, _ = jnp.broadcast_arrays(
                *terms.skew.given(value[:, 0] - terms.mean, terms.variance), weights
            )
            found["dust"] = PositiveMixture(weights, t, sd)
            # The other true values are Normal given the dust, which is summed over nodes.
            low, down = jnp.maximum(t - 5, 0), jnp.minimum(t, 0)
            high = jnp.maximum(t, 0) + 25 / (jnp.sqrt(down**2 + 25) - down)
            nodes = low + (high - low) * NODES[:, None, None]
            log_nodes = jnp.log(WEIGHTS)[:, None, None] + nodes * (t - nodes / 2)
            weights, dust = weights * shares(log_nodes), nodes * sd
        along = 0.0, dust, 0.0 if terms.skew is None else candles.beta_dust * dust
        offset = [value[:, i] - m - e for i, m, e in zip(ORDER, mean, along, strict=True)]
        for i, (name, centre) in enumerate({"x1": candles.x1_mean, "c": candles.c_mean}.items()):
            parts = (
                weights,
                centre + along[i] + factor.form(true[i], offset),
                jnp.maximum(true[i][i] - factor.form(true[i], true[i]), 0),
            )
            flat = (part.reshape(-1, len(value)) for part in jnp.broadcast_arrays(*parts))
            found[name] = NormalMixture(*flat)  # type: ignore[arg-type]
        return found

    def _gaussian(self) -> tuple[Vector, Matrix, Matrix]:
        """Return the mean, and the true and total covariances, of (x1, c, mB) without dust.

        The mean and variance of mB have a row for each term.
        """
        catalog, candles, moved = self.catalog, self.candles, self._moves()
        steps = [0.0] if candles.mass_step is None else list(-candles.mass_step * catalog.host_side)
        offset, intrinsic = self.by_term(steps, candles.scatter)
        level = candles.offset - candles.alpha * candles.x1_mean + candles.beta * candles.c_mean
        level = level + self.distmod() + moved[0]
        mean = [candles.x1_mean + moved[1], candles.c_mean + moved[2], level + offset]
        x1_var, c_var = candles.x1_sd**2, candles.c_sd**2
        with_x1, with_c = -candles.alpha * x1_var, candles.beta * c_var
        mB_var = candles.beta * with_c - candles.alpha * with_x1 + intrinsic
        true = [[x1_var, 0.0, with_x1], [0.0, c_var, with_c], [with_x1, with_c, mB_var]]
        total = [
            [entry + catalog.noise[i][j] for entry, j in zip(row, ORDER, strict=True)]
            for row, i in zip(true, ORDER, strict=True)
        ]
        return mean, true, total

    def _moves(self) -> Vector:
        return systematics.moves(self.catalog.templates, self.shifts, 3)

    def _dust(self) -> Any:
        return self.candles.dust_mean + LEAST_DUST

    def _tail(self) -> Any:
        """Return the mean dimming by dust, or None."""
        if self.candles.dust_mean is None:
            return None
        return self._dust() * jnp.maximum(self.candles.beta_dust, LEAST_DUST)

    def _log_chance(self, mean: Array, variance: Array) -> Any:
        return self.limit.log_chance(mean, variance, self._tail()) if self.limit else 0.0
