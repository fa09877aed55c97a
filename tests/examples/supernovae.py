"""Supernovae, BAO and BEAMS, for the shared battery."""

import numpy as np
import surveys
from helpers import BATTERY_SIZE as N
from helpers import subset

from astrohbm import zoo


def beams(seed, rows):
    return zoo.Beams(**subset(surveys.contaminated_line(N, seed + 1)[0], rows))


def hubble_diagram(seed, rows):
    data = subset(surveys.moduli(N, seed), rows)
    return zoo.HubbleDiagram(data["z"], data["mu"], cov=np.diag(data["mu_err"] ** 2) + 0.02**2)


def supernovae(seed, rows):
    return zoo.Supernovae(**subset(surveys.survey(N, seed)[0], rows))


def bao(seed, rows):
    data = subset(surveys.acoustic(N, seed), rows)
    return zoo.BAO(**data | {"cov": data["cov"][:, rows]})


EXAMPLES = {
    "Beams": (beams, surveys.LINE),
    "HubbleDiagram": (hubble_diagram, {"Om0": 0.3, "offset": -19.3}),
    "Supernovae": (supernovae, {k: v for k, v in surveys.TRUTH.items() if k != "w0"}),
    "BAO": (bao, {"Om0": 0.3, "h_rd": 100.0}),
}
