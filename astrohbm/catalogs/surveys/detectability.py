"""A selection, in the form of likelihoods whose integral is the detected share of a law."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._math import log_total
from ..._tree import Tree
from ...populations import Law
from ...populations.law import drawing_level
from ...populations.quadrature import draw
from ...selection import Efficiency, Injections
from ...tables.units import convert
from ..integrals.factors import Factor, Function, Steps, Table
from ..integrals.measurements import Between, Lattice, Resolution
from ..integrals.posteriors import posteriors
from ..integrals.rows import Measured, Sampled, unknown_values
from ..members import Tabulated
from .parts import Parts

Bounds = list[tuple[float, float]]
DEPTHS = 200  # objects whose depths stand for all in a plot
NEGLIGIBLE = 1e-3  # of the peak efficiency: a table that ends this low is zero beyond
LEVEL = 0.02  # of the peak efficiency: a table whose last step is this small has levelled off


class Detectability(Tree):
    """`rows` has one entry for the survey, or one per object, or one per tile of `log_tiles`.

    Attributes
    ----------
    factor : Factor or None
        The efficiency as a function of true values, where there is one.
    thinned : bool
        That factor enters the objects' own integrals too.
    dimension : int or None
        The one that a threshold cuts.
    soft : Noisy or None
        A soft threshold's chance of keeping a measured value.
    generative : bool
        It is known which measurements would be kept, so that they can be simulated.
    foreign : bool
        A threshold's error is unlike any in the catalog.
    """

    traced = ("rows", "log_tiles", "factor", "soft")
    static = ("dimension", "thinned", "generative")
    soft: Any = None
    dimension: int | None = None
    thinned = generative = foreign = False

    def __init__(self, rows: Any, log_tiles: Any = None, factor: Factor | None = None) -> None:
        self.rows, self.log_tiles, self.factor = rows, log_tiles, factor

    @property
    def cut(self) -> Any:
        """The tail in which a threshold's measurement must fall, or None."""
        return None if self.dimension is None else self.rows.axes[self.dimension]

    @property
    def by_object(self) -> bool:
        return self.log_tiles is None and self.rows.count > 1

    def log_integral(self, law: Law, level: int) -> Array:
        """Return ln ∫ exp(law.log_shape) × efficiency, of shape (1,) or (object,)."""
        # One row costs little, and its error counts once for every object.
        cheap = self.rows.count == law.dimensions == 1 and not getattr(self.rows, "factors", ())
        found = self.rows.log_integral(law, level + cheap)
        return found if self.log_tiles is None else log_total(found + self.log_tiles, 1)[None]

    def true_values(self, law: Law, dimension: int) -> tuple[Tabulated, Array]:
        """Return distributions of detected objects' true values, and each one's share."""
        rows, shares = self.rows, jnp.ones(1)
        if self.by_object:
            rows = rows.take(np.linspace(0, rows.count - 1, min(rows.count, DEPTHS)).astype(int))
            shares = jnp.ones(rows.count)
        elif self.log_tiles is not None:
            masses = rows.log_integral(law, 0) + self.log_tiles
            shares = jnp.exp(masses - masses.max())
        elif isinstance(rows, Sampled):
            rows = rows.replace(order=[jnp.argsort(x, axis=0) for x in rows.x])
        return posteriors(rows, law, 0)[dimension], shares / shares.sum()

    def draw(self, key: Array, law: Law, count: int) -> list[Array]:
        """Return the true values of `count` detected objects."""
        rows, (first, second) = self.rows, jax.random.split(key)
        assert isinstance(rows, Measured)
        if self.log_tiles is not None:
            masses = rows.log_integral(law, 0) + self.log_tiles
            shares = jnp.exp(masses - masses.max())
            rows = rows.take(jax.random.choice(first, rows.count, (count,), p=shares))
        fine = Resolution(2 if law.dimensions == 1 else 1, lean=law.dimensions > 1)
        if rows.count == 1 and not any(isinstance(axis, Lattice) for axis in rows.axes):
            fine = Resolution(drawing_level(law.dimensions))
        rules, terms = rows.terms(law, fine)
        return draw(second, rules, terms + jnp.zeros(rows.count), (count,))


def of_injections(injections: Injections, units: list[Any]) -> Detectability:
    columns = injections.columns
    found = columns.full("found").reshape(columns.length, -1)
    _require_dimensions("injections have", found.shape[1], len(units))
    log_weight = -np.log(columns.full("draw_density") * injections.n_generated)
    for own, unit in zip(columns.units["found"], units, strict=True):
        if own and unit and own != unit:
            raise ValueError(
                f"The injections are in {own} and the catalog in {unit}. Convert them, and their "
                "draw_density."
            )
    x = [column[:, None].copy() for column in found.T]
    return Detectability(Sampled(x, log_weight[:, None], np.array([injections.n_generated])))


