"""The likelihoods of some objects, and their integrals against a population law."""

import copy
import math
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._math import log_total, safe_log
from ..._tree import Tree
from ...populations import Histogram, Law, Mixture, Product
from ...populations.quadrature import ORDER, Axis, Rule, stack
from ..normal import LOG_2PI, Matrix
from ..normal import Factor as Cholesky
from .factors import Factor, Table
from .measurements import Lattice, Measurement, Noisy, Resolution

NUMBERS_AT_ONCE = 2**21


class Rows(Tree):
    """`count` objects' likelihoods, of the kind that one compiled loop can integrate."""

    count: int
    factors: list[Factor]

    def log_integral(self, law: Law, level: int) -> Array:
        """Return ln ∫ exp(law.log_shape) × likelihood, for each object."""
        raise NotImplementedError

    def by_part(self, law: Mixture, level: int) -> Array:
        """Return the share of `log_integral` from each part of a mixture."""
        pairs = zip(law.log_weights(level + 1), law.parts, strict=True)
        return stack(*(weight + self.log_integral(part, level) for weight, part in pairs))

    def exact_under(self, law: Law) -> bool:
        """Whether `log_integral` is the same at every level."""
        return False

    def take(self, index: Any) -> Self:
        raise NotImplementedError

    def at(self, columns: list[Any]) -> Self:
        """Return the likelihoods of other measurements, given as one array per column."""
        return self

    def features(self) -> list[np.ndarray] | None:
        """As for a `Measurement`."""
        return None

    def times(self, factor: Factor) -> Self:
        return self.replace(factors=[*self.factors, factor])

    def replace(self, **fields: Any) -> Self:
        new = copy.copy(self)
        vars(new).update(fields)
        return new

    def in_chunks(self, work: Callable[[Self], Array], width: int) -> Array:
        """Return `work(self)`, which holds `width` numbers per object, in bounded memory."""
        size = max(2, NUMBERS_AT_ONCE // width)
        if self.count <= size:
            return work(self)
        index = jnp.minimum(jnp.arange(math.ceil(self.count / size) * size), self.count - 1)
        found = jax.lax.map(jax.checkpoint(lambda i: work(self.take(i))), index.reshape(-1, size))
        return found.reshape(-1, *found.shape[2:])[: self.count]


class Measured(Rows):
    """One measurement per dimension.

    With correlated errors, each `Noisy` has its error given those before it, and `pulls[i][j]`
    is how far residual j moves the mean of residual i.
    """

    traced = ("axes", "factors", "pulls")
    static = ("count",)

    def __init__(
        self, count: int, axes: list[Any], factors: Any = (), pulls: Matrix | None = None
    ) -> None:
        self.count, self.axes, self.factors, self.pulls = count, axes, list(factors), pulls

    def log_integral(self, law: Law, level: int) -> Array:
        if isinstance(law, Mixture) and any(axis.noisy for axis in self.axes):
            return log_total(self.by_part(law, level), 1)
        if isinstance(law, Product) and self.separable:
            pairs = ((self.within(law.span(i)), part) for i, part in enumerate(law.parts))
            return sum(
                (rows.log_integral(part, level) for rows, part in pairs), jnp.zeros(self.count)
            )
        if self._closed(law):
            return jnp.broadcast_to(self._log_normal(*law.normal()[:2]), self.count)  # type: ignore[index]
        if self._tabled:
            return self._log_product(law, level)
        fine = self.resolution(level)

        def integrate(rows: Measured) -> Array:
            terms = rows.terms(law, fine)[1]
            return jnp.broadcast_to(log_total(terms, len(self.axes)), rows.count)

        return self.in_chunks(integrate, self.width(law, fine))

    def exact_under(self, law: Law) -> bool:
        if isinstance(law, Mixture):
            return all(part.normalised and self.exact_under(part) for part in law.parts)
        return self._closed(law) or not any(axis.noisy for axis in self.axes)

    def resolution(self, level: int) -> Resolution:
        return Resolution(level, lean=sum(axis.noisy for axis in self.axes) > 1 and self.count > 1)

    def terms(self, law: Law, fine: Resolution) -> tuple[list[Rule], Array]:
        """Return the nested quadrature rules, and the log of each term of the integral."""

        def rule(i: int, axis: Axis, previous: list[Array]) -> Rule:
            own, shift = self.axes[i], 0.0
            for j, pull in enumerate(self.pulls[i] if self.pulls else ()):
                if pull is not None:
                    earlier = self.axes[j]
                    shift += (
                        pull
                        * (earlier.scaled(previous[j]) - earlier.scaled(earlier.value))
                        / own.sd
                    )
            return own.rule(axis, fine, i + 2, shift)

        rules, terms = law.rules(rule)
        x, cells = [rule.x for rule in rules], [rule.cell for rule in rules]
        return rules, sum((factor.log(x, cells) for factor in self.factors), terms)

    def width(self, law: Law | None, fine: Resolution) -> int:
        """Return about how many nodes each object has."""
        bins = law.bins if isinstance(law, Histogram) else [0] * len(self.axes)
        knots = (
            extra + len(getattr(axis, "grid", ()))
            for axis, extra in zip(self.axes, bins, strict=True)
        )
        sizes = ((ORDER * (extra + (2 if fine.lean else 9))) << fine.level for extra in knots)
        nodes = math.prod(size for size, axis in zip(sizes, self.axes, strict=True) if axis.noisy)
        backgrounds = sum(getattr(axis, "off", None) is not None for axis in self.axes)
        return nodes * (ORDER << fine.level) ** backgrounds

    def take(self, index: Any) -> Self:
        return self.replace(
            count=len(index),
            axes=[axis.take(index) for axis in self.axes],
            factors=[factor.take(index) for factor in self.factors],
            pulls=jax.tree.map(lambda pull: pull[index] if len(pull) > 1 else pull, self.pulls),
        )

    def at(self, columns: list[Any]) -> Self:
        columns = list(columns)
        return self.replace(axes=[axis.at(columns) for axis in self.axes])

    def features(self) -> list[np.ndarray] | None:
        found = [axis.features() for axis in self.axes]
        if None in found:
            return None
        pulls = [
            pull * self.axes[j].err / self.axes[i].err
            for i, row in enumerate(self.pulls or ())
            for j, pull in enumerate(row)
            if pull is not None
        ]
        return [feature for part in found for feature in part] + pulls

    @property
    def separable(self) -> bool:
        spans = (getattr(factor, "dimensions", (0, 1)) for factor in self.factors)
        return self.pulls is None and all(len(span) == 1 for span in spans)

    @property
    def _tabled(self) -> bool:
        return len(self.factors) == 1 < self.count and all(
            isinstance(a, Lattice) for a in self.axes
        )

    def within(self, span: slice) -> "Measured":
        tables: list[Any] = self.factors
        factors = [
            Table(table.grids, table.values, (table.dimensions[0] - span.start,), table.aligned)
            for table in tables
            if span.start <= table.dimensions[0] < span.stop
        ]
        return Measured(self.count, self.axes[span], factors)

    def _closed(self, law: Law) -> bool:
        normal = None if self.factors else law.normal()
        return normal is not None and all(
            type(axis) is Noisy and axis.log == normal[2] and (axis.bounded or len(self.axes) == 1)
            for axis in self.axes
        )

    def _log_normal(self, mean: list[Any], cov: Matrix) -> Array:
        """Integrate Gaussian errors against a normal law."""
        offsets = [m - axis.scaled(axis.value) for m, axis in zip(mean, self.axes, strict=True)]
        if len(self.axes) == 1:
            sd = jnp.sqrt(cov[0][0] + self.axes[0].sd ** 2)
            return self.axes[0].log_normal(offsets[0] / sd, sd)
        # Taking out the pulls makes the errors independent, and changes no volume.
        size = len(self.axes)
        pulls = self.pulls or [[0.0] * i for i in range(size)]
        rows = [[-(p if p is not None else 0.0) for p in row] + [1.0] for row in pulls]

        def mixed(row: list[Any], vector: list[Any]) -> Any:
            return sum(a * b for a, b in zip(row, vector, strict=False))

        total = [
            [
                mixed(a, [mixed(b, line) for line in cov]) + (i == j) * self.axes[i].sd ** 2
                for j, b in enumerate(rows)
            ]
            for i, a in enumerate(rows)
        ]
        factor, offsets = Cholesky(total), [mixed(row, offsets) for row in rows]
        log_volume = sum(jnp.log(pivot) for pivot in factor.pivots) + size * LOG_2PI
        return -0.5 * (factor.form(offsets, offsets) + log_volume)

    def _log_product(self, law: Law, level: int) -> Array:
        """Project the law on a grid that all objects share, which leaves one matrix product."""
        table: Any = self.factors[0]
        rules, terms = self.replace(factors=[]).terms(law, Resolution(level))
        top = jax.lax.stop_gradient(terms.max())
        mass, projected = jnp.exp(terms - top), jnp.zeros(len(table.values))
        for point, weight in table.corners(
            [rule.x for rule in rules], [rule.cell for rule in rules]
        ):
            projected = projected.at[jnp.broadcast_to(point, mass.shape)].add(mass * weight)
        return top + safe_log(projected @ table.values)


class Sampled(Rows):
    """Weighted samples of shape (sample, object), padded with weights of `LOG_ZERO`.

    `drawn` counts each object's samples, and `order` sorts them along each dimension.
    """

    traced = ("x", "log_weight", "drawn", "order", "factors")
    static = ("count",)

    def __init__(self, x: list[Any], log_weight: Any, drawn: Any, order: Any = None) -> None:
        self.x, self.log_weight, self.drawn, self.order = x, log_weight, drawn, order
        self.count, self.factors = len(drawn), []

    def terms(self, law: Law) -> Array:
        return sum(
            (factor.log(self.x) for factor in self.factors),
            law.log_inside(self.x) + self.log_weight,
        )

    def log_integral(self, law: Law, level: int) -> Array:
        return self.in_chunks(lambda rows: log_total(rows.terms(law), 1), len(self.log_weight))

    def variance(self, law: Law) -> Array:
        """Return the Monte Carlo variance of each `log_integral`."""

        def relative(rows: Sampled) -> Array:
            terms = rows.terms(law)
            return jnp.exp(log_total(2 * terms, 1) - 2 * log_total(terms, 1)) - 1 / rows.drawn

        return self.in_chunks(relative, len(self.log_weight))

    def exact_under(self, law: Law) -> bool:
        return True

    def take(self, index: Any) -> Self:
        arrays = jax.tree.map(
            lambda a: a[..., index], (self.x, self.log_weight, self.drawn, self.order)
        )
        return type(self)(*arrays).replace(factors=self.factors)


def unknown_values(dimensions: int) -> Measured:
    """Return one object that was not measured at all."""
    return Measured(1, [Measurement() for _ in range(dimensions)])
