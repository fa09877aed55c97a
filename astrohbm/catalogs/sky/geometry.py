"""Directions and error ellipses on the sphere, in radians.

Positions are unit vectors, so the poles and RA = 0 are ordinary places. Lengths are chords: a cap
then has area π r², and a Gaussian in r is Fisher's distribution. An offset is the complex number
east + i north, and a covariance maps an offset z to `variance` z + `shear` z*.
"""

import functools
from typing import Any

import numpy as np

DEGREE = np.pi / 180
ARCSEC = DEGREE / 3600
LEAST_VARIANCE = (1e-7 * ARCSEC) ** 2  # stands for an error of zero
CACHED = 2**14  # rows whose temporary arrays stay in the processor's cache


class Points:
    """Unit vectors `xyz`, the mean `variance` of the two axes, and the `shear` of each ellipse."""

    def __init__(self, xyz: np.ndarray, variance: Any, shear: Any = 0j) -> None:
        self.xyz = xyz
        self.elliptical = bool(np.any(shear))
        self.variance, self.shear = (np.broadcast_to(a, len(xyz)) for a in (variance, shear))

    def __len__(self) -> int:
        return len(self.xyz)

    def __getitem__(self, rows: np.ndarray) -> "Points":
        shear = self.shear[rows] if self.elliptical else 0j
        return Points(self.xyz.take(rows, axis=0), self.variance[rows], shear)

    @functools.cached_property
    def major(self) -> np.ndarray:
        """The variance along each major axis."""
        return self.variance + np.abs(self.shear) if self.elliptical else self.variance

    @functools.cached_property
    def tree(self) -> Any:
        from scipy.spatial import KDTree

        return KDTree(self.xyz, leafsize=64, compact_nodes=False, balanced_tree=False)

    @functools.cached_property
    def axes(self) -> np.ndarray:
        """The vectors east + i north, whose product with a displacement is its offset."""
        ra = np.arctan2(self.xyz[:, 1], self.xyz[:, 0])
        east = np.stack([-np.sin(ra), np.cos(ra), np.zeros_like(ra)], axis=1)
        return east + 1j * np.cross(self.xyz, east)

    def seen_from(self, origin: "Points") -> tuple[np.ndarray, np.ndarray]:
        """Return each point's offset and shear in the axes of the same row of `origin`."""
        step = self.xyz - origin.xyz
        offset = np.exp(1j * np.angle(_dot(step, origin.axes))) * np.sqrt(_dot(step, step))
        # North turns between the two places, by up to 180° beside a pole.
        turn = np.angle(_dot(self.axes.conj(), origin.axes))
        return offset, self.shear * np.exp(2j * turn)


def unit_vectors(ra: np.ndarray, dec: np.ndarray) -> np.ndarray:
    xyz = np.empty((len(ra), 3))
    for start in range(0, len(ra), CACHED):
        part = slice(start, start + CACHED)
        east, north = ra[part] * DEGREE, dec[part] * DEGREE
        across = np.cos(north)
        xyz[part].T[:] = across * np.cos(east), across * np.sin(east), np.sin(north)
    return xyz


def arcsec(chord: Any) -> np.ndarray:
    return 2 * np.arcsin(np.minimum(chord / 2, 1)) / ARCSEC


def separations(first: Points, second: Points, elliptical: bool) -> dict[str, np.ndarray]:
    """Return what the density of each row's separation depends on, as `gaussian` takes it."""
    step = second.xyz - first.xyz
    found = {"square": _dot(step, step), "variance": first.variance + second.variance}
    if elliptical:
        offset, shear = second.seen_from(first)
        shear = shear + first.shear
        found |= {"shear": np.abs(shear), "along": (shear * offset.conj() ** 2).real}
    return found


def gaussian(pairs: Any, scale: Any = 1.0, floor: Any = 0.0, xp: Any = np, tail: Any = None) -> Any:
    """Return the density of separations, per steradian, for a covariance scale² C + floor².

    A share `tail` of them has errors twice as large.
    """
    variance = scale**2 * pairs["variance"] + floor**2
    if "shear" in pairs:
        shear = scale**2 * pairs["shear"]
        inverse = 1 / ((variance - shear) * (variance + shear))
        chi2 = (variance * pairs["square"] - scale**2 * pairs["along"]) * inverse
        precision = xp.sqrt(inverse)
    else:
        precision = 1 / variance
        chi2 = precision * pairs["square"]
    if tail is None:
        return precision * xp.exp(-0.5 * chi2) / (2 * np.pi)
    root = xp.exp(-0.125 * chi2)  # one exponential serves both widths
    return precision * root * ((1 - tail) * root**3 + tail / 4) / (2 * np.pi)


def fisher(pairs: Any, scale: Any = 1.0, floor: Any = 0.0, xp: Any = np, tail: Any = None) -> Any:
    """Return the same for two Fisher distributions of any width (Budavári & Szalay 2008)."""
    a, b = 1 / (scale**2 * pairs["first"] + floor**2), 1 / (scale**2 * pairs["second"])
    loss = a * b * pairs["square"]
    both = xp.sqrt(xp.maximum((a + b) ** 2 - loss, 1e-12))
    # Twice the errors make each exponent a quarter, so one set of exponentials serves both widths.
    roots = [xp.exp(-x / 4) for x in (loss / (both + a + b), 2 * both, 2 * a, 2 * b)]

    def shape(fall: Any, joint: Any, first: Any, second: Any) -> Any:
        return fall * (1 - joint) / ((1 - first) * (1 - second))

    found = shape(*((root**2) ** 2 for root in roots))
    if tail is not None:
        found = (1 - tail) * found + tail / 4 * shape(*roots)
    return a * b / both * found / (2 * np.pi)


def combine(first: Points, second: Points) -> Points:
    """Return the weighted mean of two measurements of each place, with its covariance."""
    offset, shear = second.seen_from(first)
    (a, a_shear), (b, b_shear) = (
        _invert(first.variance, first.shear),
        _invert(second.variance, shear),
    )
    variance, shear = _invert(a + b, a_shear + b_shear)
    pull = b * offset + b_shear * offset.conj()
    step = variance * pull + shear * pull.conj()
    xyz = first.xyz + (step.conj()[:, None] * first.axes).real
    xyz /= np.sqrt(_dot(xyz, xyz))[:, None]
    return Points(xyz, variance, Points(first.xyz, variance, shear).seen_from(Points(xyz, 0))[1])


def joined(parts: list[Points]) -> Points:
    fields = ([getattr(part, name) for part in parts] for name in ("xyz", "variance", "shear"))
    return Points(*map(np.concatenate, fields))


def _invert(variance: np.ndarray, shear: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    determinant = variance**2 - np.abs(shear) ** 2
    return variance / determinant, -shear / determinant


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", a, b)
