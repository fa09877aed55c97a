"""Each object's probability given all the others: by importance sampling, or else by refits."""

import itertools
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from ..catalogs import Marginal
from ..inference import Call, Monitor, Program, Run, sample
from ..inference.mixture import log_sum
from ..inference.program import trace_at
from . import capacity
from .pieces import divisible, log_densities, sweep_of
from .predictive import object_latents
from .sites import Sweep, catalogs_by_site, data_sites, factors, observed_values
from .terms import HeldOut, Terms, log_density

if TYPE_CHECKING:
    from .result import Fit

MAX_DRAWS, MIN_DRAWS = 1000, 200
MAX_WORK = 2e7  # draws × objects, beyond which fewer draws are used
PILOT = 24  # draws that show whose weights are uneven
ALWAYS_SMOOTHED = 300
KEPT_NUMBERS = 2**23
UNEVEN = 0.1  # a variance of log weights under which their tail cannot matter
AUTOMATIC_FOLDS = 5
REFIT_ESS = 400


class Loo:
    """Leave-one-out results for all objects, with the sites laid end to end.

    Attributes
    ----------
    parts : dict of slice
        Where each site's objects lie. Totals beside a catalog, such as its number of detections,
        are not objects.
    elpd, fitted : array
        Each object's log predictive probability, without and with itself in the fit.
    pareto_k : array
        NaN where the weights are so even that they were not smoothed.
    influential, refitted : boolean array
        Whose importance sampling failed, and who was left out of a refit.
    log_prior, dependent, log_likelihood
        At `index` among the fit's draws: each prior, whether it depends on other parameters, and
        the whole likelihood.
    objects : Objects or None
        Set for a large catalog that can be taken in pieces.
    factors : list of str
        The `factor` sites that vary, and belong to no object.
    """

    def __init__(self, fit: "Fit", rng: np.random.Generator) -> None:
        if fit.is_point:
            raise ValueError("This needs draws, and a MAP fit is one point. Leave method out.")
        fit.require_whole("Cross-validation")
        self.fit, self.program, self.rng = fit, fit.program, rng
        self.observed = observed_values(self.program)
        self.catalogs = catalogs_by_site(self.program, self.observed)
        self.doubts: list[str] = []
        size = max(1, sum(map(len, map(np.atleast_1d, self.observed.values()))))
        remedy = "Fit and check a random part of the catalog."
        capacity.require_memory(
            capacity.CHECK_BYTES * size, f"Cross-validating {size:,} objects", remedy
        )
        self.index = fit.run.spaced(int(np.clip(MAX_WORK / size, MIN_DRAWS, MAX_DRAWS)))
        alone = len([n for n in self.observed if self.program.sites[n].size > 16]) == 1
        self.objects = divisible(self.program, fit.run) if alone else None
        self._sweep = self._likelihoods({})

    def importance_sample(self) -> None:
        """Stream once over the draws, keeping only the objects whose weights need smoothing."""
        count = len(self.index)
        draws, used = latents(self.fit, self.fit.run, self.index), PILOT if self.objects else count
        batches = self._sweep(draws, used, self.rng)
        pilot = list(itertools.islice(batches, -(-PILOT // self._sweep.batch)))
        self._lay_out(pilot[0])
        first = np.concatenate([self.joined(batch["log_prob"]) for batch in pilot])
        centre, rough = first.mean(axis=0), first.var(axis=0) * self.weight**2
        wanted = max(ALWAYS_SMOOTHED, np.count_nonzero(rough > UNEVEN / 4))
        chosen = np.argsort(-rough)[: min(wanted, KEPT_NUMBERS // count)]
        chosen = chosen[rough[chosen] > 1e-20]

        sums, kept, whole = np.zeros((3, len(centre))), [], []
        for batch in itertools.chain(pilot, batches):
            log_prob = self.joined(batch["log_prob"])
            ratio = np.exp(offset := np.clip(log_prob - centre, -300, 300))
            weights = np.exp(np.clip(-self.weight * offset, -300, 300))
            sums += ratio.sum(axis=0), weights.sum(axis=0), np.einsum("ij,ij->j", ratio, weights)
            kept.append(log_prob[:, chosen])
            whole.append(batch["whole"])
        if self.objects:  # the pilot was enough for all but the chosen
            few = self.objects.take(np.resize(chosen, max(len(chosen), 2)))
            batch = self._likelihoods({}, few.program).stacked(draws, count, self.rng)
            kept, whole = [self.joined(batch["log_prob"])[:, : len(chosen)]], [batch["whole"]]
        self.fitted = centre + np.log(sums[0] / used)
        self.elpd = centre + np.log(sums[2] / sums[1])
        self.pareto_k = np.where(rough > 10 * UNEVEN, np.inf, np.nan)
        self._smooth(chosen, np.concatenate(kept).T, rough)
        self.refitted = np.zeros(len(centre), bool)
        self.log_likelihood, extras, self.log_prior, shapes = jax.tree.map(
            lambda *parts: np.concatenate(parts), *whole
        )
        if self.objects:
            program = self.fit.stand_in or self.program
            joint = log_densities(program, self.fit.run, self.index)
            self.log_likelihood = joint - sum(self.log_prior.values())
        self.factors = [name for name, extra in extras.items() if np.ptp(extra) > 1e-6]
        self.dependent = {name: np.ptp(shape) > 0 for name, shape in shapes.items()}

    def refits(self, folds: Any, seed: int) -> Iterator[tuple[np.ndarray, Any, Run]]:
        """Replace importance sampling by refits, and yield what each has done.

        That is who was left out; any correlated ones among them, as `Terms` lists them; and draws.
        """
        labels = self._labels(folds, seed)
        for label in range(labels.max(initial=-1) + 1):
            out, held = labels == label, {}
            masks = {name: out[part] for name, part in self.parts.items()}
            for name, part in self.parts.items():
                most = int(np.bincount(labels[part] + 1)[1:].max(initial=0))
                if self.correlated[name] and most > 1:  # padded, so that folds share their code
                    rows = np.flatnonzero(masks[name])
                    held[name] = np.pad(rows, (0, most - len(rows)), constant_values=-1)
            try:
                run = self._refit(masks | held, brief=folds is None)
            except ValueError as error:
                if folds is not None:
                    raise
                self.doubts.append(f"A refit without some objects failed: {error}")
                return
            index = run.spaced(len(self.index))
            sweep = self._likelihoods(held) if held else self._sweep
            batches = sweep(latents(self.fit, run, index), len(index), self.rng)
            totals = [log_sum(self.joined(batch["log_prob"])[:, out]) for batch in batches]
            self.elpd[out] = np.logaddexp.reduce(totals) - np.log(len(index))
            self.refitted |= out
            yield out, held, run
            if run.problems and not self.doubts:
                self.doubts.append(f"A refit without some objects is rough. {run.problems[0]}")

    def joined(self, by_site: Mapping[str, np.ndarray]) -> np.ndarray:
        parts = [by_site[name] for name in self.parts] or [np.zeros((1, 0))]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)

    def rows(self, name: str) -> np.ndarray:
        """Return the position in the user's input of each object of a site."""
        catalog, count = self.catalogs.get(name), self.sizes[name]
        rows = getattr(getattr(catalog, "columns", None), "rows", ())
        return np.asarray(rows) if len(rows) == count else np.arange(count)

    def totals(self) -> tuple[float, float, float]:
        """Return the summed `elpd`, its standard error, and the effective number of parameters."""
        elpd = self.elpd[self.weight > 0]
        error = np.sqrt(len(elpd) * elpd.var(ddof=1)) if len(elpd) > 1 else 0.0
        return float(elpd.sum()), float(error), float((self.fitted - self.elpd).sum())

    def _likelihoods(self, held: Mapping[str, np.ndarray], few: Program | None = None) -> Sweep:
        program = few or self.program
        summed = few is not None or self.objects is None

        def extract(call: Call, values: Any, _: Any, held: Any) -> dict[str, Any]:
            trace = trace_at(call, values)
            terms = {n: Terms(trace[n], held.get(n)) for n in data_sites(program)}
            priors = {name: trace[name] for name in program.names("latent")}
            return {
                "log_prob": {name: term.log_prob() for name, term in terms.items()},
                "weight": {name: term.weight() for name, term in terms.items()},
                "correlated": {name: term.correlated for name, term in terms.items()},
                "whole": (
                    log_density(trace, program.names("observed") * summed),
                    {name: log_density(trace, [name]) for name in factors(program)},
                    {name: log_density(trace, [name]) for name in priors},
                    {name: _digest(site["fn"]) for name, site in priors.items()},
                ),
            }

        like = latents(self.fit, self.fit.run, self.index[:1])
        return sweep_of(
            program if summed else self.objects, ("pointwise", summed), extract, like, held
        )

    def _lay_out(self, batch: dict[str, Any]) -> None:
        self.sizes = {name: batch["log_prob"][name].shape[1] for name in self.observed}
        sites, correlated = self.program.sites, batch["correlated"]
        blocks = [name for name in self.sizes if issubclass(sites[name].family or object, Marginal)]
        names = [
            name
            for name, size in self.sizes.items()
            if size > 1
            and (not blocks or name in blocks or sites[name].plates or correlated[name][0])
        ] or list(self.sizes)
        edges = np.cumsum([0, *(self.sizes[name] for name in names)])
        self.parts = dict(zip(names, map(slice, edges, edges[1:]), strict=False))
        self.correlated = {name: bool(correlated[name][0]) for name in names}
        self.weight = self.joined(batch["weight"])[0]

    def _smooth(self, chosen: np.ndarray, log_probs: np.ndarray, rough: np.ndarray) -> None:
        from arviz_stats.base import array_stats

        count = log_probs.shape[1]
        for i, log_prob in zip(chosen, log_probs, strict=True):
            scaled = self.weight[i] * log_prob
            if not 1e-12 < np.ptp(scaled) < np.inf:  # ArviZ would warn, and fit nothing
                continue
            with np.errstate(all="ignore"):
                log_weights, k = array_stats.psislw(scaled)
            if not np.isnan(k):  # as it is for a tail of equal weights
                self.pareto_k[i] = k
                self.elpd[i] = log_sum(log_weights + log_prob) - log_sum(log_weights)
                self.fitted[i], rough[i] = log_sum(log_prob) - np.log(count), scaled.var()
        self.max_k = min(0.7, 1 - 1 / np.log10(max(count, 10)))
        self.influential = (self.pareto_k > self.max_k) & (rough > UNEVEN)

    def _labels(self, folds: Any, seed: int) -> np.ndarray:
        """Return each object's fold, or -1 for one that stays in every refit."""
        labels, present = np.full(len(self.weight), -1), np.flatnonzero(self.weight)
        if folds is None and len(present) > 1 and object_latents(self.program):
            # Each object pins its own true value, which biases its weights even at a low Pareto k.
            folds = min(AUTOMATIC_FOLDS, len(present))
            self.influential[:] = False
        if folds is None:
            worst = np.flatnonzero(self.influential)
            worst = worst[np.argsort(-self.pareto_k[worst], kind="stable")]
            most = AUTOMATIC_FOLDS if any(self.correlated.values()) else None
            labels[worst[:most]] = np.arange(len(worst[:most])) % AUTOMATIC_FOLDS
        elif np.ndim(folds) == 0:
            if not isinstance(folds, int | np.integer) or not (
                folds == 0 or 2 <= folds <= len(present)
            ):
                raise ValueError(
                    f"folds must be 0, a whole number from 2 to the {len(present):,} objects, or "
                    f"a label for each; got {folds!r}."
                )
            if folds:
                shuffled = np.random.default_rng(seed).permutation(present)
                labels[shuffled] = np.arange(len(present)) % folds
        else:
            labels = self._given_labels(np.asarray(folds))
        return labels if self.program.names("latent") else np.full_like(labels, -1)

    def _given_labels(self, given: np.ndarray) -> np.ndarray:
        if given.shape != self.weight.shape:
            # One label per row of the input: before rows were dropped, or for several sites.
            rows = [self.rows(name) for name in self.parts]
            dropped = len(self.fit.dropped_rows)
            if not rows or any(given.shape != (len(r) + dropped,) for r in rows):
                raise ValueError(
                    f"folds has shape {given.shape}; it needs a label for each of the "
                    f"{len(self.weight):,} objects."
                )
            given = given[np.concatenate(rows)]
        names, labels = np.unique(given, return_inverse=True)
        if len(names) < 2:
            raise ValueError("folds needs at least two different labels.")
        return labels

    def _refit(self, masks: Mapping[str, np.ndarray], brief: bool) -> Run:
        program, fit = self.program, self.fit
        held = program.rebound((HeldOut(program.function, masks), program.args, program.kwargs))
        with Monitor(30 + 2 * fit.seconds if brief else 900, progress=None) as monitor:
            return sample(held, seed=int(self.rng.integers(2**32)), ess=REFIT_ESS, monitor=monitor)


def latents(fit: "Fit", run: Run, index: np.ndarray) -> dict[str, np.ndarray]:
    """Return the sampled sites of `run`, a fit of this model, at `index`."""
    return {name: run.pooled(name)[index] for name in fit.program.names("latent")}


def _digest(prior: Any) -> Any:
    """Return a number that changes when the prior's own parameters do."""
    return sum(
        (jnp.nan_to_num(1.0 * leaf, posinf=0, neginf=0).sum() for leaf in jax.tree.leaves(prior)),
        0.0,
    )
