"""The picture of a catalog's likelihood functions."""

from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from ..._figures import literal, shown_once
from ...populations import Custom
from ..integrals.posteriors import posteriors
from ..integrals.rows import Sampled

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from .base import Likelihoods


def plot(catalog: "Likelihoods", ax: "Axes | None", dimension: int, most: int) -> "Figure":
    import matplotlib.pyplot as plt

    if dimension not in range(catalog.dimensions):
        raise ValueError(
            f"dimension must be from 0 to {catalog.dimensions - 1}; got {dimension!r}."
        )
    ax = ax or plt.subplots(figsize=(6, 3.5), layout="constrained")[1]
    shown = catalog[:most]
    values, errors = shown.estimates()
    low, high = np.nanmin(values - 4 * errors, axis=0), np.nanmax(values + 4 * errors, axis=0)
    low = np.where(np.array(catalog.member_names) == "flux", np.maximum(low, 0), low)  # of counts
    margin = 0.03 * np.where(high > low, high - low, np.abs(high) + 1e-100)
    # Under a flat population, each posterior is the likelihood.
    flat = Custom(
        lambda *_: 0.0, np.where(low == 0, 0, low - margin), high + margin, normalised=True
    )
    kinds = shown.kinds()
    for kind in np.unique(kinds):
        rows: Any = shown[kinds == kind].rows()
        if any(getattr(axis, "off", None) is not None for axis in getattr(rows, "axes", ())):
            vague = (np.array(1.0), np.array(1e6), np.array(0.0))
            rows = rows.replace(axes=[axis.replace(shared=vague) for axis in rows.axes])
        table = jax.jit(lambda rows, law: posteriors(rows, law, 1)[dimension])(rows, flat)
        table = jax.tree.map(lambda leaf: np.asarray(leaf)[None], table)
        centre, sd = table.mean[0], np.sqrt(table.variance[0])
        steps = np.linspace(-5, 5, 41 if isinstance(rows, Sampled) else 301)[:, None]
        edges = np.clip(centre + sd * steps, low[dimension], high[dimension])
        masses = np.diff([table.cdf(edge)[0][0] for edge in edges], axis=0)
        for x, mass, exact in zip(edges.T, masses.T, sd <= 1e-12 * np.abs(centre), strict=True):
            wide = np.diff(x) > 0
            if exact or not wide.any():
                ax.plot([x[0], x[0]], [0, 1], lw=1.2)
            else:
                density = mass[wide] / np.diff(x)[wide]
                ax.plot((x[1:] + x[:-1])[wide] / 2, density / density.max(), lw=1.2)
    label = literal(catalog.labels[dimension], catalog.units[dimension])
    ax.set(xlabel=label, ylabel="likelihood / its peak", ylim=(0, 1.05))
    return shown_once(ax.get_figure(root=True))
