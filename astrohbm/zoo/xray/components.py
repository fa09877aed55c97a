"""The components of an X-ray spectrum, by name or as the user's functions, with their priors."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from ...catalogs.xray.energy_bins import EnergyBins
from ...tables import unknown
from ...workflow import Prior
from ...workflow.model import Parameter

# Each named continuum's amplitude, and the parameter of its shape.
CONTINUA = {"power_law": ("norm", "photon_index"), "blackbody": ("blackbody_norm", "kT")}
SHAPES = {
    "photon_index": Parameter(Prior("Normal", 2, 2, absolute=True)),
    "kT": Parameter(Prior("LogNormal", np.log(0.5), 1.5, absolute=True), low=0),
}
COLUMN = Parameter(Prior("LogNormal", np.log(0.1), 3, absolute=True), low=0)
LINE_ENERGY_SD = 0.02  # as a share of the energy
MAX_LINES = 20
RESERVED = "flux", "counts", "channel", "background", "background_scatter"


class Components(NamedTuple):
    """What a spectrum is made of. It holds no numbers, and selects the compiled code."""

    continua: tuple[Any, ...]
    has_lines: bool
    absorption: Any

    @classmethod
    def of(cls, continuum: Any, lines: np.ndarray | None, absorption: Any) -> "Components":
        single = isinstance(continuum, str) or callable(continuum)
        continua = (continuum,) if single else tuple(continuum or ())
        for part in continua:
            if not callable(part) and part not in CONTINUA:
                raise ValueError(unknown("continuum", part, CONTINUA) + " Or give a function.")
        if len(set(continua)) < len(continua):
            raise ValueError("A continuum may appear once. Write a function for a second one.")
        if not (absorption in ("wabs", None) or callable(absorption)):
            raise ValueError(f"absorption must be 'wabs', None or a function; got {absorption!r}.")
        if lines is not None and not (
            lines.ndim < 2 and 0 < lines.size <= MAX_LINES and np.all((lines > 0) & (lines < 1e9))
        ):
            raise ValueError(f"lines must be 1 to {MAX_LINES} positive rest-frame energies in keV.")
        if not continua and lines is None:
            raise ValueError("The spectrum needs a continuum or lines.")
        return cls(continua, lines is not None, absorption)

    @property
    def functions(self) -> list[Callable[..., Any]]:
        return [part for part in (*self.continua, self.absorption) if callable(part)]

    @property
    def amplitudes(self) -> list[str]:
        """The parameters to which the named components are proportional."""
        named = [CONTINUA[part][0] for part in self.continua if not callable(part)]
        return named + ["line_flux"] * self.has_lines

    def parameters(self, lines: np.ndarray | None, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return all but the `amplitudes`. A function's arguments are shared by name."""
        names = [CONTINUA[part][1] for part in self.continua if not callable(part)]
        found = {name: SHAPES[name] for name in names}
        if lines is not None:
            near = Prior("Normal", lines, LINE_ENERGY_SD * lines, absolute=True, nuisance=True)
            found["line_energy"] = Parameter(near, lines.shape)
            found["line_width"] = Parameter(0.0, lines.shape, low=0)  # type: ignore[arg-type]
        if self.absorption == "wabs":
            found["nH"] = COLUMN
        for function in self.functions:
            for name, default in _arguments(function).items():
                if name in (*self.amplitudes, *RESERVED):
                    raise ValueError(f"The model has its own {name!r}. Rename your function's.")
                own = Parameter(default, _shape(given.get(name, default)))
                found.setdefault(name, COLUMN if name == "nH" and default is None else own)
        return found

    def unit_emission(self, values: Mapping[str, Any], bins: EnergyBins) -> dict[str, Array]:
        """Return each named component at an amplitude of 1. Several lines are the first axis."""
        z, found = values.get("redshift", 0.0), {}
        if "power_law" in self.continua:
            found["norm"] = bins.power_law(values["photon_index"])
        if "blackbody" in self.continua:
            found["blackbody_norm"] = bins.blackbody(values["kT"], z)
        if self.has_lines:
            energy, width = (values[name][..., None] for name in ("line_energy", "line_width"))
            found["line_flux"] = bins.line(energy, width, z)
        return found

    def emission(self, values: Mapping[str, Any], bins: EnergyBins) -> Array:
        """Return the photons per cm² per s in each bin, as they would be with no absorption."""
        total = jnp.zeros(bins.low.shape)
        for name, unit in self.unit_emission(values, bins).items():
            total += jnp.dot(values[name], unit)
        for function in filter(callable, self.continua):
            total += _call(function, values, bins) * (bins.high - bins.low)
        return total

    def transmission(self, values: Mapping[str, Any], bins: EnergyBins) -> Any:
        """Return the share that passes the source's own absorber and the Galaxy."""
        share: Any = 1.0
        if "galactic_nH" in values:
            share = bins.transmission(values["galactic_nH"])
        if self.absorption == "wabs":
            return share * bins.transmission(values["nH"], values.get("redshift", 0.0))
        return share * _call(self.absorption, values, bins) if self.absorption else share


def _arguments(function: Callable[..., Any]) -> dict[str, Any]:
    """Return a function's parameters after the energy, each with its default value or None."""
    _, *rest = inspect.signature(function).parameters.values()
    if any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in rest):
        raise TypeError("A spectral function must name each of its parameters.")
    return {p.name: None if p.default is p.empty else p.default for p in rest}


def _shape(prior: Any) -> tuple[int, ...]:
    return prior.shape() if hasattr(prior, "log_prob") else np.shape(prior)


def _call(function: Callable[..., Any], values: Mapping[str, Any], bins: EnergyBins) -> Array:
    energy = bins.centre * (1 + values.get("redshift", 0.0))
    return function(energy, **{name: values[name] for name in _arguments(function)})
