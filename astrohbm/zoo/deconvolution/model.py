"""The model: a Gaussian mixture behind noisy vectors, sampled from the best peak of a search."""

import numbers
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import jax.numpy as jnp
import numpy as np
import numpyro

from ...catalogs import NoisyVectors
from ...catalogs.vectors.projected import Mixture
from ...inference import Program
from ...inference.relabelling import MAX_COMPONENTS
from ...workflow import Fit, Model, Prior
from ...workflow.members import members
from ...workflow.result import ONE_SIGMA
from .ascent import Ascent, resampled
from .density import DeconvolvedDensity
from .peaks import MixturePeaks, stacked
from .plot import plot
from .priors import broadcast, defaults, guesses
from .search import Search, measure_frame, process_prior

if TYPE_CHECKING:
    from astropy.table import Table
    from matplotlib.axes import Axes

DOUBTFUL = 0.8  # a probability of the chosen number of components that draws a warning


class Deconvolution(Model):
    """True vectors follow a Gaussian mixture, and x = `projection` @ true + Normal(0, `cov`).

    The parameters are `weights` (K,), `means` (K, D), `sds` (K, D) and `covariances` (K, D, D).
    Components are in the order of the best fit's means along the first dimension.

    Parameters
    ----------
    x, cov, x_err, projection, names, data, missing
        As for `catalogs.NoisyVectors`.
    components : int, optional
        By default, the likeliest number under a Dirichlet process.
    concentration : float, optional
        Of that process; 1 by default. Each component multiplies the prior odds by it.
    max_components : int, optional
        Where that process is truncated; 10 by default.
    priors : dict, optional
        For `weights`, `means`, and `sds` or `covariances`. If they differ between components,
        they set the order.

    Attributes
    ----------
    components : int
    component_probabilities : dict
        The probability of each number of components that was tried, if none was given.
    """

    references = ("Bovy, Hogg & Roweis 2011",)
    static = (*Model.static, "exchangeable")
    chosen = ("components", "concentration", "max_components")

    def __init__(
        self,
        x: Any,
        *,
        cov: Any = None,
        components: Any = None,
        x_err: Any = None,
        projection: Any = None,
        names: Sequence[str] | None = None,
        concentration: float | None = None,
        max_components: int | None = None,
        data: Any = None,
        missing: str | None = None,
        priors: Mapping[str, Any] | None = None,
        **unsupported: Any,
    ) -> None:
        self.refuse(unsupported)
        self.catalog = catalog = NoisyVectors(
            x, cov=cov, x_err=x_err, projection=projection, names=names, data=data, missing=missing
        )
        if components is not None and (concentration, max_components) != (None, None):
            raise ValueError(
                "concentration and max_components choose the number of components; "
                "leave out either them or components."
            )
        if len(catalog) <= catalog.dimensions:
            raise ValueError(
                f"{len(catalog)} objects cannot show a spread in {catalog.dimensions} dimensions. "
                "Objects go on the first axis of x."
            )
        self.frame = measure_frame(catalog)
        if isinstance(components, MixturePeaks):
            self.peaks = components
        elif components is None:
            self.peaks = self._choose(concentration, max_components)
        else:
            self.peaks = self._search(_count("components", components, len(catalog)))
        parameters = defaults(self.frame, self.components, priors)
        self.set_priors(parameters, broadcast(priors, parameters))
        self._anchor()
        if components is None and not self.exchangeable:
            raise ValueError("Priors that differ between components need components= as well.")

    def __call__(self) -> None:
        # Most starts in the priors would miss the best peak, and the rest find copies of it.
        hint = {"at_peak": self.exchangeable}
        values = numpyro.handlers.infer_config(self.sample, lambda _: hint)()
        if "covariances" in values:
            covariances = values["covariances"]
            numpyro.deterministic("sds", jnp.sqrt(jnp.diagonal(covariances, axis1=1, axis2=2)))
        else:
            root = values["sds"][..., None] * values.get("_corr_factor", 1.0)
            products = (root[:, :, None] * root[:, None]).sum(axis=-1)
            covariances = numpyro.deterministic("covariances", products)
        marginal = self.catalog.marginal(values["weights"], values["means"], covariances)
        self.observe("measured", marginal)

    @property
    def components(self) -> int:
        return self.peaks.weights.shape[1]

    @property
    def component_probabilities(self) -> dict[int, float]:
        return dict(enumerate(self.peaks.numbers.tolist(), 1))

    @property
    def notes(self) -> tuple[str, ...]:  # type: ignore[override]
        units = map(self.catalog.member_unit, self.catalog.names)
        axes = [f"{n} [{u}]" if u else n for n, u in zip(self.catalog.names, units, strict=True)]
        notes = [f"The first index is the component; the others run over {', '.join(axes)}."]
        if chances := self.component_probabilities:
            listed = ", ".join(f"{k} ({p:.1%})" for k, p in chances.items() if p >= 0.001)
            notes.append(f"Under a Dirichlet process the number of components is {listed}.")
        return tuple(notes)

    def best_fit(self) -> DeconvolvedDensity:
        """Return the mixture of greatest likelihood, with its `log_likelihood`, without sampling.

        This is what other deconvolution codes give. It ignores the priors.
        """
        catalog, rows = self.catalog, self.frame.standard_rows(self.catalog)
        climbed = [Ascent(rows, peak, prior=False).climb(1e-6) for peak in self.peaks.mixtures()]
        best = self.frame.restore(max(climbed, key=lambda peak: peak.height).mixture)
        order = np.argsort(best.mean[:, 0])
        density = self._density(best.weight[order], best.mean[order], best.cov[order])
        density.log_likelihood = float(best.log_likelihood - catalog.log_stretch(np))
        return density

    def density(self, fit: Fit, draws: int = 200) -> DeconvolvedDensity:
        """Return the density of true values, over that many of the posterior's draws.

        If the number of components was chosen under the default priors, each likely number gives
        its share of the draws.
        """
        if not isinstance(draws, numbers.Integral) or draws < 1:
            raise ValueError(f"draws must be a positive whole number; got {draws!r}.")
        draws, rivals = min(draws, fit.run.count), self._rivals()
        lost = int(draws * (1 - self.peaks.numbers.max())) if rivals else 0
        index = fit.run.spaced(draws - lost)
        if rivals:  # they follow the process's prior on the weights, and the fit a flat one
            index = fit.run.spaced(fit.run.count)
            prior = process_prior(fit["weights"][index], len(self.catalog), self.catalog.dimensions)
            index = index[resampled(prior, draws - lost)]
        chosen = fit.run.subset(index)
        own = map(Mixture, chosen["weights"], chosen["means"], chosen["covariances"])
        others = [rivals[int((i + 0.5) / lost * len(rivals))] for i in range(lost)]
        return self._density(*stacked([*own, *others]))

    def predict(self, fit: Fit, x: Any = None, *, prob: float = ONE_SIGMA, **given: Any) -> "Table":
        """Return the true values and components of new objects, as `members` does.

        The other arguments are those of `catalogs.NoisyVectors`. With `missing="marginalise"`,
        blank entries are predicted from the rest.
        """
        old = self.catalog
        if old.projected and given.get("projection") is None:
            raise ValueError("The model was fitted through a projection; give the new objects'.")
        units = old.columns.units["x"] if old.projected == ("projection" in given) else None
        new = NoisyVectors(x, names=old.names, units=units, **given)
        return members(Program(self.replace(catalog=new)), fit.run, 0, prob)

    def relabel(self, values: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Put each draw's components in the best fit's order. `fit` does this as it samples."""
        return self.peaks.relabel(values, self.frame) if self.exchangeable else dict(values)

    def problems(self, fit: Fit) -> list[str]:
        """Chains start at the best peak, so their agreement says nothing of the others."""
        if fit.problems and not fit.approximate and self.components > 1:
            return [
                "Components that the data can barely tell apart are hard to sample. Try fewer; or "
                "take model.best_fit(), if the density matters and its uncertainty does not."
            ]
        if not self.exchangeable or not (lost := self.peaks.unvisited(fit.run, self.frame)):
            return []
        return [
            f"Other sets of {self.components} components fit about as well, and the chains did not "
            f"reach them. They hold about {lost:.0%} of the posterior. Try another number of "
            "components, or priors that say which is which."
        ]

    def doubts(self, fit: Fit) -> list[str]:
        chances, found = self.component_probabilities, []
        if chances and len(chances) == self.components > 1:
            found.append(
                f"The data ask for at least the {self.components} components that are allowed. "
                "Raise max_components."
            )
        if chances and chances[self.components] < DOUBTFUL:
            rival = max(chances.keys() - {self.components}, key=chances.__getitem__)
            averaged = ", though density() allows for that" * bool(self._rivals())
            found.append(
                f"The number of components is uncertain{averaged}. The parameters and members take "
                f"it as {self.components}; see whether your result holds with components={rival}."
            )
        counts = np.median(fit["weights"], axis=0) * len(self.catalog)
        for k in np.flatnonzero(counts < self.catalog.dimensions + 3)[:1]:
            found.append(
                f"Component {k} holds about {counts[k]:.0f} objects, too few to give it a shape: "
                "its mean and covariance follow the priors."
            )
        return found

    def with_observed(self, observed: Mapping[str, np.ndarray]) -> Self:
        new = super().with_observed(observed)
        new.peaks = new._search(self.components)
        new._anchor()
        return new

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {"components": self.peaks}

    def units(self) -> dict[str, Any]:
        unit, *others = map(self.catalog.member_unit, self.catalog.names)
        if unit is None or any(other != unit for other in others):
            return {}
        spread = getattr(unit, "function_unit", unit)
        squared = {"covariances": f"({spread})2"}  # as text, since astropy may not know the unit
        return {"means": unit, "sds": spread} | squared

    def plot(self, fit: Fit, ax: "Axes", prob: float, dimensions: Any = None) -> None:
        """Draw one or two `dimensions`, by name or number; by default the first two."""
        plot(self, fit, ax, prob, dimensions)

    def _density(self, *mixture: np.ndarray) -> DeconvolvedDensity:
        names = self.catalog.names
        units = [self.catalog.member_unit(name) for name in names]
        return DeconvolvedDensity(*mixture, names=names, units=units)

    def _rivals(self) -> list[Mixture]:
        """Return draws with other numbers of components, unless they ignore a user's prior."""
        own = {name for name, prior in self.priors.items() if not isinstance(prior, Prior)}
        if own - ({"weights"} if self.components == 1 else set()):  # a lone weight is fixed
            return []
        return [self.frame.restore(Mixture(*part)) for part in zip(*self.peaks.rivals, strict=True)]

    def _search(self, components: int) -> MixturePeaks:
        return MixturePeaks.of(Search(self.catalog, self.frame).with_components(components))

    def _choose(self, concentration: Any, most: Any) -> MixturePeaks:
        concentration = 1.0 if concentration is None else concentration
        if not (isinstance(concentration, numbers.Real) and 0 < float(concentration) < np.inf):
            raise ValueError(f"concentration must be a positive number; got {concentration!r}.")
        most = _count("max_components", 10 if most is None else most, MAX_COMPONENTS)
        search = Search(self.catalog, self.frame)
        return MixturePeaks.of(*search.with_number_chosen(float(concentration), most))

    def _anchor(self) -> None:
        best = self.frame.restore(self.peaks.mixtures()[0])
        self.catalog = self.catalog.near(best.weight, best.mean, best.cov)
        self.guesses, self.exchangeable = guesses(self.priors, best)


def _count(name: str, value: Any, rows: int) -> int:
    most = min(MAX_COMPONENTS, rows)
    if isinstance(value, bool) or not (
        isinstance(value, numbers.Integral) and 0 < int(value) <= most
    ):
        raise ValueError(f"{name} must be a whole number from 1 to {most}; got {value!r}.")
    return int(value)
