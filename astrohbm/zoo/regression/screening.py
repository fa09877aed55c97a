"""Name the rows that a Gaussian regression cannot explain.

Outliers hide each other in the fit itself, by tilting the line and inflating the scatter. So
they are found from a separate robust line: least median of squares (Rousseeuw 1984), reweighted.
"""

from typing import TYPE_CHECKING

import numpy as np
from scipy.special import stdtr

from ...catalogs import Pairs
from ...tables import list_rows
from ...workflow import Fit
from .scales import rough_values, spread_out

if TYPE_CHECKING:
    from .model import Regression

FALSE_ALARM = 0.005  # the chance of naming any row in a clean catalog
FALSE_COMPANY = 0.05  # and of naming an ordinary row beside real outliers
MAX_SEARCHED_ROWS = 500
TRIALS = 200


def doubts(model: "Regression", fit: Fit) -> list[str]:
    if {"outlier_fraction", "dof"} & model.priors.keys():
        return []
    catalog = model.catalog
    (x, x_err), (y, y_err) = rough_values(catalog, "x"), rough_values(catalog, "y")
    usable = (catalog.side("x") == 0) & (catalog.side("y") == 0)
    for axis, err in ("x", x_err), ("y", y_err):
        if axis in catalog.log:
            usable &= err[:, 0] < 0.1  # beyond this, errors are far from Gaussian in the logarithm
    if usable.sum() < 2 * x.shape[1] + 6:
        return []

    values = {name: np.asarray(np.median(fit.run.pooled(name), axis=0)) for name in fit.run.values}
    curve, scatter = map(np.asarray, model.trend(values, x, catalog.group))
    noise = y_err[:, 0] ** 2
    for i in range(x.shape[1]):
        step = x_err * (np.arange(x.shape[1]) == i)
        up, down = (np.asarray(model.trend(values, x + s, catalog.group)[0]) for s in (step, -step))
        noise = noise + ((up - down) / 2) ** 2
        if catalog.coupling is not None:  # the part of the y error that moves along the curve
            noise = noise - (up - down) * catalog.coupling[i] * x_err[:, i]
    shape = (scatter / scatter.mean()) ** 2 if scatter.mean() > 0 else np.ones_like(noise)
    # Limits and selection bend the detections' trend, and narrow their core but not their tail.
    trimmed = catalog.y_cut is not None or catalog.side("y").any()
    design = np.column_stack([x, curve, *[(curve - curve.mean()) ** 2] * bool(trimmed)])[usable]
    sigmas = _robust_sigmas(design, y[usable, 0], np.maximum(noise, 0)[usable], shape[usable])
    sigmas /= 1.2 if trimmed else 1
    # A robust scale is worth about half of the rows, and the t quantile allows for its noise.
    dof = 0.5 * (len(sigmas) - x.shape[1] - 1)
    chance = 2 * len(sigmas) * stdtr(dof, -np.abs(sigmas))
    if chance.min() > FALSE_ALARM:
        return []
    strays = chance < FALSE_COMPANY
    rows = list_rows(catalog.columns.rows[usable][strays], most=20)
    return [
        f"The relation cannot explain {rows} (counting from 0), up to {np.abs(sigmas).max():.0f}σ "
        "from a robust fit. Check them, or refit with outliers=True."
    ]


def robust_line(catalog: Pairs) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the intercept, slope and spread of a line through most of the detections."""
    detected = catalog.side("y") == 0
    x, y = (rough_values(catalog, axis)[0][detected if detected.any() else ...] for axis in "xy")
    few = spread_out(y[:, 0], MAX_SEARCHED_ROWS)
    centre, spread = x.mean(axis=0), x.std(axis=0) + 1e-300
    design = np.column_stack([np.ones(len(few)), (x[few] - centre) / spread])
    line, miss = _least_median(design, y[few, 0])
    slope = line[1:] / spread
    return line[0] - slope @ centre, slope.squeeze(), np.maximum(1.5 * miss, 0.01 * y.std())


def _least_median(design: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the best of many exact fits to a few rows, and its median absolute residual."""
    picks = np.random.default_rng(0).integers(len(y), size=(TRIALS, design.shape[1]))
    trials = (np.linalg.pinv(design[picks]) @ y[picks][..., None])[..., 0]
    misses = np.median(np.abs(y - trials @ design.T), axis=1)
    return trials[np.argmin(misses)], misses.min()


def _robust_sigmas(
    design: np.ndarray, y: np.ndarray, noise: np.ndarray, shape: np.ndarray
) -> np.ndarray:
    """Return residuals from a robust linear fit, over their errors and a robust scatter."""
    design = (design - design.mean(axis=0)) / np.maximum(design.std(axis=0), 1e-300)
    basis, sizes, _ = np.linalg.svd(design, full_matrices=False)
    design = np.column_stack([np.ones(len(y)), basis[:, sizes > 1e-6 * sizes[0]] * np.sqrt(len(y))])
    y = y - np.median(y)
    floor = (1e-9 * y.std()) ** 2 + 1e-300

    few = spread_out(y, MAX_SEARCHED_ROWS)
    residual = y - design @ _least_median(design[few], y[few])[0]

    scatters = np.abs(residual[few]).max() * np.geomspace(1e-5, 2, 300)[:, None]
    variance = None
    for _ in range(5):
        squares = residual[few] ** 2 / (noise[few] + scatters**2 * shape[few] + floor)
        # Take the smallest scatter that explains the median, and later all rows within 3σ.
        if variance is None:
            enough = np.median(squares, axis=1) <= 0.455
        else:
            near = (residual**2 < 9 * variance)[few]
            enough = squares[:, near].sum(axis=1) <= 0.973 * (near.sum() - design.shape[1])
        variance = noise + scatters[np.argmax(enough), 0] ** 2 * shape + floor
        weighted = design * ((residual**2 < 9 * variance) / variance)[:, None]
        inverse = np.linalg.pinv(weighted.T @ design)
        residual = y - design @ (inverse @ (weighted.T @ y))
    sigmas = residual / np.sqrt(variance + ((design @ inverse) * design).sum(axis=1))
    # Limits and selection skew the residuals, so each side keeps a scale of its own.
    low, middle, high = np.quantile(sigmas[np.abs(sigmas) < 4], [0.16, 0.5, 0.84])
    side = np.where(sigmas > middle, high - middle, middle - low)
    return sigmas / np.maximum(side - 1 / np.sqrt(len(y)), 1)
