"""The fluxes, the worst residual and the figure of a fitted X-ray spectrum."""

from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np

from ...catalogs.counts.gamma_counts import gamma_parameters
from ...catalogs.xray.energy_bins import EnergyBins
from ...inference import innermost
from ...tables.ogip import energy_band
from ...workflow import Fit
from ...workflow.members import interval

if TYPE_CHECKING:
    from astropy.table import Table
    from matplotlib.axes import Axes

    from .spectrum import XraySpectrum

UNITS = {
    "flux": "erg / (s cm2)",
    "unabsorbed_flux": "erg / (s cm2)",
    "photon_flux": "ph / (s cm2)",
    "luminosity": "erg / s",
}
PLOTTED_DRAWS, BATCH = 256, 64
FALSE_ALARM = 1e-3  # the most chance that a true model is said to miss some channels
MOST_GROUPS = 60


def fluxes(model: "XraySpectrum", fit: Fit, bands: Any, prob: float, cosmology: Any) -> "Table":
    from astropy.table import Table

    several = hasattr(bands, "__len__") and len(bands) and np.iterable(bands[0])
    bands = np.array([energy_band(band) for band in (bands if several else [bands])])
    levels, components = [0.5, *interval(prob)], model.components
    names = [name for name, _ in model.shapes]

    def extract(trace: dict[str, Any], band: Any) -> dict[str, Any]:
        values = {name: trace[name]["value"] for name in names}
        bins = EnergyBins.across(*band)
        rest = EnergyBins.across(*(band / (1 + values.get("redshift", 0.0))))
        emitted = components.emission(values, bins)
        photons = emitted * components.transmission(values, bins)
        return {
            "flux": bins.energy_flux(photons),
            "unabsorbed_flux": bins.energy_flux(emitted),
            "photon_flux": photons.sum(),
            "luminosity": rest.energy_flux(components.emission(values, rest)),
        }

    draws = fit.run.subset(np.arange(fit.run.count))
    found = [fit.program.replay("xray_fluxes", extract, draws, 512, band) for band in bands]
    samples = {name: np.array([row[name] for row in found]) for name in UNITS}
    if "redshift" in fit and fit["redshift"].min() > 0:
        if cosmology is None:
            from astropy.cosmology import Planck18

            cosmology = Planck18
        z, index = np.unique(fit["redshift"], return_inverse=True)
        distance = cosmology.luminosity_distance(z).to_value("cm")[index]
        samples["luminosity"] *= 4 * np.pi * distance**2
    else:
        del samples["luminosity"]
    table = Table(bands, names=["energy_lo", "energy_hi"], units=["keV"] * 2, meta={"prob": prob})
    for name, values in samples.items():
        columns = values.mean(axis=1), values.std(axis=1), *np.quantile(values, levels, axis=1)
        for suffix, column in zip(("mean", "sd", "median", "lo", "hi"), columns, strict=True):
            table[f"{name}_{suffix}"] = column
            table[f"{name}_{suffix}"].unit = UNITS[name]
    return table


