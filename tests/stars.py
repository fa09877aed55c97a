"""Simulated stars, drawn by rejection and with none of the library's code."""

import numpy as np

TRUTHS = {
    "exponential": {"length_scale": 500.0},
    "uniform": {"max_distance": 2000.0},
    "cluster": {"cluster_distance": 800.0, "cluster_depth": 40.0},
}
CANDLE = {"absolute_magnitude": 0.6, "scatter": 0.4}


def stars(n, seed=0, population="exponential", err=(0.05, 0.5), candle=False, **limits):
    """Return true distances, and the data arguments of `zoo.Distances`.

    `limits` may hold `mag_limit`, and `least_signal`, a cut on parallax over its error.
    """
    rng, truth = np.random.default_rng(seed), TRUTHS[population]
    size = n * (60 if limits else 1)
    if population == "exponential":
        true = rng.gamma(3, truth["length_scale"], size)
    elif population == "uniform":
        true = truth["max_distance"] * rng.random(size) ** (1 / 3)
    else:
        true = rng.normal(truth["cluster_distance"], truth["cluster_depth"], size)
    sd = err[0] * (err[1] / err[0]) ** rng.random(size)
    data, kept = {"parallax": rng.normal(1000 / true, sd), "parallax_err": sd}, np.ones(size, bool)
    if "least_signal" in limits:
        data["parallax_limit"] = limits["least_signal"] * sd
        kept &= data["parallax"] > data["parallax_limit"]
    if candle:
        absolute = rng.normal(*CANDLE.values(), size)
        data["mag"] = rng.normal(absolute + 5 * np.log10(true / 10), 0.05)
        kept &= data["mag"] < limits.get("mag_limit", np.inf)
    rows = np.flatnonzero(kept)[:n]
    assert len(rows) == n
    data = {name: column[rows] for name, column in data.items()}
    if candle:
        data |= {"mag_err": 0.05, "mag_limit": limits.get("mag_limit")}
    return true[rows], data | {"population": population}
