"""SN 1987A as an exponentially cooling neutrinosphere, after Loredo & Lamb (2002).

Each detector sees exact arrival times and noisy positron energies, over its own background and
with its own clock. The temperature is T0 exp(−t / 4τ), at a constant radius.
"""

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import ndtr

import astrohbm as ahb
from astrohbm import catalogs, datasets, populations, selection

DISTANCE = 50 * 3.0857e16  # km
BLACK_BODY = np.pi * 2.9979e10 / 1.23984e-10**3  # π c / (h c)³, per cm² s MeV³
ENERGIES = 2.6, 90.0  # MeV, of the positron
MASS_GAP = 1.293  # MeV, between neutron and proton
ERG_PER_MEV = 1.6022e-6


def log_rate(t, energy, detector, temperature, tau, radius):
    """Return ln(positrons per second and MeV) that a detector registers, before its threshold."""
    neutrino = energy + MASS_GAP
    log_e = jnp.log(neutrino)
    # Inverse beta decay, in the approximation of Strumia & Vissani (2003).
    power = -0.07056 + 0.02018 * log_e - 0.001953 * log_e**3
    cross_section = 1e-43 * energy * jnp.sqrt(energy**2 - 0.511**2) * neutrino**power
    occupation = -jnp.logaddexp(0, neutrino / temperature * jnp.exp(jnp.minimum(t / (4 * tau), 9)))
    flux = (radius / DISTANCE) ** 2 * BLACK_BODY * neutrino**2
    seen = jnp.maximum(detector.efficiency(energy), 1e-12)
    return jnp.log(detector.protons * cross_section * flux * seen) + occupation


def model(surveys: dict[str, catalogs.Survey], detectors: dict, window: float) -> None:
    temperature = numpyro.sample("temperature", dist.Uniform(1.0, 10.0))  # MeV
    tau = numpyro.sample("tau", dist.LogUniform(0.5, 50.0))  # s
    radius = numpyro.sample("radius", dist.LogUniform(3.0, 500.0))  # km
    laws = {}
    for name in surveys:
        # Times count from the detector's first event, which came this long after the burst began.
        offset = numpyro.sample(f"offset_{name}", dist.HalfNormal(2.0))

        def log_intensity(t, energy, offset=offset, detector=detectors[name]):
            return log_rate(t + offset, energy, detector, temperature, tau, radius)

        low, high = [-offset, ENERGIES[0]], [window, ENERGIES[1]]
        laws[name] = populations.Custom(log_intensity, low, high, breaks=[[], [15.0]])
    # The physics sets each detector's rate, so there is no free amplitude.
    totals = {name: jnp.exp(law.log_norm()) for name, law in laws.items()}
    catalogs.observe(surveys, laws, total=totals)

    power = 4 * np.pi * (1e5 * radius) ** 2 * BLACK_BODY * 7 * np.pi**4 / 120 * temperature**4
    numpyro.deterministic("binding_energy", 6 * power * tau * ERG_PER_MEV)  # of six species, in erg


def main() -> ahb.Fit:
    data, surveys = datasets.sn1987a(), {}
    for name, detector in data["detectors"].items():
        events = data.table[data["detector"] == name]
        times = catalogs.Exact("time", data=events)
        energies = catalogs.Gaussian("energy", "energy_err", data=events)

        def passes(t, energy, detector=detector):
            return ndtr((energy - detector.threshold) / detector.resolution(energy))

        surveys[name] = catalogs.Survey(
            catalogs.Joint([times, energies]),
            selection.Efficiency(passes),
            background=events["background"],
            background_total=detector.background_total * data["window"],
        )
    fit = ahb.fit(model, surveys, data["detectors"], data["window"], seed=0)
    print(fit)

    figure, ax = plt.subplots(layout="constrained")
    for (name, survey), marker in zip(surveys.items(), "osD", strict=True):
        real = fit.members(site=name)["prob"]
        points = ax.scatter(*survey.observed.T, c=real, vmin=0, vmax=1, marker=marker, label=name)
    figure.colorbar(points, label="probability that the event is the supernova's")
    ax.set(xlabel="time since each detector's first event [s]", ylabel="measured energy [MeV]")
    ax.legend()
    figure.savefig("sn1987a.png")
    return fit


if __name__ == "__main__":
    main()
