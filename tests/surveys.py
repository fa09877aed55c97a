"""Simulated supernova surveys and contaminated lines, by brute force and with no astrohbm block."""

import jax
import numpy as np
from numpyro import handlers
from scipy.integrate import cumulative_trapezoid

from astrohbm.selection import Threshold

TRUTH = {"Om0": 0.3, "w0": -1.0, "offset": -19.3, "alpha": 0.14, "beta": 3.1, "scatter": 0.1}
CONTAMINANTS = {"contaminant_offset": 0.8, "contaminant_scatter": 0.6}
LINE = {"intercept": 1.0, "slope": 0.8, "scatter": 0.3}
LIMIT = Threshold(24.0, keep="below", softness=0.25)


def distmod(z, Om0=0.3, w0=-1.0):
    """Flat, with H0 = 70."""
    grid = np.linspace(0, 3, 30001)
    rate = np.sqrt(Om0 * (1 + grid) ** 3 + (1 - Om0) * (1 + grid) ** (3 + 3 * w0))
    distance = np.interp(z, grid, cumulative_trapezoid(1 / rate, grid, initial=0))
    return 5 * np.log10((1 + z) * distance * 299792.458 / 70) + 25


def classify(rng, n, share):
    """Return calibrated probabilities of the main class with mean 1 − share, and the classes."""
    prob = rng.beta(1 - share, share, n) if share else np.ones(n)
    return prob, rng.random(n) < prob


def contaminated_line(n, seed=0):
    rng = np.random.default_rng(seed)
    x, y_err = rng.normal(size=n), rng.uniform(0.08, 0.15, n)
    prob, main = classify(rng, n, 0.3)
    true = LINE["intercept"] + LINE["slope"] * x + np.where(main, 0.0, 1.5)
    y = rng.normal(rng.normal(true, np.where(main, LINE["scatter"], 1.0)), y_err)
    return {"x": x, "y": y, "y_err": y_err, "prob": prob}, main


def moduli(n, seed=0, *, share=0.0, **cosmology):
    rng = np.random.default_rng(seed)
    z, mu_err = np.geomspace(0.02, 1.4, n), rng.uniform(0.08, 0.16, n)
    prob, main = classify(rng, n, share)
    stray = np.where(main, 0.0, rng.normal(*CONTAMINANTS.values(), n))
    mu = rng.normal(distmod(z, **cosmology) - 19.3 + stray, mu_err)
    return {"z": z, "mu": mu, "mu_err": mu_err} | ({"prob": prob} if share else {})


def acoustic(n, seed=0):
    """BAO distances for h r_d = 100 Mpc."""
    z, kind = np.linspace(0.2, 2.4, n), np.resize(["DM", "DH", "DV"], n)
    across = 0.7 * 10 ** (distmod(z) / 5 - 5) / (1 + z) / 100
    along = 29.9792458 / np.sqrt(0.3 * (1 + z) ** 3 + 0.7)
    value = np.select([kind == "DM", kind == "DH"], [across, along], np.cbrt(z * across**2 * along))
    noisy = np.random.default_rng(seed).normal(value, 0.02 * value)
    return {"z": z, "value": noisy, "kind": kind, "cov": np.diag((0.02 * value) ** 2)}


def survey(n, seed=0, *, share=0.0, limit=None, systematics=0, dust=0.0, step=0.0, **cosmology):
    """Return the arguments of `Supernovae` for n detected objects, and which are of type Ia.

    A sixth are nearby. Each redshift and class is redrawn until its object passes `limit`, since
    the model is conditional on the redshifts, and `prob` on detection.
    """
    rng = np.random.default_rng(seed)
    z = np.concatenate([rng.uniform(0.02, 0.1, n // 6), rng.uniform(0.1, 1.0, n - n // 6)])
    prob, main = classify(rng, n, share)
    sd = np.outer((0.4 + 1.6 * z) * rng.uniform(0.7, 1.3, n), [0.04, 0.4, 0.035])
    cov = np.array([[1, 0.2, 0.6], [0.2, 1, 0.1], [0.6, 0.1, 1]]) * sd[:, :, None] * sd[:, None]
    mass, mass_err = rng.uniform(8, 12, n), rng.uniform(0.05, 0.3, n)
    waves = np.cos(np.pi * z[:, None] * np.arange(1, systematics + 1) / 3)
    templates = waves[:, None] * rng.normal(size=(3, systematics)) * [[0.003], [0.01], [0.001]]
    centre = distmod(z, **cosmology) + TRUTH["offset"] - step * np.sign(mass - 10) / 2 * main
    centre += np.where(main, 0, CONTAMINANTS["contaminant_offset"])
    scatter = np.where(main, TRUTH["scatter"], CONTAMINANTS["contaminant_scatter"])
    measured, left = templates @ rng.normal(size=systematics), np.arange(n)
    while left.size:
        x1, c = rng.normal(0, 1, left.size), rng.normal(-dust, 0.05 if dust else 0.08, left.size)
        red = rng.exponential(dust, left.size)
        mB = rng.normal(centre[left], scatter[left]) - TRUTH["alpha"] * x1 + TRUTH["beta"] * c
        noise = np.linalg.cholesky(cov[left]) @ rng.normal(size=(left.size, 3, 1))
        trial = measured[left] + np.column_stack([mB + 4 * red, x1, c + red]) + noise[..., 0]
        kept = np.ones(left.size, bool)
        if limit is not None:
            kept = trial[:, 0] < rng.normal(limit.limit, limit.softness, left.size)
        measured[left[kept]], left = trial[kept], left[~kept]
    data = {"z": z, **dict(zip(("mB", "x1", "c"), measured.T, strict=True)), "cov": cov}
    data |= {"prob": prob} if share else {}
    data |= {"systematics": templates} if systematics else {}
    data |= {"host_mass": rng.normal(mass, mass_err), "host_mass_err": mass_err} if step else {}
    return data, main


def at(model, values, method):
    """Return `method(block, observed)` of a model's catalog at the given parameter values."""

    def evaluate(model, values):
        site = handlers.trace(handlers.substitute(model, values)).get_trace()["measured"]
        return method(site["fn"], site["value"])

    return jax.device_get(jax.jit(evaluate)(model, values))


def member_moments(member):
    """Return the mean and sd of a block's posterior at one draw."""
    mean, variance = jax.tree.map(lambda leaf: leaf[None], member).moments()
    return mean[0], np.sqrt(variance[0])
