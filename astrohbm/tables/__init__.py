"""Files and columns in, checked float64 arrays out."""

from .columns import Columns
from .read import read_table
from .values import list_rows, quotient, unknown

__all__ = ["Columns", "list_rows", "quotient", "read_table", "unknown"]
