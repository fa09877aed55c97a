"""Is one source real? Its signal, p-value and Bayes factor from counts over a background."""

import functools
import textwrap
from html import escape
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import numpyro.distributions as dist
from scipy.special import expit, logit, ndtri_exp

from ..._figures import shown_once
from ...catalogs.counts.poisson import add_counts
from ...catalogs.counts.signal import Integral, OnOff
from ...tables import Columns, unknown
from ...workflow import card, priors
from ...workflow.members import interval
from ...workflow.result import ONE_SIGMA

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

POWERS = {"flat": 0.0, "reference": -0.5}  # of the expected counts, in the prior


def detection(
    counts: Any,
    background: Any = None,
    *,
    off_counts: Any = None,
    off_ratio: Any = None,
    prior: Any = "flat",
) -> "Detection":
    """Weigh a source against none, for counts ~ Poisson(signal + background).

    Parameters
    ----------
    counts : int
        Raw counts in the source region.
    background : float, optional
        The known expected background counts there.
    off_counts, off_ratio : int and float, optional
        Instead, counts in a source-free region, and its size over that of the source region.
    prior : {"flat", "reference"} or a NumPyro distribution
        The prior on the signal, in counts. The named ones are improper, so the Bayes factor then
        takes the intrinsic prior b / (signal + b)², whose median is the background b.
    """
    if counts is None:
        raise ValueError("counts must be a whole number; got None.")
    require_background(background, off_counts)
    columns = Columns()
    add_counts(columns, "counts", counts, background, off_counts, off_ratio)
    if columns.length > 1:
        raise ValueError(
            f"detection takes one source; got {columns.length:,}. zoo.Candidates takes many, and "
            "corrects for their number."
        )
    return Detection(OnOff(**{name: a.item() for name, a in columns.arrays.items()}), prior)


def require_background(background: Any, off_counts: Any) -> None:
    """A default of zero would make a source of every single count."""
    if background is None and off_counts is None:
        raise ValueError("Give a known background=, or a measured one as off_counts=, off_ratio=.")


