"""A catalog with its selection, prepared so that a likelihood costs little at any size."""

import copy
import dataclasses
import functools
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from ...populations import Law
from ...populations.law import Extent
from ...populations.standard import as_law
from ...selection import Efficiency, Injections, Threshold
from ...tables import Columns
from ..base import Catalog
from ..integrals.measurements import Noisy
from ..integrals.rows import Sampled
from ..integrals.sums import Summed
from ..integrals.support import outside
from ..likelihoods.base import Likelihoods
from . import detectability, thresholds
from .parts import Parts
from .surveyed import Surveyed

PIECE = 2**20  # objects × nodes in one pass of `members`
NOWHERE = 37  # errors outside the support, at which a likelihood underflows


class Survey(Catalog):
    """Objects, and how they came to be in the catalog. Pass it to a program as an argument.

    Parameters
    ----------
    catalog : likelihood catalog, or None for a survey that found nothing
    selection : Threshold, Efficiency or Injections, optional
    exposure : float
        Area, volume or time. The survey covers this many times `total` objects.
    background : array, column name or function, optional
        The rate of known false events per unit of the measured values, at each object.
    background_total : float, optional
        Their expected number in the catalog.
    population : law, optional
        Only its bounds and bins are used: to check the objects, and to integrate them ahead.
    units : list, optional
        Those of the values, where the catalog has none: Quantities are converted to them.
    data, missing
        As for catalogs. Column names in `selection` are looked up in `data`, or in the catalog.
    """

    traced = (
        *("observed", "count", "parts", "detectability", "exposure"),
        *("background", "background_total", "summed", "summed_depths", "log_passing"),
    )
    static = ("dimensions", "member_names", "needs_bounds")
    needs_bounds = False  # its efficiency could not be checked against the population
    background: Any = None
    background_total: Any = None
    detectability: Any = None
    objects: Any

    def __init__(
        self,
        catalog: Likelihoods | None,
        selection: Threshold | Efficiency | Injections | None = None,
        *,
        exposure: Any = 1.0,
        background: Any = None,
        background_total: Any = None,
        population: Any = None,
        units: list[Any] | None = None,
        data: Any = None,
        missing: str | None = None,
    ) -> None:
        if isinstance(jax.device_put(0.0), jax.core.Tracer):
            raise ValueError(
                "Build the Survey outside the program, and pass it in. To fit a threshold's limit "
                "or softness, use survey.with_threshold(...) inside."
            )
        if not isinstance(catalog, Likelihoods | None):
            raise TypeError(
                "The catalog must hold likelihoods, such as catalogs.Exact(value) or "
                f"catalogs.Gaussian(value, err); got {type(catalog).__name__}."
            )
        if not isinstance(selection, Threshold | Efficiency | Injections | None):
            raise TypeError("selection must be a Threshold, an Efficiency or Injections.")
        self.objects, self.selection = catalog, selection
        law = None if population is None else as_law(population)
        self.units = catalog.units if catalog else [None] * (law.dimensions if law else 1)
        self.units = units if units and len(units) == len(self.units) else self.units
        self.dimensions = len(self.units)
        self.law = law and self._suited(law).in_units(self.units)
        self.member_names = tuple(catalog.member_names) if catalog else ()
        self.exposure = _amount("exposure", exposure)
        if (background is None) != (background_total is None):
            raise ValueError("background (a rate at each object) and background_total go together.")
        if background is not None:
            self.background_total = _amount("background_total", background_total, zero=True)
        self.parts = Parts.of(catalog)
        self._read_rows(background, data, missing)
        self.observed = self.objects.observed if catalog else np.zeros(0)
        self.count = np.asarray(len(self), float)
        self._select()

    def marginal(
        self, population: Any, background: dist.Gamma | None = None, index: Any = 0.0
    ) -> Surveyed:
        """Return the distribution of each detected object's data, given the population.

        With `off_counts`, `background` is the population of background counts at the median
        exposure, and it grows as exposure to the power `index`.
        """
        law = self._suited(as_law(population))
        law.require_values()
        if self.needs_bounds:
            raise ValueError(
                "A Survey with an Efficiency needs population=, a law with the right bounds, to "
                "check that the efficiency spans them."
            )
        shared = background and (background.concentration, background.mean, index)
        return Surveyed(self, law, shared)

    def extents(self) -> list[Extent]:
        """Return where the objects' estimates lie along each dimension."""
        values, errors = self.objects.estimates()
        known = np.isfinite(values).all(axis=1)
        if not known.any():
            raise ValueError("Every exposure is zero, so the counts say nothing about flux.")
        quantiles = np.quantile(values[known], np.linspace(0, 1, 101), axis=0)
        return list(map(Extent, quantiles.T, np.median(errors[known], axis=0).tolist()))

    def arguments(self) -> dict[str, Any]:
        names = ("selection", "exposure", "background", "background_total")
        return {"catalog": self.objects} | {name: getattr(self, name) for name in names}

    def member_unit(self, name: str) -> Any:
        return self.objects and self.objects.member_unit(name)

    @property
    def sampled(self) -> bool:  # type: ignore[override]
        tabulated = any(isinstance(rows, Sampled) for rows in self.parts)
        return tabulated or isinstance(self.selection, Injections)

    @property
    def compressed(self) -> bool:  # type: ignore[override]
        """Whether a few of its own rows stand for the rest in `log_prob_sum`."""
        return all(summed.subsets for summed in self.summed)

    @property
    def piece_size(self) -> int:  # type: ignore[override]
        def width(rows: Any) -> int:
            if isinstance(rows, Sampled):
                return len(rows.log_weight)
            return rows.width(self.law, rows.resolution(1))

        return max(16, PIECE // max(map(width, self.parts)))

    def piece(self, rows: np.ndarray | slice) -> "Survey":
        rows = np.arange(len(self))[rows]

        def cut(value: Any) -> Any:
            return value[rows] if np.ndim(value) else value

        given = self.arguments() | {"catalog": self.objects[rows]}
        if isinstance(found := self.selection, Threshold):
            fields = {name: cut(getattr(found, name)) for name in thresholds.FIELDS}
            given["selection"] = dataclasses.replace(found, **fields)
        given |= {"background": cut(self.background), "population": self.law}
        new = Survey(**given).with_count(self.count)
        simulated = self.observed is not self.objects.observed
        return new.with_observed(self.observed[rows]) if simulated else new

    def with_observed(self, observed: np.ndarray) -> Self:
        new = super().with_observed(observed)
        new.parts = self.parts.at(new.observed)
        for name in ("summed", "log_passing"):
            vars(new).pop(name, None)
        return new

    def with_threshold(self, limit: Any, softness: Any) -> Self:
        """Return the survey with another soft threshold, which may be sampled in the program."""
        found = copy.copy(self.detectability)
        if found is None or found.soft is None:
            raise ValueError("Build the survey with a Threshold that has some softness.")
        limit, softness = jnp.atleast_1d(limit), jnp.atleast_1d(softness)
        noise = jnp.maximum(found.cut.err**2 - jnp.ravel(found.soft.err) ** 2, 0)
        cut = found.cut.replace(value=limit, err=jnp.sqrt(noise + softness**2))
        axes = [cut if axis is found.cut else axis for axis in found.rows.axes]
        found.rows = found.rows.replace(axes=axes, count=max(len(limit), len(cut.err)))
        found.soft = found.soft.replace(value=limit, err=softness)
        new = copy.copy(self)
        new.detectability, new.summed_depths = found, Summed(found.rows, [])
        new.log_passing = found.soft.log_likelihood(self.cut_values(self.observed)).sum()
        return new

    def with_count(self, count: Any) -> Self:
        """Return the survey with another number of detections, but the same objects."""
        new = copy.copy(self)
        new.count = np.asarray(count, float)
        return new

    def cut_values(self, observed: Any) -> Any:
        """Return the measured values that the threshold acts on."""
        return observed.reshape(len(observed), -1)[:, self.detectability.dimension]

    def thinned(self, parts: Parts) -> list[Any]:
        """Return the rows of `parts`, with the efficiency inside them if it belongs there."""
        found = self.detectability
        return [rows.times(found.factor) if found and found.thinned else rows for rows in parts]

    @functools.cached_property
    def summed(self) -> list[Summed]:
        alone = self.background is None
        return [Summed.of(rows, self.law, alone, total=True) for rows in self.thinned(self.parts)]

    @functools.cached_property
    def summed_depths(self) -> Summed | None:
        found = self.detectability
        return found and Summed.of(found.rows, self.law, compressed=found.by_object)

    @functools.cached_property
    def log_passing(self) -> np.ndarray:
        """The total log probability that the measured values pass a soft threshold."""
        soft = self.detectability and self.detectability.soft
        if soft is None or not len(self):
            return np.zeros(())
        with jax.ensure_compile_time_eval():  # a program may hold the survey as a constant
            found = jax.jit(Noisy.log_likelihood)(soft, self.cut_values(self.observed))
        return np.asarray(np.sum(np.asarray(found)))

    def _suited(self, law: Law) -> Law:
        if law.dimensions != self.dimensions:
            raise ValueError(
                f"The population has {law.dimensions} dimensions, and the catalog has "
                f"{self.dimensions}. populations.Product joins laws, and catalogs.Joint catalogs."
            )
        return law

    def _read_rows(self, background: Any, data: Any, missing: str | None) -> None:
        """Read the per-object arguments, and refuse or drop objects that cannot be here."""
        catalog = self.objects
        self.columns = columns = Columns(data, missing)
        if catalog is not None:
            columns.continue_from(catalog.columns)
        if isinstance(self.selection, Threshold):
            labels = catalog.labels if catalog else ["value"] * self.dimensions
            thresholds.read(columns, self.selection, self.parts, labels, self.units)
        if catalog is None:
            return
        if background is not None:
            if not self.parts.measured:
                raise ValueError("Grids and samples have no scale to set a background against.")
            rates = background(*catalog.estimates()[0].T) if callable(background) else background
            columns.add("background", rates, kind="number")
            columns.require("background", columns["background"] >= 0, "must not be negative")
        self.outside = np.zeros(len(catalog))
        if self.law is not None:
            self._require_support(self.law.bounds())
        columns.finish()
        if columns.length < len(catalog):
            kept = np.isin(catalog.columns.rows, columns.rows)
            self.objects, self.outside = catalog[kept], self.outside[kept]
            self.objects.columns.dropped, self.objects.columns.notes = (
                columns.dropped,
                columns.notes,
            )
            self.parts = Parts.of(self.objects)
        self.background = None if background is None else columns.full("background")

    def _require_support(self, bounds: list[tuple[float, float]]) -> None:
        columns = self.columns
        self.outside = self.parts.join([outside(rows, bounds) for rows in self.parts])
        columns.add("objects", self.objects.estimates()[0][:, 0], blanks=True)
        columns.labels["objects"] = self.objects.labels
        span = " by ".join(f"{low:g} to {high:g}" for low, high in bounds)
        columns.require(
            "objects",
            (columns.spread(self.outside) < NOWHERE) | (columns.arrays.get("background", 0) > 0),
            f"must have some likelihood within the population's bounds, {span}",
            "Widen the bounds",
            show=self.dimensions == 1,
        )

    def _select(self) -> None:
        selection, found = self.selection, None
        if isinstance(selection, Threshold):
            fields: Any = {name: self.columns.arrays.get(name) for name in thresholds.FIELDS}
            self.selection = dataclasses.replace(selection, **fields)
            found = thresholds.detectability(
                self.selection, self.objects, self.parts, self.dimensions
            )
        elif isinstance(selection, Injections):
            found = detectability.of_injections(selection, self.units)
        elif isinstance(selection, Efficiency):
            values = self.objects.estimates()[0] if self.objects else np.ones(1)
            self.selection, found = detectability.of_efficiency(
                selection, self.parts, self.units, self.law, values
            )
            self.needs_bounds = self.law is None and (
                self.dimensions == 1 or not selection.function
            )
            # For exact values it is a constant, which matters only beside a background.
            found.thinned |= self.parts.exact and self.background is not None
            if found.thinned and found.factor is None:
                raise ValueError('Tiles take no on="true" and no background; use bin edges.')
        if self.background is not None and found and found.by_object:
            raise ValueError("A background together with per-object depths is not supported.")
        self.detectability = found

    def __repr__(self) -> str:
        return f"Survey of {len(self):,} objects"


def _amount(name: str, value: Any, zero: bool = False) -> np.ndarray:
    plain = (
        np.ndim(value) == 0 and not hasattr(value, "unit") and np.asarray(value).dtype.kind in "iuf"
    )
    if not (plain and (value >= 0 if zero else value > 0) and value < np.inf):
        raise ValueError(f"{name} must be one plain, positive number; got {value!r}.")
    return np.asarray(value, float)
