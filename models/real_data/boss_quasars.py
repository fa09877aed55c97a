"""The quasar luminosity function of BOSS DR9, in four of the bins of Kulkarni et al. (2019)."""

import matplotlib.pyplot as plt

import astrohbm as ahb
from astrohbm import catalogs, cosmology, datasets, populations, selection, zoo

BINS = (2.2, 2.4), (2.4, 2.5), (2.6, 2.7), (3.0, 3.1)


def luminosity_function(z_range: tuple[float, float]) -> zoo.PointProcess:
    data = datasets.boss_quasars(z_range)
    tiles = data["tiles"]
    law = populations.LuminosityFunction(
        populations.DoublePowerLaw(-31, -21, scale="mag"),
        z_range,
        area=data["area"],
        cosmology=cosmology.Cosmology(data["H0"], data["Om0"]),
    )
    efficiency = selection.Efficiency(
        tiles["z", "M1450"], tiles["efficiency"], widths=tiles["dz", "dM"]
    )
    return zoo.PointProcess(catalogs.Exact(["z", "M1450"], data=data.table), law, efficiency)


def main() -> list[ahb.Fit]:
    fits = [ahb.fit(luminosity_function(z_range), seed=0) for z_range in BINS]
    figure, axes = plt.subplots(2, 2, figsize=(10, 7), layout="constrained")
    for (low, high), fit, ax in zip(BINS, fits, axes.flat, strict=True):
        print(fit)
        fit.plot(ax)
        ax.set_title(f"{low} ≤ z < {high}")
    figure.savefig("boss_quasars.png")
    return fits


if __name__ == "__main__":
    main()
