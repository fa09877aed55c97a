"""The tables of an OGIP file, and the RMF and ARF among them (CAL/GEN/92-002)."""

import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

MAX_STORED = 2**28  # bytes in one table
MAX_PROBABILITY = 1.5  # a matrix whose rows sum to more includes the effective area


class Extension(NamedTuple):
    """A FITS table, with its column names in capitals."""

    path: Path
    header: Any
    columns: dict[str, Any]
    units: dict[str, str]

    def keyword(self, name: str) -> Any:
        from astropy.io.fits import VerifyError

        try:
            return self.header.get(name)
        except VerifyError:
            raise ValueError(f"{name} in {self.path} cannot be read.") from None

    def has(self, name: str) -> bool:
        return name in self.columns or self.keyword(name) is not None

    def word(self, keyword: str) -> str:
        return str(self.keyword(keyword)).strip().upper()

    def stored(self, name: str) -> np.ndarray:
        if name not in self.columns:
            wanted = "COUNTS or RATE" if name == "RATE" else name
            raise ValueError(f"{self.path} has no {wanted} column; it has {list(self.columns)}.")
        return np.asarray(self.columns[name])

    def numbers(self, name: str, values: Any, finite: bool = True) -> np.ndarray:
        if isinstance(values, bool):
            raise ValueError(f"{name} in {self.path} is {values}, not a number.")
        try:
            values = np.atleast_1d(np.asarray(values, float))
        except (TypeError, ValueError):
            raise ValueError(f"{name} in {self.path} is not a number.") from None
        if values.ndim > 1:
            raise ValueError(f"{name} in {self.path} has shape {values.shape}; it needs one axis.")
        if finite and not np.isfinite(values).all():
            raise ValueError(f"{name} in {self.path} holds NaN or infinity.")
        return values

    def column(self, name: str, finite: bool = True) -> np.ndarray:
        return self.numbers(name, self.stored(name), finite)

    def get(self, name: str, default: float) -> np.ndarray:
        """Return a column, or else the keyword that stands for a constant one."""
        found = self.columns.get(name, self.keyword(name)) if self.has(name) else default
        return self.numbers(name, found, finite=False)

    def scaled(self, name: str, unit: str) -> np.ndarray:
        """Return a column in the `unit` that the memo asks for, converting any other."""
        from astropy import units

        own = units.Unit(self.units.get(name) or unit, parse_strict="silent")
        if isinstance(own, units.UnrecognizedUnit):  # such as KeV
            return self.column(name)
        own = (own * units.ph / units.ct) if units.ct in own.bases else own
        if not own.is_equivalent(unit):
            raise ValueError(f"{name} in {self.path} is in {self.units[name]}; it needs {unit}.")
        return self.column(name) * own.to(unit)

    def channels(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the increasing numbers of the channels, and their rows."""
        channel, rows = np.unique(self.column("CHANNEL"), return_index=True)
        if len(rows) < len(self.column("CHANNEL")):
            raise ValueError(f"{self.path} repeats a CHANNEL.")
        return channel, rows


class Response(NamedTuple):
    """`matrix` is sparse, of shape (channel, energy); its columns times `scale` are the file's."""

    matrix: Any
    scale: np.ndarray
    has_area: bool
    energy_lo: np.ndarray
    energy_hi: np.ndarray
    channel: np.ndarray
    channel_lo: np.ndarray
    channel_hi: np.ndarray
    notes: list[str]


def extensions(path: Path, *names: str) -> list[Extension]:
    """Return every table that has one of these names, as its EXTNAME or its class."""
    from astropy.io import fits

    found, others = [], []
    # Given a name, astropy would download one that looks like a URL.
    with path.open("rb") as stream, warnings.catch_warnings():
        # After these it skips the rest of the file, which may be a part of the response.
        warnings.filterwarnings("error", "File may have been truncated|Error validating header")
        try:
            with fits.open(stream, memmap=False) as file:
                for hdu in file[1:]:
                    header = hdu.header
                    others.append(hdu.name)
                    labels = {str(header.get(k)).upper() for k in ("EXTNAME", "HDUCLAS1")}
                    if not isinstance(hdu, fits.BinTableHDU) or not labels & set(names):
                        continue
                    if hdu.size > MAX_STORED:
                        raise ValueError(f"{hdu.name} is over the limit of {MAX_STORED >> 20} MiB")
                    columns = {name.upper(): hdu.data[name] for name in hdu.columns.names}
                    units = {column.name.upper(): column.unit for column in hdu.columns}
                    found += [Extension(path, header, columns, units)] * bool(len(hdu.data))
        except Exception as error:  # a damaged header makes astropy raise any kind
            raise ValueError(f"Cannot read {path} as FITS: {error}.") from None
    if not found:
        raise ValueError(f"{path} has no {names[0]} table with rows; its extensions are {others}.")
    return found


def read_response(
    rmf: Path, arf: Path | None, last: dict[Any, Response]
) -> tuple[Response, np.ndarray]:
    """Return the redistribution, and the effective area in cm² at each of its energies."""
    if rmf not in last:
        last.clear()
        last[rmf] = _read_rmf(rmf)
    response = last[rmf]
    if arf is None:
        if not response.has_area:
            raise ValueError(f"{rmf} holds no effective area, and no ARF is named. Give arf=.")
        return response, response.scale
    table = extensions(arf, "SPECRESP")[0]
    if table.stored("SPECRESP").ndim != 1:
        raise ValueError(f"{arf} holds several effective areas (type II). Give a file with one.")
    area = table.scaled("SPECRESP", "cm2")
    if response.has_area and area.max() > MAX_PROBABILITY:
        raise ValueError(f"Both {rmf} and {arf} hold the effective area. Pass arf=False.")
    low, high, order = _energies(table)
    edges = np.array([response.energy_lo, response.energy_hi])
    if low.shape != edges[0].shape or np.any(np.abs(edges - [low, high]) > 0.05 * (high - low)):
        raise ValueError(
            f"{arf} has {len(low)} energies from {low[0]:g} to {high[-1]:g} keV, and {rmf} has "
            f"{edges.shape[1]} from {edges.min():g} to {edges.max():g}. The grids must be the same."
        )
    return response, response.scale * area[order]


def _energies(table: Extension) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return increasing bins, and their rows. Files for gratings list them by wavelength."""
    low, high = np.sort([table.scaled(name, "keV") for name in ("ENERG_LO", "ENERG_HI")], axis=0)
    order = np.argsort(low)
    return low[order], high[order], order


def _read_rmf(path: Path) -> Response:
    from scipy import sparse

    bounds = extensions(path, "EBOUNDS")[0]
    channel, rows = bounds.channels()
    edges = np.sort([bounds.scaled(name, "keV")[rows] for name in ("E_MIN", "E_MAX")], axis=0)
    # A gain's offset can put the lowest channels below zero, but no others.
    lowest = edges[1][edges[0] > 0].min(initial=np.inf)
    for stray in channel[(edges[0] < 0) & (edges[1] >= lowest)]:
        raise ValueError(f"EBOUNDS in {path} gives channel {stray:g} a negative energy.")
    tables = extensions(path, "MATRIX", "SPECRESP MATRIX")
    low, high, _ = _energies(tables[0])
    matrix, notes = sparse.csr_array((len(channel), len(low))), list[str]()
    for table in tables:  # the parts of a response add up
        *grid, order = _energies(table)
        if not np.array_equal(grid, [low, high]):
            raise ValueError(f"The matrices in {path} have different energy grids.")
        values, places = _elements(table, channel, notes)
        matrix = matrix + sparse.csr_array((values, places), shape=matrix.shape)[:, order]
    scale = matrix.sum(axis=0)
    has_area = tables[0].word("HDUCLAS3") == "FULL" or scale.max() > MAX_PROBABILITY
    matrix = sparse.csr_array(matrix.multiply(1 / np.where(scale > 0, scale, 1)))
    return Response(matrix, scale, has_area, low, high, channel, edges[0], edges[1], notes)


def _elements(table: Extension, channel: np.ndarray, notes: list[str]) -> tuple[Any, Any]:
    """Unpack the runs of channels at each energy. Fixed-length arrays are padded at the end."""
    groups = table.column("N_GRP")

    def leading(name: str, counts: np.ndarray) -> np.ndarray:
        stored = table.stored(name)
        rows = [np.ravel(row) for row in stored]
        if np.any((counts < 0) | (counts > [len(row) for row in rows])):
            raise ValueError(f"{name} in {table.path} is shorter than N_GRP and N_CHAN say.")
        pairs = list(zip(rows, counts.astype(int), strict=True))
        if name == "MATRIX" and stored.dtype == object and any(row[n:].any() for row, n in pairs):
            raise ValueError(f"{name} in {table.path} is longer than N_GRP and N_CHAN say.")
        return table.numbers(name, np.concatenate([row[:n] for row, n in pairs]))

    starts, lengths = (leading(name, groups) for name in ("F_CHAN", "N_CHAN"))
    if np.any(lengths < 0):
        raise ValueError(f"N_CHAN in {table.path} must not be negative.")
    energy = np.repeat(np.arange(len(groups)), groups.astype(int))
    values = leading("MATRIX", np.bincount(energy, lengths, len(groups)))
    starts, lengths = starts.clip(-1e9, 1e9).astype(int), lengths.astype(int)
    energy = np.repeat(energy, lengths)
    numbers = np.arange(len(energy)) + np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    if not len(numbers):
        raise ValueError(f"The matrix in {table.path} is empty.")
    if table.has(keyword := f"TLMIN{list(table.columns).index('F_CHAN') + 1}"):
        first = table.get(keyword, 0)[0]
    else:
        first = 0 if numbers.min() == 0 else 1 if numbers.max() == len(channel) else channel[0]
        notes.append(f"{table.path.name} has no TLMIN for F_CHAN; it was counted from {first:g}.")
    first = int(np.clip(np.nan_to_num(first), -1e9, 1e9))
    if numbers.min() < first or numbers.max() >= first + len(channel):
        raise ValueError(
            f"The matrix in {table.path} reaches channels {numbers.min()} to {numbers.max()}, but "
            f"TLMIN and EBOUNDS allow {first} to {first + len(channel) - 1}."
        )
    return values, (numbers - first, energy)
