"""The boundary at which every model's data are read, checked and aligned."""

from typing import Any, Literal

import numpy as np

from .units import convert, pure_number
from .values import as_float, as_seen, as_text, list_rows, look_up, placeholders, unknown

LARGEST = 1e70  # variances of larger values overflow when they are multiplied


class Columns:
    """Named float64 arrays of one length, with their labels, units and dropped rows.

    Call `add` for each argument, `require` for each rule, then `finish`. Scalars stay scalars.
    Rows are counted from 0, by position. New objects for a fitted model name its columns as
    `reference`, to be put in the same units.
    """

    def __init__(
        self, data: Any = None, missing: str | None = None, reference: "Columns | None" = None
    ) -> None:
        if missing not in (None, "raise", "drop"):
            raise ValueError(unknown("missing= option", missing, ["raise", "drop"]))
        self.arrays: dict[str, np.ndarray] = {}
        self.labels: dict[str, list[str]] = {}
        self.units: dict[str, list[Any]] = dict(reference.units) if reference else {}
        self.levels: dict[str, list[str]] = {}
        self.notes: list[str] = []
        self.dropped = np.zeros(0, int)
        self.length = 0
        self._implied: dict[str, list[Any]] = {}
        self._earlier: Columns | None = None
        self._tabled: dict[str, bool] = {}  # values from a table, and whether they may be blank
        self._data, self._drop = data, missing == "drop"

    def __getitem__(self, name: str) -> np.ndarray:
        return self.arrays[name]

    def __contains__(self, name: str) -> bool:
        return name in self.arrays

    @property
    def rows(self) -> np.ndarray:
        """The position in the input of each row that was kept."""
        return np.delete(np.arange(self.length + len(self.dropped)), self.dropped)

    def continue_from(self, earlier: "Columns") -> None:
        """Take further columns for the rows of a finished set, keeping its dropped rows.

        An array may then have an entry for each row of the input, or for each row that was kept.
        """
        self.dropped, self.notes = earlier.dropped, list(earlier.notes)
        self.length, self._earlier = earlier.length + len(earlier.dropped), earlier

    def spread(self, array: np.ndarray) -> np.ndarray:
        """Return an array over an earlier set's kept rows as one over the rows of the input."""
        earlier = self._earlier
        if earlier is None or not earlier.dropped.size or array.shape[:1] != (earlier.length,):
            return array
        return array[
            np.minimum(np.searchsorted(earlier.rows, np.arange(self.length)), len(array) - 1)
        ]

    def label(self, name: str) -> str:
        return ", ".join(self.labels[name])

    def add(
        self,
        name: str,
        value: Any,
        *,
        ndim: int = 1,
        like: str | None = None,
        kind: Literal["value", "difference", "number", "flag"] = "value",
        blanks: bool = False,
    ) -> None:
        """Read one argument, unless it is None.

        Parameters
        ----------
        ndim : int
            The most axes it may have. From 2, a list of column names is accepted.
        like : str, optional
            The argument whose units and shape it takes, as an error takes its value's.
        kind : str
            A "difference", such as an error, has no zero point; a "number" has no unit; and a
            "flag" holds only true and false.
        blanks : bool
            Keep missing entries as NaN, for the caller to deal with.
        """
        if value is None:
            return
        if ndim == 2 and hasattr(value, "itercols"):  # a table of predictors
            value, several = list(value.itercols()), True
        else:
            named = isinstance(value, list | tuple) and any(isinstance(v, str) for v in value)
            several = named and ndim > 1 and self._data is not None
        parts = [self._resolve(name, part) for part in (value if several else [value])]
        arrays = [self.spread(as_float(part, label, kind == "flag")) for part, label in parts]
        labels = [label for _, label in parts]
        units = [getattr(part, "unit", None) or None for part, _ in parts]
        array = np.stack(np.broadcast_arrays(*arrays), axis=-1) if several else arrays[0]
        if array.ndim == 2 and array.shape[1] == 1 and ndim < 3:
            array = array[:, 0]
        if like and self[like].ndim == 2 and array.shape in ((), self[like].shape[1:]):
            array = np.broadcast_to(array, self[like].shape)
        if array.ndim > ndim:
            raise ValueError(f"{name} has shape {array.shape}; it needs one value per row.")
        if like and array.ndim and self[like].ndim and array.shape[1:] != self[like].shape[1:]:
            raise ValueError(f"{name} has shape {array.shape} but {like} has {self[like].shape}.")
        if array.ndim == 2 and not several:
            headers = getattr(parts[0][0], "columns", None)
            numbered = [f"{labels[0]}[{i}]" for i in range(array.shape[1])]
            labels = numbered if headers is None else [str(header) for header in headers]
            units *= array.shape[1]
        if kind == "number":
            array, units = pure_number(array, units[0], labels[0]), [None]
        elif (wanted := self._units_for(name, like, units)) and len(units) in (1, len(wanted)):
            columns = list(
                zip(
                    array.T if array.ndim == 2 else [array],
                    units * len(wanted),
                    wanted,
                    strict=False,
                )
            )
            converted = [convert(*part, labels[0], kind == "difference") for part in columns]
            array, units = np.stack(converted, axis=-1) if array.ndim == 2 else converted[0], wanted
        self._store(name, np.asarray(array), labels, units)
        # A plain array is taken as it is, and a limit of 99 may well mean that there is none.
        is_plain = type(value) is np.ndarray or (isinstance(value, list | tuple) and not several)
        if kind == "value" and array.ndim and not is_plain and not name.endswith("limit"):
            self._tabled[name] = blanks
        if not blanks:
            self.require_present(name)
        self.require(name, ~(np.abs(array) > LARGEST), f"must be finite and within ±{LARGEST:g}")
        if kind == "flag":
            is_flag = np.isin(array, (0, 1)) | np.isnan(array)
            self.require(name, is_flag, "must be true or false (1 or 0)", droppable=False)

    def add_categories(self, name: str, value: Any) -> None:
        """Read a column of names or numbers as codes that index `levels[name]`."""
        if value is None:
            return
        column, label = self._resolve(name, value)
        text, blank = as_text(column, label)
        if text.ndim > 1:
            raise ValueError(f"{name} has shape {text.shape}; it needs one value per row.")
        numeric = np.asarray(column).dtype.kind in "iuf"
        _, first, codes = np.unique(
            np.asarray(column) if numeric else text, return_index=True, return_inverse=True
        )
        names = text.ravel()[first].tolist()
        if numeric:  # a blank turns such a column to floats, which its names should not show
            self.levels[name] = [n.removesuffix(".0") for n in names]
        else:
            seen = [as_seen(n) for n in names]
            _, spelt, merged = np.unique(seen, return_index=True, return_inverse=True)
            self.levels[name], codes = [names[i] for i in spelt], merged[codes]
        self._store(name, np.where(blank, np.nan, codes), [label], [None])
        self.require_present(name)

    def require_present(self, name: str, excused: Any = False) -> None:
        """Refuse masked and NaN entries, except in `excused` rows."""
        present = ~np.isnan(self[name])
        self.require(name, (present.T | excused).T, "must not be masked, blank or NaN", show=False)

    def require(
        self,
        name: str,
        valid: Any,
        rule: str,
        remedy: str = "Correct them",
        *,
        droppable: bool = True,
        show: bool = True,
    ) -> None:
        """Refuse the rows that are not `valid`, or mark them to be dropped if that was asked."""
        valid = np.asarray(valid)
        if valid.all():
            return
        if valid.ndim == 0:
            raise ValueError(f"{name} {rule}; got {self[name]:g}.")
        rows = np.flatnonzero(~valid.reshape(len(valid), -1).all(axis=1))
        rows = np.setdiff1d(rows, self.dropped)
        if not rows.size:
            return
        label = self.label(name)
        if valid.ndim == 2 and valid.shape[1] == len(self.labels[name]):
            label = ", ".join(np.compress(~valid.all(axis=0), self.labels[name]))
        if self._drop and droppable:
            self.dropped = np.union1d(self.dropped, rows)
            self.notes.append(f"Dropped {list_rows(rows)}: {label!r} {rule}.")
            return
        example = ""
        if show and self[name].shape == valid.shape:
            example = f", such as {self[name][rows[0]][~valid[rows[0]]].flat[0]:g}"
        option = ', or pass missing="drop" to leave them out' if droppable else ""
        raise ValueError(
            f"Column {label!r} {rule}. This fails in {list_rows(rows)} (counting from 0)"
            f"{example}. {remedy}{option}."
        )

    def finish(self) -> None:
        """Remove the rows marked for dropping, and let go of the user's table."""
        self._data = None
        while self._tabled:
            self._refuse_placeholders(*self._tabled.popitem())
        self.length = max(self.length, 1) - len(self.dropped)
        if self.length == 0:
            raise ValueError(" ".join(["No rows are left.", *self.notes]))
        if self.dropped.size:
            rows = self.rows
            self.arrays = {name: a[rows] if a.ndim else a for name, a in self.arrays.items()}
        for name, levels in self.levels.items():
            used, codes = np.unique(self.full(name).astype(int), return_inverse=True)
            self.arrays[name], self.levels[name] = codes, [levels[i] for i in used]

    def full(self, name: str) -> np.ndarray:
        """Return an argument with one entry per row, even if it was given as a scalar."""
        return self[name] if self[name].ndim else np.full(self.length, self[name])

    def names(self) -> dict[str, Any]:
        """Return the labels and units as plain text, for `rename`."""
        units = {name: [u and str(u) for u in found] for name, found in self.units.items()}
        return {"labels": dict(self.labels), "units": units}

    def rename(self, names: dict[str, Any]) -> None:
        """Take on the labels and units of the columns that these were copied from."""
        self.labels.update(names["labels"])
        for name, units in names["units"].items():
            if any(units):
                from astropy.units import Unit

                self.units[name] = [u and Unit(u, parse_strict="silent") for u in units]

    def _refuse_placeholders(self, name: str, blanks: bool) -> None:
        array = self.arrays.get(name, np.zeros(()))
        if array.ndim in (1, 2):
            remedy = (
                "Mask them with read_table(path, missing_values=...). If they are measurements, "
                "give the column as a NumPy array"
            )
            valid = ~np.apply_along_axis(placeholders, 0, array)
            self.require(name, valid, "must not hold placeholders", remedy, droppable=not blanks)

    def _units_for(self, name: str, like: str | None, own: list[Any]) -> list[Any] | None:
        """Return the units to convert to. Beside a value without any, the first error sets them."""
        wanted = self.units.get(like or name)
        if like and wanted and not any(wanted) and len(own) == len(wanted) and all(own):
            return wanted if "%" in map(str, own) else self._implied.setdefault(like, own)
        return wanted

    def _resolve(self, name: str, value: Any) -> tuple[Any, str]:
        if isinstance(value, str):
            if self._data is None and self._earlier is not None:
                for argument, labels in self._earlier.labels.items():
                    if labels == [value] and argument in self._earlier:
                        return self._earlier[argument], value
            return look_up(self._data, value), value
        own = getattr(value, "name", None) or getattr(getattr(value, "info", None), "name", None)
        return value, own if isinstance(own, str) and own else name

    def _store(self, name: str, array: np.ndarray, labels: list[str], units: list[Any]) -> None:
        self.arrays[name], self.labels[name], self.units[name] = array, labels, units
        if array.ndim == 0:
            return
        if array.size == 0:
            raise ValueError(f"Column {self.label(name) or name!r} has no rows.")
        if self.length not in (0, len(array)):
            lengths = ", ".join(f"{n} has {len(a)}" for n, a in self.arrays.items() if a.ndim)
            raise ValueError(f"Columns must have the same number of rows: {lengths}.")
        self.length = len(array)
