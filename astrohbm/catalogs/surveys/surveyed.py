"""The distribution of a survey's objects under a population law."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from ..._math import LOG_ZERO, log_total, safe_log
from ...populations import Law, Mixture
from ..base import Marginal
from ..integrals.counted import Counted
from ..integrals.measurements import Known, Measurement
from ..integrals.posteriors import joined, posteriors
from ..integrals.rows import Measured, Sampled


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
            if summed.offsets is not None and self.level < len(summed.subsets):
                total += summed.offsets[self.level]
        weight, log_detected = self._depths()
        return _possible(total - (weight * log_detected).sum())

    def log_fraction(self) -> Array:
        """Return the log of the share of the population that the survey detects.

        Where depths differ, each object stands for the inverse of its own chance of detection.
        """
        weight, log_detected = self._depths()
        inverse = log_total(safe_log(weight / weight.sum()) - log_detected, 1)
        return -inverse - self.law.log_norm(self.level + 1)

    def efficiencies(self) -> tuple[Array, Array]:
        """Return the efficiency's mean over some objects' posteriors, and over all detections."""
        found, own = self.catalog.detectability, []

        def mean(rows: Any, tiles: Any = None) -> Array:
            plain, weighted = (
                type(found)(one, tiles).log_integral(self.law, self.level)
                for one in (rows, rows.times(found.factor))
            )
            return jnp.exp(weighted - plain)

        for rows in self._parts(self.catalog.observed):
            own.append(mean(rows.take(np.arange(0, rows.count, 1 + len(self.catalog) // 2000))))
        return jnp.concatenate(own), mean(found.rows, found.log_tiles)

    def noise(self, value: Array) -> dict[str, Array]:
        survey, found = self.catalog, dict[str, Any]()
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
            name: own[0] if survey.parts.order is None else joined(own, survey.parts.order)
            for name, own in zip(survey.member_names, tables, strict=True)
        }
        if isinstance(law, Mixture):
            shares = survey.parts.join([rows.by_part(law, self.level) for rows in parts])
            for i, share in enumerate(jnp.exp(shares - log_total(shares, 1))):
                found[f"prob_{law.names[i] if law.names else i}"] = share
        if survey.background is not None:
            log_odds = jnp.log(self._signal) + self._log_signal(value) - safe_log(survey.background)
            found["prob"] = jax.nn.sigmoid(log_odds)
        return found

    def cdf(self, value: Any) -> Array:
        """The response is the value that a threshold cuts, or else the last."""
        self._require_generative()
        found = self.catalog.detectability
        if found and found.soft:
            raise NotImplementedError("There is no CDF under a soft threshold.")
        tail = found.cut.tail if found and found.cut else -1
        chance = self._chance(value, lambda axis: axis.beyond(tail))
        return jnp.clip(
            jnp.where(self._sides(value) > 0, 1.0, chance if tail < 0 else 1 - chance), 0, 1
        )

    def atom(self, value: Array) -> Array:
        self._require_generative()
        parts = self.catalog.parts
        axes = parts.axes(self._response)
        counted = [isinstance(axis, Counted) for axis in axes]
        if not any(counted) and all(getattr(axis, "floor", None) is None for axis in axes):
            return jnp.zeros(())
        chance = self._chance(value, lambda axis: axis if axis.noisy else axis.beyond(1))
        return jnp.where(parts.join(counted) | (self._sides(value) != 0), chance, 0.0)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        self._require_generative()
        if sample_shape:
            keys = jax.random.split(key, int(np.prod(sample_shape)))
            return jax.lax.map(self.sample, keys).reshape(*sample_shape, *self.shape())
        survey, count = self.catalog, len(self.catalog)
        found, parts = survey.detectability, self._parts(survey.observed)
        keys = jax.random.split(key, 1 + len(parts))
        if found is None:
            true = self.law.sample(keys[-1], (count,)).reshape(count, -1)
        else:
            true = jnp.stack(found.draw(keys[-1], self.law, count), axis=-1)
        width, measured = survey.observed.size // count, []
        for rows, place, own in zip(
            parts, survey.parts.split(jnp.arange(count)), keys, strict=False
        ):
            cuts = {found.dimension: found.cut.take(place)} if found and found.cut else {}
            columns = _measure(own, rows, list(true[place].T), cuts)
            measured.append(jnp.pad(jnp.stack(columns), [(0, width - len(columns)), (0, 0)]))
        return survey.parts.join(measured).T.reshape(self.shape())

    def _log_signal(self, value: Array) -> Array:
        survey = self.catalog
        parts = self._parts(value)
        if value is survey.observed:
            parts = [self._ready(summed.rows) for summed in survey.summed]
        found = survey.parts.join([rows.log_integral(self.law, self.level) for rows in parts])
        if soft := survey.detectability and survey.detectability.soft:
            found += soft.log_likelihood(survey.cut_values(value))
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
        survey = self.catalog
        parts = survey.parts if value is survey.observed else survey.parts.at(value)
        return [self._ready(rows) for rows in survey.thinned(parts)]

    def _ready(self, rows: Any) -> Any:
        """Give counts their population of backgrounds."""
        if self.shared is None or not isinstance(rows, Measured):
            return rows
        shared = tuple(map(jnp.asarray, self.shared))
        return rows.replace(
            axes=[a.replace(shared=shared) if isinstance(a, Counted) else a for a in rows.axes]
        )

    @property
    def _signal(self) -> Array:
        if self.signal is None:
            raise ValueError("A background needs a rate: use zoo.PointProcess or catalogs.observe.")
        return self.signal

    @property
    def _response(self) -> int:
        found = self.catalog.detectability
        return found.dimension if found and found.cut else self.catalog.dimensions - 1

    def _sides(self, value: Array) -> Array:
        parts = self.catalog.parts.at(value)
        return parts.join([getattr(axis, "side", 0) for axis in parts.axes(self._response)])

    def _chance(self, value: Array, event: Any) -> Array:
        """Return the chance, given detection, of an `event` in the response's measurement."""
        survey, found = self.catalog, []
        for rows in self._parts(value):
            if rows.pulls is not None:
                raise NotImplementedError("There is no CDF for correlated errors.")
            axes = [
                event(a) if i == self._response else Measurement() for i, a in enumerate(rows.axes)
            ]
            if survey.detectability and not survey.detectability.cut:
                if survey.detectability.factor is None:
                    raise NotImplementedError("There is no CDF under an efficiency in tiles.")
                rows = rows.replace(factors=[survey.detectability.factor])
            level = self.level + (survey.dimensions == 1)
            found.append(rows.replace(axes=axes).log_integral(self.law, level))
        return jnp.exp(survey.parts.join(found) - self._log_detected())

    def _require_generative(self) -> None:
        survey, found = self.catalog, self.catalog.detectability
        if not survey.parts.measured:
            raise NotImplementedError("Grids and samples do not say how their data arose.")
        if survey.background is not None:
            raise NotImplementedError("The background is known only at the objects.")
        coupled = any(rows.pulls for rows in survey.parts)
        if found and (not found.generative or (found.cut and coupled)):
            raise NotImplementedError("This selection does not say which measurements it keeps.")


def _measure(key: Array, rows: Measured, true: list[Array], cuts: dict[int, Any]) -> list[Array]:
    """Return measurements of `true` values, which pass the `cuts` on their dimensions."""
    columns: list[Array] = []
    residuals: list[Any] = []
    keys = jax.random.split(key, len(true))
    for i, (axis, x) in enumerate(zip(rows.axes, true, strict=True)):
        own, residual = cuts.get(i), 0.0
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
