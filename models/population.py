"""Template: the distribution of true values behind noisy measurements.

Copy this file, put your data under DATA, and set the priors to suit your units.
"""

import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist

import astrohbm as ahb
from astrohbm import catalogs, populations


def model(survey: catalogs.Survey) -> None:
    # PRIORS.
    log10_mean = numpyro.sample("log10_mean", dist.Normal(0.0, 3.0))
    log10_sd = numpyro.sample("log10_sd", dist.HalfNormal(1.0))

    # POPULATION. Any law from `populations` will do, or any NumPyro distribution.
    law = populations.LogNormal(log10_mean, log10_sd)

    # The survey integrates out each object's true value.
    with numpyro.plate("object", len(survey)):
        numpyro.sample("measured", survey.marginal(law), obs=survey.observed)


def main() -> None:
    # DATA. For a file: catalogs.Gaussian("flux", "flux_err", data=ahb.read_table(path))
    rng = np.random.default_rng(1)
    err = rng.uniform(0.5, 2.0, 150)
    flux = rng.normal(10 ** rng.normal(0.5, 0.25, 150), err)
    survey = catalogs.Survey(catalogs.Gaussian(flux, err), population=populations.LogNormal())

    fit = ahb.fit(model, survey, seed=0)
    members = fit.members()
    print(fit)
    print(members[:5])

    figure, ax = plt.subplots(layout="constrained")
    ax.vlines(flux, members["value_lo"], members["value_hi"], lw=1)
    ax.plot(flux, members["value_mean"], ".")
    ax.axline((0, 0), slope=1, color="0.6", ls=":")
    ax.set(xlabel="measured flux", ylabel="true flux")
    figure.savefig("population.png")


if __name__ == "__main__":
    main()
