"""The distribution of measured pairs whose true values follow a relation.

Three independent steps each add a leading axis of mixture components:

1. Given the measured x, the true x is a mixture of normals (exact, for a line) or of points.
2. Given the true x, the true y is a mixture of normal branches: scatter and outliers.
3. The y axis gives the probability of its measurement, in closed form where there is one.

The chance of detection is the same calculation with a limit in place of each measurement.
"""

import functools
import operator
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array, lax

from ..._math import log_total
from ...populations import Relation
from ..base import Marginal
from ..counts.gamma_counts import gamma_parameters, given_off_counts, log_off_counts
from ..members import NormalMixture
from ..normal import LOG_2PI, Conditioned, Unconditioned, Vector, dot, log_ndtr
from ..replicas import Replica
from .axes import Axis, Counted, Measured
from .errors import errors_matter
from .response import Response

if TYPE_CHECKING:
    from .pairs import Pairs


class Cut(NamedTuple):
    """A threshold. `passing` measures whether an object's value falls beyond `limit`."""

    passing: Measured
    limit: Any
    softness: Any

    def log_kept(self, value: Array) -> Array:
        """Return the log chance that an object with this measured value is kept."""
        margin = self.passing.side * (value - self.limit)
        soft = log_ndtr(margin / jnp.where(self.softness > 0, self.softness, 1.0))
        return jnp.where(self.softness > 0, soft, jnp.where(margin >= 0, 0.0, -jnp.inf))


class Joint(NamedTuple):
    """Normal components of the true values given the measured x, with the objects last.

    `x` gives projections ξ of the true x. The true y is `base + slopes·ξ` plus independent
    noise of variance `scatter`. The y axis sees `seen_base + seen_slopes·ξ` plus that noise,
    which differs from the true y by the part of the y error that follows the x errors.
    """

    log_weight: Any  # lacks -½ ln det, which the y axis folds into its own logarithm
    det: Any
    x: Conditioned | Unconditioned
    x_step: Any
    base: Any
    slopes: Vector
    scatter: Any
    seen_base: Any
    seen_slopes: Vector

    def seen(self) -> tuple[Any, Any]:
        """Return the mean and variance of what the y axis measures."""
        variance = self.scatter + self.x.cov(self.seen_slopes, self.seen_slopes)
        return self.seen_base + self.x.mean(self.seen_slopes), variance

    def log_prob(self, y_axis: Axis, y: Any, level: int) -> Array:
        """Return the log probability of the measured x together with `y`."""
        return _total(self.log_weight + y_axis.log_prob(y, *self.seen(), level, self.det))


