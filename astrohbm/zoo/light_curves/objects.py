"""Single light curves under a fitted population. It is all NumPy, so nothing is compiled."""

import numbers
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from scipy.special import chdtrc

from ...catalogs.members import Member, NormalMixture
from ...catalogs.transients import alignment, posteriors
from ...catalogs.transients.algebra import Law, Likelihood
from ...catalogs.transients.peaks import THOROUGH, integral, rule, search
from ...tables import unknown
from ...workflow import Fit
from ...workflow import fit as fit_model
from ...workflow.blending import summarised
from ...workflow.members import wanted

if TYPE_CHECKING:
    from astropy.table import Table

DRAWS = 64  # of the population, whose uncertainty is small beside one object's
OBJECT_DRAWS = 40_000  # objects × draws, up to which more draws are used
TOLERANCE = 0.01  # in one object's ln L
MAX_LEVEL = 6
MISFIT = 1e-4  # the chance of so high a χ², over the number of objects
STIFF = 0.7  # a shared residual that matters, over the rms of all residuals
MAX_TIMES = 2000

Levels = tuple[np.ndarray, list[str]]  # quantiles, and the columns' suffixes


def laws(model: Any, fit: Fit, catalog: Any, count: int = DRAWS) -> Iterator[Law]:
    """Yield the population at `count` draws, spelled out for the objects of `catalog`."""
    values = model.population(fit, fit.run.spaced(count))
    if catalog.peak_err is not None:
        values.pop("peak_scatter", None)
    for i in range(len(values["mean"])):
        yield catalog.law(**{name: draws[i] for name, draws in values.items()})


def typical(model: Any, fit: Fit, catalog: Any) -> Likelihood:
    """Return the likelihood of `catalog` under the mean of the population's draws."""
    total, count = None, 0
    for count, law in enumerate(laws(model, fit, catalog, 32), 1):  # noqa: B007
        total = law if total is None else jax.tree.map(np.add, total, law)
    law = jax.tree.map(lambda leaf: leaf / count, total)
    return Likelihood(catalog.spline, catalog.epochs, law, catalog.observed.T)


def summarise(
    model: Any, fit: Fit, catalog: Any, prob: float, quantiles: Sequence[float] = ()
) -> "Table":
    """Return a table of the posteriors of the objects in `catalog`, and their `chi2`."""
    from astropy.table import Table

    levels = wanted(prob, quantiles)
    count = int(np.clip(OBJECT_DRAWS / len(catalog), DRAWS, catalog.member_draws))
    parts = [
        _summaries(model, fit, catalog.piece(part), levels, count)
        for part in alignment.pieces(catalog.epochs.time.shape, copies=4)
    ]
    table = Table({"row": np.arange(len(catalog))}, meta={"prob": prob})
    for label in parts[0]:
        table[label] = np.concatenate([part[label] for part in parts])
        table[label].unit = catalog.member_unit(label.rpartition("_")[0])
    table.meta["draws"] = min(count, fit.run.count)
    return table


def predict(model: Any, fit: Fit, catalog: Any, prob: float) -> "Table":
    """Summarise objects that the fit has not seen, and warn of those that it does not describe."""
    table = summarise(model, fit, catalog, prob)
    table["measurements"] = catalog.epochs.used.sum(axis=(0, 1)).astype(int)
    table.update(getattr(catalog, "extras", {}))
    catalog.add_members(table)
    table.meta["notes"] = list(catalog.columns.notes)
    if misfits := _misfits(catalog, np.asarray(table["chi2"])):
        warnings.warn(misfits, stacklevel=4)
    return table


def aligned(model: Any, fit: Fit, most: int | None = None) -> tuple[np.ndarray, ...]:
    """Return the phases, what the mean curve and the offsets leave there, and each object's χ²."""
    catalog, parts = model.catalog.piece(slice(most)), []
    for part in alignment.pieces(catalog.epochs.time.shape):
        likelihood = typical(model, fit, piece := catalog.piece(part))
        shift, used = search(likelihood, *piece.start)[0], piece.epochs.used
        phase = piece.epochs.time - shift
        left = used * (likelihood.mag - piece.spline.at(likelihood.law.mean, phase))
        left -= left.sum(axis=0) / np.maximum(used.sum(axis=0), 1)
        parts.append((phase, left, likelihood(shift[None]).chi2[0]))
    return tuple(np.concatenate(part, axis=-1) for part in zip(*parts, strict=True))


