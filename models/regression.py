"""Template: a straight line with errors on x and y, and intrinsic scatter.

Copy this file, put your data under DATA, and set the priors to suit your units.
"""

import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist

import astrohbm as ahb
from astrohbm import catalogs, populations


def model(catalog: catalogs.Pairs) -> None:
    # PRIORS
    intercept = numpyro.sample("intercept", dist.Normal(0.0, 20.0))
    slope = numpyro.sample("slope", dist.Cauchy(0.0, 5.0))
    scatter = numpyro.sample("scatter", dist.HalfNormal(3.0))
    x_mean = numpyro.sample("x_mean", dist.Normal(0.0, 20.0))
    x_sd = numpyro.sample("x_sd", dist.Gamma(2.0, 1.0))

    # POPULATION. Any function of x can replace the line, and a MixtureSameFamily the Normal.
    true_x = dist.Normal(x_mean, x_sd)
    relation = populations.Relation(true_x, populations.Line(intercept, slope), scatter)

    # The catalog integrates out each object's true x and y.
    with numpyro.plate("object", len(catalog)):
        numpyro.sample("measured", catalog.marginal(relation), obs=catalog.observed)


def main() -> None:
    # DATA. From a file: catalogs.Pairs("x", "y", y_err="e_y", data=ahb.read_table(path))
    rng = np.random.default_rng(1)
    true_x = rng.normal(0.0, 1.0, 200)
    x_err, y_err = rng.uniform(0.2, 0.5, (2, 200))
    x = rng.normal(true_x, x_err)
    y = rng.normal(1.0 + 2.0 * true_x + rng.normal(0.0, 0.7, 200), y_err)
    catalog = catalogs.Pairs(x, y, x_err=x_err, y_err=y_err)

    fit = ahb.fit(model, catalog, seed=0)
    print(fit)
    print(fit.members()[:5])

    grid = np.linspace(x.min(), x.max(), 100)
    lines = fit["intercept"][:, None] + fit["slope"][:, None] * grid
    low, middle, high = np.quantile(lines, [0.1585, 0.5, 0.8415], axis=0)
    figure, ax = plt.subplots(layout="constrained")
    ax.errorbar(x, y, y_err, x_err, fmt=".", color="0.4", elinewidth=0.5, zorder=0)
    ax.fill_between(grid, low, high, alpha=0.4)
    ax.plot(grid, middle)
    ax.set(xlabel="x", ylabel="y")
    figure.savefig("regression.png")


if __name__ == "__main__":
    main()
