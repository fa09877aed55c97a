"""Planets per Sun-like star, by period and radius, from the sample of Petigura et al. (2013)."""

import matplotlib.pyplot as plt
import numpy as np

import astrohbm as ahb
from astrohbm import catalogs, datasets, populations, selection, zoo

PERIODS, RADII = 6.25 * 2.0 ** np.arange(7), 0.5 * 2.0 ** np.arange(7)  # days and Earth radii


def occurrence(fit: ahb.Fit) -> np.ndarray:
    """Return planets per star, as (draw, period bin, radius bin)."""
    return (fit["total"][:, None] * fit["fractions"]).reshape(-1, len(PERIODS) - 1, len(RADII) - 1)


def main() -> ahb.Fit:
    data = datasets.kepler()
    periods = catalogs.Exact("period", data=data.table)
    radii = catalogs.Gaussian("radius", "radius_err", data=data.table)
    # The radius errors are mostly those of the stars, and do not decide whether a transit is seen.
    edges = [data["period_edges"], data["radius_edges"]]
    efficiency = selection.Efficiency(edges, data["efficiency"], on="true")
    model = zoo.PointProcess(
        catalogs.Joint([periods, radii]),
        populations.Histogram([PERIODS, RADII], prior="smooth", log=True),
        efficiency,
        exposure=data["n_stars"],
    )
    fit = ahb.fit(model, seed=0)
    print(fit)
    for low, high, planets in zip(
        PERIODS, PERIODS[1:], occurrence(fit)[..., 1:5].sum(-1).T, strict=False
    ):
        print(f"{low:g} to {high:g} days, 1 to 16 R⊕: {planets.mean():.1%} ± {planets.std():.1%}")

    figure, axes = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
    for dimension, ax in enumerate(axes):
        fit.plot(ax, dimension=dimension)
    figure.savefig("kepler.png")
    return fit


if __name__ == "__main__":
    main()