class Related(Marginal):
    """Rows of (x..., y), followed by off-region counts if there are any."""

    support = dist.constraints.real_vector
    pytree_data_fields = ("relation", "background")
    rounds = 100_000  # tries at drawing a detected object, after which it is NaN

    def __init__(self, catalog: "Pairs", relation: Relation, background: dist.Gamma | None) -> None:
        self.catalog, self.relation, self.background = catalog, relation, background
        super().__init__((len(catalog),), catalog.observed.shape[1:], validate_args=False)

    @property
    def exact(self) -> bool:
        catalog = self.catalog
        x_known = catalog.x_axis.exact
        x_done = x_known or self._stays_normal(catalog.x_axis)
        if catalog.x_cut is not None:
            x_done &= catalog.x_cut.passing.closed_form and (x_known or catalog.y_cut is None)
        y_done = catalog.y_axis.closed_form and not (catalog.y_cut and catalog.y_axis.log)
        return x_done and y_done and self.relation.dof is None

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        if jnp.ndim(value) > 2:
            return lax.map(self.log_prob, value)
        catalog, (x, y, x_axis) = self.catalog, self._unpack(value)
        log_prob = self._joint(x_axis, x, catalog.coupling).log_prob(catalog.y_axis, y, self.level)
        if self.background is not None:
            log_prob += log_off_counts(self.background, value[:, -1], catalog.off_ratio)
        for cut, measured in (catalog.x_cut, x[0]), (catalog.y_cut, y):
            if cut is not None:
                log_prob += cut.log_kept(measured)
        return log_prob - self._log_detected(value)

    def _log_detected(self, value: Array) -> Any:
        """Return each object's log chance of passing the cuts, given its errors and any exact x."""
        catalog, x_cut, y_cut = self.catalog, self.catalog.x_cut, self.catalog.y_cut
        x = self._unpack(value)[0]
        log_chance: Any = 0.0
        if x_cut is not None and (y_cut is None or catalog.x_axis.exact):
            log_weight, mean, cov = self.relation.components()
            passing = x_cut.passing.log_prob(x_cut.limit, mean[0], cov[0][0], self.level)
            log_chance = _total(log_weight + passing)
        if y_cut is None:
            return log_chance
        if catalog.x_axis.exact:
            joint = self._joint(catalog.x_axis, x, None)
            log_chance -= joint.log_prob(Axis(), None, self.level)
        elif x_cut is None:
            joint = self._joint(Axis(), x, None)
        else:
            joint = self._joint(x_cut.passing, [x_cut.limit], None)
        return log_chance + joint.log_prob(y_cut.passing, y_cut.limit, self.level)

    def pointwise(self, value: Array) -> Array:
        return Response.log_prob(*self._response(value))

    def cdf(self, value: Any) -> Array:
        return Response.cdf(*self._response(value))

    def atom(self, value: Array) -> Array:
        return Response.atom(*self._response(value))

    def covariates(self, value: Array) -> dict[str, Array]:
        found = dict(zip(self.catalog.x_names, value.T, strict=False))
        return found | {"y_err": self.catalog.y_err}

    def replicate(self, key: Array, value: Array) -> dict[str, Replica]:
        """Redraw x from the population, and y at each object's own measured x.

        So y is not blamed for the shape of x, which matters only if x has appreciable errors.
        """
        catalog, (response, y) = self.catalog, self._response(value)
        found = {"y": Replica(y, catalog.censor("y", response.sample(key)))}
        if not catalog.x_axis.exact:
            rows = self.sample(jax.random.fold_in(key, 2**31))
            for i, name in enumerate(catalog.x_names):
                relative = catalog.x_noise[i][i] / value[:, i].var()
                matters = errors_matter(relative.mean(), len(y)) | (not catalog.x_axis.is_normal)
                found[name] = Replica(value[:, i], catalog.censor("x", rows[:, i]), matters)
        return found

    def posterior(self, value: Array) -> dict[str, Any]:
        catalog, (x, y, x_axis) = self.catalog, self._unpack(value)
        joint = self._joint(x_axis, x, catalog.coupling)
        mean, variance = jnp.broadcast_arrays(*joint.seen(), joint.log_weight, y)[:2]
        nodes, remaining = catalog.y_axis.posterior(y, mean, variance, self.level)
        log_weight = joint.log_weight - 0.5 * jnp.log(joint.det) + nodes.log_weight
        log_weight = jnp.broadcast_to(log_weight, nodes.point.shape)
        weight = jnp.exp(log_weight - _total(log_weight))

        def member(centre: Any, spread: Any, cross: Any, step: Any, log: bool) -> NormalMixture:
            """Update a normal quantity whose covariance with what y measures is `cross`."""
            if cross is not None:
                gain = cross / jnp.maximum(variance, 1e-300)
                centre = centre + gain * (nodes.point - mean)
                spread = jnp.maximum(spread - gain * cross, 0) + gain**2 * remaining
                step = jnp.hypot(step, gain * nodes.step)
            return _mixture(weight, centre, spread, step, log)

        found: dict[str, Any] = {}
        points = jnp.ndim(joint.x_step) > 0
        for name, unit in zip(catalog.x_names, map(list, np.eye(len(x))), strict=True):
            cross = None if points else joint.x.cov(unit, joint.seen_slopes)
            found[name] = member(
                joint.x.mean(unit), joint.x.cov(unit, unit), cross, joint.x_step, x_axis.log
            )
        centre = joint.base + joint.x.mean(joint.slopes)
        found["y"] = member(
            centre,
            joint.scatter + joint.x.cov(joint.slopes, joint.slopes),
            joint.scatter + joint.x.cov(joint.slopes, joint.seen_slopes),
            _node_gaps(centre, joint.scatter) if points else 0.0,
            catalog.y_axis.log,
        )
        if self.relation.outliers is not None:
            found["outlier_prob"] = weight[:, -1].reshape(-1, len(catalog)).sum(axis=0)
        return found

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        """Draw detected objects with the catalog's errors. Limits come back as measurements."""
        catalog, shape = self.catalog, sample_shape + self.batch_shape
        cuts = {0: catalog.x_cut, catalog.predictors: catalog.y_cut}
        if catalog.y_cut is None or not catalog.x_axis.exact:
            return self._detect(key, shape, cuts)

        def select_y(rows: Array, key: Array) -> Array:
            return rows.at[:, -1].set(self._response(rows)[0].sample(key))

        # With exact x, selection on y acts at fixed x.
        x_key, y_key = jax.random.split(key)
        rows = self._detect(x_key, shape, {0: catalog.x_cut}).reshape(-1, *catalog.observed.shape)
        rows = jax.vmap(select_y)(rows, jax.random.split(y_key, len(rows)))
        return rows.reshape(shape + self.event_shape)

    def _detect(self, key: Array, shape: tuple[int, ...], cuts: dict[int, Cut | None]) -> Array:
        """Measure objects of the population until each passes the `cuts` on its columns."""
        if not any(cuts.values()):
            return self._measure(key, self.relation.sample_x(jax.random.fold_in(key, 1), shape))

        def attempt(state: Any) -> Any:
            count, done, out = state
            keys = jax.random.split(jax.random.fold_in(key, count), 3)
            rows, new = self._measure(keys[1], self.relation.sample_x(keys[0], shape)), ~done
            lucks = -jax.random.exponential(keys[2], (2, *shape))
            for (i, cut), luck in zip(cuts.items(), lucks, strict=False):
                new &= True if cut is None else cut.log_kept(rows[..., i]) >= luck
            return count + 1, done | new, jnp.where(new[..., None], rows, out)

        return lax.while_loop(
            lambda state: ~state[1].all() & (state[0] < self.rounds),
            attempt,
            (0, jnp.zeros(shape, bool), jnp.full(shape + self.event_shape, jnp.nan)),
        )[-1]

    def _stays_normal(self, x_axis: Axis) -> bool:
        return self.relation.is_linear and x_axis.is_normal

    def _unpack(self, value: Array) -> tuple[Vector, Array, Axis]:
        size, x_axis = self.catalog.predictors, self.catalog.x_axis
        if self.background is not None:
            known = given_off_counts(self.background, value[:, -1], self.catalog.off_ratio)
            x_axis = Counted(*known, self.level)
        return [value[:, i] for i in range(size)], value[:, size], x_axis

    def _joint(self, x_axis: Axis, x: Vector, coupling: Vector | None) -> Joint:
        catalog, relation = self.catalog, self.relation
        log_weight, mean, cov = relation.components()
        given: Conditioned | Unconditioned
        det, step = 1.0, 0.0
        if not self._stays_normal(x_axis):
            # On a log axis, a faint object's true x has a long tail for the nodes to cover.
            level = self.level + 0.7 * (x_axis.log and isinstance(x_axis, Measured))
            nodes = x_axis.nodes(x[0], mean[0], cov[0][0], level)
            log_weight = log_weight + nodes.log_weight
            given, step = Unconditioned([nodes.point], [[0.0]]), nodes.step + np.zeros((1, 1, 1))
            true_x = [nodes.point]
            base, slopes = relation.mean_y(true_x), [0.0]
        else:
            true_x, base, slopes = [], relation.curve.intercept, relation.slopes  # type: ignore[union-attr]
            given = Unconditioned(mean, cov)
            if isinstance(x_axis, Measured):
                given = Conditioned(mean, cov, x, catalog.x_noise)
                # Dividing by the data's scale keeps the product of many variances in range.
                scales = [catalog.x_scale[i] ** 2 for i in range(len(x))]
                det = functools.reduce(
                    operator.mul, map(operator.truediv, given.factor.pivots, scales)
                )
                constant = jnp.log(catalog.x_scale).sum() + len(x) * LOG_2PI / 2
                log_weight = log_weight - constant - 0.5 * given.chi2
        branch = relation.branches(true_x, jnp.ndim(log_weight), self.level)
        base = branch.follows * base + branch.offset
        slopes = [branch.follows * slope for slope in slopes]
        seen: tuple[Any, Vector] = base, slopes
        if coupling is not None:
            seen = base + dot(coupling, x), [b - c for b, c in zip(slopes, coupling, strict=True)]
        log_weight = log_weight + branch.log_weight
        return Joint(log_weight, det, given, step, base, slopes, branch.variance, *seen)

    def _response(self, value: Array) -> tuple[Response, Array]:
        catalog, (x, y, x_axis) = self.catalog, self._unpack(value)
        joint = self._joint(x_axis, x, catalog.coupling)
        return Response(joint, catalog.y_axis, catalog.y_cut, self.level), y  # type: ignore[arg-type]

    def _measure(self, key: Array, x: Array) -> Array:
        """Draw the true y at the true `x`, and measure both."""
        catalog, keys = self.catalog, jax.random.split(key, 4)
        y, axis, off = self.relation.sample_y(keys[0], x), catalog.x_axis, []
        true = list(jnp.moveaxis(x, -1, 0))
        if isinstance(axis, Counted):
            background = axis.mean
            if self.background is not None:
                shape, mean = gamma_parameters(self.background)
                background = mean / shape * jax.random.gamma(keys[3], shape, y.shape)
            means = [10 ** true[0] + background]
            means += [] if self.background is None else [background * catalog.off_ratio]
            counts, *off = jax.random.poisson(keys[1], jnp.stack(means)).astype(float)
            measured = [counts]
        elif len(true) == 1:
            measured = [axis.sample(keys[1], true[0])]
        else:
            rows = [jnp.stack(jnp.broadcast_arrays(*row, y)[:-1], -1) for row in catalog.x_noise]
            noise = jax.random.multivariate_normal(
                keys[1], 0 * x, jnp.stack(rows, -1), method="svd"
            )
            measured = list(jnp.moveaxis(x + noise, -1, 0))
        if catalog.coupling is not None:
            y += dot(catalog.coupling, [m - t for m, t in zip(measured, true, strict=True)])
        return jnp.stack([*measured, catalog.y_axis.sample(keys[2], y), *off], axis=-1)


