"""Draw the figures of the docs, from simulated catalogs."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import astrohbm as ahb
from astrohbm import cli, zoo

HERE = Path(__file__).parent
rng = np.random.default_rng(0)


def draw(name, models):
    rows = (len(models) + 1) // 2
    figure, axes = plt.subplots(rows, 2, figsize=(10, 3.7 * rows), layout="constrained")
    for ax, (title, model) in zip(axes.flat, models.items(), strict=True):
        ahb.fit(model, seed=0).plot(ax)
        ax.set_title(title)
    figure.savefig(HERE / name, dpi=85)


exposure, magnitude = 0.4 * 2 ** rng.uniform(-4, 0, 200), rng.uniform(-23, -15, 200)
flux = rng.gamma(11.1, 9, 200)
clusters = rng.poisson(rng.gamma(3, np.exp(-0.7 * (magnitude + 14)) / 3))
draw(
    "counts.png",
    {
        "Unequal exposures": zoo.Counts(rng.poisson(flux * exposure), exposure=exposure),
        "covariates=": zoo.Counts(clusters, covariates="magnitude", data={"magnitude": magnitude}),
    },
)

true = rng.normal(size=90)
x, y, errors = rng.normal(true, 0.2), rng.normal(1 + true, 0.45), {"x_err": 0.2, "y_err": 0.25}
strays, group = np.where(rng.random(90) < 0.1, rng.normal(0, 5, 90), 0), np.arange(90) % 3
linear = 10 ** (0.4 * true), rng.normal(3 * 10 ** rng.normal(0.6 * true, 0.12), 0.7)
names = np.array(["elliptical", "lenticular", "spiral"])[group]
draw(
    "regression.png",
    {
        "upper=": zoo.Regression(x, np.maximum(y, 0.6), **errors, upper=y < 0.6),
        "outliers=True": zoo.Regression(x, y + strays, **errors, outliers=True),
        "curve=PowerLaw()": zoo.Regression(*linear, y_err=0.7, curve=zoo.curves.PowerLaw()),
        "group=": zoo.Regression(x, y + group * (1 + 0.3 * true), **errors, group=names),
    },
)
cli.demo(HERE / "demo.png", seed=1)
