"""What every loader returns."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..tables import unknown

if TYPE_CHECKING:
    from astropy.table import Column, Table

MARKS = ("bias_corrected", "beams_inflated")


def marked(values: Any, mark: str) -> Column:
    """Return a column that tells the models which correction it already holds."""
    from astropy.table import Column

    return Column(np.asarray(values), meta={mark: True})


class Dataset(Mapping[str, Any]):
    """Public data, as a mapping of keyword arguments: ``zoo.HubbleDiagram(**data)``.

    Attributes
    ----------
    table : astropy.table.Table
        A row per object, with the release's other columns.
    citation : str
        Whom to cite.
    notes : tuple of str
        What the loader changed or left out, and what to beware of.
    """

    __eq__, __hash__ = object.__eq__, object.__hash__  # arrays have no single truth

    def __init__(
        self,
        name: str,
        citation: str,
        table: Table,
        rows: Mapping[str, Any],
        *,
        cov: Any = None,
        whole: Mapping[str, Any] | None = None,
        notes: Sequence[str] = (),
    ) -> None:
        """`rows` have an entry per object, `cov` is between objects, and `whole` is never cut."""
        self.name, self.citation, self.notes = name, citation, tuple(notes)
        self.table = table.copy()
        self._rows = {key: _own(value, key) for key, value in rows.items()}
        self._cov = None if cov is None else _own(cov, "cov")
        self._whole = dict(whole or {})
        self._items = self._rows | ({} if cov is None else {"cov": self._cov}) | self._whole
        for key, value in self._rows.items():
            if getattr(value, "ndim", None) == 1:
                self.table[key] = value

    def __getitem__(self, key: str) -> Any:
        if not isinstance(key, str):
            raise TypeError("A dataset is indexed by name. Choose rows with .cut(rows).")
        if key not in self._items:
            elsewhere = f" {key!r} is a column of .table." if key in self.table.colnames else ""
            raise KeyError(unknown("entry", key, self) + elsewhere)
        return self._items[key]

    def __contains__(self, key: object) -> bool:
        return key in self._items

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def cut(self, rows: Any) -> Dataset:
        """Return the objects chosen by a boolean mask, indices or a slice.

        The table, the arrays and both axes of a covariance are cut together. Entries that
        describe the survey, such as its selection, are left as they are.
        """
        index = _positions(rows, len(self.table))
        return Dataset(
            self.name,
            self.citation,
            self.table[index],
            {
                key: [value[i] for i in index] if isinstance(value, list) else value[index]
                for key, value in self._rows.items()
            },
            cov=None if self._cov is None else self._cov[np.ix_(index, index)],
            whole=self._whole,
            notes=self.notes,
        )

    def __repr__(self) -> str:
        width = max(map(len, self))
        entries = [f"  {key:{width}}  {_describe(value)}" for key, value in self.items()]
        remarks = [*self.notes, f"Cite: {self.citation}"]
        return "\n".join(
            [
                f"{self.name}: {len(self.table):,} rows, with "
                f"{len(self.table.columns)} columns in .table",
                *entries,
                *(textwrap.fill(remark, 96, subsequent_indent="  ") for remark in remarks),
            ]
        )


def _own(value: Any, key: str) -> Any:
    """Copy an entry as a plain array, unless it needs to be a column to keep its marks."""
    if isinstance(value, list):
        return list(value)
    if np.ma.is_masked(value):
        raise ValueError(f"{key} has masked entries.")
    if any(mark in getattr(value, "meta", ()) for mark in MARKS):
        return type(value)(value, name=key)
    return np.array(value)


def _positions(rows: Any, size: int) -> np.ndarray:
    if np.ma.is_masked(rows):
        raise ValueError("The rows to keep have masked entries. Decide them with .filled(False).")
    chosen = np.arange(size)[rows] if isinstance(rows, slice) else np.asarray(rows)
    if chosen.ndim != 1 or (chosen.size and chosen.dtype.kind not in "biu"):
        raise ValueError(
            "cut takes a boolean mask, a list of row numbers or a slice, such as "
            "data.cut(data['z'] > 0.1)."
        )
    if chosen.dtype.kind == "b":
        if len(chosen) != size:
            raise ValueError(f"The mask has {len(chosen):,} entries for {size:,} rows.")
        chosen = np.flatnonzero(chosen)
    if not chosen.size:
        raise ValueError("This cut leaves no rows.")
    if chosen.max() >= size or chosen.min() < -size:
        raise ValueError(
            f"Row numbers run from 0 to {size - 1}; got {chosen.min()} to {chosen.max()}."
        )
    chosen = chosen.astype(int) % size
    if len(np.unique(chosen)) < len(chosen):
        raise ValueError(
            "A row is named twice, so it would count twice. For a mask, give booleans, not 0 and 1."
        )
    return chosen


def _describe(value: Any) -> str:
    if hasattr(value, "colnames"):
        return f"table of {len(value):,} rows: {', '.join(value.colnames)}"
    if isinstance(value, np.ndarray):
        marks = [mark.replace("_", " ") for mark in MARKS if mark in getattr(value, "meta", ())]
        return ", ".join([f"array {value.shape}", *marks])
    if isinstance(value, Mapping):
        return "by name: " + ", ".join(value)
    if isinstance(value, list):
        return f"list of {len(value)} arrays"
    return "function" if callable(value) else f"{value:,}"
