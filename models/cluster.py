"""Template: a star cluster in its field, from astrometry and perhaps isochrones.

Copy this file, put your data under DATA, and set the priors to suit your cluster.
"""

import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist

import astrohbm as ahb
from astrohbm import catalogs


def model(catalog: catalogs.ClusterStars) -> None:
    drawn: dict = {}

    def sample(name: str, prior: dist.Distribution):
        # The hints say where the catalog found the cluster, and speed up sampling.
        drawn[name] = numpyro.sample(name, prior, infer=catalog.hints(name, drawn))
        return drawn[name]

    # PRIORS, in mas/yr, pc and mas.
    members = {
        "fraction": sample("fraction", dist.Uniform(0.0, 1.0)),
        "pmra": sample("pmra", dist.Normal(catalog.start["pmra"], 1.0)),
        "pmdec": sample("pmdec", dist.Normal(catalog.start["pmdec"], 1.0)),
        "pm_sd": sample("pm_sd", dist.HalfNormal(1.0)),
        "parallax_sd": sample("parallax_sd", dist.HalfNormal(0.3)),
    }
    distance = sample("distance", dist.LogNormal(np.log(1000.0), 1.0))
    members["parallax"] = 1000 / distance + sample("parallax_offset", dist.Normal(0.0, 0.02))

    # PHOTOMETRY, if the catalog was given any. Age and metallicity must stay within the grid.
    if (grid := catalog.isochrones) is not None:
        members["sequence"] = grid.sequence(
            distance=distance,
            log_age=sample("log_age", dist.Uniform(grid.ages[0], grid.ages[-1])),
            metallicity=sample("metallicity", dist.Uniform(*grid.metallicities[np.array([0, -1])])),
            extinction=sample("extinction", dist.HalfNormal(3.0)),
            binary_fraction=sample("binary_fraction", dist.Uniform(0.0, 1.0)),
            mass_index=sample("mass_index", dist.Normal(-2.0, 1.0)),
            scatter=sample("scatter", dist.LogNormal(np.log(0.03), 0.7)),
            stray_fraction=sample("stray_fraction", dist.Beta(2.0, 30.0)),
            # The stellar models' own errors, without which they would overrule the parallaxes.
            mag_offset=sample("mag_offset", dist.StudentT(4.0, 0.0, 0.1)),
            colour_offset=sample("colour_offset", dist.Normal(0.0, 0.02)),
        )

    # The catalog sums over each star's class, and integrates out its true values and masses.
    with numpyro.plate("star", len(catalog)):
        numpyro.sample("measured", catalog.marginal(**members), obs=catalog.observed)


def main() -> None:
    # DATA. For a file, give column names and data=ahb.read_table(path). For an age, add mag=,
    # colour=, their errors, and isochrones=catalogs.Isochrones(...).
    rng = np.random.default_rng(1)
    cluster = rng.normal([-2.0, 1.0, 1.0], [0.15, 0.15, 0.06], (60, 3))
    field = rng.normal([-1.0, 0.0, 0.8], [2.0, 1.5, 0.3], (90, 3))
    pmra, pmdec, parallax = rng.normal(np.vstack([cluster, field]), 0.05).T
    catalog = catalogs.ClusterStars(
        pmra, pmdec, parallax, pmra_err=0.05, pmdec_err=0.05, parallax_err=0.05
    )

    fit = ahb.fit(model, catalog, seed=0)
    members = fit.members()
    print(fit)
    print(members[:5])

    figure, ax = plt.subplots(layout="constrained")
    points = ax.scatter(pmra, pmdec, c=members["prob"], s=10, vmin=0, vmax=1)
    figure.colorbar(points, label="probability of membership")
    ax.set(xlabel="pmra [mas / yr]", ylabel="pmdec [mas / yr]")
    figure.savefig("cluster.png")


if __name__ == "__main__":
    main()
