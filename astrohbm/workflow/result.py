"""The result of a fit."""

import functools
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..inference import Program, Run, is_reported, scalars
from ..tables import unknown
from . import card, export, integration, members, paper, plots, storage
from .account import Account, describe
from .model import Model
from .summary import bounds, mode

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from astropy.table import Table
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

ONE_SIGMA = 0.683


class Fit:
    """Posterior draws with their verdict. `astrohbm.fit` and `astrohbm.load` make these.

    `fit[name]` gives one parameter's draws with the chains pooled, in the user's units.

    Attributes
    ----------
    seed : int
        Repeats the fit.
    seconds : float
        How long it took, compilation included.
    """

    def __init__(
        self,
        run: Run,
        program: Program | None,
        *,
        seed: int,
        ess: float,
        seconds: float,
        level: int,
        stand_in: Program | None = None,
    ) -> None:
        self.run, self._program = run, program
        self.stand_in = stand_in  # on weighted rows, with the same density near these draws
        self.seed, self.ess, self.seconds, self.level = seed, ess, seconds, level

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.run.values:
            raise KeyError(unknown("parameter", name, self.keys()))
        return self.run.pooled(name).copy()

    def __contains__(self, name: str) -> bool:
        return name in self.run.values

    def __iter__(self) -> Any:
        return iter(self.keys())

    def keys(self) -> list[str]:
        """Return the names of the reported parameters."""
        return [name for name in self.run.values if is_reported(name)]

    @property
    def converged(self) -> bool:
        """Whether every target was met: R-hat, ESS, no divergences, and accurate integrals.

        An approximation must also be shown to match the posterior, which a point never does.
        """
        return not self.run.problems

    @property
    def method(self) -> str:
        """The sampler or approximation that made the draws."""
        return self.run.method

    @property
    def approximate(self) -> bool:
        """Whether the draws come from an approximation to the posterior."""
        return self.run.pareto_k is not None

    @property
    def is_point(self) -> bool:
        """Whether this is a MAP fit, whose one draw has no uncertainty."""
        return self.approximate and self.run.count == 1

    @property
    def pareto_k(self) -> float | None:
        """The tail shape of an approximate fit's importance weights; over 0.7 is poor."""
        return self.run.pareto_k

    @property
    def problems(self) -> list[str]:
        """Why the fit has not converged, and what to try."""
        return list(self.run.problems)

    @property
    def warnings(self) -> list[str]:
        """Doubts about the model or its priors, after any `problems`."""
        return self.problems + self.account.warnings

    @property
    def monte_carlo_variance(self) -> float:
        """The variance of ln L that finite samples and injections cause. It must be under 1."""
        return sum(self.noise.values(), 0.0)

    @functools.cached_property
    def noise(self) -> dict[str, float]:
        return integration.noise(self.program, self.run)

    @property
    def priors(self) -> dict[str, str]:
        """The prior on each parameter, in words."""
        return dict(self.account.priors)

    @property
    def references(self) -> list[str]:
        """The papers to cite for the model, and for the software under it."""
        return [*getattr(self._program and self.model, "references", ()), paper.SOFTWARE]

    @property
    def units(self) -> dict[str, str]:
        """The unit of each parameter that has one."""
        return dict(self.account.units)

    @property
    def dropped_rows(self) -> list[int]:
        """Positions in the input of the rows that `missing="drop"` left out."""
        return list(self.account.dropped_rows)

    @property
    def program(self) -> Program:
        if self._program is None:
            raise ValueError(
                "This needs the model, whose code is not in the file. "
                "Open it with astrohbm.load(path, model=...)."
            )
        return self._program

    @property
    def model(self) -> Any:
        """The zoo model or NumPyro program that was fitted."""
        return self.program.function

    def require_whole(self, purpose: str) -> None:
        """Refuse what would be wrong on the rows of one process among several."""
        if self.run.partial:
            raise ValueError(
                f"{purpose} needs all of the objects, and this fit holds those of one process. "
                "Load them all in each process."
            )

    @functools.cached_property
    def idata(self) -> "xr.DataTree":
        """An ArviZ DataTree with `posterior`, `sample_stats` and `observed_data`."""
        return export.to_datatree(self.run, self.program, self.account.index_names)

    def summary(self, prob: float = ONE_SIGMA, *, interval: str = "eti") -> "pd.DataFrame":
        """Return a row per scalar parameter: mean, median, mode, interval and diagnostics.

        `lo` to `hi` holds `prob`, with equal tails ("eti") or in the shortest span ("hdi").
        """
        import pandas as pd

        labels, columns = self.statistics(prob, interval)
        columns["mode"] = [mode(np.float64(a)) for a in scalars(self.run.values)[1]]
        return pd.DataFrame(columns, index=labels)

    def table(
        self, names: Sequence[str] | None = None, *, prob: float = ONE_SIGMA, interval: str = "eti"
    ) -> "Table":
        """Return `summary` as an astropy Table, with each `parameter` and its `unit`."""
        return paper.table(self, names, prob, interval)

    def latex(self, names: Any = None, *, prob: float = ONE_SIGMA, interval: str = "eti") -> str:
        """Return a LaTeX tabular of medians and intervals, rounded to suit their errors.

        `names` chooses the rows. As a dict, it also gives each one's label in LaTeX.
        """
        return paper.latex(self, names, prob, interval)

    def members(
        self,
        *args: Any,
        prob: float = ONE_SIGMA,
        quantiles: Sequence[float] = (),
        interval: str = "eti",
        site: str | None = None,
        **kwargs: Any,
    ) -> "Table":
        """Return each object's posterior, with the population's uncertainty included.

        Parameters
        ----------
        *args, **kwargs
            For a NumPyro program, other arguments to run it on, such as a catalog of new objects.
        prob : float
            The probability between `<name>_lo` and `<name>_hi`.
        quantiles : sequence of float
            Adds columns such as `<name>_q0.5`.
        interval : {"eti", "hdi"}
            Equal tails, or the shortest interval, which also adds `<name>_mode`.
        site : str, optional
            Which observed site, if the program has several catalogs.

        Returns
        -------
        astropy.table.Table
            `row`, the position in the input; then `<name>_mean`, `_sd`, `_lo` and `_hi`.
        """
        if (args or kwargs) and isinstance(self.model, Model):
            raise TypeError("members() takes prob= and quantiles=; for new objects use predict().")
        own = getattr(self.model, "members", None) if isinstance(self.model, Model) else None
        if own and site is None and interval == "eti":
            return own(self, prob, quantiles)
        program = members.on_new(self.program, args, kwargs) if args or kwargs else self.program
        table = members.members(program, self.run, self.level, prob, quantiles, site, kind=interval)
        if (catalog := members.catalog_of(program)) is not None:
            catalog.add_members(table)
        return table

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        """Predict for new objects.

        A zoo model returns a table like that of `members`; see its `predict` method. A NumPyro
        program is run on the given arguments, and returns draws of every site that is not
        observed or a parameter.
        """
        if isinstance(self.model, Model):
            return self.model.predict(self, *args, **kwargs)
        return export.predictive(members.on_new(self.program, args, kwargs), self.run, self.seed)

    def check(self, **options: Any) -> Any:
        """Test the model against the data, and the result against the priors.

        See `astrohbm.workflow.checking.check` for the options and the report.
        """
        from .checking import check

        return check(self, **options)

    def plot(
        self, ax: "Axes | None" = None, *, prob: float = ONE_SIGMA, **options: Any
    ) -> "Figure":
        """Draw the model over the data, or a corner plot for a plain NumPyro program.

        `options` are the zoo model's own, such as a population's `dimension`.
        """
        if not isinstance(self.model, Model):
            return self.plot_corner()
        return plots.plot_model(self, ax, prob, **options)

    def plot_corner(self, names: Sequence[str] | None = None) -> "Figure":
        """Draw the joint posterior of each pair of parameters, with ArviZ."""
        return plots.plot_corner(self, names)

    def plot_trace(self, names: Sequence[str] | None = None) -> "Figure":
        """Draw each chain's path, with ArviZ."""
        return plots.plot_trace(self, names)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one netCDF file. An older file at `path` is replaced only by a complete one."""
        storage.save(self, path)

    def statistics(self, prob: float, interval: str = "eti") -> tuple[list[str], dict[str, Any]]:
        """Return the labels and all but the last column of `summary`, without importing pandas."""
        _, arrays = scalars(self.run.values)
        rows = [
            [a.mean(), a.std(ddof=a.size > 1), np.median(a), *bounds(a, prob, interval)]
            for a in map(np.float64, arrays)
        ]
        columns = dict(
            zip(["mean", "sd", "median", "lo", "hi"], np.reshape(rows, (-1, 5)).T, strict=True)
        )
        if self.is_point:
            columns |= dict.fromkeys(["sd", "lo", "hi"], np.full(len(rows), np.nan))
        diagnostics = self.run.diagnostics
        columns |= {name: getattr(diagnostics, name) for name in ("ess_bulk", "ess_tail", "r_hat")}
        return card.numbered_labels(self), columns

    @functools.cached_property
    def account(self) -> Account:
        return describe(self)

    @functools.cached_property
    def stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The model as `save` writes it. A loaded fit keeps its file's, to lose nothing."""
        return storage.describe(self.program, self.run)

    def __repr__(self) -> str:
        return card.text(self, ONE_SIGMA)

    def _repr_html_(self) -> str:
        return card.html(self, ONE_SIGMA)
