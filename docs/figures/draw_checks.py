"""Draw the figures of the pages on checking and calibration, and print their reports."""

from pathlib import Path

import numpy as np

import astrohbm as ahb
from astrohbm import zoo

HERE = Path(__file__).parent
rng = np.random.default_rng(0)
true = rng.normal(size=200)
x, y = rng.normal(true, 0.4), rng.normal(1 + 0.8 * true + 0.25 * true**2, 0.5)
model = zoo.Regression(x, y, x_err=0.4, y_err=0.3)

check = ahb.fit(model, seed=0).check()
check.plot().savefig(HERE / "check.png", dpi=75)
print(check)

naive = zoo.Regression(x, y, y_err=0.3)
truth = {"intercept": 1, "slope": 0.8, "scatter": 0.4, "x_mean": 0, "x_sd": 1}
calibration = ahb.calibrate(naive, simulator=model, truth=truth, runs=100, seed=0)
calibration.plot().savefig(HERE / "calibration.png", dpi=75)
print(calibration)
