"""Models and arguments as plain JSON, with their arrays set aside.

Objects are rebuilt only from a fixed list of classes; no name in a file is ever imported.
"""

from collections.abc import Mapping
from typing import Any, cast

import jax
import numpy as np
import numpyro.distributions as dist

from ..catalogs import Catalog
from ..tables import Columns
from . import priors

MAX_INLINE = 64  # larger arrays are stored as netCDF variables


class NotPlainError(Exception):
    """The value holds user code, or something else that cannot be stored as data."""


class Codec:
    """Converts values to and from JSON-ready trees. `arrays` holds the large arrays by key."""

    def __init__(
        self, classes: Mapping[str, type], arrays: Mapping[str, Any] | None = None
    ) -> None:
        self.classes, self.arrays = classes, dict(arrays or {})

    def encode(self, value: Any) -> Any:
        if value is None or type(value) in (bool, int, float, str):
            return value
        if isinstance(value, np.ndarray | np.generic | jax.Array) and value.dtype.kind in "biuf":
            array: Any = np.asarray(value)
            if array.size <= MAX_INLINE and np.isfinite(array).all():
                return {
                    "values": array.ravel().tolist(),
                    "shape": array.shape,
                    "dtype": array.dtype.name,
                }
            key = f"array_{len(self.arrays)}"
            self.arrays[key] = array
            return {"array": key}
        if type(value) in (list, tuple):
            return {type(value).__name__: [self.encode(item) for item in value]}
        if type(value) is dict and all(type(key) is str for key in value):
            return {"dict": {key: self.encode(item) for key, item in value.items()}}
        names = [name for name, kind in self.classes.items() if kind is type(value)]
        if not names:
            if isinstance(value, dist.Distribution):
                return self._encode_distribution(value)
            raise NotPlainError
        node = {
            "class": names[0],
            "arguments": self.encode(cast(Any, value).arguments()),
        }
        if (columns := _columns(value)) is not None:
            node["columns"] = columns.names() | {
                "levels": columns.levels,
                "notes": columns.notes,
                "dropped": self.encode(columns.dropped),
            }
        return node

    def decode(self, node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        if "values" in node:
            dtype = np.dtype(node["dtype"])
            if dtype.kind not in "biuf":
                raise ValueError(f"arrays of {dtype} are not stored")
            return np.array(node["values"], dtype).reshape(node["shape"])
        if "array" in node:
            return self.arrays[node["array"]]
        if "list" in node:
            return [self.decode(item) for item in node["list"]]
        if "tuple" in node:
            return tuple(self.decode(item) for item in node["tuple"])
        if "dict" in node:
            return {key: self.decode(item) for key, item in node["dict"].items()}
        arguments = self.decode(node["arguments"])
        if "distribution" in node:
            if node["distribution"] not in priors.FAMILIES:
                raise ValueError(f"{node['distribution']!r} is not a standard prior")
            return getattr(dist, node["distribution"])(**arguments)
        if node["class"] not in self.classes:
            raise ValueError(f"{node['class']!r} is not part of this astrohbm")
        kind = self.classes[node["class"]]
        positional = (
            (arguments.pop("family"), *arguments.pop("parameters")) if kind is priors.Prior else ()
        )
        value = kind(*positional, **arguments)
        if (columns := _columns(value)) is not None:
            self._restore(columns, node["columns"])
        return value

    def _encode_distribution(self, prior: dist.Distribution) -> Any:
        while type(prior) in (dist.ExpandedDistribution, dist.Independent):
            prior = prior.base_dist  # type: ignore[attr-defined]  # models broadcast it again
        arguments = priors.parts(prior)
        if arguments is None:
            raise NotPlainError
        return {"distribution": type(prior).__name__, "arguments": self.encode(arguments)}

    def _restore(self, columns: Columns, node: dict[str, Any]) -> None:
        columns.rename(node)
        columns.levels, columns.notes = node["levels"], node["notes"]
        columns.dropped = self.decode(node["dropped"])


def _columns(value: Any) -> Columns | None:
    catalog = getattr(value, "catalog", value)
    return catalog.columns if isinstance(catalog, Catalog) else None
