"""Compiled code, kept in memory for refits and on disk for later processes."""

import contextlib
import functools
import hashlib
import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
import platformdirs
from jax.experimental.compilation_cache import compilation_cache

MAX_IN_MEMORY = 64
MAX_DISK_BYTES = 2**28
MAX_WORKING_BYTES = 6 * 2**30
RULES = ("_fun", "_thunk", "bwd", "out_trees")  # parameters of custom_jvp and custom_vjp
SLOW = ("log", "log1p", "exp", "expm1", "erf", "erfc", "lgamma", "pow", "logistic", "sin", "cos")
CPU_OPTIONS = {
    # LLVM's higher levels take half as long again to compile and run these kernels no faster.
    "xla_backend_optimization_level": 1,
    # YNNPACK is slower on these sums, and in JAX 0.12 returns NaN for some broadcast reductions.
    "xla_cpu_experimental_ynn_fusion_type": "",
}

TRACING = threading.RLock()  # NumPyro keeps one handler stack for all threads

_compiled: OrderedDict[Hashable, Any] = OrderedDict()
_lock = threading.Lock()


def remembered(key: Hashable, make: Callable[[], Any]) -> Any:
    """Return `make()`, reusing the result for `key` while it is among the most recent."""
    with _lock:
        if key in _compiled:
            _compiled.move_to_end(key)
            return _compiled[key]
    made = make()
    with _lock:
        _compiled[key] = made
        if len(_compiled) > MAX_IN_MEMORY:
            _compiled.popitem(last=False)
    return made


def fingerprint(jaxpr: Any) -> bytes:
    """Digest traced code with the values of all its constants, which its printed forms omit."""
    digest = hashlib.sha256()

    def add(value: Any) -> None:
        if hasattr(value, "eqns"):
            walk(value)
        elif hasattr(value, "key_shape"):  # a random generator, which prints with addresses
            digest.update(value.name.encode())
        elif isinstance(value, list | tuple):
            digest.update(b"(%d" % len(value))
            for item in value:
                add(item)
        elif hasattr(value, "dtype") and hasattr(value, "shape"):
            is_key = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
            array = np.asarray(jax.random.key_data(value) if is_key else value)
            digest.update(f"{array.dtype}{array.shape}".encode() + array.tobytes())
        else:
            digest.update(repr(value).encode())

    def walk(code: Any) -> None:
        add(list(getattr(code, "consts", ())))
        code = getattr(code, "jaxpr", code)
        names = {var: i for i, var in enumerate([*code.constvars, *code.invars])}
        for eqn in code.eqns:
            add(
                [
                    eqn.primitive.name,
                    *(v.val if hasattr(v, "val") else f"v{names[v]}" for v in eqn.invars),
                ]
            )
            if "callback" in eqn.primitive.name:
                digest.update(os.urandom(16))  # Python code that may do anything
            # Derivative rules are new objects at each trace, and cannot change the density.
            add([item for item in eqn.params.items() if not item[0].endswith(RULES)])
            for var in eqn.outvars:
                names[var] = len(names)
        add([v.val if hasattr(v, "val") else f"v{names[v]}" for v in code.outvars])

    walk(jaxpr)
    return digest.digest()


def cost(code: Any) -> tuple[int, int]:
    """Return about how many additions traced code is worth, and the size of its largest step."""
    total = largest = 0
    for eqn in getattr(code, "jaxpr", code).eqns:
        inner = [cost(value) for value in eqn.params.values() if hasattr(value, "eqns")]
        own = sum(getattr(var.aval, "size", 0) for var in eqn.outvars)
        total += own * (10 if eqn.primitive.name in SLOW else 1)
        if eqn.primitive.name == "dot_general":
            total += 2 * max(var.aval.size for var in eqn.invars)
        total += eqn.params.get("length", 1) * sum(work for work, _ in inner)
        largest = max(largest, own, *(step for _, step in inner))
    return total, largest


def compile_for(device: Any, function: Callable[..., Any], *example: Any) -> Future[Any]:
    """Trace `function` for arguments shaped like `example`, and compile it in the background."""
    _use_disk()
    with TRACING, jax.default_device(device):
        lowered = jax.jit(function).lower(*example)
    compiler = ThreadPoolExecutor(1)
    future = compiler.submit(_compile, lowered, device.platform)
    compiler.shutdown(wait=False)
    return future


def _compile(lowered: Any, platform: str) -> Any:
    if platform != "cpu":
        return lowered.compile()
    try:
        compiled = lowered.compile(CPU_OPTIONS)
    except jax.errors.JaxRuntimeError as error:
        if "compile option" not in str(error):
            raise
        compiled = lowered.compile()  # XLA's options come and go between releases
    needed = getattr(compiled.memory_analysis(), "temp_size_in_bytes", 0)
    if needed > MAX_WORKING_BYTES:
        raise ValueError(
            f"One evaluation of this model needs {needed / 2**30:.1f} GiB, and the limit is "
            f"{MAX_WORKING_BYTES / 2**30:.0f} GiB. Use fewer objects, or a model with less "
            "quadrature: a line, Gaussian errors, fewer components."
        )
    return compiled


@functools.cache
def _use_disk() -> None:
    """Turn on JAX's persistent cache, unless the user has set it up or turned it off."""
    folder = os.environ.get("ASTROHBM_CACHE", platformdirs.user_cache_dir("astrohbm"))
    if not folder or jax.config.values["jax_compilation_cache_dir"]:
        return
    path = Path(folder) / "compiled"
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)  # constants in code can be user data
    except OSError:
        return  # a read-only home costs speed only
    _prune(path)  # JAX's own size limit would read every entry at each compilation
    jax.config.update("jax_compilation_cache_dir", str(path))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
    compilation_cache.reset_cache()  # JAX decides at its first compilation, which may be past


def _prune(folder: Path) -> None:
    """Delete the entries that were used longest ago, down to the size limit."""
    with contextlib.suppress(OSError):  # another process may be doing the same
        entries, total = [e for e in os.scandir(folder) if e.name.endswith("-cache")], 0
        for entry in sorted(entries, key=lambda entry: -entry.stat().st_atime):
            if (total := total + entry.stat().st_size) > MAX_DISK_BYTES:
                os.unlink(entry)
