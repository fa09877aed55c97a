"""Template: a Gamma population of fluxes behind Poisson counts.

Copy this file, put your data under DATA, and set the priors to suit your units.
"""

import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist

import astrohbm as ahb
from astrohbm import catalogs


def model(catalog: catalogs.Poisson) -> None:
    # PRIORS. That on the sd is relative to the mean.
    flux_mean = numpyro.sample("flux_mean", dist.HalfCauchy(300.0))
    flux_sd = numpyro.sample("flux_sd", dist.HalfNormal(3.0 * flux_mean))

    # POPULATION. The mean may differ by source, by catalog.covariates: (N,) or (N, P).
    shape = (flux_mean / flux_sd) ** 2
    flux = dist.Gamma(shape, shape / flux_mean)

    # The catalog integrates out each source's true flux.
    with numpyro.plate("source", len(catalog)):
        numpyro.sample("counts", catalog.marginal(flux), obs=catalog.observed)


def main() -> None:
    # DATA. For a file: catalogs.Poisson("counts", exposure="time", data=ahb.read_table(path))
    rng = np.random.default_rng(1)
    true_flux = rng.gamma((100 / 30) ** 2, 30**2 / 100, 60)
    exposure = np.geomspace(0.025, 0.4, 60)
    counts = rng.poisson(exposure * true_flux)
    catalog = catalogs.Poisson(counts, exposure=exposure)

    fit = ahb.fit(model, catalog, seed=0)
    members = fit.members()
    print(fit)
    print(members[:5])

    figure, ax = plt.subplots(layout="constrained")
    ax.plot(exposure, counts / exposure, "x", color="0.4", label="counts / exposure")
    ax.vlines(exposure, members["flux_lo"], members["flux_hi"], lw=1)
    ax.plot(exposure, members["flux_mean"], ".", label="posterior")
    ax.set(xscale="log", xlabel="exposure", ylabel="flux")
    ax.legend()
    figure.savefig("counts.png")


if __name__ == "__main__":
    main()
