"""JAX random keys by SplitMix64 (Steele, Lea & Flood 2014), for the coin flips inside NUTS.

Each use of JAX's own generator compiles to a loop of several kernels. This one is a few
operations that fuse with their neighbours.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.random import define_prng_impl

GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def from_uniforms(luck: Array) -> Array:
    """Return a key, given two uniform numbers."""
    return jax.random.wrap_key_data((luck * 2**32).astype(jnp.uint32), impl=_SPLITMIX)


def _stream(key: Array, shape: tuple[int, ...]) -> Array:
    """Return the generator's first outputs from the state that `key` holds."""
    counts = np.arange(1, math.prod(shape) + 1, dtype=np.uint64).reshape(shape)
    z = jax.lax.bitcast_convert_type(key, jnp.uint64) + counts * GOLDEN
    z = (z ^ (z >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> 27)) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> 31)


def _unused(*_: object) -> Array:
    raise NotImplementedError("These keys only split and give bits.")


_SPLITMIX = define_prng_impl(
    key_shape=(2,),
    seed=_unused,
    fold_in=_unused,
    split=lambda key, shape: jax.lax.bitcast_convert_type(_stream(key, shape), jnp.uint32),
    random_bits=lambda key, bits, shape: _stream(key, shape).astype(f"uint{bits}"),
    name="splitmix64",
    tag="mix",
)
