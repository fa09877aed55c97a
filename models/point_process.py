"""Template: number counts from a noisy, flux-limited survey.

Copy this file, put your data and selection under DATA, and set the bounds to suit your units.
"""

import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist

import astrohbm as ahb
from astrohbm import catalogs, populations, selection

LOW, HIGH = 1.0, 1e3  # the range of true fluxes, which `total` counts


def model(survey: catalogs.Survey) -> None:
    # PRIORS. That on the rate is for the detected number, so that it leaves the shape alone.
    index = numpyro.sample("index", dist.Normal(-2.0, 2.0))
    detected = numpyro.sample("detected", dist.LogUniform(1.0, 1e8))

    # POPULATION. For your own, use populations.Custom(log_intensity, LOW, HIGH).
    law = populations.PowerLaw(LOW, HIGH, index=index)

    # This observes the number of objects and their fluxes, and records `total`.
    catalogs.observe(survey, law, detected=detected)


def main() -> None:
    # DATA. For a file: catalogs.Gaussian("flux", "flux_err", data=ahb.read_table(path))
    rng = np.random.default_rng(1)
    flux = rng.normal(LOW * (1 + rng.pareto(1.5, 2000)), 1.0)
    flux = flux[(flux > 5) & (flux < HIGH)]
    catalog, cut = catalogs.Gaussian(flux, 1.0), selection.Threshold(5.0, err=1.0)
    # Only the bounds of this law matter here: the objects and the selection are checked by them.
    survey = catalogs.Survey(catalog, cut, population=populations.PowerLaw(LOW, HIGH))

    fit = ahb.fit(model, survey, seed=0)
    print(fit)
    print(fit.members()[:5])

    figure, ax = plt.subplots(layout="constrained")
    x, power = np.geomspace(LOW, flux.max(), 50), fit["index"][:, None] + 1
    brighter = fit["total"][:, None] * (x**power - HIGH**power) / (LOW**power - HIGH**power)
    ax.fill_between(x, *np.quantile(brighter, [0.16, 0.84], axis=0), alpha=0.4, label="true")
    ax.step(np.sort(flux), np.arange(len(flux), 0, -1), color="k", label="catalog")
    ax.set(xscale="log", yscale="log", xlabel="flux", ylabel="number brighter")
    ax.legend()
    figure.savefig("point_process.png")


if __name__ == "__main__":
    main()
