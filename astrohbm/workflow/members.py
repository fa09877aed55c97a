"""Per-object posteriors, summarised in a table."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from .._tree import swapped
from ..catalogs import Catalog, Marginal
from ..inference import Monitor, Program, Run
from ..tables import unknown
from . import integration
from .blending import BATCH_NUMBERS, MIN_DRAWS, Blend, posterior_shape
from .objects import runs
from .pieces import divisible

if TYPE_CHECKING:
    from astropy.table import Table


def interval(prob: float) -> np.ndarray:
    """Return the two quantiles that bound an equal-tailed interval."""
    if not 0 < prob < 1:
        raise ValueError(f"prob must be between 0 and 1, such as 0.683; got {prob!r}.")
    return np.array([1 - prob, 1 + prob]) / 2


def wanted(prob: float, quantiles: Sequence[float] = ()) -> tuple[np.ndarray, list[str]]:
    """Return the quantiles to solve for, and the suffixes of a quantity's columns."""
    levels = np.concatenate([interval(prob), np.ravel(quantiles)])
    if not np.all((levels > 0) & (levels < 1)):
        raise ValueError(f"quantiles must be between 0 and 1; got {quantiles!r}.")
    return levels, ["mean", "sd", "lo", "hi", *(f"q{q:g}" for q in levels[2:])]


def catalog_of(program: Program, site: str | None = None) -> Any:
    """Return a site's catalog, which knows its labels, units and rows; or None if unclear."""
    given = [getattr(program.function, "catalogs", None), *program.args, *program.kwargs.values()]
    for named in given:
        if isinstance(named, dict) and isinstance(named.get(site), Catalog):
            return named[site]
    found = integration.catalogs_of(program)
    return found[0] if len(found) == 1 else None


def on_new(program: Program, args: Any, kwargs: Any) -> Program:
    """Bind a fitted program to other arguments, with new catalogs in the fitted one's terms."""
    fitted = catalog_of(program)
    new = [
        one for one in integration.catalogs_in((None, args, kwargs)) if type(one) is type(fitted)
    ]
    args, kwargs = swapped((args, kwargs), new, [one.for_fit_of(fitted) for one in new])
    return program.on(*args, **kwargs)


def members(
    program: Program,
    run: Run,
    level: int,
    prob: float,
    quantiles: Sequence[float] = (),
    site: str | None = None,
    only: str | None = None,
    kind: str = "eti",
) -> "Table":
    """Summarise each object's posterior. `only` keeps the quantities whose names start with it."""
    from astropy.table import Table

    levels, suffixes = wanted(prob, quantiles)
    if kind not in ("eti", "hdi"):
        raise ValueError(unknown("interval", kind, ["eti", "hdi"]))
    name = _block(program, site)
    if name is None and kind == "hdi":
        raise ValueError('members(interval="hdi") needs a catalog; use summary(interval="hdi").')
    if name is None:
        return _of_latents(program, run, levels, suffixes)
    catalog, pieces, count = catalog_of(program, name), [], 0
    total = max(program.sites[name].objects, 1)
    # Many objects fix the population, so the first pass can make do with few draws.
    least = int(np.clip(4e4 / total, 2 if catalog and catalog.piece_size else 4, MIN_DRAWS))
    most = run.count if catalog is None else min(run.count, catalog.member_draws)
    with Monitor() as monitor:
        for piece, repeated in _pieces(program, name, catalog, run, only):
            piece = _fine_enough(piece, run, level, least)
            mixture = Blend(piece, name, run, only, monitor, (least, most), total)
            found = {quantity: mixture.summary(quantity, levels, kind) for quantity in mixture.sums}
            pieces.append(jax.tree.map(lambda column, start=repeated: column[start:], found))
            count += mixture.objects - repeated
            mixture.release()
    summaries = jax.tree.map(lambda *parts: np.concatenate(parts), *pieces)

    if catalog is not None and len(catalog) != count:
        catalog = None
    listed = catalog is not None and catalog.columns.length == count
    table = Table({"row": catalog.columns.rows if listed else np.arange(count)})
    for quantity in sorted(summaries, key=lambda q: (len(summaries[q]) == 1, q)):
        columns = summaries[quantity]
        for suffix, column in zip([*suffixes, "mode"], columns, strict=False):
            label = f"{quantity}_{suffix}" if len(columns) > 1 else quantity
            table[label] = column
            table[label].unit = None if catalog is None else catalog.member_unit(quantity)
    table.meta.update(prob=prob, draws=len(mixture.index))
    return table


def _pieces(
    program: Program, site: str, catalog: Any, run: Run, only: str | None
) -> Iterator[tuple[Program, int]]:
    """Yield the program on equal runs of objects, each with the number that it repeats."""
    if catalog and catalog.piece_size and len(catalog) > catalog.piece_size:
        like = None
        for rows, repeated in runs(len(catalog), catalog.piece_size):
            like = program.rebound(
                swapped(program.call, [catalog], [catalog.piece(rows)]), like=like
            )
            yield like, repeated
        return
    size = (
        BATCH_NUMBERS * program.sites[site].objects // posterior_shape(program, site, run, only)[1]
    )
    large = not (catalog and catalog.piece_size) and program.sites[site].objects > 4 * size
    objects = divisible(program, run, insist=True) if large else None
    if objects and site in objects.sites:
        yield from (
            (one.program, skip) for one, skip in objects.pieces(int(np.clip(size, 256, 2**16)))
        )
    else:
        yield program, 0


def _of_latents(program: Program, run: Run, levels: np.ndarray, suffixes: list[str]) -> "Table":
    """Summarise the sites that were sampled once per object."""
    from astropy.table import Table

    observed = {
        p for name in program.names("observed") for p in program.sites[name].plates.values()
    }
    found = {
        name: run.pooled(name)
        for name, site in program.sites.items()
        if name in run.values and len(site.shape) == 1 and observed & {*site.plates.values()}
    }
    if len({draws.shape for draws in found.values()}) != 1:
        raise ValueError(
            "members() needs a program that observes `catalog.marginal(...)`, or that samples true "
            "values under the one plate of its data. Other sites are in fit[name]."
        )
    columns = {
        f"{name}_{suffix}": column
        for name, draws in found.items()
        for suffix, column in zip(
            suffixes,
            [draws.mean(0), draws.std(0), *np.quantile(draws, levels, axis=0)],
            strict=True,
        )
    }
    table = Table(columns, meta={"prob": levels[1] - levels[0], "draws": run.count})
    table.add_column(np.arange(len(table)), 0, "row")
    return table


def _block(program: Program, site: str | None) -> str | None:
    blocks = [n for n, s in program.sites.items() if s.family and issubclass(s.family, Marginal)]
    if not blocks:
        return None
    if site is None and len(blocks) > 1:
        raise ValueError(f"The program observes several catalogs; choose with site=: {blocks}.")
    if site is not None and site not in blocks:
        raise ValueError(unknown("catalog site", site, blocks))
    return site or blocks[0]


def _fine_enough(program: Program, run: Run, level: int, least: int) -> Program:
    """Refine until every single object's integral is accurate, not only their sum."""
    draws = run.subset(run.spaced(min(4, least // 2)))
    while (
        integration.approximate_sites(program) and integration.object_error(program, draws) > 0.01
    ):
        if (level := level + 1) > integration.MAX_LEVEL + 1:
            raise ValueError(
                "Some objects' posteriors are too narrow to integrate. Look for errors of zero "
                "together with a scatter near zero."
            )
        program = integration.refined(program, level)
    return program
