"""One netCDF file per fit: an ArviZ DataTree, with a JSON record of the rest."""

import functools
import json
import os
import zlib
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .._version import __version__
from ..inference import Program, Run, diagnose
from ..tables.replacing import replacing
from . import integration
from .codec import Codec, NotPlainError
from .export import stored_name
from .pieces import log_densities
from .priors import Prior

if TYPE_CHECKING:
    from .result import Fit

FORMAT_VERSION = 3
LIBRARIES = ("jax", "numpyro", "numpy", "scipy", "arviz-base")
CHECKED_DRAWS = 8
MAX_SHIFT = 1.0  # of every stored log density alike
LARGEST = 1e300  # stands for infinity, which JSON lacks
# New names of classes, and of each one's arguments.
_MAGS = {f"magnitude{end}": f"mag{end}" for end in ("", "_err", "_limit")}
RENAMED_IN_3 = {"classes": {"LightCurves": "Salt2Fits"}, "Distances": _MAGS, "Parallaxes": _MAGS}
# Everything that a file may rebuild. The zoo adds the public classes when it is imported.
CLASSES: dict[str, type] = {"Prior": Prior}


def save(fit: "Fit", path: str | os.PathLike[str]) -> None:
    import xarray as xr

    record, arrays = fit.stored
    record = record | {
        "seed": fit.seed,
        "ess": float(fit.ess),
        "seconds": fit.seconds,
        "level": fit.level,
        "method": fit.run.method,
        "pareto_k": None if fit.pareto_k is None else min(fit.pareto_k, LARGEST),
        "problems": fit.run.problems,
        "partial": fit.run.partial,
        "sites": list(fit.run.values),
        "account": fit.account._asdict(),
    }
    tree = fit.idata.copy()
    tree.attrs = {**tree.attrs, "astrohbm_format": FORMAT_VERSION, "astrohbm": json.dumps(record)}
    tree.attrs["astrohbm_crc32"] = zlib.crc32(tree.attrs["astrohbm"].encode())
    if arrays:
        named = {key: ([f"{key}_{i}" for i in range(a.ndim)], a) for key, a in arrays.items()}
        tree["astrohbm_arrays"] = xr.Dataset(named)
    for node in tree.subtree:  # HDF5 then refuses damaged values
        for array in node.data_vars.values():
            array.encoding = {"fletcher32": True} if array.ndim and array.size else {}
    with replacing(path) as partial:
        tree.to_netcdf(partial, engine="h5netcdf")


def describe(program: Program, run: Run) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the record of what was fitted, as far as it is plain data, and its large arrays."""
    codec = Codec(CLASSES)
    record = {
        "versions": {"astrohbm": __version__}
        | {name: metadata.version(name) for name in LIBRARIES},
        "log_densities": _log_densities(program, run).tolist(),
    }
    if run.partial:  # rebuilt on these rows alone, it would be another model
        return record | {"model": None, "arguments": None}, {}
    for key, value in ("model", program.function), ("arguments", (program.args, program.kwargs)):
        before = dict(codec.arrays)
        try:
            record[key] = codec.encode(value)
        except NotPlainError:
            record[key], codec.arrays = None, before
    return record, codec.arrays


def read(path: str | os.PathLike[str]) -> tuple[Any, dict[str, Any], dict[str, np.ndarray], Run]:
    """Return a file's DataTree, record, large arrays and draws."""
    import xarray as xr

    with Path(path).expanduser().open("rb") as stream:
        try:
            with xr.open_datatree(stream, engine="h5netcdf") as opened:
                tree: Any = opened.load()
        except (OSError, ValueError, KeyError, RuntimeError) as error:
            raise ValueError(f"{path} is damaged, or is not a netCDF file: {error}") from None
    if "astrohbm_format" not in tree.attrs:
        raise ValueError(f"{path} was not saved by astrohbm; try arviz.from_netcdf.")
    if tree.attrs["astrohbm_format"] > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format {tree.attrs['astrohbm_format']}, and this astrohbm reads up to "
            f"{FORMAT_VERSION}. Upgrade astrohbm."
        )
    if tree.attrs.get("astrohbm_crc32") not in (None, zlib.crc32(tree.attrs["astrohbm"].encode())):
        raise ValueError(f"{path} is damaged: its record does not match its checksum.")
    migrate = functools.partial(_migrated, int(tree.attrs["astrohbm_format"]))
    record = json.loads(tree.attrs.pop("astrohbm"), object_hook=migrate)
    arrays = {}
    if "astrohbm_arrays" in tree.children:
        arrays = {key: array.values for key, array in tree["astrohbm_arrays"].data_vars.items()}
        del tree["astrohbm_arrays"]
    values = {name: tree["posterior"][stored_name(name)].values for name in record["sites"]}
    stats = {name: array.values for name, array in tree["sample_stats"].data_vars.items()}
    run = Run(values, stats, diagnose(values), record["method"], record["problems"])
    run.partial = record.get("partial", False)
    if (k := record.get("pareto_k")) is not None:
        run.pareto_k = k if k < LARGEST else np.inf
    return tree, record, arrays, run


def verify(program: Program, run: Run, stored: list[float]) -> None:
    """Raise unless `program` gives the log densities that were stored with the draws."""
    for name in program.names("latent"):
        if name not in run.values or run.values[name].shape[2:] != program.sites[name].shape:
            raise ValueError(
                f"This is not the model that was fitted: the file has no such {name!r}."
            )
    change = _log_densities(program, run) - stored
    gap, slack = np.abs(change).max(), 1e-6
    if integration.approximate_sites(program):
        # A fit bounds only how its quadrature's error varies, so a better rule may shift them all.
        slack = integration.TOLERANCE + min(abs(change.max() + change.min()) / 2, MAX_SHIFT)
    if not gap <= slack + 1e-11 * np.abs(stored).max():
        raise ValueError(
            f"This is not the model that was fitted: its log density differs by {gap:.3g}. "
            "Its code, priors or data have changed."
        )


def _migrated(version: int, node: dict[str, Any]) -> dict[str, Any]:
    """Bring a JSON object, at any depth in a record of this `version`, up to date."""
    if node.keys() != {"class", "arguments", "columns"}:
        return node
    if version < 2 and node["class"] == "OrthogonalRegression":
        node["arguments"]["dict"]["along"] = "uniform"  # the only choice there was
    if version < 3 and node["class"] in ("Cluster", "ClusterStars"):
        node["arguments"]["dict"]["field"] = "fewest"  # it was not stored, and is fitted as it was
    if version < 3:
        node["class"] = RENAMED_IN_3["classes"].get(node["class"], node["class"])
        names = RENAMED_IN_3.get(node["class"], {})
        for part, key in ("arguments", "dict"), ("columns", "labels"), ("columns", "units"):
            node[part][key] = {names.get(old, old): item for old, item in node[part][key].items()}
    return node


def _log_densities(program: Program, run: Run) -> np.ndarray:
    """Return the joint density in the user's parameters, which no change of sampler affects."""
    index = np.linspace(0, run.count - 1, CHECKED_DRAWS).astype(int)
    return log_densities(program, run, index)
