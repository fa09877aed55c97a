"""log N - log P of the long gamma-ray bursts in the BATSE scan of Stern et al. (2001)."""

import numpy as np

import astrohbm as ahb
from astrohbm import catalogs, datasets, populations, selection, zoo

FAINTEST = 0.1059  # photons/cm²/s; the efficiency is poorly known below this


def main() -> ahb.Fit:
    data = datasets.batse()
    data = data.cut(data["flux"] > FAINTEST)
    model = zoo.PointProcess(
        catalogs.Exact("flux", data=data.table),
        populations.BrokenPowerLaw(FAINTEST, 1e3),
        selection.Efficiency(data["efficiency"]),
    )
    fit = ahb.fit(model, seed=0)
    print(fit)

    figure, binned = fit.plot(), data["binned"]
    ax, width = figure.axes[0], binned["high"] - binned["low"]
    x, height, err = np.sqrt(binned["low"] * binned["high"]), binned["count"], binned["count_err"]
    ax.errorbar(x, height / width, err / width, fmt="k.", label="published bins")
    ax.legend(frameon=False)
    figure.savefig("batse.png")
    return fit


if __name__ == "__main__":
    main()
