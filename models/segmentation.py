"""Template: a light curve whose Poisson rate is constant between changes, in one band or several.

Copy this file, put your data under DATA, and set the priors to suit your units.
"""

import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist

import astrohbm as ahb
from astrohbm import catalogs


def model(catalog: catalogs.CountSeries) -> None:
    # PRIORS. change_rate is per unit of time, and rate_mean per unit of exposure.
    change_rate = numpyro.sample("change_rate", dist.LogNormal(np.log(0.05), 2.0))
    mean_prior = dist.LogNormal(np.log(100.0), 3.0).expand(catalog.observed.shape[1:])
    rate_mean = numpyro.sample("rate_mean", mean_prior.to_event())
    rate_shape = numpyro.sample("rate_shape", dist.LogNormal(0.5, 1.0))

    # CHANGES. A share of them affects every band, and each of the others one band, or one of
    # the groups of bands that the catalog has seen to change together.
    own, shared = change_rate, 0.0
    if catalog.bands > 1:
        together = numpyro.sample("together", dist.Uniform(0.0, 1.0))
        band_share = numpyro.sample(
            "band_share", dist.Dirichlet(np.ones(catalog.bands + len(catalog.groups)))
        )
        own, shared = change_rate * (1 - together) * band_share, change_rate * together

    # POPULATION of the segments' rates. dist.LogNormal works too.
    law = dist.Gamma(rate_shape, rate_shape / rate_mean)

    # The catalog sums over every segmentation, and integrates out each segment's rate.
    with numpyro.plate("bin", len(catalog)):
        numpyro.sample("counts", catalog.marginal(law, own, shared), obs=catalog.observed)


def main() -> None:
    # DATA. For a file: catalogs.CountSeries(["soft", "hard"], time="t", width="dt", data=table)
    # For photons: catalogs.CountSeries.from_arrivals("time", good_times=intervals, data=table)
    rng = np.random.default_rng(1)
    time = np.arange(150.0)
    true_rate = rng.gamma(3, 10, 150)[np.cumsum(rng.random(150) < 0.15)]
    counts = rng.poisson(true_rate)
    catalog = catalogs.CountSeries(counts, time=time, width=1.0)

    fit = ahb.fit(model, catalog, seed=0)
    members = fit.members()  # with several bands: rate_0_mean, change_0, ..., change_shared
    print(fit)
    print(members[:5])

    figure, (top, bottom) = plt.subplots(2, sharex=True, height_ratios=(3, 1), layout="constrained")
    top.plot(time, counts, ".", color="0.5", ms=3)
    top.fill_between(time, members["rate_lo"], members["rate_hi"], step="mid", alpha=0.4)
    top.step(time, members["rate_mean"], where="mid", lw=1)
    top.set(ylabel="rate")
    bottom.vlines(members["start"], 0, members["change"])
    bottom.set(xlabel="time", ylabel="P(change)")
    figure.savefig("segmentation.png")


if __name__ == "__main__":
    main()
