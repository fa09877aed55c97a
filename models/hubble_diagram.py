"""Template: a cosmology from distance moduli with a full covariance.

Copy this file, put your data under DATA, and free the parameters that you want.
"""

import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist

import astrohbm as ahb
from astrohbm import catalogs
from astrohbm.cosmology import Cosmology


def model(catalog: catalogs.Moduli) -> None:
    # COSMOLOGY. Sample Ode0, w0 or wa too; or subclass Cosmology for another dark energy.
    cosmology = Cosmology(H0=70.0, Om0=numpyro.sample("Om0", dist.Uniform(0.0, 1.0)))

    # The offset stands for both the absolute magnitude and H0.
    offset = numpyro.sample("offset", dist.Normal(-19.3, 2.0))

    # The objects are not independent, so they are observed together, with no plate.
    numpyro.sample("measured", catalog.marginal(cosmology, offset), obs=catalog.observed)


def main() -> None:
    # DATA. For a survey: catalogs.Moduli(**datasets.pantheon_plus())
    rng = np.random.default_rng(1)
    z = np.geomspace(0.02, 1.4, 150)
    cov = 0.12**2 * np.eye(150) + 0.02**2 * np.outer(z, z)  # a systematic that grows with z
    mu = rng.multivariate_normal(Cosmology(Om0=0.3).distmod(z) - 19.3, cov, method="cholesky")
    catalog = catalogs.Moduli(z, mu, cov=cov)

    fit = ahb.fit(model, catalog, seed=0)
    print(fit)

    figure, ax = plt.subplots(layout="constrained")
    ax.errorbar(z, mu, np.sqrt(np.diag(cov)), fmt=".", color="0.4")
    for Om0, offset in zip(fit["Om0"][::40], fit["offset"][::40], strict=True):
        ax.plot(z, Cosmology(Om0=Om0).distmod(z) + offset, "C0", alpha=0.1)
    ax.set(xlabel="redshift", ylabel="distance modulus + offset")
    figure.savefig("hubble_diagram.png")


if __name__ == "__main__":
    main()
