"""A fitted population's density, at points or over bins, for each of many draws."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from ...catalogs.integrals.measurements import Between, Measurement
from ...catalogs.integrals.rows import Measured, unknown_values
from ...catalogs.surveys.detectability import Detectability
from ...inference import innermost
from ...populations import Law, Product
from ...populations.law import MAX_DIMENSIONS
from ...tables import Columns, quotient
from ...workflow import Fit
from ...workflow.members import interval

if TYPE_CHECKING:
    from astropy.table import Table

    from .model import Population

DRAWS = 1000
POINTS_AT_ONCE = 1024
SIMULATED = 20_000  # objects per draw, where bins cannot be integrated


def over_draws(
    fit: Fit, name: Any, work: Callable[..., Any], count: int, *inputs: Any
) -> np.ndarray:
    """Return `work(blocks, *inputs)` at evenly spread draws. `name` must identify `work`."""
    sites = [site for site, survey in fit.model.catalogs.items() if len(survey)]

    def extract(trace: dict[str, Any], *inputs: Any) -> Any:
        return work([innermost(trace[site]["fn"]) for site in sites], *inputs)

    draws = fit.run.subset(fit.run.spaced(count))
    return fit.program.replay(name, extract, draws, min(count, 200), *inputs)


def totals(fit: Fit, count: int) -> Any:
    return fit["total"][fit.run.spaced(count), None] if "total" in fit else 1.0


def shares(fit: Fit, edges: np.ndarray, dimension: int, count: int = DRAWS) -> np.ndarray:
    """Return the population's share of each bin along one dimension, as (draw, bin)."""
    return over_draws(
        fit, ("shares", dimension), lambda b, e: _shares(b[0].law, e, dimension), count, edges
    )


def fractions(fit: Fit) -> np.ndarray:
    """Return the share of the population that the first survey detects, at a few draws."""
    return over_draws(fit, "fraction", lambda blocks: jnp.exp(blocks[0].log_fraction()), 8)


def detected_shares(fit: Fit, edges: np.ndarray, dimension: int) -> np.ndarray:
    """Return the share of detected objects whose true values fall in each bin."""

    def work(blocks: list[Any]) -> Any:
        found = [(block.catalog.detectability, block.law) for block in blocks]
        everything = Detectability(unknown_values(blocks[0].law.dimensions))
        return [(own or everything).true_values(law, dimension) for own, law in found]

    counts = np.array([len(survey) for survey in fit.model.surveys if len(survey)])
    cdfs = [
        [(table.cdf(edge)[0] * share).sum(axis=-1).mean() for edge in edges]
        for table, share in over_draws(fit, ("detected", dimension), work, 16)
    ]
    return np.diff(counts @ cdfs) / counts.sum()


def predict(
    model: "Population", fit: Fit, x: Any, edges: Any, dimension: int, prob: float
) -> "Table":
    from astropy.table import Table

    dimensions, levels = model.law.dimensions, interval(prob)
    if (x is None) == (edges is None):
        raise ValueError("Give either true values x, or bin edges= along one dimension.")
    columns = Columns()
    columns.units["x"] = model.value_units if edges is None else [model.value_units[dimension]]
    columns.add("x", x if edges is None else edges, ndim=2)
    columns.finish()
    points = columns.full("x").reshape(columns.length, -1)
    if edges is None and points.shape[1] != dimensions:
        raise ValueError(f"x needs shape (point, {dimensions}); got {columns['x'].shape}.")
    if edges is not None and not (len(points) > 1 and np.all(np.diff(points.ravel()) > 0)):
        raise ValueError("edges must be increasing, with at least two values.")

    def density(blocks: list[Any], points: Any) -> Any:
        return jnp.exp(blocks[0].law.log_prob(points if dimensions > 1 else points[:, 0]))

    summaries = []
    for start in range(0, len(points) - (edges is not None), POINTS_AT_ONCE):
        if edges is None:
            found = over_draws(
                fit, "density", density, DRAWS, points[start : start + POINTS_AT_ONCE]
            )
        else:
            some = points[start : start + POINTS_AT_ONCE + 1, 0]
            found = shares(fit, some, dimension % dimensions) / np.diff(some)
        found = found * totals(fit, DRAWS)
        summaries.append(
            [found.mean(axis=0), found.std(axis=0), *np.quantile(found, levels, axis=0)]
        )
    table = Table(
        {"x": columns.full("x")}
        if edges is None
        else {"low": points[:-1, 0], "high": points[1:, 0]}
    )
    for suffix, column in zip(("mean", "sd", "lo", "hi"), np.hstack(summaries), strict=True):
        table[f"density_{suffix}"] = column
    if points.shape[1] == 1:
        (unit,) = columns.units["x"]
        for column in table.itercols():
            column.unit = quotient(None, unit) if column.name.startswith("density") else unit
    table.meta["prob"] = prob
    return table


def _shares(law: Law, edges: Any, dimension: int) -> Any:
    if isinstance(law, Product):
        i = law.part_of(dimension)
        return _shares(law.parts[i], edges, dimension - law.span(i).start)
    if law.dimensions > MAX_DIMENSIONS:
        x = law.sample(jax.random.key(0), (SIMULATED,))[:, dimension]
        return jnp.histogram(x, edges)[0] / SIMULATED
    axes = [
        Between(edges[:-1], edges[1:]) if i == dimension else Measurement()
        for i in range(law.dimensions)
    ]
    return jnp.exp(Measured(len(edges) - 1, axes).log_integral(law, 0) - law.log_norm())
