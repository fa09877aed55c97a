"""Components whose labels can be exchanged without changing the posterior density.

K of them give K! copies of each mode, and chains may visit any number of those. So the evidence
is integrated over one order of the components, and multiplied by K!.
"""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from .target import Target

MAX_COMPONENTS = 32
MAX_TRIED = 256  # choices of the sites and axes that hold the components
APART = 2.5  # a gap's mean over its sd; components that overlap freely have about 1.3

Values = Mapping[str, np.ndarray]


class Labels(NamedTuple):
    """The axis of each site's draws that runs over `size` components, and what orders them."""

    axes: dict[str, int]
    size: int
    key: int = 0

    def features(self, values: Values) -> np.ndarray:
        """Return the components' parameters, of shape (draw, component, feature)."""
        moved = (np.moveaxis(values[name], axis, 1) for name, axis in self.axes.items())
        return np.concatenate([v.reshape(len(v), self.size, -1) for v in moved], axis=2)

    def order(self, values: Values) -> np.ndarray:
        return np.argsort(self.features(values)[..., self.key], axis=1)

    def permuted(self, values: Values, order: np.ndarray) -> dict[str, np.ndarray]:
        """Return `values` with each draw's components in its row of `order`."""
        out, rows = dict(values), np.arange(len(order))[:, None]
        for name, axis in self.axes.items():
            out[name] = np.moveaxis(np.moveaxis(values[name], axis, 1)[rows, order], 1, axis)
        return out


def find_labels(target: Target, values: Values) -> list[Labels]:
    """Return the sets of exchangeable components that lie apart in these pooled draws."""
    found: list[Labels] = []
    shapes = {name: values[name].shape for name in target.slices}
    for count in sorted({n for s in shapes.values() for n in s[1:] if 1 < n <= MAX_COMPONENTS}):
        options = [
            [None, *(axis for axis in range(1, len(shape)) if shape[axis] == count)]
            for shape in shapes.values()
        ]
        choices = [
            Labels({n: axis for n, axis in zip(shapes, axes, strict=True) if axis}, count)
            for axes in itertools.islice(itertools.product(*options), 1, 16 * MAX_TRIED)
        ]
        choices.sort(key=lambda labels: len(labels.axes))
        if len(choices) > MAX_TRIED:  # the likely ones move very few sites, or nearly all
            choices = choices[: MAX_TRIED // 2] + choices[-MAX_TRIED // 2 :]
        for labels in itertools.compress(choices, _symmetric(target, values, choices)):
            if not any(labels.axes.keys() & other.axes.keys() for other in found):
                gaps = np.diff(np.sort(labels.features(values), axis=1), axis=1)
                apart = gaps.mean(axis=0) / (gaps.std(axis=0) + 1e-300)
                score = np.minimum(apart, 2 * APART).sum(axis=0) * (apart.max(axis=0) > APART)
                if score.any():
                    found.append(labels._replace(key=int(score.argmax())))
    return found


def _symmetric(target: Target, values: Values, choices: list[Labels]) -> np.ndarray:
    """Test a swap and a cycle, which generate every permutation, on the first and last draw."""
    plain = np.arange(choices[0].size)
    orders = np.repeat([plain, [1, 0, *plain[2:]], np.roll(plain, 1)], 2, axis=0)
    few = {name: values[name][[0, -1] * 3] for name in target.slices}
    trials = [labels.permuted(few, orders) for labels in choices]
    stacked = {name: np.concatenate([trial[name] for trial in trials]) for name in few}
    heights = target.locate(stacked)[1].reshape(-1, 3, 2)
    return np.isclose(heights, heights[:, :1], rtol=1e-12, atol=1e-7).all(axis=(1, 2))
