"""A cut on a measured value."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from ..tables import unknown


@dataclass(frozen=True)
class Threshold:
    """An object is in the catalog with probability Φ(±(measured − limit) / softness).

    Parameters
    ----------
    limit : float, array or column name
        The threshold, or each object's own, in the measured value's units.
    keep : {"above", "below"}
        The side that is kept. Magnitude limits keep "below".
    softness : float, array or column name
        The width of the roll-off around 50% completeness at `limit`; 0 is a sharp cut.
    """

    limit: Any
    _: KW_ONLY
    keep: str = "above"
    softness: Any = 0.0

    def __post_init__(self) -> None:
        if self.keep not in ("above", "below"):
            raise ValueError(unknown("keep= option", self.keep, ["above", "below"]))

    def arguments(self) -> dict[str, Any]:
        return dict(vars(self))