def of_efficiency(
    efficiency: Efficiency, parts: Parts, units: list[Any], law: Law | None, values: Any
) -> tuple[Efficiency, Detectability]:
    """Return an efficiency as it will be used, and its integral. `values` are the objects'."""
    efficiency, bounds = _in_units(efficiency, units), [(-np.inf, np.inf)] * len(units)
    if law is not None:
        bounds = law.bounds()
        efficiency = _extended(efficiency, bounds)
        if efficiency.function is not None and len(units) == 1:
            efficiency = efficiency.tabulated(_starting_points(values, *bounds[0]))
    found = _integral(efficiency, bounds)
    found.thinned = efficiency.on == "true" and not parts.exact
    found.generative = efficiency.on == "true" or parts.exact
    return efficiency, found


def _in_units(efficiency: Efficiency, units: list[Any]) -> Efficiency:
    """Return a table with its grid in the catalog's units."""
    if efficiency.function is not None:
        return efficiency
    _require_dimensions("efficiency has", len(efficiency.grids), len(units))

    def converted(arrays: list[Any], difference: bool) -> list[Any]:
        triples = zip(arrays, efficiency.units, units, strict=True)
        return [convert(*triple, "grid", difference) for triple in triples]

    widths = efficiency.widths and np.stack(converted(efficiency.widths, True), axis=-1)
    grids = converted(efficiency.grids, False)
    return Efficiency(grids, efficiency.values, widths=widths, on=efficiency.on)


def _integral(efficiency: Efficiency, bounds: Bounds) -> Detectability:
    if efficiency.function is not None:
        function = Function(efficiency.function)
        return Detectability(unknown_values(len(bounds)).times(function), factor=function)
    if efficiency.binned:
        return _of_tiles(efficiency, bounds)
    grids, values = list(efficiency.grids), efficiency.values
    table, anywhere = (
        Table(grids, values.reshape(-1, 1), tuple(range(len(grids))), aligned)
        for aligned in (True, False)
    )
    rows = Measured(1, [Lattice(grid, holds=True) for grid in grids], [table])
    return Detectability(rows, factor=anywhere)


def _extended(efficiency: Efficiency, bounds: Bounds) -> Efficiency:
    """Return a table whose end values may hold. Refuse one that stops short of the law."""
    if efficiency.function is not None or efficiency.binned:
        return efficiency
    grids, values, peak = list(efficiency.grids), efficiency.values, efficiency.values.max()
    for dimension, ends in enumerate(bounds):
        for end, outward, bound in (0, -1, ends[0]), (-1, 1, ends[1]):
            grid = grids[dimension]
            last, before = (values.take(i, dimension) for i in (end, end - outward))
            step = abs(grid[end] - grid[end - outward])
            if outward * (bound - grid[end]) <= 1e-6 * step or not last.any():
                continue
            if last.max() <= NEGLIGIBLE * peak:
                place = 0 if outward < 0 else len(grid)
                grids[dimension] = np.insert(grid, place, grid[end] + outward * 1e-3 * step)
                values = np.insert(values, place, 0, dimension)
                continue
            flat = last.max() > peak / 2 and np.abs(last - before).max() <= LEVEL * peak
            if not flat and last.min() < (1 - LEVEL) * peak:
                raise ValueError(
                    f"The efficiency table ends at {grid[end]:g}, before it has reached zero or "
                    f"levelled off, but the population goes on to {bound:g}. Extend the table, or "
                    "narrow the population."
                )
    return Efficiency(grids, values, on=efficiency.on)


def _starting_points(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """Return points that span a population, and are closest where its catalog lies."""
    quantiles = np.nanquantile(values, np.linspace(0, 1, 17))
    scale = np.abs(quantiles).max() or 1.0
    wide = quantiles[8] + (np.ptp(quantiles) or scale) / 8 * np.sinh(np.linspace(-16, 16, 129))
    low = low or 1e-12 * scale
    low, high = np.where(np.isfinite([low, high]), [low, high], wide[[0, -1]])
    spaced = np.geomspace(low, high, 65) if low > 0 else np.linspace(low, high, 65)
    return np.unique(np.clip(np.concatenate([quantiles, wide, spaced]), low, high))


def _of_tiles(efficiency: Efficiency, bounds: Bounds) -> Detectability:
    grids, factor = efficiency.grids, None
    if efficiency.widths is None:
        factor = Steps(grids, efficiency.values)
        low, high = (
            np.reshape(
                np.meshgrid(*(grid[part] for grid in grids), indexing="ij"), (len(grids), -1)
            )
            for part in (slice(-1), slice(1, None))
        )
    else:
        low, high = (np.array(grids) + side * np.array(efficiency.widths) / 2 for side in (-1, 1))
    first, last = np.array(bounds).T[..., None]
    values = np.broadcast_to(efficiency.values.ravel(), low.shape[1])
    used = (values > 0) & ((high > first) & (low < last)).all(axis=0)
    if not used.any():
        raise ValueError("The efficiency is zero everywhere within the population's bounds.")
    axes = [Between(a[used], b[used]) for a, b in zip(low, high, strict=True)]
    return Detectability(Measured(int(used.sum()), axes), np.log(values[used]), factor)


def _require_dimensions(subject: str, found: int, wanted: int) -> None:
    if found != wanted:
        raise ValueError(f"The {subject} {found} dimensions, and the catalog has {wanted}.")