def doubts(model: Any, fit: Fit) -> list[str]:
    """Name the objects that the population does not describe, and curves that are too stiff."""
    phase, left, chi2 = aligned(model, fit)
    found = _misfits(model.catalog, chi2), _stiffness(model.catalog, phase, left)
    return [words for words in found if words]


def curve(model: Any, fit: Fit, name: Any, time: Any, prob: float) -> "Table":
    """Condition an object's Gaussian process on its measurements, at drawn peaks and dust."""
    from astropy.table import Table

    catalog, levels = one_object(model.catalog, name), wanted(prob)
    unit = model.catalog.member_unit("peak")
    time = np.ravel(time.to_value(unit or "") if hasattr(time, "to_value") else time).astype(float)
    if not (0 < len(time) <= MAX_TIMES and np.isfinite(time).all()):
        raise ValueError(f"time must hold 1 to {MAX_TIMES:,} finite values.")
    epochs, bands = catalog.epochs, len(catalog.bands)
    epoch, band, _ = np.nonzero(epochs.used)
    seen, new_band = len(band), np.repeat(np.arange(bands), len(time))
    phase = np.tile((time - catalog.peak) / catalog.stretch, bands)
    phase, which = np.append(epochs.time[epoch, band, 0], phase), np.append(band, new_band)
    gaps, same = np.abs(phase[:, None] - phase[:seen]), which[:, None] == band
    nodes = _nodes(typical(model, fit, catalog), catalog)
    rng, found = np.random.default_rng(fit.seed), []
    for law in laws(model, fit, catalog):
        given = Likelihood(catalog.spline, epochs, law, catalog.observed.T)(nodes[0])
        for node in rng.choice(len(nodes[0]), 2, p=posteriors.shares(given[0] + nodes[1])[:, 0]):
            basis = catalog.spline.basis(phase - nodes[0][node, 0])
            mean = (basis * law.mean[:, which, 0].T).sum(axis=1)
            if law.dust is not None:
                loc, scale = given.dust_loc[node, 0], given.dust_scale[node, 0]
                mean += law.dust[which, 0] * posteriors.cut_normal(loc, scale, rng.random())
            modes = np.einsum("pk,kmp->mp", basis, law.modes[:, :, which, 0])
            linear, walk = np.vstack([law.offsets[:, which, 0], modes]), law.residual_sd[which] ** 2
            cov = linear.T @ linear[:, :seen] + walk * same * np.exp(-gaps / law.timescale)
            noise = np.diag(epochs.variance[epoch, band, 0] + law.jitter**2)
            gain = np.linalg.solve(cov[:seen] + noise, cov.T).T
            mean += gain @ (catalog.observed[0, band, epoch] - mean[:seen])
            variance = (linear**2).sum(axis=0) + walk[:, 0] - (gain * cov).sum(axis=1)
            found.append([mean[seen:], np.maximum(variance[seen:], 0)])
    mean, variance = np.moveaxis(np.array(found), 1, 0)[:, :, None]
    columns = _summary("mag", NormalMixture(np.ones_like(mean), mean, variance), levels)
    where = {"time": np.tile(time, bands), "band": np.array(catalog.bands)[new_band]}
    return Table(where | columns, meta={"prob": prob})


def one_object(catalog: Any, name: Any) -> Any:
    if str(name) not in catalog.names:
        raise ValueError(unknown("object", name, catalog.names))
    index = catalog.names.index(str(name))
    return catalog.piece(slice(index, index + 1))