def _total(log_terms: Array) -> Array:
    return log_total(log_terms, log_terms.ndim - 1)


def _node_gaps(centre: Array, scatter: Any) -> Any:
    """Return how far the curve moves between x nodes, where the scatter does not fill the gap."""
    if centre.shape[-3] == 1:
        return 0.0
    return jnp.sqrt(jnp.maximum(jnp.asarray(jnp.gradient(centre, axis=-3)) ** 2 - 4 * scatter, 0))


def _mixture(weight: Any, mean: Any, variance: Any, step: Any, log: bool) -> NormalMixture:
    """Flatten the components, and widen quadrature points into a smooth density."""
    mean, variance, blur = jnp.broadcast_arrays(mean, variance, step**2 / 6)
    shape = (1,) * (weight.ndim - mean.ndim) + mean.shape
    alike = tuple(axis for axis in range(weight.ndim - 1) if shape[axis] == 1)
    weight = weight.sum(axis=alike, keepdims=True)
    weight, mean, variance, blur = (
        jnp.broadcast_to(part, weight.shape).reshape(-1, weight.shape[-1])
        for part in (weight, mean, variance, blur)
    )
    # Drawing the points together by the variance that blurring adds keeps both moments.
    centre = (weight * mean).sum(axis=0)
    between = jnp.maximum((weight * (mean - centre) ** 2).sum(axis=0), 1e-300)
    added = (weight * blur).sum(axis=0)
    share = jnp.minimum(added / between, 0.5)
    blur *= jnp.where(share < 0.5, 1.0, 0.5 * between / jnp.maximum(added, 1e-300))
    return NormalMixture(
        weight, centre + (mean - centre) * jnp.sqrt(1 - share), variance + blur, log
    )
