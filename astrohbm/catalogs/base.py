"""What every catalog, and every distribution made from one, offers to the workflow."""

from typing import Any, ClassVar

from jax import Array
from numpyro.distributions import Distribution

from .._tree import Tree
from ..tables import Columns


class Catalog(Tree):
    """Checked per-object data, with the likelihood that they stand for.

    Build it outside the NumPyro program and pass it in as an argument.

    Attributes
    ----------
    observed : array
        What to pass as `obs=`.
    columns : Columns
        The arguments as arrays, with their labels, units and dropped rows.
    """

    observed: Any
    columns: Columns

    def __len__(self) -> int:
        return len(self.observed)

    def arguments(self) -> dict[str, Any]:
        """Return the keyword arguments that build this catalog again."""
        return dict(self.columns.arrays)

    def add_members(self, table: Any) -> None:
        """Add columns that depend on all of the objects to their table of posteriors."""

    def member_unit(self, name: str) -> Any:
        """Return the unit of a per-object quantity, or None."""
        return None


class Marginal(Distribution):
    """The distribution of each object's data, with its true values integrated out.

    `level` refines any quadrature: each step doubles the nodes. `astrohbm.fit` raises it until
    the likelihood stops changing, unless `exact` says that there is no quadrature.
    """

    pytree_data_fields: ClassVar[tuple[str, ...]] = ("catalog",)
    pytree_aux_fields: ClassVar[tuple[str, ...]] = ("level",)
    level = 0

    @property
    def exact(self) -> bool:
        return True

    def posterior(self, value: Array) -> dict[str, Any]:
        """Return each object's posterior given the population: a `Member` or a probability."""
        raise NotImplementedError
