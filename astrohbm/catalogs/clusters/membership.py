"""Each star as a member of the cluster or of the field."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from ..._math import bucket, safe_log
from ..base import Marginal
from ..counts.candidates import Conditional
from ..members import NormalMixture
from ..normal import Conditioned, Matrix, Vector, log_ndtr
from ..replicas import Replica
from .field import log_normal, sample_mixture
from .sequence import GROUPS, Loci, Sequence, Stars

NAMES = ("pmra", "pmdec", "parallax", "mag", "colour")
BINARY_WIDTH = 0.55  # mag: over the scatter in colour, this gives enough mass ratios


class Backgrounds(NamedTuple):
    """What no parameter changes, for each star."""

    field: Any  # ln density, as a field star
    parallax: Any  # the mean and variance of its true parallax then
    astrometry: Any = None  # that ln density without the photometry
    stray: Any = None  # the density of its photometry, as a member off the sequence


class Plan(NamedTuple):
    """How many of the likeliest stars meet the isochrone, and at how many mass ratios.

    Each level raises both.
    """

    candidates: int
    ratios: int

    @classmethod
    def choose(cls, stars: Stars, count: int, prob: Any, least: "Plan | None") -> "Plan":
        """`count` of the `stars` could be members, and `prob` is each one's chance."""
        narrow = np.sqrt(np.quantile(stars.colour_variance[prob >= 0.5 * prob.max()], 0.2))
        sizes = [
            len(prob) if count > 0.6 * len(prob) else min(bucket(max(count, 32)), len(prob)),
            min(bucket(max(BINARY_WIDTH / narrow, 8)), 48),
        ]
        return cls(*map(max, sizes, least or sizes))


