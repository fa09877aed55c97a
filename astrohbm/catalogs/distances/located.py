"""The distribution of parallaxes and magnitudes under a population of distances."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array, lax

from ...populations import Law
from ...populations.quadrature import draw
from ..base import Marginal
from ..integrals.measurements import Noisy, Resolution
from ..integrals.posteriors import posteriors
from ..integrals.rows import Measured
from ..integrals.sightlines import Sightline
from ..members import Tabulated
from ..normal import log_ndtr
from ..relations.response import probit
from ..replicas import Replica

if TYPE_CHECKING:
    from .parallaxes import Parallaxes

DRAWING = Resolution(3)  # at which cells are narrow enough to draw from evenly
DRAWN_AT_ONCE = 2048
LEAST_SCATTER = 1e-6  # in magnitudes; the nodes of a sharper candle would round to one distance


class Located(Marginal):
    """p(data | detected) = ∫ f(r) ℓ(r) dr / ∫ f(r) η(r) dr, for parallaxes or rows of (ϖ, m).

    The cuts act on measured values, so their chance η is not inside the first integral. Each star
    has its own η, from its own errors and limits.
    """

    pytree_data_fields = ("law", "candle", "offset")

    def __init__(self, catalog: "Parallaxes", law: Law, candle: Any, offset: Any) -> None:
        self.catalog, self.law, self.candle, self.offset = catalog, law, candle, offset
        super().__init__((len(catalog),), catalog.observed.shape[1:], validate_args=False)

    @property
    def support(self) -> Any:  # type: ignore[override]
        return dist.constraints.independent(dist.constraints.real, self.event_dim)

    @property
    def exact(self) -> bool:
        return False

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        if jnp.ndim(value) > 1 + self.event_dim:
            return lax.map(self.log_prob, value)
        return self._log(self._measured(value)) - self._log_detected(self._cuts())

    def log_prob_sum(self, value: Array) -> Array:
        """Return the sum of `log_prob`, from a few weighted stars where that is possible."""
        subsets = self.catalog.subsets
        alike = self.candle is None or not self.candle.batch_shape
        if value is not self.catalog.observed or self.level >= len(subsets) or not alike:
            return self.log_prob(value).sum()
        rows, weight = subsets[self.level]
        measured, cuts = self._measured(value).take(rows), self._cuts().take(rows)
        return (weight * (self._log(measured) - self._log_detected(cuts))).sum()

    def posterior(self, value: Array) -> dict[str, Any]:
        (table,) = posteriors(_rows(self._measured(value)), self.law, self.level + 1)
        # Panels that a law's far edge closes up have no density, but a posterior may peak there.
        inside = table.x < table.x[-1] * (1 - 1e-12)
        last = jnp.take_along_axis(table.density, inside.sum(axis=0, keepdims=True) - 1, 0)
        scale, density = self.catalog.scale, jnp.where(inside, table.density, last)
        moments = table.mean * scale, table.variance * scale**2
        found = Tabulated(table.x * scale, table.cumulative, density / scale, *moments)
        return {"distance": found}

    def pointwise(self, value: Array) -> Array:
        """The response is the parallax, given any magnitude."""
        if self.candle is None:
            return self.log_prob(value)
        measured = self._measured(value)
        return self._log(measured) - self._log(measured.replace(parallax=self._cuts().parallax))

    def cdf(self, value: Any) -> Array:
        measured, cut = self._measured(value), self._cuts().parallax
        assert measured.parallax is not None
        over = self._log(measured.replace(parallax=measured.parallax.beyond(1)))
        if cut is not None:
            return jnp.maximum(-jnp.expm1(over - self._log(measured.replace(parallax=cut))), 0)
        # From both tails, so that each keeps its accuracy under quadrature.
        under = self._log(measured.replace(parallax=measured.parallax.beyond(-1)))
        return jax.nn.sigmoid(under - over)

    def covariates(self, value: Array) -> dict[str, Array]:
        catalog = self.catalog
        found = {"parallax_err": catalog.parallax_err, "the prior's scale": catalog.scale}
        if self.candle is not None:
            found["mag"] = value[:, 1]
        if catalog.covariates is not None:
            columns = catalog.covariates.reshape(len(value), -1).T
            found |= {f"covariate {i}": column for i, column in enumerate(columns)}
        return {name: column + jnp.zeros(len(value)) for name, column in found.items()}

    def replicate(self, key: Array, value: Array) -> dict[str, Replica]:
        old, new = (rows.reshape(len(value), -1).T for rows in (value, self.sample(key)))
        return dict(zip(("parallax", "mag"), map(Replica, old, new), strict=False))

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        """Draw detected stars without rejection, however little of the population is detected."""
        if sample_shape:
            keys = jax.random.split(key, int(np.prod(sample_shape)))
            return lax.map(self.sample, keys).reshape(*sample_shape, *self.shape())
        keys, cuts, catalog = jax.random.split(key, 3), self._cuts(), self.catalog
        x, noise = self._distances(keys[0], cuts), self._measured(catalog.observed)
        parallax = _measure(keys[1], cuts.true_parallax(x), noise.parallax, cuts.parallax)
        parallax += catalog.zero_point + self.offset
        if self.candle is None:
            return parallax
        modulus = _measure(keys[2], cuts.true_modulus(x), noise.modulus, cuts.modulus)
        return jnp.stack([parallax, modulus + catalog.extinction + self.candle.loc], axis=-1)

    def _distances(self, key: Array, cuts: Sightline) -> Array:
        """Draw the true value of each star, given that it passed `cuts`."""

        def some(key: Array, cuts: Sightline, count: int) -> Array:
            return draw(key, *_rows(cuts).terms(self.law, DRAWING), (count,))[0]

        count = len(self.catalog)
        if cuts.parallax is None and cuts.modulus is None:
            cuts = cuts.replace(scale=jnp.ones(()))
        if _rows(cuts).count == 1 or count <= DRAWN_AT_ONCE:
            return some(key, cuts, count)
        index = jnp.arange(count + -count % DRAWN_AT_ONCE).reshape(-1, DRAWN_AT_ONCE) % count
        jobs = jax.random.split(key, len(index)), index
        drawn = lax.map(lambda job: some(job[0], cuts.take(job[1]), DRAWN_AT_ONCE), jobs)
        return drawn.ravel()[:count]

    def _measured(self, value: Array) -> Sightline:
        if self.candle is None:
            return self._sightline(value, None, 0)
        return self._sightline(value[:, 0], value[:, 1], 0)

    def _cuts(self) -> Sightline:
        return self._sightline(self.catalog.parallax_limit, self.catalog.mag_limit, 1)

    def _sightline(self, parallax: Any, mag: Any, tail: int) -> Sightline:
        """Return the likelihood of these values or, with a `tail`, of any that mean nearer."""
        catalog, candle, modulus = self.catalog, self.candle, None
        if parallax is not None:
            corrected = parallax - catalog.zero_point - self.offset
            parallax = Noisy(corrected, catalog.parallax_err, tail=tail)
        if mag is not None:
            sd = jnp.sqrt(catalog.mag_err**2 + candle.scale**2 + LEAST_SCATTER**2)
            modulus = Noisy(mag - catalog.extinction - candle.loc, sd, tail=-tail)
        return Sightline(parallax, modulus, catalog.scale)

    def _log(self, sightline: Sightline) -> Array:
        return _rows(sightline).log_integral(self.law, self.level)

    def _log_detected(self, cuts: Sightline) -> Any:
        if cuts.parallax is not None or cuts.modulus is not None:
            return self._log(cuts)
        if self.law.normalised and self.law.axis(0, []).log:  # all of it lies above zero
            return 0.0
        return self._log(cuts.replace(scale=jnp.ones(())))


def _rows(sightline: Sightline) -> Measured:
    return Measured(max(map(jnp.size, jax.tree.leaves(sightline))), [sightline])


def _measure(key: Array, true: Array, noise: Any, cut: Noisy | None) -> Array:
    """Add the error of `noise` to true values, given that the sums pass `cut`."""
    luck = jax.random.normal(key, true.shape)
    if cut is not None:
        luck = -cut.tail * probit(log_ndtr(luck) + log_ndtr(cut.tail * cut.standardise(true)))
    return true + noise.sd * luck
