"""The location and spread of paired data, from which default priors take their scale."""

from typing import NamedTuple

import numpy as np

from ...catalogs import Pairs


class Scales(NamedTuple):
    """In the space of the relation. Those of x have one entry per predictor, or are scalars."""

    x_centre: np.ndarray
    x_spread: np.ndarray
    x_range: tuple[float, float]
    y_centre: float
    y_spread: float

    @property
    def slope(self) -> np.ndarray:
        return self.y_spread / self.x_spread


def rough_values(catalog: Pairs, axis: str) -> tuple[np.ndarray, np.ndarray]:
    """Return values and symmetric errors in the space of the relation, as (object, column).

    On a log axis these are first-order, and good only for scales, starts and screening.
    """
    value, low, high = catalog.error_bars(axis)
    err = low if low is high else (low + high) / 2
    if axis not in catalog.log:
        return value, err
    value = np.maximum(value, err)
    return np.log10(value), err / value / np.log(10)


def spread_out(values: np.ndarray, most: int) -> np.ndarray:
    """Index up to `most` rows, evenly spaced in rank, and so the same in any order of the rows."""
    return np.argsort(values)[np.linspace(0, len(values) - 1, min(len(values), most)).astype(int)]


def measure(catalog: Pairs) -> Scales:
    (x, x_err), (y, y_err) = rough_values(catalog, "x"), rough_values(catalog, "y")
    shape = x.shape[1:] if catalog.predictors > 1 else ()
    return Scales(
        np.array([column.mean() for column in x.T]).reshape(shape),
        np.array([_spread(*pair) for pair in zip(x.T, x_err.T, strict=True)]).reshape(shape),
        (x[:, 0].min(), x[:, 0].max()),
        y.mean(),
        _spread(y, y_err),
    )


def _spread(value: np.ndarray, err: np.ndarray) -> float:
    """Return the sd, with a floor from the errors so that a constant column has a scale too."""
    return max(float(value.std()), float(np.median(err))) or float(np.abs(value).max()) or 1.0