def misfit(model: "XraySpectrum", fit: Fit) -> list[str]:
    """Name the run of channels whose counts are least likely, if chance cannot explain them."""
    from scipy.special import betainc

    catalog, order = model.catalog, np.argsort(model.catalog.energy)
    source, _, shape, noise = np.moveaxis(_expected(fit, BATCH)[..., order], 1, 0)
    counts = catalog.observed.reshape(len(catalog), -1)[order, 0]
    lengths = 2 ** np.arange(len(catalog).bit_length())
    firsts = [np.arange(0, len(catalog) - n + 1, max(n // 4, 1)) for n in lengths]
    first = np.concatenate(firsts)
    end = first + np.repeat(lengths, [len(row) for row in firsts])
    n, mean, spread = (
        np.add.reduceat(np.append(column, 0), np.column_stack([first, end]).ravel())[::2]
        for column in (counts, (source + noise).mean(axis=0), (noise**2 / shape).mean(axis=0))
    )
    # A negative binomial has the variance that the uncertain backgrounds add.
    size = np.clip(mean**2 / np.maximum(spread, 1e-300), 1e-300, 1e6 * mean)
    excess = betainc(np.maximum(n, 1), size, mean / (size + mean))
    chance = np.where(n > mean, excess, betainc(size, n + 1, size / (size + mean)))
    if not 2 * len(first) * chance.min() < FALSE_ALARM:
        return []
    worst = np.lexsort((-np.abs(n - mean) / np.sqrt(mean + spread), chance))[0]
    low, high = (catalog.columns.full(name)[order] for name in ("channel_lo", "channel_hi"))
    return [
        f"From {low[first[worst]]:.4g} to {high[end[worst] - 1]:.4g} keV there are {n[worst]:,.0f} "
        f"counts where the fit expects {mean[worst]:,.1f}, and that pulls on every parameter. "
        "Free a fixed one, add a component, or keep the band to where the response is calibrated."
    ]


def _expected(fit: Fit, count: int) -> np.ndarray:
    """Return (draw, 4, channel): the source's counts, the background's, and its law given the off
    counts, as a Gamma's shape and mean."""

    def extract(trace: dict[str, Any]) -> Any:
        block = innermost(trace["counts"]["fn"])
        shape, mean = block.noise_law(trace["counts"]["value"])
        noise = gamma_parameters(block.background)[1] if block.background else mean
        return jnp.stack(jnp.broadcast_arrays(block.source(), noise, shape, mean))

    draws = fit.run.subset(fit.run.spaced(count))
    return fit.program.replay("xray_expected", extract, draws, BATCH)


def plot(model: "XraySpectrum", fit: Fit, ax: "Axes", prob: float) -> None:
    """Draw the counts and the folded model, in groups that serve the eye alone."""
    from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter
    from scipy.special import gammaincinv

    catalog, levels = model.catalog, interval(prob)
    expected = _expected(fit, PLOTTED_DRAWS)[:, :2]
    order = np.argsort(catalog.energy)
    low, high = (catalog.columns.full(name)[order] for name in ("channel_lo", "channel_hi"))
    # Groups follow the model, since edges set by the counts would bias the points.
    total = np.cumsum(expected.sum(axis=1).mean(axis=0)[order])
    count = int(np.clip(np.sqrt(total[-1]), 3, MOST_GROUPS))
    spacing = total / total[-1] + np.log(high / high[0]) / np.log(high[-1] / high[0] + 1e-9) / 2
    starts = np.unique((spacing / 1.5001 * count).astype(int), return_index=True)[1]
    edges = np.append(np.maximum(low[starts], high[0] / 10), high[-1])
    centre = np.sqrt(edges[:-1] * edges[1:])
    size = catalog.exposure * np.add.reduceat(high - low, starts)

    def grouped(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values[..., order], starts, axis=-1)

    def band(values: np.ndarray, colour: str, label: str) -> None:
        rates = np.quantile(grouped(values) / size, [0.5, *levels], axis=0)
        middle, lower, upper = np.column_stack([rates, rates[:, -1]])
        ax.fill_between(edges, lower, upper, step="post", color=colour, alpha=0.3, lw=0)
        ax.step(edges, middle, where="post", color=colour, lw=1.2, label=label)

    counts = grouped(catalog.observed.reshape(len(catalog), -1)[:, 0])
    lower = np.where(counts > 0, gammaincinv(np.maximum(counts, 1), levels[0]), 0)
    errors = np.array([counts - lower, gammaincinv(counts + 1, levels[1]) - counts]) / size
    ax.errorbar(centre, counts / size, np.abs(errors), fmt=".", color="0.2", lw=0.8, label="counts")
    if catalog.off_ratio is not None:
        off = grouped(catalog.observed[:, 1] / catalog.off_ratio) / size
        ax.plot(centre, off, "x", color="tab:orange", ms=4, label="off counts, scaled")
    if noisy := expected[:, 1].any():
        band(expected[:, 1], "tab:orange", "background")
    band(expected.sum(axis=1), "tab:blue", "source + background" if noisy else "source")
    ax.set(xscale="log", yscale="log", xlabel="channel energy [keV]", ylabel="counts / s / keV")
    ax.set_ylim(bottom=max(ax.get_ylim()[0], 1e-3 / size.max()))
    ax.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    ax.legend(fontsize="small")
