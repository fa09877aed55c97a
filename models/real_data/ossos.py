"""The apparent magnitudes of trans-Neptunian objects, from four OSSOS blocks of differing depth.

The survey's efficiencies are functions of the measured magnitude, so that is what is counted.
Sky density depends on the distance from the ecliptic, which one shared rate averages over.
"""

import functools

import astrohbm as ahb
from astrohbm import catalogs, datasets, populations, selection, zoo

RATES = 2.0, 6.0  # arcsec/hour: distances of about 22 to 65 au, over which a block has one depth


def main() -> ahb.Fit:
    data = datasets.ossos()
    data = data.cut((data["rate"] > RATES[0]) & (data["rate"] < RATES[1]))
    areas = dict(zip(data["blocks"]["block"].tolist(), data["blocks"]["area"], strict=True))
    surveys = {
        block: catalogs.Survey(
            catalogs.Exact("mag", data=data.table[data["block"] == block]),
            selection.Efficiency(functools.partial(data["efficiency"], block=block)),
            exposure=area,
        )
        for block, area in areas.items()
    }
    fit = ahb.fit(zoo.PointProcess(surveys, populations.PowerLaw(21, 25.5, scale="mag")), seed=0)
    print(fit)
    slope = -0.4 * (fit["index"] + 1)
    print(f"dN/dm ∝ 10^(α m), with α = {slope.mean():.2f} ± {slope.std():.2f}")
    fit.plot().savefig("ossos.png")
    return fit


if __name__ == "__main__":
    main()
