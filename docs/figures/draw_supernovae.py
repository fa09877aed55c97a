"""Draw the figures of the cosmology, supernova and BEAMS pages. It loads the public surveys."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import astrohbm as ahb
from astrohbm import datasets, zoo
from astrohbm.selection import Threshold

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent.parent / "tests"))
from surveys import LIMIT, contaminated_line, survey  # noqa: E402


def draw(name, models):
    figure, axes = plt.subplots(1, 2, figsize=(11, 4.2), layout="constrained")
    for ax, (title, model) in zip(axes, models.items(), strict=True):
        ahb.fit(model, seed=0).plot(ax)
        ax.set_title(title)
    figure.savefig(HERE / name, dpi=80)


draw(
    "cosmology.png",
    {
        "Pantheon+": zoo.HubbleDiagram(**datasets.pantheon_plus(), cosmology="flat_wcdm"),
        "DESI DR2": zoo.BAO(**datasets.desi_bao()),
    },
)

rng = np.random.default_rng(0)
x, prob = rng.uniform(-2, 2, 300), rng.dirichlet([0.9, 0.3, 0.3], 300)
kind = (prob.cumsum(axis=1) < rng.random((300, 1))).sum(axis=1)
y = rng.normal(0.6 * x**2 + np.choose(kind, [0, 2 + 0.5 * x, -1.8]), np.where(kind, 0.5, 0.25))
parabola = zoo.curves.Polynomial(2)
draw(
    "beams.png",
    {
        "The default": zoo.Beams(**contaminated_line(300, 1)[0]),
        "Three classes": zoo.Beams(x, y, y_err=0.1, prob=prob, curve=parabola, offset_degree=1),
    },
)

des = datasets.des_dovekie(form="light_curves")
simulated = survey(1000, share=0.2, limit=LIMIT)[0]
draw(
    "supernovae.png",
    {
        "DES-Dovekie light curves": zoo.Supernovae(
            **des,
            survey=np.where(des.table["survey"] == "DES", "DES", "nearby"),
            host_mass=des.table["host_mass"],
            dust=True,
            velocity_err=250,
            lensing=0.055,
            selection={"DES": Threshold(24.0, keep="below", softness=0.5)},
            limit_err=1.0,
            offset_degree=1,
        ),
        "Simulated": zoo.Supernovae(**simulated, selection=LIMIT),
    },
)
