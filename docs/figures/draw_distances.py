"""Draw the figure of docs/distances.md, from simulated stars."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import astrohbm as ahb
from astrohbm import zoo

figure, (field, candle) = plt.subplots(1, 2, figsize=(10, 3.7), layout="constrained")
rng = np.random.default_rng(0)
parallax = rng.normal(1000 / rng.gamma(3, 800, 200), 0.25)
ahb.fit(zoo.Distances(parallax, parallax_err=0.25), seed=0).plot(field)
field.set_title("200 field stars, with errors of 0.25 mas")

distance = rng.gamma(3, 800, 4000)
mag = rng.normal(0.6 + 5 * np.log10(distance / 10), 0.4)
seen = mag < 10.5
data = {"parallax": rng.normal(1000 / distance[seen], 0.1), "mag": mag[seen]}
for limit, label in (10.5, "with mag_limit"), (None, "limit ignored"):
    fit = ahb.fit(zoo.Distances(**data, parallax_err=0.1, mag_limit=limit), seed=0)
    candle.hist(fit["absolute_magnitude"], 25, density=True, alpha=0.6, label=label)
candle.axvline(0.6, color="0.3", ls="--", label="truth")
candle.set(xlabel="absolute_magnitude", ylabel="posterior density", ylim=(0, 30))
candle.set_title(f"{seen.sum()} candles brighter than 10.5")
candle.legend(frameon=False, loc="upper left")
figure.savefig(Path(__file__).parent / "distances.png", dpi=100)