class Detection:
    """What counts say about one source. `astrohbm.detection` makes these.

    Attributes
    ----------
    p_value, sigma : float
        The chance of at least these counts with no source, and its one-sided normal equivalent.
    bayes_factor : float
        B01, the odds factor for no source against a source: small values favour a source.
    bound_any, bound_non_increasing : float
        The least B01 that any prior on the signal gives, and any non-increasing prior.
    bound_from_p : float
        −e p ln p, or 1 above p = 1/e: a rule of thumb for the same bound.
    log : dict
        The natural logarithms of these, which do not underflow.
    mean, sd, median : float
        Of the posterior of the signal, given that there is a source.
    """

    def __init__(self, data: OnOff, prior: Any) -> None:
        self.data, self.prior = data, prior
        flat = Integral(data.log_likelihood)
        # Shaped like the nodes, so that a measured background compiles once.
        log_none = float(data.log_likelihood(np.zeros_like(flat.nodes))[0, 0])
        if isinstance(prior, dist.Distribution):
            self._posterior = _under(prior, data)
            log_source = self._posterior.log_total
        elif not isinstance(prior, str):
            raise TypeError(
                f'prior is "flat", "reference" or a NumPyro distribution; got {prior!r}.'
            )
        elif prior in POWERS:
            weighted = functools.partial(data.log_likelihood, power=POWERS[prior])
            self._posterior = Integral(weighted) if POWERS[prior] else flat
            b = max(data.expected_background, 1e-20)
            log_source = Integral(
                lambda s: data.log_likelihood(s) + np.log(b) - 2 * np.log(s + b)
            ).log_total
        else:
            raise ValueError(unknown("prior", prior, POWERS))
        log_p = data.log_p_value()
        self.log = {
            "p_value": log_p,
            "bayes_factor": log_none - log_source,
            "bound_any": min(log_none - float(flat.log_values.max()), 0.0),
            "bound_non_increasing": min(log_none - flat.log_best_average(), 0.0),
            "bound_from_p": min(1 + log_p + np.log(np.clip(-log_p, 1, 1e300)), 0) * (log_p < -1),
        }
        with np.errstate(over="ignore"):
            self.p_value, self.bayes_factor, *bounds = np.exp(list(self.log.values())).tolist()
        self.bound_any, self.bound_non_increasing, self.bound_from_p = bounds
        self.sigma = -float(ndtri_exp(log_p))
        signal, mass = self._posterior.nodes, self._posterior.mass
        self.mean = float(np.sum(mass * signal))
        self.sd = float(np.sqrt(np.sum(mass * (signal - self.mean) ** 2)))
        self.median = float(self.quantile(0.5))

    def quantile(self, q: Any) -> Any:
        """Return posterior quantiles of the signal; `quantile(0.95)` is a 95% upper limit."""
        if not np.all((np.asarray(q) > 0) & (np.asarray(q) < 1)):
            raise ValueError(f"Quantiles must be between 0 and 1; got {q!r}.")
        return np.interp(q, self._posterior.cdf, self._posterior.edges)

    def interval(self, prob: float = ONE_SIGMA) -> tuple[float, float]:
        """Return the signal's equal-tailed interval."""
        low, high = self.quantile(interval(prob)).tolist()
        return low, high

    def prob_real(self, prior_prob: float = 0.5) -> float:
        """Return the probability of a source, given its probability before these counts."""
        if not 0 < prior_prob < 1:
            raise ValueError(f"prior_prob must be between 0 and 1; got {prior_prob!r}.")
        return float(expit(logit(prior_prob) - self.log["bayes_factor"]))

    def plot(self, ax: "Axes | None" = None, *, prob: float = ONE_SIGMA) -> "Figure":
        """Draw the signal's posterior and its interval."""
        import matplotlib.pyplot as plt

        low, high = self.interval(prob)
        if ax is None:
            ax = plt.subplots(figsize=(6, 4.5), layout="constrained")[1]
        start, end = self.quantile([1e-4, 1 - 1e-3])
        edges = np.linspace(start if start > 0.2 * end else 0, end, 201)
        # Averaging over narrow bins keeps a pole at zero finite.
        cdf = np.interp(edges, self._posterior.edges, self._posterior.cdf)
        signal, density = (edges[1:] + edges[:-1]) / 2, np.diff(cdf) / np.diff(edges)
        ax.plot(signal, density, label="posterior, given a source")
        inside = (signal >= low) & (signal <= high)
        ax.fill_between(
            signal, density, where=inside, alpha=0.3, lw=0, label=f"{prob:.0%} interval"
        )
        ax.set(xlabel="signal [expected counts]", ylabel="probability density")
        ax.set(xlim=edges[[0, -1]], ylim=(0, 1.35 * density.max()))
        ax.legend(frameon=False, title=f"p = {self._show('p_value')}, B01 = {self._show()}")
        return shown_once(ax.get_figure(root=True))

    def __repr__(self) -> str:
        title, rows, reading = self._card()
        width = max(map(len, rows))
        lines = (f"{name:{width}}  {value}" for name, value in rows.items())
        return "\n".join([title, "", *lines, "", textwrap.fill(reading, 100)])

    def _repr_html_(self) -> str:
        title, rows, reading = self._card()
        cell = '<td style="text-align:left;padding:2px 8px">{}</td>'
        body = "".join(
            f"<tr>{''.join(cell.format(escape(text)) for text in row)}</tr>" for row in rows.items()
        )
        return f"<div><b>{escape(title)}</b><table>{body}</table><p>{escape(reading)}</p></div>"

    def _show(self, name: str = "bayes_factor") -> str:
        log10 = self.log[name] / np.log(10)
        if np.isfinite(log10) and abs(log10) > 300:
            return f"10^{log10:.0f}"
        return f"{getattr(self, name):.3g}"

    def _card(self) -> tuple[str, dict[str, str], str]:
        n, background, off, ratio = self.data
        title = f"{n:,.0f} count{'s' * (n != 1)} over a known background of {background:g}"
        if off is not None:
            title = f"{n:,.0f} on and {off:,.0f} off, in a region {ratio:g} times as large"
        named = isinstance(self.prior, str)
        prior = (
            self.prior if named else priors.review("signal", self.prior, {"signal": np.ones(1)})[0]
        )
        low, high = self.interval()
        median, *ends, limit = card.rounded(
            [self.median, low, high, self.quantile(0.95)], (high - low) / 2
        )
        rows = {
            f"Signal, {prior} prior": f"{median} ({ONE_SIGMA:.1%}: {' to '.join(ends)}; "
            f"95% below {limit})",
            "p-value": self._show("p_value") + f" ({self.sigma:.1f}σ)" * (0 < self.sigma < np.inf),
            f"Bayes factor B01, {'intrinsic' if named else 'same'} prior": self._show(),
            "Least B01 of any prior": self._show("bound_any"),
            "Least B01 of a non-increasing prior": self._show("bound_non_increasing"),
            "−e p ln p": self._show("bound_from_p"),
        }
        real = self.prob_real()
        chance = "over 0.999" if real > 0.999 else "under 0.001" if real < 0.001 else f"{real:.3f}"
        reading = (
            "B01 is the odds factor for no source against a source. From even odds, the "
            f"probability of a source is {chance}. This ignores any other positions searched."
        )
        return title, rows, reading


def _under(prior: dist.Distribution, data: OnOff) -> Integral:
    """Return the posterior under a user's prior."""
    support = prior.support
    low, high = getattr(support, "lower_bound", -np.inf), getattr(support, "upper_bound", np.inf)
    if prior.shape() or support.is_discrete or low < 0:
        raise ValueError("The prior must be one continuous distribution on signals of 0 or more.")

    def log_posterior(signal: np.ndarray) -> np.ndarray:
        inside = (signal > low) & (signal < high)
        log_prior = prior.log_prob(np.where(inside, signal, np.median(typical)))
        return data.log_likelihood(signal) + np.where(inside, log_prior, -np.inf)

    low, high = float(low), float(high)
    typical = np.asarray(prior.sample(jax.random.key(0), (256,)))
    # A narrow prior, and its tails, could fall between the usual panels.
    tails = np.median(typical) + np.ptp(typical) * np.linspace(-2, 2, 201)
    breaks = np.clip(np.r_[low, high, typical, tails], 0, 1e100)
    return Integral(log_posterior, breaks)
