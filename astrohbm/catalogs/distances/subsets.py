"""Weighted stars, more at each level, whose ln L adds up to that of the whole catalog.

They need no pass over the catalog, so a fit is over twice as fast as on the general subset.
"""

from typing import TYPE_CHECKING

import numpy as np

from ..integrals.compression import CHEAP, Subset, compress
from ..integrals.sightlines import PER_LN

if TYPE_CHECKING:
    from .parallaxes import Parallaxes

OUTERMOST = 64  # stars that always stand for themselves
NODES = 64  # about as many as each star's integral has


def star_subsets(catalog: "Parallaxes") -> list[Subset]:
    if catalog.covariates is not None or len(catalog) <= 4 * OUTERMOST:
        return []
    parallax, err = catalog.corrected * catalog.scale, catalog.parallax_err * catalog.scale
    # The farthest stars place any edge of the law, near which ln L is not smooth.
    order = np.argsort(bound := parallax + 3 * err)
    edge = max(bound[order[4]], 0)  # not the first, which may be spurious
    features = [np.log(err), np.log(catalog.scale)]
    if catalog.has_magnitudes:
        features += _candle_features(catalog)
    else:
        features.append(np.arcsinh((parallax - edge) / (2 * err)))
    if catalog.parallax_limit is not None:
        margin = (catalog.parallax_limit - catalog.zero_point) / catalog.parallax_err
        features.append(np.arcsinh(margin / 2).round(9))
    if catalog.mag_limit is not None:
        features.append(catalog.mag_limit - catalog.extinction)
    own, rest = order[:OUTERMOST], order[OUTERMOST:]
    features = [feature[rest] for feature in features if np.ndim(feature)]
    found = compress(features, len(rest), NODES)
    if len(found) == 2:  # all stars would be next, at many times the cost
        found += compress(features, len(rest), CHEAP / (2 * len(found[-1].rows)))
    return [
        Subset(np.append(own, rest[rows]), np.append(np.ones(OUTERMOST), weight))
        for rows, weight in found[len(found) > 1 :]  # the least seldom passes, and so recompiles
    ]


def _candle_features(catalog: "Parallaxes") -> list[np.ndarray]:
    """Measure the parallax from the one that the magnitude implies, where ln L has a ridge."""
    magnitude = catalog.observed[:, 1] - catalog.extinction
    stretch = np.exp((magnitude - np.median(magnitude)) / PER_LN)
    level, err = catalog.corrected * stretch, catalog.parallax_err * stretch
    best = err <= np.quantile(err, 0.2)
    offset = level - np.median(level[best])
    width = np.hypot(err, 1.48 * np.median(np.abs(offset[best])))
    return [np.arcsinh(offset / width / 2), magnitude, np.log(catalog.mag_err + 0.02)]
