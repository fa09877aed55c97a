"""Draw the figure of docs/detection.md, from simulated counts."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import astrohbm as ahb
from astrohbm import zoo

figure, (one, many) = plt.subplots(1, 2, figsize=(10, 3.7), layout="constrained")
ahb.detection(5, background=0.8).plot(one)
one.set_title("5 counts over a background of 0.8")

rng = np.random.default_rng(0)
background = rng.uniform(2, 4, 1000)
real = rng.random(1000) < 0.1
counts = rng.poisson(real * rng.gamma(3, 4, 1000) + background)
ahb.fit(zoo.Candidates(counts, background=background), seed=0).plot(many)
many.set_title(f"1,000 candidates, {real.sum()} of them real")
figure.savefig(Path(__file__).parent / "detection.png", dpi=85)
