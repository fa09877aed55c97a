"""A catalog with its selection, prepared so that a likelihood costs little at any size."""

import copy
import dataclasses
import functools
from typing import Any, NamedTuple, Self

import jax
import numpy as np
import numpyro.distributions as dist

from ..populations import Histogram, Law
from ..populations.law import MAX_DIMENSIONS, Extent
from ..populations.standard import as_law
from ..selection import Efficiency, Injections, Threshold
from ..tables import Columns
from . import detectability
from .base import Catalog
from .integrals.compression import Subset, compress
from .integrals.measurements import Counted, Known, Noisy
from .integrals.rows import Binned, Measured, Rows, Sampled
from .integrals.support import outside
from .likelihoods import Likelihoods
from .surveyed import Surveyed

MAX_BINNED = 2**28  # objects × bins
PIECE = 2**20  # objects × nodes in one pass of `members`
NOWHERE = 37  # errors outside the support, at which a likelihood underflows


class Summed(NamedTuple):
    """Rows in their fastest form, and subsets that stand for their sum at each level."""

    rows: Rows
    subsets: list[Subset]
    offset: Any = np.zeros(())  # what the subsets leave out, whatever the parameters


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
    data, missing
        As for catalogs. Column names in `selection` are looked up in `data`, or in the catalog.
    """

    traced = ("observed", "count", "parts", "places", "detectability", "exposure", "background")
    traced += ("background_total", "soft", "log_passing", "summed", "summed_depths")
    static = ("dimensions", "member_names", "cut", "thinned", "generative")
    soft = background = background_total = detectability = None
    cut: int | None = None  # the dimension that a threshold acts on
    thinned = False  # detection depends on the true values themselves
    generative = True  # the selection is known well enough to simulate

    def __init__(
        self,
        catalog: Likelihoods | None,
        selection: Threshold | Efficiency | Injections | None = None,
        *,
        exposure: Any = 1.0,
        background: Any = None,
        background_total: Any = None,
        population: Any = None,
        data: Any = None,
        missing: str | None = None,
    ) -> None:
        if not isinstance(catalog, Likelihoods | None):
            raise TypeError(
                "The catalog must hold likelihoods, such as catalogs.Exact(value) or "
                f"catalogs.Gaussian(value, err); got {type(catalog).__name__}."
            )
        if not isinstance(selection, Threshold | Efficiency | Injections | None):
            raise TypeError("selection must be a Threshold, an Efficiency or Injections.")
        self.objects, self.selection = catalog, selection
        self.units = self._units(None if population is None else as_law(population))
        self.dimensions = len(self.units)
        self.law = None if population is None else as_law(population).in_units(self.units)
        self.member_names = tuple(catalog.member_names) if catalog else ()
        self.exposure = _amount("exposure", exposure)
        if (background is None) != (background_total is None):
            raise ValueError("background (a rate at each object) and background_total go together.")
        if background is not None:
            self.background_total = _amount("background_total", background_total, zero=True)
        self._divide()
        self._check_rows(background, data, missing)
        self._select()

    def marginal(
        self, population: Any, background: dist.Gamma | None = None, index: Any = 0.0
    ) -> Surveyed:
        """Return the distribution of each detected object's data, given the population.

        With `off_counts`, `background` is the population of background counts at the median
        exposure, and it grows as exposure to the power `index`.
        """
        law = as_law(population)
        law.require_values()
        _require_dimensions(law, self.dimensions)
        shared = background and (background.concentration, background.mean, index)
        return Surveyed(self, law, shared)

    def extents(self) -> list[Extent]:
        """Return where the objects' estimates lie along each dimension."""
        assert self.objects is not None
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
        return isinstance(self.selection, Injections) or any(
            isinstance(p, Sampled) for p in self.parts
        )

    @property
    def piece_size(self) -> int:  # type: ignore[override]
        def width(rows: Any) -> int:
            if isinstance(rows, Sampled):
                return len(rows.log_weight)
            return rows.width(self.law, rows.resolution(1))

        return max(16, PIECE // max(map(width, self.parts)))

    def piece(self, rows: np.ndarray) -> "Survey":
        def cut(value: Any) -> Any:
            return value[rows] if np.ndim(value) else value

        given = self.arguments() | {"catalog": self.objects and self.objects[rows]}
        if isinstance(found := self.selection, Threshold):
            fields = {name: cut(getattr(found, name)) for name in ("limit", "err", "softness")}
            given["selection"] = dataclasses.replace(found, **fields)
        return Survey(**given | {"background": cut(self.background)})

    def with_observed(self, observed: np.ndarray) -> Self:
        new = super().with_observed(observed)
        new.parts = [part.at(self.columns_of(new.observed, i)) for i, part in enumerate(self.parts)]
        for name in ("summed", "log_passing"):
            vars(new).pop(name, None)
        return new

    def with_count(self, count: Any) -> Self:
        """Return the survey with another number of detections, but the same objects."""
        new = copy.copy(self)
        new.count = np.asarray(count, float)
        return new

    def columns_of(self, value: Any, part: int) -> list[Any]:
        """Return one part's rows of an array like `observed`, as a list of columns."""
        value = value.reshape(len(value), -1)
        return list((value if self.places is None else value[self.places[part]]).T)

    @functools.cached_property
    def summed(self) -> list[Summed]:
        parts = self.parts
        if self.thinned:
            parts = [part.times(self.detectability.factor) for part in parts]  # type: ignore[union-attr]
        return [self._sum(part, compressed=self.background is None) for part in parts]

    @functools.cached_property
    def summed_depths(self) -> Summed | None:
        found = self.detectability
        return found and self._sum(found.rows, compressed=found.by_object)

    @functools.cached_property
    def log_passing(self) -> np.ndarray:
        """The total log probability that the measured values pass a soft threshold."""
        return np.asarray(
            0.0
            if self.soft is None
            else jax.jit(Surveyed.passing)(self.soft, self.cut_values()).sum()
        )

    def cut_values(self, value: Any = None) -> Any:
        """Return the measured values that the threshold acts on."""
        value = self.observed if value is None else value
        return value.reshape(len(value), -1)[:, self.cut]

    def _sum(self, rows: Any, compressed: bool) -> Summed:
        law = self.law
        measured_background = any(
            getattr(a, "off", None) is not None for a in getattr(rows, "axes", ())
        )
        if not isinstance(law, Histogram) or measured_background:
            if not (compressed and isinstance(rows, Measured)):
                return Summed(rows, [])
            return Summed(rows, compress(rows.features(), rows.count, rows.width(law, rows.resolution(0))))
        if rows.count * law.size > MAX_BINNED:
            raise ValueError(
                f"{rows.count:,} objects × {law.size:,} bins is over the limit of {MAX_BINNED:,}."
            )
        binned = Binned.of(rows, law)
        subsets = binned.subsets(rows) if compressed else []
        if subsets and not any(axis.noisy for axis in rows.axes):
            index, weight = subsets[0]
            return Summed(
                binned,
                subsets,
                np.asarray(binned.log_scale.sum() - binned.log_scale[index] @ weight),
            )
        return Summed(binned, subsets)

    def _units(self, law: Law | None) -> list[Any]:
        if self.objects is None:
            return [None] * (1 if law is None else law.dimensions)
        if law is not None:
            _require_dimensions(law, self.objects.dimensions)
        return self.objects.units

    def _divide(self) -> None:
        """Split the objects into parts of one kind."""
        catalog = self.objects
        self.places: list[np.ndarray] | None = None
        self.observed = np.zeros(0) if catalog is None else catalog.observed
        self.count = np.asarray(len(self.observed), float)
        self.parts: list[Any] = []
        if catalog is None:
            return
        kinds = catalog.kinds()
        if kinds.min() < kinds.max():
            self.places = [np.flatnonzero(kinds == kind) for kind in np.unique(kinds)]
        self.parts = (
            [catalog[rows].rows() for rows in self.places] if self.places else [catalog.rows()]
        )
        for part in self.parts:
            if isinstance(part, Measured) and sum(a.noisy for a in part.axes) > MAX_DIMENSIONS:
                raise ValueError(f"Beyond {MAX_DIMENSIONS} noisy dimensions, use catalogs.Samples.")

    def _by_row(self, per_part: list[Any]) -> np.ndarray:
        pairs = zip(per_part, self.parts, strict=True)
        return np.concatenate([np.broadcast_to(found, part.count) for found, part in pairs])[
            self._order
        ]

    @property
    def _order(self) -> Any:
        return slice(None) if self.places is None else np.argsort(np.concatenate(self.places))

    @property
    def _cut_axes(self) -> list[Any]:
        return [part.axes[self.cut] if isinstance(part, Measured) else None for part in self.parts]

    def _check_rows(self, background: Any, data: Any, missing: str | None) -> None:
        """Read the per-object arguments, and refuse or drop objects that cannot be here."""
        catalog = self.objects
        self.columns = columns = Columns(data, missing)
        if catalog is not None:
            columns.continue_from(catalog.columns)
        if isinstance(self.selection, Threshold):
            self._add_threshold(self.selection)
        if catalog is None:
            return
        if background is not None:
            if not all(isinstance(p, Measured) and not p.factors for p in self.parts):
                raise ValueError(
                    "Grids and samples have no absolute scale to set a background against."
                )
            rates = background(*catalog.estimates()[0].T) if callable(background) else background
            columns.add("background", rates)
            columns.require("background", columns["background"] >= 0, "must not be negative")
        self.outside = np.zeros(len(catalog))
        if self.law is not None:
            self.outside = self._by_row([outside(part, self.law.bounds()) for part in self.parts])
            columns.add("objects", catalog.estimates()[0][:, 0], blanks=True)
            columns.labels["objects"] = catalog.labels
            span = " by ".join(f"{low:g} to {high:g}" for low, high in self.law.bounds())
            possible = columns.spread(self.outside) < NOWHERE
            columns.require(
                "objects",
                possible | (columns.arrays.get("background", 0) > 0),
                f"must have some likelihood within the population's bounds, {span}",
                "Widen the bounds",
                show=self.dimensions == 1,
            )
        columns.length = len(catalog) + len(catalog.columns.dropped)
        columns.finish()
        if columns.length < len(catalog):
            kept = np.isin(catalog.columns.rows, columns.rows)
            self.objects, self.outside = catalog[kept], self.outside[kept]
            self._divide()
        self.background = None if background is None else columns.full("background")

    def _add_threshold(self, threshold: Threshold) -> None:
        columns, self.cut = self.columns, threshold.dimension
        if self.cut is None and self.dimensions == 1:
            self.cut = 0
        if self.cut not in range(self.dimensions):
            raise ValueError(
                f"Say which value the threshold cuts, with dimension= from 0 to {self.dimensions - 1}."
            )
        axes = self._cut_axes
        if any(isinstance(axis, Noisy) and not axis.bounded for axis in axes):
            raise ValueError(
                "A catalog with limits holds non-detections, so it takes no threshold."
            )
        if (
            len(
                {
                    (isinstance(a, Counted), getattr(a, "log", None))
                    for a in axes
                    if isinstance(a, Noisy | Counted)
                }
            )
            > 1
        ):
            raise ValueError(
                "One threshold cannot cut values of different scales; use a survey for each."
            )
        counted, log = (
            any(isinstance(a, Counted) for a in axes),
            any(getattr(a, "log", 0) for a in axes),
        )
        measured = (
            self._by_row([getattr(axis, "value", np.nan) for axis in axes]) if axes else np.nan
        )
        columns.add("value", measured, blanks=True)
        columns.labels["value"] = [self.objects.labels[self.cut] if self.objects else "value"]
        columns.units["value"] = [None if counted else self.units[self.cut]]
        columns.add("limit", threshold.limit, like="value")
        for name in ("err", "softness"):
            columns.add(
                name, getattr(threshold, name), like=None if log else "value", kind="difference"
            )
            if name in columns:
                columns.require(name, ~(columns[name] < 0), "must not be negative")
        if log:
            columns.require(
                "limit", columns["limit"] > 0, "must be a positive value, not its logarithm"
            )
        with np.errstate(all="ignore"):
            margin = (
                np.log10(columns["value"] / columns["limit"])
                if log
                else columns["value"] - columns["limit"]
            )
        margin = margin * (1 if threshold.keep == "above" else -1)
        columns.require(
            "value",
            ~(margin < -6 * columns["softness"]),
            f"must be {threshold.keep} the limit of its selection",
            "Check the limit, keep= and softness=",
        )

    def _select(self) -> None:
        selection, law = self.selection, self.law
        bounds = [(-np.inf, np.inf)] * self.dimensions if law is None else law.bounds()
        if isinstance(selection, Threshold):
            self._apply_threshold(selection)
        elif isinstance(selection, Injections):
            self.detectability = detectability.of_injections(selection, self.units)
            self.generative = False
        elif isinstance(selection, Efficiency):
            selection = detectability.in_units(selection, self.units)
            if law is not None:
                selection = detectability.extended(selection, bounds)
                if selection.function is not None and self.dimensions == 1:
                    values = self.objects.estimates()[0] if self.objects else np.clip(bounds, -1, 1)
                    selection = selection.tabulated(
                        detectability.starting_points(values, *bounds[0])
                    )
            self.selection, found = selection, detectability.of_efficiency(selection, bounds)
            exact = all(
                isinstance(p, Measured) and not any(a.noisy for a in p.axes) for p in self.parts
            )
            # For exact values the efficiency is a constant factor, unless there is a background.
            self.thinned = self.background is not None if exact else selection.on == "true"
            self.detectability, self.generative = found, exact or selection.on == "true"
            if self.thinned and found.factor is None:
                raise ValueError('Tiles take no on="true" and no background; use bin edges.')
        if self.background_total is not None:
            self.generative = False
            if self.detectability and self.detectability.by_object:
                raise ValueError("A background together with per-object depths is not supported.")

    def _apply_threshold(self, threshold: Threshold) -> None:
        columns, axes = self.columns, self._cut_axes
        limit, err, softness = (columns.arrays.get(name) for name in ("limit", "err", "softness"))
        self.selection = dataclasses.replace(threshold, limit=limit, err=err, softness=softness)
        cut: Any
        if axes and all(isinstance(axis, Counted) for axis in axes):
            cut = detectability.of_counts(threshold, limit, axes, self._order)
        else:
            log = any(getattr(axis, "log", False) for axis in axes)
            plain = axes and all(isinstance(axis, Known | Noisy) for axis in axes)
            own: Any = np.nan
            if self.objects is not None and plain:
                value, own = (column[:, self.cut] for column in self.objects.estimates())
                own = own / value / np.log(10) if log else own
            if err is None:
                if not np.ptp(own) <= 1e-9 * np.max(own):
                    raise ValueError(
                        "Threshold needs err, the error of the measurement that it cuts. Give each "
                        "object's if depths differ, or the error at the limit if errors grow with "
                        "the value."
                    )
                err = np.max(own)
            tail = 1 if threshold.keep == "above" else -1
            cut = Noisy(limit, np.hypot(err, softness), log, tail=tail)
            self.generative = bool(np.allclose(own, err, 1e-6, 0))
            self.soft = Noisy(limit, softness, log, tail=tail) if np.any(softness) else None
        assert self.cut is not None
        self.detectability = detectability.of_cut(cut, self.cut, self.dimensions)

    def __repr__(self) -> str:
        return f"Survey of {len(self):,} objects"


def _amount(name: str, value: Any, zero: bool = False) -> np.ndarray:
    plain = (
        np.ndim(value) == 0 and not hasattr(value, "unit") and np.asarray(value).dtype.kind in "iuf"
    )
    if not (plain and (value >= 0 if zero else value > 0) and value < np.inf):
        raise ValueError(f"{name} must be one plain, positive number; got {value!r}.")
    return np.asarray(value, float)


def _require_dimensions(law: Law, dimensions: int) -> None:
    if law.dimensions != dimensions:
        raise ValueError(
            f"The population has {law.dimensions} dimensions, and the catalog has {dimensions}. "
            "populations.Product joins laws, and catalogs.Joint joins catalogs."
        )
