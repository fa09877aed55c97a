"""A cut on a measured value."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from ..tables import Columns, unknown


@dataclass(frozen=True)
class Threshold:
    """An object is in the catalog with probability Φ(±(measured − limit) / softness).

    Parameters
    ----------
    limit : float, array or column name
        The threshold, or each object's own, in the measured value's units.
    err : float, array or column name, optional
        For populations: the error of the measurement that the cut acts on. With a value per
        object, each object has its own depth. It may be left out for exact values, counts, and
        errors that are all equal. A regression always uses its own errors.
    keep : {"above", "below"}
        The side that is kept. Magnitude limits keep "below".
    softness : float, array or column name
        The width of the roll-off around 50% completeness at `limit`; 0 is a sharp cut.
    dimension : int, optional
        Which value is cut, in a catalog of several dimensions.
    """

    limit: Any
    err: Any = None
    _: KW_ONLY
    keep: str = "above"
    softness: Any = 0.0
    dimension: int | None = None

    def __post_init__(self) -> None:
        if any(hasattr(value, "log_prob") for value in (self.limit, self.softness)):
            raise TypeError("To fit a threshold, use survey.with_threshold in a template.")
        if callable(self.err):
            raise TypeError("For errors that depend on the true value, use selection.Efficiency.")
        if self.keep not in ("above", "below"):
            raise ValueError(unknown("keep= option", self.keep, ["above", "below"]))

    def require_passed(self, columns: Columns, name: str, margin: Any, softness: Any) -> None:
        """Refuse the rows of column `name` that it would have cut. They lie `margin` above it."""
        columns.require(
            name,
            ~(margin * (1 if self.keep == "above" else -1) < -6 * softness),
            f"must be {self.keep} the limit of its selection",
            "Check the limit, keep= and softness=",
        )

    def arguments(self) -> dict[str, Any]:
        return dict(vars(self))
