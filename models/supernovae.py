"""Template: a cosmology from SALT2 light-curve parameters, standardised in the same fit.

Copy this file, put your data under DATA, and edit the cosmology and the populations.
"""

import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist

import astrohbm as ahb
from astrohbm import catalogs
from astrohbm.cosmology import Cosmology


def model(catalog: catalogs.Salt2Fits) -> None:
    # COSMOLOGY. Sample Ode0, w0 or wa too; or subclass Cosmology for another dark energy.
    cosmology = Cosmology(H0=70.0, Om0=numpyro.sample("Om0", dist.Uniform(0.0, 1.0)))

    # POPULATION. Any of these may differ by object, as the two means do here.
    age = catalog.z - catalog.z.mean()
    x1_drift = numpyro.sample("x1_drift", dist.Normal(0.0, 5.0))
    c_drift = numpyro.sample("c_drift", dist.Normal(0.0, 1.0))
    candles = catalogs.Candles(
        offset=numpyro.sample("offset", dist.Normal(-19.3, 2.0)),
        alpha=numpyro.sample("alpha", dist.Normal(0.0, 1.0)),
        beta=numpyro.sample("beta", dist.Normal(3.0, 3.0)),
        scatter=numpyro.sample("scatter", dist.HalfNormal(0.5)),
        x1_mean=numpyro.sample("x1_mean", dist.Normal(0.0, 2.0)) + x1_drift * age,
        x1_sd=numpyro.sample("x1_sd", dist.LogNormal(0.0, 0.7)),
        c_mean=numpyro.sample("c_mean", dist.Normal(0.0, 0.3)) + c_drift * age,
        c_sd=numpyro.sample("c_sd", dist.LogNormal(-2.7, 0.7)),
    )

    # The catalog integrates out the true values, and applies any selection= that it was given.
    # With prob=, pass a catalogs.Contaminant(offset, scatter) after the candles.
    with numpyro.plate("supernova", len(catalog)):
        numpyro.sample("measured", catalog.marginal(cosmology, candles), obs=catalog.observed)


def main() -> None:
    # DATA. For a survey: catalogs.Salt2Fits(**datasets.jla())
    rng = np.random.default_rng(1)
    z, x1, c = np.geomspace(0.02, 1.2, 150), rng.normal(0, 1, 150), rng.normal(0, 0.08, 150)
    mB = rng.normal(Cosmology(Om0=0.3).distmod(z) - 19.3 - 0.14 * x1 + 3.1 * c, 0.1)
    errors = np.array([0.04, 0.3, 0.03])
    measured = rng.normal([mB, x1, c], errors[:, None])
    catalog = catalogs.Salt2Fits(z, *measured, cov=np.diag(errors**2))

    fit = ahb.fit(model, catalog, seed=0)
    print(fit)

    members = fit.members()
    figure, ax = plt.subplots(layout="constrained")
    points = ax.scatter(z, members["residual"], c=members["c_mean"], s=12, cmap="coolwarm")
    ax.axhline(0, color="0.5")
    ax.set(xscale="log", xlabel="redshift", ylabel="Hubble residual")
    figure.colorbar(points, label="true colour")
    figure.savefig("supernovae.png")


if __name__ == "__main__":
    main()
