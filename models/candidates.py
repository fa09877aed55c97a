"""Template: which of many candidates are real, and a list at a chosen false discovery rate.

Copy this file, put your data under DATA, and set the priors to suit your units.
"""

import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist

import astrohbm as ahb
from astrohbm import catalogs


def model(catalog: catalogs.CandidateCounts) -> None:
    # PRIORS. Sources of no flux cannot be told from none, so the mean flux is kept off zero
    # (4 is twice the noise in one measurement) and the sd below the mean.
    fraction = numpyro.sample("fraction", dist.Uniform(0.0, 1.0))
    flux_mean = numpyro.sample("flux_mean", dist.InverseGamma(1.0, 4.0))
    flux_sd = numpyro.sample("flux_sd", dist.Uniform(0.0, flux_mean))

    # POPULATION of the real ones. The fraction may differ by candidate, with catalog.covariates.
    shape = (flux_mean / flux_sd) ** 2
    flux = dist.Gamma(shape, shape / flux_mean)

    # The catalog sums over whether each candidate is real, and integrates out its flux.
    with numpyro.plate("candidate", len(catalog)):
        numpyro.sample("counts", catalog.marginal(fraction, flux), obs=catalog.observed)


def main() -> None:
    # DATA: every position searched, not only those that look promising.
    # For a file: catalogs.CandidateCounts("counts", background="b", data=ahb.read_table(path))
    rng = np.random.default_rng(1)
    real = rng.random(150) < 0.3
    background = rng.uniform(2, 4, 150)
    counts = rng.poisson(real * rng.gamma(3, 4, 150) + background)
    catalog = catalogs.CandidateCounts(counts, background=background)

    fit = ahb.fit(model, catalog, seed=0)
    members = fit.members()
    listed = members["fdr"] <= 0.05
    print(fit)
    print(f"{listed.sum()} listed at a false discovery rate of 5%; {real[listed].sum()} are real")

    figure, ax = plt.subplots(layout="constrained")
    for chosen, label in (listed, "listed"), (~listed, "others"):
        ax.plot((counts - background)[chosen], members["prob"][chosen], ".", label=label)
    ax.set(xlabel="net counts", ylabel="probability real")
    ax.legend()
    figure.savefig("candidates.png")


if __name__ == "__main__":
    main()
