"""`compare`: several models of the same data in one table, and averages over them."""

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import softmax

from ..tables import unknown
from . import averaging, check_plots, criteria, report
from .loo import Loo
from .result import ONE_SIGMA, Fit
from .summary import bounds

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

SMALL_DIFFERENCE = 4.0  # in elpd, under which models predict alike whatever its standard error


def compare(
    fits: Mapping[str, Fit] | Sequence[Fit],
    *,
    prior: Mapping[str, float] | None = None,
    folds: Any = None,
) -> "Comparison":
    """Compare fits of the same data by cross-validation, Bayes factors and BIC.

    Parameters
    ----------
    fits : dict of Fit
        By name. Those of a list are numbered.
    prior : dict, optional
        The prior odds of each model, which are equal by default.
    folds : int or array, optional
        As for `Fit.check`. Every model gets the same folds.

    Raises
    ------
    ValueError
        If the fits are of different data.
    """
    if isinstance(fits, list | tuple):
        fits = {f"model {i}": fit for i, fit in enumerate(fits)}
    if not isinstance(fits, Mapping) or not all(isinstance(f, Fit) for f in fits.values()):
        raise TypeError('compare takes results of astrohbm.fit by name: {"line": fit, ...}.')
    if len(fits) < 2:
        raise ValueError("A comparison needs at least two fits.")
    odds = _odds(fits, prior)
    loos = {name: Loo(fit, np.random.default_rng([fit.seed, 3])) for name, fit in fits.items()}
    criteria.require_same_data(loos)
    for loo in loos.values():
        loo.importance_sample()
        for _ in loo.refits(folds, seed=0):  # the same folds for every model
            pass
    return Comparison(loos, odds)


def _odds(fits: Mapping[str, Fit], prior: Mapping[str, float] | None) -> np.ndarray:
    if prior is None:
        return np.ones(len(fits))
    if not isinstance(prior, Mapping):
        raise TypeError("prior must map each model's name to its prior odds.")
    for name in prior.keys() - fits.keys():
        raise ValueError(unknown("model", name, fits))
    odds = np.array([prior.get(name, np.nan) for name in fits], float)
    if not np.all(np.isfinite(odds) & (odds > 0)):
        raise ValueError(f"prior needs a positive number for each of {list(fits)}.")
    return odds


class Comparison:
    """The result of `compare`. Print it, or read its parts.

    Attributes
    ----------
    table : pandas.DataFrame
        A row per model, in the order given. Differences are from the best model by that measure.
    weights : dict
        What averages use: the posterior `probability` or, without Bayes factors, `stacking`.
    notes : list of str
        Why any column is empty, and doubts about the others.
    """

    def __init__(self, loos: Mapping[str, Loo], odds: np.ndarray) -> None:
        import pandas as pd

        self.fits = {name: loo.fit for name, loo in loos.items()}
        self.notes = criteria.doubts(loos)
        columns = criteria.cross_validation(loos) | criteria.bayes_factors(self.fits, self.notes)
        self.bayesian = bool(np.isfinite(columns["log_bayes_factor"]).all())
        columns["probability"] = softmax(columns["log_bayes_factor"] + np.log(odds))
        bic = np.array([criteria.bic(name, loo, self.notes) for name, loo in loos.items()])
        columns |= {"bic": bic, "bic_diff": bic - np.fmin.reduce(bic)}
        self.table = pd.DataFrame(columns, index=list(loos))
        weights = columns["probability" if self.bayesian else "stacking"]
        self.weights = dict(zip(loos, map(float, weights), strict=True))

    def __getitem__(self, name: str) -> np.ndarray:
        return self.average(name)

    def average(self, name: str, absent: Any = None) -> np.ndarray:
        """Return draws of a parameter, mixed over the models by `weights`.

        `absent` is its value in the models that lack it, such as -1 for w0 in ΛCDM.
        """
        lacking = [model for model, fit in self.fits.items() if name not in fit]
        if len(lacking) == len(self.fits):
            known = dict.fromkeys(key for fit in self.fits.values() for key in fit)
            raise KeyError(unknown("parameter", name, known))
        if lacking and absent is None:
            raise KeyError(
                f"{name} is not a parameter of {', '.join(map(str, lacking))}. Give its value "
                f"there: average({name!r}, absent=...)."
            )
        shape = next(fit[name].shape[1:] for fit in self.fits.values() if name in fit)
        draws = [
            fit[name] if name in fit else np.full((fit.run.count, *shape), absent, float)
            for fit in self.fits.values()
        ]
        return averaging.mix_draws(name, draws, self._weights)

    def summary(
        self, prob: float = ONE_SIGMA, absent: Mapping[str, Any] | None = None
    ) -> "pd.DataFrame":
        """Return the averaged scalar parameters that all models have, or that `absent` fills in."""
        import pandas as pd

        first = next(iter(self.fits.values()))
        shared = [
            n for n in first if all(n in fit and fit[n].ndim == 1 for fit in self.fits.values())
        ]
        rows = {}
        for name in dict.fromkeys([*shared, *(absent or {})]):
            draws = self.average(name, (absent or {}).get(name))
            rows[name] = [draws.mean(), draws.std(), np.median(draws), *bounds(draws, prob, "eti")]
        return pd.DataFrame(list(rows.values()), list(rows), ["mean", "sd", "median", "lo", "hi"])

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        """Return what `Fit.predict` does, for the mixture of the models by `weights`."""
        return averaging.mix_predictions(list(self.fits.values()), self._weights, args, kwargs)

    def plot(self) -> "Figure":
        """Draw each model's distance from the best, by each measure."""
        table = self.table
        measures = {
            "elpd, from the best": (table["elpd_diff"], table["diff_se"]),
            "ln Bayes factor": (table["log_bayes_factor"], table["log_z_error"]),
            "−ΔBIC / 2": (-table["bic_diff"] / 2, None),
        }
        return check_plots.figure_of(
            [
                functools.partial(check_plots.differences, list(map(str, self.fits)), label, *parts)
                for label, parts in measures.items()
                if np.isfinite(parts[0]).any()
            ]
        )

    def __repr__(self) -> str:
        rows = [
            [
                "",
                "elpd",
                "difference",
                "p_loo",
                "stacking",
                "ln Bayes factor",
                "probability",
                "ΔBIC",
            ]
        ]
        for name, r in self.table.iterrows():
            cells = [
                f"{r.elpd:.1f}",
                f"{r.elpd_diff:z.1f} ± {r.diff_se:.1f}",
                f"{r.p_loo:z.1f}",
                f"{r.stacking:z.2f}",
                f"{r.log_bayes_factor:z.2f} ± {r.log_z_error:.2f}",
                f"{r.probability:.3f}",
                f"{r.bic_diff:.1f}",
            ]
            rows.append([str(name), *("-" if "nan" in cell else cell for cell in cells)])
        return report.text(self._verdict(), rows, {"Notes": self.notes})

    @property
    def _weights(self) -> np.ndarray:
        return np.array(list(self.weights.values()))

    def _verdict(self) -> list[str]:
        table = self.table
        best = table["elpd"].idxmax()
        close = table.index[
            -table["elpd_diff"] < np.maximum(SMALL_DIFFERENCE, 2 * table["diff_se"])
        ]
        rivals = ", ".join(str(name) for name in close if name != best)
        lines = [
            f"{best} predicts best"
            + (f", but not clearly better than {rivals}." if rivals else ".")
        ]
        if self.bayesian:
            best = table["probability"].idxmax()
            lines.append(f"{best} is the most probable, at {table['probability'].max():.1%}.")
        return lines
