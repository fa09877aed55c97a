"""The simulated catalogs that every contender fits."""

import numpy as np

# The parameters whose worst bulk ESS must reach 1,000.
REPORTED = {
    "regression": ("intercept", "slope", "scatter", "x_mean", "x_sd"),
    "limits": ("intercept", "slope", "scatter", "x_mean", "x_sd"),
    "counts": ("flux_mean", "flux_sd"),
}


def simulate(problem: str, size: int, seed: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng([size, seed])
    if problem == "counts":
        exposure = 0.4 * 2 ** rng.uniform(-4, 0, size)
        flux = rng.gamma((100 / 30) ** 2, 30**2 / 100, size)
        return {"counts": rng.poisson(exposure * flux).astype(float), "exposure": exposure}
    true_x = rng.normal(size=size)
    if problem == "limits":
        true_x = (rng.gamma(2, 1, size) - 2) / np.sqrt(2)
    x_err, y_err = rng.uniform(0.2, 0.5, (2, size))
    y = rng.normal(1 + 0.8 * true_x + rng.normal(0, 0.5, size), y_err)
    data = {"x": rng.normal(true_x, x_err), "y": y, "x_err": x_err, "y_err": y_err}
    if problem == "limits":
        data |= {"y": np.maximum(y, np.median(y)), "upper": y < np.median(y)}
    return data
