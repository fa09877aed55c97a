"""Simulated light curves, drawn with dense covariances and SciPy's splines."""

import numpy as np
from astropy.cosmology import FlatLambdaCDM
from scipy.interpolate import CubicSpline

KNOTS = np.array([-15.0, 0.0, 15.0, 40.0])
MEAN = np.array([[-17.8, -19.0, -18.3, -16.5], [-17.9, -18.7, -18.3, -17.3]])
MODES = np.array([[[-0.2, -0.05, -0.2, -0.5], [-0.1, 0.0, -0.1, -0.3]]])
TRUTH = {"scatter": 0.1, "residual_sd": 0.04, "timescale": 8.0, "jitter": 0.02, "peak_scatter": 0.7}
DUST = {"Rv": 2.5, "Av_mean": 0.5}
COLOUR = 0.02
PASSBANDS = {"g": 4800.0, "z": 8700.0}
# A(λ) / A_V at R_V = 2.5 for those bands at z = 0.03 and 0.05, from the `extinction` package.
REDDENING = [[1.28561, 1.31947], [0.47395, 0.48869]]


def spline(values, phase, knots=KNOTS):
    """A natural spline along the last axis of `values`, continued in straight lines."""
    curve = CubicSpline(knots, values, axis=-1, bc_type="natural")
    inside = np.clip(phase, knots[0], knots[-1])
    return curve(inside) + curve(inside, 1) * (phase - inside)


def light_curves(count, seed=0, *, bands=1, modes=1, supernovae=False, epochs=6):
    """Return a model's arguments, and each object's true values."""
    rng, rows, truths = np.random.default_rng(seed), [], []
    z = rng.uniform(0.03, 0.05, count) * supernovae
    distance = FlatLambdaCDM(70, 0.3).distmod(z).value if supernovae else np.full(count, 36.0)
    for i in range(count):
        peak, score = rng.uniform(57000, 58000), rng.normal()
        given = peak - (1 + z[i]) * TRUTH["peak_scatter"] * rng.standard_t(4)
        offset, colour, av = TRUTH["scatter"] * rng.normal(), COLOUR * rng.normal(), 0.0
        mu = distance[i]
        if supernovae:
            av = rng.exponential(DUST["Av_mean"])
            mu += 5 / np.log(10) * 250 / 299_792.458 / z[i] * rng.normal()
        for b in range(bands):
            time = given + (1 + z[i]) * (
                -9 + 43 * (np.arange(epochs) + rng.random(epochs) * 0.9) / epochs
            )
            phase, err = (time - peak) / (1 + z[i]), rng.uniform(0.01, 0.03, epochs)
            cov = TRUTH["residual_sd"] ** 2 * np.exp(
                -np.abs(phase - phase[:, None]) / TRUTH["timescale"]
            )
            mag = spline(MEAN[b] + modes * score * MODES[0, b], phase) + mu + offset
            mag += colour * (2 * b - 1) * (bands > 1)
            mag += supernovae * (av - DUST["Av_mean"]) * np.interp(z[i], [0.03, 0.05], REDDENING[b])
            mag = rng.multivariate_normal(mag, cov + np.diag(err**2 + TRUTH["jitter"] ** 2))
            rows += [
                (f"o{i}", t, "gz"[b], m, e, given, z[i])
                for t, m, e in zip(time, mag, err, strict=True)
            ]
        truths.append((peak, score, offset, mu, av))
    names = "name", "time", "band", "mag", "mag_err", "peak", "z"
    data = dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))
    if not supernovae:
        del data["z"]
    return data, dict(
        zip(["peak", "score1", "offset", "mu", "Av"], np.transpose(truths), strict=True)
    )


def as_fluxes(data, limit, seed=0):
    """Swap magnitudes for fluxes, with a further error that is the flux of magnitude `limit`."""
    flux, sky = 10 ** (0.4 * (27.5 - data["mag"])), 10 ** (0.4 * (27.5 - limit))
    rest = {key: column for key, column in data.items() if not key.startswith("mag")}
    err = np.hypot(sky, flux * data["mag_err"] / 1.0857)
    return rest | {"flux": np.random.default_rng(seed).normal(flux, sky), "flux_err": err}


def objects(data, rows):
    """Return the measurements of some objects, in the order given."""
    names = np.array(list(dict.fromkeys(data["name"])))[rows]
    index = np.concatenate([np.flatnonzero(data["name"] == name) for name in names])
    return {key: column[index] for key, column in data.items()}


def population(bands=2, supernovae=False):
    """Return the truth as priors that fix every parameter."""
    fixed = TRUTH | {"mean": MEAN[:bands] + 36 * (not supernovae), "modes": MODES[:, :bands]}
    if bands > 1:
        fixed |= {"colour_scatter": COLOUR, "offset_corr": np.eye(2)}
    return fixed | (DUST | {"k_correction": 0.0} if supernovae else {})
