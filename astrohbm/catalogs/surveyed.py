"""The distribution of a survey's objects under a population law."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from .._math import LOG_ZERO, log_total, safe_log
from ..populations import Histogram, Law, Mixture
from .base import Marginal
from .integrals.measurements import Counted, Known, Measurement, Noisy
from .integrals.posteriors import joined, posteriors
from .integrals.rows import Binned, Measured, Sampled


class Surveyed(Marginal):
    """p(data | detected) = ∫ f ℓ dx / ∫ f η dx, for a law f, likelihood ℓ and efficiency η.

    With a background, `signal` is the expected number of real detections.
    """

    pytree_data_fields = ("law", "shared", "signal")

    def __init__(self, survey: Any, law: Law, shared: Any = None, signal: Any = None) -> None:
        self.catalog, self.law, self.shared, self.signal = survey, law, shared, signal
        super().__init__((len(survey),), survey.observed.shape[1:], validate_args=False)

    @property
    def support(self) -> Any:  # type: ignore[override]
        return dist.constraints.independent(dist.constraints.real, self.event_dim)

    @property
    def exact(self) -> bool:
        survey, law = self.catalog, self.law
        sums = [*survey.summed, *filter(None, [survey.summed_depths])]
        normalised = law.normalised or survey.summed_depths is not None
        return normalised and all(not s.subsets and s.rows.exact_under(law) for s in sums)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        if jnp.ndim(value) > 1 + self.event_dim:
            return jax.lax.map(self.log_prob, value)
        log_signal = self._log_signal(value)
        if self.catalog.background is None:
            return _possible(log_signal)
        everything = self._signal + self.catalog.background_total
        noise = safe_log(self.catalog.background)
        return _possible(
            jnp.logaddexp(jnp.log(self._signal) + log_signal, noise) - jnp.log(everything)
        )

    def log_prob_sum(self, value: Array) -> Array:
        """Return the sum of `log_prob`, from a few weighted objects where that is possible."""
        survey = self.catalog
        if value is not survey.observed or survey.background is not None:
            return self.log_prob(value).sum()
        total = survey.log_passing
        for summed in survey.summed:
            rows, weight = self._few(summed)
            total += (weight * rows.log_integral(self.law, self.level)).sum()
            total += summed.offset if self.level < len(summed.subsets) else 0.0
        weight, log_detected = self._depths()
        return _possible(total - (weight * log_detected).sum())

    def log_fraction(self) -> Array:
        """Return the log of the share of the population that the survey detects.

        Where depths differ, each object stands for the inverse of its own chance of detection.
        """
        weight, log_detected = self._depths()
        inverse = log_total(safe_log(weight / weight.sum()) - log_detected, 1)
        return -inverse - self.law.log_norm(self.level + 1)

    def noise(self, value: Array) -> dict[str, Array]:
        survey, found = self.catalog, {}
        for rows in self._parts(value):
            if isinstance(rows, Sampled):
                found["samples"] = found.get("samples", 0.0) + rows.variance(self.law).sum()
        if survey.detectability and isinstance(rows := survey.detectability.rows, Sampled):
            found["injections"] = len(survey) ** 2 * rows.variance(self.law)[0]
        return found

    def posterior(self, value: Array) -> dict[str, Any]:
        survey, law, parts = self.catalog, self.law, self._parts(value)
        tables = zip(*(posteriors(rows, law, self.level) for rows in parts), strict=True)
        found: dict[str, Any] = {
            name: joined(list(own), self._order) if survey.places else own[0]
            for name, own in zip(survey.member_names, tables, strict=True)
        }
        if isinstance(law, Mixture):
            shares = self._join([rows.by_part(law, self.level) for rows in parts])
            for i, share in enumerate(jnp.exp(shares - log_total(shares, 1))):
                found[f"prob_{law.names[i] if law.names else i}"] = share
        if survey.background is not None:
            log_odds = jnp.log(self._signal) + self._log_signal(value) - safe_log(survey.background)
            found["prob"] = jax.nn.sigmoid(log_odds)
        return found

    def cdf(self, value: Any) -> Array:
        """The response is the value that a threshold cuts, or else the last."""
        self._require_generative()
        if self.catalog.soft is not None:
            raise NotImplementedError("There is no CDF under a soft threshold.")
        cut = self._cut()
        tail = -1 if cut is None else cut.tail
        found = self._chance(value, lambda axis: axis.beyond(tail))
        found = found if tail < 0 else 1 - found
        return jnp.clip(jnp.where(self._sides(value) > 0, 1.0, found), 0, 1)

    def atom(self, value: Array) -> Array:
        def point(axis: Any) -> Any:
            return axis if isinstance(axis, Noisy | Counted) else axis.beyond(1)

        axes = [rows.axes[self._response] for rows in self._parts(value)]
        if not any(isinstance(a, Counted) or getattr(a, "floor", None) is not None for a in axes):
            return jnp.zeros(())
        counted = self._join([jnp.full(a.value.shape, isinstance(a, Counted)) for a in axes])
        return jnp.where(counted | (self._sides(value) != 0), self._chance(value, point), 0.0)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        self._require_generative()
        if sample_shape:
            keys = jax.random.split(key, int(np.prod(sample_shape)))
            return jax.lax.map(self.sample, keys).reshape(*sample_shape, *self.shape())
        survey, count = self.catalog, len(self.catalog)
        key, *keys = jax.random.split(key, 1 + len(survey.parts))
        if survey.detectability is None:
            true = list(self.law.sample(key, (count,)).reshape(count, -1).T)
        else:
            true = survey.detectability.draw(key, self.law, count)
        width, measured = survey.observed.size // count, []
        for i, rows in enumerate(self._parts(survey.observed)):
            place = slice(None) if survey.places is None else survey.places[i]
            cut = None if (found := self._cut()) is None else found.take(place)
            columns = _measure(keys[i], rows, [x[place] for x in true], survey.cut, cut)
            measured.append(jnp.pad(jnp.stack(columns), [(0, width - len(columns)), (0, 0)]))
        return self._join(measured).T.reshape(self.shape())

    @staticmethod
    def passing(soft: Noisy, measured: Array) -> Array:
        """Return the log probability that measured values pass a soft threshold."""
        return soft.log_likelihood(measured, 0.0)

    def _log_signal(self, value: Array) -> Array:
        survey = self.catalog
        parts = self._parts(value)
        if value is survey.observed:
            parts = [self._ready(summed.rows) for summed in survey.summed]
        found = self._join([rows.log_integral(self.law, self.level) for rows in parts])
        if survey.soft is not None:
            found += self.passing(survey.soft, survey.cut_values(value))
        return found - self._log_detected()

    def _log_detected(self, rows: Any = None) -> Array:
        survey = self.catalog
        if survey.detectability is None:
            return self.law.log_norm(self.level + 1)[None]
        rows = self._ready(survey.summed_depths.rows) if rows is None else rows
        found = type(survey.detectability)(rows, survey.detectability.log_tiles)
        return found.log_integral(self.law, self.level)

    def _depths(self) -> tuple[Any, Array]:
        """Return how many objects have each depth, and the detected integral at each."""
        survey = self.catalog
        if survey.detectability is None or not survey.detectability.by_object:
            return np.array([max(len(survey), 1.0)]), self._log_detected()
        rows, weight = self._few(survey.summed_depths)
        return weight, self._log_detected(rows)

    def _few(self, summed: Any) -> tuple[Any, Any]:
        rows = self._ready(summed.rows)
        if self.level >= len(summed.subsets):
            return rows, jnp.ones(rows.count)
        index, weight = summed.subsets[self.level]
        return rows.take(index), weight

    def _parts(self, value: Array) -> list[Any]:
        """Return the likelihoods of `value`, in the forms that serve any purpose."""
        survey, parts = self.catalog, self.catalog.parts
        if value is not survey.observed:
            if not all(isinstance(rows, Measured) and not rows.factors for rows in parts):
                return [self._ready(rows) for rows in parts]  # their values are placeholders
            parts = [rows.at(survey.columns_of(value, i)) for i, rows in enumerate(parts)]
        if survey.thinned:
            parts = [rows.times(survey.detectability.factor) for rows in parts]
        return [self._ready(rows) for rows in parts]

    def _ready(self, rows: Any) -> Any:
        """Give counts their population of backgrounds."""
        if isinstance(rows, Binned) and (
            not isinstance(self.law, Histogram) or self.law.size != len(rows.weights)
        ):
            raise ValueError("This survey was prepared for another histogram than this population.")
        if self.shared is None or not isinstance(rows, Measured):
            return rows
        shared = tuple(map(jnp.asarray, self.shared))
        return rows.replace(
            axes=[a.replace(shared=shared) if isinstance(a, Counted) else a for a in rows.axes]
        )

    @property
    def _order(self) -> Array:
        return jnp.argsort(jnp.concatenate(self.catalog.places))

    def _join(self, parts: list[Array]) -> Array:
        return (
            jnp.concatenate(parts, axis=-1)[..., self._order] if self.catalog.places else parts[0]
        )

    @property
    def _signal(self) -> Array:
        if self.signal is None:
            raise ValueError("A background needs a rate: use zoo.PointProcess or catalogs.observe.")
        return self.signal

    @property
    def _response(self) -> int:
        return self.catalog.dimensions - 1 if self.catalog.cut is None else self.catalog.cut

    def _cut(self) -> Any:
        survey = self.catalog
        return None if survey.cut is None else survey.detectability.rows.axes[survey.cut]

    def _sides(self, value: Array) -> Array:
        sides = (
            (rows, getattr(rows.axes[self._response], "side", 0)) for rows in self._parts(value)
        )
        return self._join([jnp.broadcast_to(side, rows.count) for rows, side in sides])

    def _chance(self, value: Array, event: Any) -> Array:
        """Return the chance, given detection, of an `event` in the response's measurement."""
        survey, found = self.catalog, []
        for rows in self._parts(value):
            if rows.pulls is not None:
                raise NotImplementedError("There is no CDF for correlated errors.")
            axes = [
                event(a) if i == self._response else Measurement() for i, a in enumerate(rows.axes)
            ]
            if survey.cut is None and survey.detectability is not None:
                if survey.detectability.factor is None:
                    raise NotImplementedError("There is no CDF under an efficiency in tiles.")
                rows = rows.replace(factors=[survey.detectability.factor])
            level = self.level + (survey.dimensions == 1)
            found.append(rows.replace(axes=axes).log_integral(self.law, level))
        return jnp.exp(self._join(found) - self._log_detected())

    def _require_generative(self) -> None:
        survey = self.catalog
        if not all(isinstance(rows, Measured) and not rows.factors for rows in survey.parts):
            raise NotImplementedError("Grids and samples do not say how their data arose.")
        if not survey.generative or (survey.cut is not None and any(p.pulls for p in survey.parts)):
            raise NotImplementedError(
                "This selection does not say which measurements it would keep."
            )


def _measure(
    key: Array, rows: Measured, true: list[Array], dimension: int | None, cut: Any
) -> list[Array]:
    """Return measurements of `true` values, with those along `dimension` passing `cut`."""
    columns: list[Array] = []
    residuals: list[Any] = []
    keys = jax.random.split(key, len(true))
    for i, (axis, x) in enumerate(zip(rows.axes, true, strict=True)):
        own, residual = cut if i == dimension else None, 0.0
        if isinstance(axis, Known):
            columns.append(x)
        elif isinstance(axis, Counted):
            columns += axis.measure(keys[i], x, own)
        else:
            pulls = zip(rows.pulls[i] if rows.pulls else (), residuals, strict=False)
            residual = axis.sd * axis.measure(keys[i], x, own)
            residual += sum(pull * earlier for pull, earlier in pulls if pull is not None)
            value = x * 10**residual if axis.log else x + residual
            columns.append(
                value if axis.floor is None else jnp.clip(value, axis.floor, axis.ceiling)
            )
        residuals.append(residual)
    return columns


def _possible(log_prob: Array) -> Array:
    return jnp.where(log_prob > 1e-6 * LOG_ZERO, log_prob, -jnp.inf)
