"""Where a program's data live: on one device, or split by object over several."""

import threading
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

MIN_SHARDED = 2**16  # objects; with fewer, the devices' rendezvous costs more than they save
MIN_ACCELERATED = 2e7  # additions in one evaluation; with fewer, the host is quicker
SLOW_FLOAT64 = ("tpu",)

_collective = threading.Lock()  # two computations that wait for each other's devices never end


def has_fast_float64() -> bool:
    return jax.default_backend() not in SLOW_FLOAT64


class Placement:
    """Arrays on this host's devices, with their longest axis split between those if it is long.

    After `put`, `arrays` are padded so that they divide evenly; `restore` trims them again.
    """

    def __init__(self, arrays: list[Any]) -> None:
        self.arrays, self._shapes = arrays, [array.shape for array in arrays]
        self.length = max((max(shape, default=0) for shape in self._shapes), default=0)
        self.types = [
            jax.ShapeDtypeStruct(a.shape, jax.typeof(a).dtype, weak_type=jax.typeof(a).weak_type)
            for a in arrays
        ]

    def put(self, work: float) -> None:
        """Move the arrays to the devices that suit so much `work` in one evaluation."""
        self.devices = jax.local_devices(backend=self._backend(work))
        self.sharded = len(self.devices) > 1 and self.length >= MIN_SHARDED
        self.arrays = self._put(self.arrays)

    @property
    def key(self) -> Any:
        """Changes whenever the compiled code would, for a given program."""
        types = tuple((one.shape, one.dtype, one.weak_type) for one in self.types)
        return type(self), types

    def restore(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Turn a function of the original arrays, and other arguments, into one of `arrays`."""
        return lambda arrays, *rest: function(list(map(self._trim, arrays, self._shapes)), *rest)

    def beside(self, arguments: Any) -> Any:
        """Return arguments for many calls, moved to the device once."""
        return arguments if self.sharded else jax.device_put(arguments, self.devices[0])

    def call(self, executable: Any, *arguments: Any) -> Any:
        if not self.sharded:
            return executable(self.arrays, *arguments)
        with _collective:
            return jax.device_get(executable(self.arrays, *jax.device_get(arguments)))

    def _backend(self, work: float) -> str | None:
        return None if has_fast_float64() and work >= MIN_ACCELERATED else "cpu"

    def _put(self, arrays: list[Any]) -> Any:
        if self.sharded:
            return list(map(self._split, arrays))
        return jax.device_put(arrays, self.devices[0])

    def _split(self, array: Any) -> jax.Array:
        mesh, spec = Mesh(np.array(self.devices), ("objects",)), PartitionSpec()
        if self.length in array.shape:
            axis = array.shape.index(self.length)
            padding = [(0, -self.length % mesh.size * (i == axis)) for i in range(array.ndim)]
            array, spec = np.pad(array, padding, "edge"), PartitionSpec(*[None] * axis, "objects")
        return jax.device_put(array, NamedSharding(mesh, spec))

    @staticmethod
    def _trim(array: Any, shape: tuple[int, ...]) -> Any:
        return array if array.shape == shape else array[tuple(map(slice, shape))]
