"""Template: a line through objects whose errors are correlated with each other.

Copy this file, put your data under DATA, and set the priors to suit your units.
"""

import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist

import astrohbm as ahb
from astrohbm import catalogs, populations


def model(catalog: catalogs.CorrelatedPairs) -> None:
    # PRIORS
    line = populations.Line(
        numpyro.sample("intercept", dist.Normal(0.0, 20.0)),
        numpyro.sample("slope", dist.Cauchy(0.0, 5.0)),
    )
    scatter = numpyro.sample("scatter", dist.HalfNormal(3.0))
    true_x = dist.Normal(
        numpyro.sample("x_mean", dist.Normal(0.0, 20.0)),
        numpyro.sample("x_sd", dist.Gamma(2.0, 1.0)),
    )

    # The objects are not independent, so they are observed together, with no plate.
    marginal = catalog.marginal(populations.Relation(true_x, line, scatter))
    numpyro.sample("measured", marginal, obs=catalog.observed)


def main() -> None:
    # DATA. Here three surveys each have an uncertain zero point.
    rng = np.random.default_rng(1)
    x, survey = np.sort(rng.normal(0.0, 1.0, 150)), np.arange(150) // 50
    cov = 0.2**2 * np.eye(150) + 0.3**2 * (survey[:, None] == survey)
    y = rng.multivariate_normal(1.0 + 2.0 * x + rng.normal(0.0, 0.4, 150), cov, method="cholesky")
    catalog = catalogs.CorrelatedPairs(x, y, cov=cov)

    fit = ahb.fit(model, catalog, seed=0)
    print(fit)

    figure, ax = plt.subplots(layout="constrained")
    ax.scatter(x, y, c=survey, s=10)
    ax.plot(x, fit["intercept"][::40] + np.outer(x, fit["slope"][::40]), color="C0", alpha=0.1)
    ax.set(xlabel="x", ylabel="y")
    figure.savefig("correlated_regression.png")


if __name__ == "__main__":
    main()
