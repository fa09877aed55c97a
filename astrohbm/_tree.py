"""A base class that makes catalogs, populations and models JAX pytrees."""

from typing import Any, Self

import jax


class Tree:
    """An object that passes through `jax.jit` with its arrays as arguments.

    Attributes named in `traced` may change without recompiling. Those in `static` select the
    compiled code. All others, such as labels, are absent inside compiled code.
    """

    traced: tuple[str, ...] = ()
    static: tuple[str, ...] = ()

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_node(cls, cls._flatten, cls._unflatten)

    def _flatten(self) -> tuple[list[Any], tuple[Any, ...]]:
        return (
            [getattr(self, name) for name in self.traced],
            tuple(getattr(self, name) for name in self.static),
        )

    @classmethod
    def _unflatten(cls, static: tuple[Any, ...], traced: Any) -> Self:
        new = object.__new__(cls)
        vars(new).update(zip(cls.traced + cls.static, (*traced, *static), strict=True))
        return new
