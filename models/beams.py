"""Template: a line through objects of which some are contaminants (BEAMS).

Copy this file, put your data under DATA, and set the priors to suit your units.
"""

import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist

import astrohbm as ahb
from astrohbm import catalogs


def model(catalog: catalogs.Classified) -> None:
    # THE MAIN CLASS. Any function of catalog.x will do.
    slope = numpyro.sample("slope", dist.Cauchy(0.0, 5.0))
    curve = numpyro.sample("intercept", dist.Normal(0.0, 10.0)) + slope * catalog.x
    scatter = numpyro.sample("scatter", dist.HalfNormal(2.0))

    # CONTAMINANTS. For several classes, give a list, and a column of prob for each.
    contaminant = catalogs.Contaminant(
        numpyro.sample("contaminant_offset", dist.Normal(0.0, 3.0)),
        numpyro.sample("contaminant_scatter", dist.LogNormal(0.0, 1.0)),
    )

    # The catalog sums over each object's class.
    with numpyro.plate("object", len(catalog)):
        marginal = catalog.marginal(curve, scatter, contaminant)
        numpyro.sample("measured", marginal, obs=catalog.observed)


def main() -> None:
    # DATA. prob is a classifier's probability of the main class, from anything but y.
    rng = np.random.default_rng(1)
    x, prob = rng.normal(size=150), rng.beta(0.7, 0.3, 150)
    stray = np.where(rng.random(150) < prob, rng.normal(0.0, 0.3, 150), rng.normal(1.5, 1.0, 150))
    y = rng.normal(1.0 + 0.8 * x + stray, 0.1)
    catalog = catalogs.Classified(x, y, y_err=0.1, prob=prob)

    fit = ahb.fit(model, catalog, seed=0)
    print(fit)

    figure, ax = plt.subplots(layout="constrained")
    points = ax.scatter(x, y, c=fit.members()["prob"], s=12, vmin=0, vmax=1)
    ends = np.array([x.min(), x.max()])
    ax.plot(ends, fit["intercept"][::40] + np.outer(ends, fit["slope"][::40]), "C0", alpha=0.1)
    ax.set(xlabel="x", ylabel="y")
    figure.colorbar(points, label="posterior probability of the main class")
    figure.savefig("beams.png")


if __name__ == "__main__":
    main()