class Membership(Marginal):
    """Rows of (pmra, pmdec, parallax), or of those and (mag, colour), from two classes.

    Members are Gaussian in the astrometry, and follow `sequence` in the photometry.
    """

    support = dist.constraints.real_vector
    pytree_data_fields = ("fraction", "centre", "spread", "sequence")

    def __init__(
        self, catalog: Any, fraction: Any, centre: Any, spread: Any, sequence: Sequence | None
    ) -> None:
        self.catalog, self.fraction, self.sequence = catalog, fraction, sequence
        self.centre, self.spread = centre, spread
        super().__init__((len(catalog),), catalog.observed.shape[1:], validate_args=False)

    @property
    def exact(self) -> bool:
        return self.sequence is None

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        if jnp.ndim(value) > 2:
            return jax.lax.map(self.log_prob, value)
        return jnp.logaddexp(*self._classes(value))

    def posterior(self, value: Array) -> dict[str, Any]:
        member, field = self._classes(value)
        prob, backgrounds = jax.nn.sigmoid(member - field), self._backgrounds(value)
        found: dict[str, Any] = {"prob": prob}
        true = Conditioned(list(self.centre), self._cov, list(value.T[:3]), self._noise)
        unit = [0.0, 0.0, 1.0]
        ours = true.mean(unit), jnp.maximum(true.cov(unit, unit), 0)
        mean, variance = map(jnp.stack, zip(ours, backgrounds.parallax, strict=True))
        found["parallax"] = NormalMixture(jnp.stack([prob, 1 - prob]), mean, variance)
        if self.sequence is not None:
            field = safe_log(1 - self.fraction) + backgrounds.astrometry
            found["prob_astrometry"] = jax.nn.sigmoid(self._log_astrometry(value) - field)
            on, off = self._photometry(value, backgrounds)
            on, off = prob * (on / (on + off)), prob * (off / (on + off))
            # Far from the sequence a mass means nothing; a constant one is cheap to summarise.
            idle = np.array([1 / (GROUPS + 1), 0.0, 0.01])[:, None, None]
            masses = self._by_plan(Loci.masses, value, jnp.tile(idle, (1, GROUPS + 1, len(on))))
            found |= {"prob_stray": off, "prob_binary": on * (1 - masses[0, 0])}
            weight, mean, variance = jnp.where(on > 1e-10, masses, idle)
            mass = NormalMixture(weight, mean, variance, positive=True)
            found["mass"] = Conditional(mass, jnp.maximum(on, 1e-10))
        return found

    def cdf(self, value: Any) -> Array:
        """Return that of the parallax."""
        field, noise = self.catalog.field, self.catalog.noise[2, 2]

        def below(mean: Any, variance: Any) -> Array:
            return jnp.exp(log_ndtr((value[:, 2] - mean) / jnp.sqrt(variance + noise)))

        others = field.weight @ below(field.mean[:, 2, None], field.cov[:, 2, 2, None])
        return others + self.fraction * (below(self.centre[2], self._cov[2][2]) - others)

    def replicate(self, key: Array, value: Array) -> dict[str, Replica]:
        return dict(zip(NAMES, map(Replica, value.T, self.sample(key).T), strict=False))

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        if sample_shape:
            keys = jax.random.split(key, int(np.prod(sample_shape)))
            return jax.lax.map(self.sample, keys).reshape(self.shape(sample_shape))
        catalog, count, keys = self.catalog, len(self.catalog), jax.random.split(key, 6)
        chance, stray = jax.random.uniform(keys[0], (2, count))
        z = jax.random.normal(keys[1], (8, count))
        member = chance < self.fraction
        field = sample_mixture(keys[2], catalog.field, count)
        sd = jnp.array([self.spread[0], *self.spread])[:, None]
        true = jnp.where(member, jnp.array(self.centre)[:, None] + sd * z[:3], field[:3])
        root = jnp.linalg.cholesky(catalog.noise[:3, :3].T + 1e-30 * np.eye(3))
        measured = true + (root * z[3:6].T[:, None]).sum(axis=-1).T
        if self.sequence is None:
            return measured.T
        stars = catalog.photometry(catalog.observed).widened(self.sequence.scatter)
        on = self._loci().sample(keys[3], stars, catalog.depth.limit)
        score, colour = jnp.where(member, sample_mixture(keys[4], catalog.stray, count), field)[3:]
        off = jnp.stack([catalog.depth.mag(score), colour + jnp.sqrt(catalog.noise[4, 4]) * z[6]])
        follows = member & (stray >= self.sequence.stray_fraction)
        return jnp.vstack([measured, jnp.where(follows, on, off)]).T

    @property
    def _cov(self) -> Matrix:
        motion, depth = (sd**2 for sd in self.spread)
        return [[motion, 0.0, 0.0], [0.0, motion, 0.0], [0.0, 0.0, depth]]

    @property
    def _noise(self) -> Matrix:
        return [[self.catalog.noise[i, j] for j in range(3)] for i in range(3)]

    def _backgrounds(self, value: Array) -> Backgrounds:
        if value is self.catalog.observed:
            return self.catalog.backgrounds
        return self.catalog.backgrounds_at(value, jnp)

    def _log_astrometry(self, value: Array) -> Array:
        offset: Vector = [value[:, i] - mean for i, mean in enumerate(self.centre)]
        rows = zip(self._cov, self._noise, strict=True)
        total = [[a + b for a, b in zip(*pair, strict=True)] for pair in rows]
        return safe_log(self.fraction) + log_normal(offset, total, jnp)

    def _classes(self, value: Array) -> tuple[Array, Array]:
        """Return ln(share × density) of each star as a member, and as a field star."""
        backgrounds, member = self._backgrounds(value), self._log_astrometry(value)
        if self.sequence is not None:
            member += jnp.log(jnp.add(*self._photometry(value, backgrounds)))
        return member, safe_log(1 - self.fraction) + backgrounds.field

    def _loci(self) -> Loci:
        assert self.sequence is not None
        catalog = self.catalog
        ratios = catalog.plan.ratios << self.level
        return self.sequence.loci(ratios, catalog.depth.limit, catalog.limit_err)

    def _photometry(self, value: Array, backgrounds: Backgrounds) -> tuple[Array, Array]:
        """Return a member's density in the photometry, from on the sequence and from off it."""
        assert self.sequence is not None
        density = self._by_plan(Loci.density, value, backgrounds.stray)
        stray = self.sequence.stray_fraction
        return (1 - stray) * density + 1e-25, stray * backgrounds.stray

    def _by_plan(self, integrate: Any, value: Array, others: Any) -> Array:
        """Run a method of `Loci` on each star. Those that cannot be members take `others`."""
        assert self.sequence is not None
        catalog = self.catalog
        stars = catalog.photometry(value).widened(self.sequence.scatter)
        if value is catalog.observed:
            rows = catalog.rows[min(self.level, len(catalog.rows) - 1)]
        else:  # the plan is for those stars alone
            rows = jnp.argsort(stars.mag)
        found = integrate(self._loci(), stars.take(rows))
        return jnp.asarray(others).at[..., rows].set(found, unique_indices=True)
