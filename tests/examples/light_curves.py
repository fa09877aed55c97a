"""Populations of light curves, for the shared battery."""

import transients
from helpers import BATTERY_SIZE as N

from astrohbm import zoo

# These sparse curves hardly tell the kinds of residual apart, and that ridge is most of the cost of
# a fit. test_light_curve_populations.py and the templates leave them free.
FIXED = {name: transients.TRUTH[name] for name in ("timescale", "jitter")}
FREE = {name: value for name, value in transients.TRUTH.items() if name not in FIXED}


def general(seed, rows):
    data = transients.objects(transients.light_curves(N, seed)[0], rows)
    return zoo.LightCurvePopulation(**data, knots=transients.KNOTS, priors=FIXED)


def supernovae(seed, rows):
    data = transients.light_curves(N, seed, bands=2, modes=0, supernovae=True, epochs=4)[0]
    return zoo.SupernovaLightCurves(
        **transients.objects(data, rows),
        passbands=transients.PASSBANDS,
        knots=transients.KNOTS,
        modes=0,
        priors=FIXED,
    )


EXAMPLES = {
    "LightCurvePopulation": (general, FREE),
    "SupernovaLightCurves": (supernovae, transients.DUST | FREE),
}
