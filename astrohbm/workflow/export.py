"""Draws in the forms that ArviZ and NumPyro users expect."""

from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from numpyro import handlers

from .._version import __version__
from ..inference import Call, Program, Run

if TYPE_CHECKING:
    import xarray as xr

MAX_PREDICTED_NUMBERS = 2**28


def stored_name(name: str) -> str:
    """Return a site's name in the DataTree, where "/" separates groups and two names are taken."""
    return f"{name}_" if name in ("chain", "draw") else name.replace("/", "::")


def to_datatree(run: Run, program: Program, index_names: dict[str, list[str]]) -> "xr.DataTree":
    from arviz_base import from_dict

    # A `factor` is observed, but has no data.
    names = [name for name in program.names("observed") if program.sites[name].size]
    first = run.subset(np.zeros(1, int))
    found = program.replay("observed", lambda trace: [trace[n]["value"] for n in names], first, 1)
    observed = {name: np.atleast_1d(value[0]) for name, value in zip(names, found, strict=True)}
    dims, coords = {}, {}
    for name in [*run.values, *names]:
        site, stored = program.sites[name], stored_name(name)
        axes = [f"{stored}_dim_{axis}" for axis in range(len(site.shape))]
        for axis, plate in site.plates.items():
            full = axis >= -len(axes) and site.shape[axis] > 1
            if full and plate not in (*program.sites, "chain", "draw"):
                axes[axis] = stored_name(plate)
        if axes:
            dims[stored] = axes
        if name in index_names:
            coords[axes[0]] = index_names[name]
    groups = {"posterior": run.values, "sample_stats": run.stats, "observed_data": observed}
    tree = from_dict(
        {
            group: {stored_name(k): v for k, v in data.items()}
            for group, data in groups.items()
            if data
        },
        dims=dims,
        coords=coords,
        check_conventions=False,
    )
    for group in tree.children.values():
        group.attrs.update(inference_library="astrohbm", inference_library_version=__version__)
    # ArviZ's own diagnostics would pass an approximation, so its draws carry the label.
    if run.pareto_k is not None:
        tree["posterior"].attrs.update(approximation=run.method, pareto_k=run.pareto_k)
    return tree


def predictive(program: Program, run: Run, seed: int) -> dict[str, np.ndarray]:
    """Run `program` at each draw, and return the sites that are neither parameters nor data."""
    fitted = [name for name in program.names("latent") if name in run.values]
    wanted = [
        name
        for name in program.sites
        if name not in fitted + program.names("observed") + program.names("param")
    ]
    if not wanted:
        raise ValueError("There is nothing to predict: pass None in place of the observations.")
    for name in fitted:
        if program.sites[name].shape != run.values[name].shape[2:]:
            raise ValueError(f"Site {name!r} has another shape than in the fit, so no draws apply.")
    size = sum(program.sites[name].size for name in wanted)
    if size * run.count > MAX_PREDICTED_NUMBERS:
        raise ValueError(f"{run.count:,} draws of {size:,} values are too many; predict in parts.")

    def simulate(call: Call, draws: dict[str, Any], index: Any, key: Any) -> Any:
        def one(row: Any) -> Any:
            seeded = handlers.seed(call, jax.random.fold_in(jax.random.key(key), row[1]))
            trace = handlers.trace(handlers.substitute(seeded, row[0])).get_trace()
            return {name: trace[name]["value"] for name in wanted}

        return jax.lax.map(one, (draws, index))

    inputs = ({name: run.pooled(name) for name in fitted}, np.arange(run.count), seed)
    return jax.tree.map(np.array, program.compiled("predict", simulate, *inputs)(*inputs))
