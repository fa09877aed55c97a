"""Draw the figure of docs/populations.md, from simulated catalogs."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt

import astrohbm as ahb
from astrohbm import catalogs, populations, selection, zoo

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent.parent / "tests"))
from helpers import flux_limited, redshifts  # noqa: E402

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.9), layout="constrained")
catalog = catalogs.Gaussian("flux", 1.0, data={"flux": flux_limited(1000)[1]})
model = zoo.PointProcess(catalog, populations.PowerLaw(1, 1e3), selection.Threshold(3))
ahb.fit(model, seed=0).plot(left)
left.set_title("A 3σ threshold")

grid, curves, edges, shares = redshifts(2000, 0)
catalog = catalogs.Grid(grid, curves, prior="flat", names="redshift")
ahb.fit(zoo.Population(catalog, populations.Histogram(edges)), seed=0).plot(right)
right.plot(grid, 50 * (curves.T / curves.sum(axis=1)).mean(axis=1), "C3", label="stacked curves")
right.plot(edges[1:] - 0.1, shares / 0.2, "k.", label="truth")
right.set(title="Photometric redshifts", ylim=(0, 2.4))
right.legend(frameon=False, ncols=2)
figure.savefig(HERE / "populations.png", dpi=85)