def cross_validate(model: Any, folds: Any, seed: int, options: Mapping[str, Any]) -> "Table":
    """Refit without each fold, alignment included, and predict it."""
    from astropy.table import vstack

    count, points = len(model.catalog), model.catalog.columns
    if isinstance(folds, numbers.Integral) and 2 <= int(folds) <= count:
        folds = np.random.default_rng(seed).permutation(count) % int(folds)
    if np.shape(folds) != (count,) or len(np.unique(folds)) < 2:
        raise ValueError(f"folds must be a number from 2 to {count}, or a label for each object.")
    folds, columns, tables = np.asarray(folds), points.plain(), []

    def rows(chosen: np.ndarray) -> dict[str, Any]:
        kept = chosen[points.objects]
        return {k: np.asarray(v)[kept] if np.ndim(v) else v for k, v in columns.items()}

    for fold in np.unique(folds):
        others = type(model)(**model.arguments() | rows(folds != fold))
        fit = fit_model(others, seed=seed, **options)
        tables.append(fit.predict(**rows(folds == fold)))
        tables[-1]["row"], tables[-1]["fold"] = np.flatnonzero(folds == fold), fold
    table = vstack(tables, metadata_conflicts="silent")
    table.sort("row")
    return table


def _nodes(likelihood: Likelihood, catalog: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return a rule over the peaks that twice the nodes would not change."""
    before: Any = np.inf
    coarse = None
    for level in range(THOROUGH, MAX_LEVEL + 2):
        shifts, log_weight = rule(likelihood, catalog.start, level)
        total = integral(likelihood, (shifts, log_weight))
        if coarse is not None and np.abs(total - before).max() < TOLERANCE:
            return coarse
        before, coarse = total, (shifts, log_weight)
    raise ValueError("Some objects' times of peak cannot be integrated. Give peak and peak_err.")


def _summaries(
    model: Any, fit: Fit, catalog: Any, levels: Levels, count: int
) -> dict[str, np.ndarray]:
    centre = typical(model, fit, catalog)
    nodes = _nodes(centre, catalog)
    draws = [
        posteriors.members(catalog, law, centre.mag, *nodes)
        for law in laws(model, fit, catalog, count)
    ]
    stacked, columns = jax.tree.map(lambda *parts: np.array(parts), *draws), dict[str, Any]()
    for name, member in stacked.items():
        columns |= _summary(name, member, levels)
    return columns | {"chi2": centre(nodes[0]).chi2.min(axis=0)}


def _summary(name: str, member: Member, levels: Levels) -> dict[str, np.ndarray]:
    labels = (f"{name}_{suffix}" for suffix in levels[1])
    return dict(zip(labels, summarised(member, levels[0]), strict=True))


def _misfits(catalog: Any, chi2: np.ndarray) -> str | None:
    count = catalog.epochs.used.sum(axis=(0, 1))
    bad = np.flatnonzero(chdtrc(count, np.maximum(chi2, 0)) < MISFIT / len(count))
    if not len(bad):
        return None
    bad = bad[np.argsort(-(chi2 / count)[bad])]
    return (
        f"The population does not describe {catalog.columns.named(bad)}: the worst has χ² = "
        f"{chi2[bad[0]]:.0f} for {count[bad[0]]:.0f} measurements. Look for bad photometry, a "
        "wrong peak, or an object of another kind."
    )


def _stiffness(catalog: Any, phase: np.ndarray, left: np.ndarray) -> str | None:
    """Look for a residual that the objects share, in thirds of the gaps between the knots."""
    used, knots = catalog.epochs.used > 0, catalog.knots
    thirds = 3 * (len(knots) - 1)
    place = np.interp(phase[used], knots, np.linspace(0, thirds - 1e-9, len(knots))).astype(int)
    cell, count = np.nonzero(used)[1] * thirds + place, len(catalog)
    # An object counts once in a cell, since its residuals there are correlated.
    pairs, pair = np.unique(cell * count + np.nonzero(used)[2], return_inverse=True)
    own, cell = np.bincount(pair, left[used]) / np.bincount(pair), pairs // count
    n, total, square = (np.bincount(cell, own**power) for power in range(3))
    mean = total / np.maximum(n, 1)
    error = np.sqrt(np.maximum(square - n * mean**2, 0)) / np.maximum(n - 1, 1)
    clear = np.abs(mean) * ((n >= 10) & (np.abs(mean) > 6 * error))
    if clear.max() < STIFF * left[used].std():
        return None
    band, third = divmod(int(clear.argmax()), thirds)
    return (
        f"The mean curve misses the band {catalog.bands[band]!r} by {clear.max():.2g} between the "
        f"phases {knots[third // 3]:.3g} and {knots[third // 3 + 1]:.3g}. Add knots there."
    )
