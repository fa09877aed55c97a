"""The masses and merger rate of the O1 and O2 binary black holes, from samples and injections."""

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist

import astrohbm as ahb
from astrohbm import catalogs, cosmology, datasets, populations, selection

LIGHTEST, HEAVIEST, FURTHEST = 5.0, 100.0, 1.0  # solar masses, and redshift
SAMPLES = 2000  # used of each event's


def log_masses(m, alpha, m_max):
    """A power law whose top is a steep taper: a sharp edge would make ln L jump at each sample."""
    return -alpha * jnp.log(m) - (m / m_max) ** 20


def model(survey: catalogs.Survey, z: np.ndarray, volume: np.ndarray, years: float) -> None:
    alpha = numpyro.sample("alpha", dist.Uniform(-4.0, 12.0))
    m_max = numpyro.sample("m_max", dist.Uniform(30.0, HEAVIEST))
    beta = numpyro.sample("beta", dist.Uniform(0.0, 12.0))
    detected = numpyro.sample("detected", dist.LogUniform(0.1, 1e3))
    masses = populations.Custom(
        log_masses, LIGHTEST, HEAVIEST, breaks=["m_max"], alpha=alpha, m_max=m_max
    )
    whole = jnp.trapezoid(volume, z)

    def log_density(mass, ratio, redshift):
        least = jnp.minimum(LIGHTEST / mass, 0.999)  # the lighter hole has the same lower bound
        pairing = beta * jnp.log(ratio) + jnp.log((beta + 1) / (1 - least ** (beta + 1)))
        distance = jnp.log(jnp.interp(redshift, z, volume) / whole)
        return masses.log_prob(mass) + jnp.where(ratio > least, pairing, -jnp.inf) + distance

    law = populations.Custom(
        log_density, [LIGHTEST, 0.05, 0], [HEAVIEST, 1, FURTHEST], normalised=True
    )
    total = catalogs.observe(survey, law, detected=detected)
    numpyro.deterministic("rate", total / whole / years)  # per Gpc³ per year


def main() -> ahb.Fit:
    data, names = datasets.black_holes(), ["mass_1", "mass_ratio", "redshift"]
    rng, events = np.random.default_rng(0), []
    for i, prior in enumerate(data["prior"]):
        rows = rng.permutation(len(prior))[:SAMPLES]
        events.append({name: data[name][i][rows] for name in [*names, "prior"]})
    injections = selection.Injections(
        names, "draw_density", data["n_generated"], data=data["injections"]
    )
    survey = catalogs.Survey(catalogs.Samples(events, names=names, prior="prior"), injections)
    z = np.linspace(0, FURTHEST, 201)
    per_steradian = cosmology.Cosmology(data["H0"], data["Om0"]).differential_comoving_volume(z)
    volume = 4 * np.pi * per_steradian / 1e9 / (1 + z)  # with the sources' clocks running slow

    fit = ahb.fit(model, survey, z, volume, data["observing_time"], seed=0)
    print(fit)

    m = np.linspace(LIGHTEST, 70, 200)
    shape = np.exp(log_masses(m, fit["alpha"][:, None], fit["m_max"][:, None]))
    rate = fit["rate"][:, None] * shape / np.trapezoid(shape, m)[:, None]
    figure, ax = plt.subplots(layout="constrained")
    ax.fill_between(m, *np.quantile(rate, [0.05, 0.95], axis=0), alpha=0.3, label="90% band")
    ax.plot(m, np.median(rate, axis=0))
    ax.plot(fit.members()["value0_mean"], np.full(len(survey), 0.012), "k|", label="events")
    ax.set(
        yscale="log", ylim=(0.01, 100), xlabel="primary mass [M☉]", ylabel="mergers / (Gpc³ yr M☉)"
    )
    ax.legend()
    figure.savefig("black_holes.png")
    return fit


if __name__ == "__main__":
    main()
