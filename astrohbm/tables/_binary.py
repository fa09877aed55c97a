"""Formats that carry their own column types: FITS, VOTable, HDF5 and Parquet."""

import io
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from astropy.table import MaskedColumn, Table

Choice = str | int | None
NOTES = "astrohbm notes"  # key in `meta` for what `read_table` should warn about


def reader_for(data: bytes) -> Callable[[bytes, Choice, int], Table] | None:
    """Return the reader for the format that `data` starts with, or None for text."""
    if data.startswith(b"SIMPLE  ="):
        return _read_fits
    if data.startswith(b"\x89HDF\r\n"):
        return _read_hdf5
    if data.startswith(b"PAR1\x15") or data[:4] == data[-4:] == b"PAR1":
        return _read_parquet
    if re.match(rb"(\xef\xbb\xbf)?\s*<(\?xml|!|html|(\w+:)?VOTABLE)", data, re.IGNORECASE):
        return _read_votable
    return None


@contextmanager
def parsing(kind: str) -> Iterator[None]:
    """Turn the many exceptions that libraries raise on a damaged file into one."""
    try:
        yield
    except (MemoryError, ImportError):
        raise
    except Exception as error:
        raise ValueError(f"it is not a valid {kind} file ({error}).") from error


def _choose(tables: dict[int, str], choice: Choice) -> int:
    """Return the number of the one table that `choice` means."""
    if not tables:
        raise ValueError("it holds no table.")
    found = [n for n, name in tables.items() if choice in (None, n, name)]
    if not found and isinstance(choice, str):
        wanted = choice.strip("/").casefold()
        found = [n for n, name in tables.items() if name.casefold() == wanted]
    if choice is None and len(found) > 1:
        # Good-time intervals accompany an X-ray spectrum or event list; they are not the data.
        found = [n for n in found if not re.fullmatch(r"(STD)?GTI\d*", tables[n])]
    if len(found) != 1:
        listing = ", ".join(f"{n} {name!r}" for n, name in tables.items())
        problem = "it holds several tables" if choice is None else f"no one table is {choice!r}"
        raise ValueError(f"{problem}. Pass table= with a number or name from: {listing}.")
    return found[0]


def _check_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise ValueError(
            f"its table unpacks to more than {max_bytes:,} bytes. "
            "Raise max_bytes= if it fits in memory."
        )


def _read_fits(data: bytes, choice: Choice, max_bytes: int) -> Table:
    from astropy.io import fits

    with parsing("FITS"):
        hdus = fits.open(io.BytesIO(data), lazy_load_hdus=False)
    with hdus:
        kinds = (fits.BinTableHDU, fits.TableHDU)
        number = _choose({n: h.name for n, h in enumerate(hdus) if isinstance(h, kinds)}, choice)
        with parsing("FITS"):
            nulls = _take_nulls(hdus[number], isinstance(hdus[number], fits.TableHDU))
            result = Table.read(hdus[number], format="fits", unit_parse_strict="silent")
            for name, mask in nulls.items():
                if mask.any() and name in result.colnames:
                    result[name] = MaskedColumn(
                        result[name], mask=mask | np.ma.getmask(result[name])
                    )
            return result


def _take_nulls(hdu: Any, is_text: bool) -> dict[str, np.ndarray]:
    """Return the masks that astropy would miss, and remove their TNULL, on which it may fail.

    The standard compares TNULL with the stored value, before any TSCAL and TZERO.
    """
    stored, masks = np.asarray(hdu.data), {}
    for column in hdu.data.columns:
        name, null = column.name, column.null
        if is_text:
            masks[name] = np.isin(
                np.strings.strip(stored[name]), [b"", (null or "").strip().encode()]
            )
        elif re.fullmatch(r"\d*L", column.format):
            masks[name] = stored[name] == 0
        elif null is not None and (column.bzero or column.bscale not in (None, 1)):
            masks[name] = stored[name] == null
            if hdu.data[name].dtype.kind == "u":  # astropy itself writes the shifted value
                masks[name] |= hdu.data[name] == null
        if name in masks and null is not None:
            hdu.data.field(name)  # converts the column, while its null is still known
            column.null = None
    return masks


def _read_votable(data: bytes, choice: Choice, max_bytes: int) -> Table:
    from astropy.io import votable
    from astropy.io.votable.exceptions import W30, W46, W51
    from astropy.utils.xml.iterparser import get_xml_iterator

    if not re.search(rb"<(\w+:)?VOTABLE", data):
        raise ValueError("it is a web page or XML, but not a VOTable.")
    if b"href" in data:  # astropy would download a linked stream
        with parsing("VOTable"), get_xml_iterator(io.BytesIO(data)) as tags:
            links = [
                a["href"] for new, tag, a, _ in tags if new and tag == "STREAM" and "href" in a
            ]
        if links:
            raise ValueError(f"its rows are stored at {links[0]}, and links are not followed.")
    with parsing("VOTable"), warnings.catch_warnings(record=True) as changed:
        # Most files break some rule of the standard. Only these three change a value.
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", W30)  # a malformed number, which is masked
        warnings.simplefilter("error", W51)  # an integer that would be clipped
        warnings.simplefilter("always", W46)  # text that is longer than its field
        document = votable.parse(io.BytesIO(data), verify="warn")
    tables, notes = list(document.iter_tables()), [str(w.message) for w in changed[:3]]
    for info in document.iter_info():
        if info.name == "QUERY_STATUS" and info.value == "ERROR":
            raise ValueError(f"the query behind it failed ({info.content}).")
        if info.name == "QUERY_STATUS" and info.value == "OVERFLOW":
            notes.append("the query reached the server's row limit, so the table is incomplete.")
    number = _choose({n: t.name or t.ID or "" for n, t in enumerate(tables)}, choice)
    result = tables[number].to_table(use_names_over_ids=True)
    result.meta[NOTES] = notes
    for name, column in list(result.columns.items()):
        if column.dtype == object and all(isinstance(v, str) for v in np.asarray(column)):
            result[name] = column.astype(str)
    return result


def _read_hdf5(data: bytes, choice: Choice, max_bytes: int) -> Table:
    import h5py

    def members(node: Any) -> dict[str, Any]:
        """Return the datasets that `node` stands for, leaving out links to other files."""
        if isinstance(node, h5py.Dataset):
            return {"": node}
        keys = [k for k in node if not isinstance(node.get(k, getlink=True), h5py.ExternalLink)]
        return {k: item for k in keys if isinstance(item := node.get(k), h5py.Dataset)}

    def is_table(node: Any) -> bool:
        if isinstance(node, h5py.Dataset):
            return bool(node.dtype.names) and node.ndim == 1
        arrays = [item for item in members(node).values() if item.ndim]
        return (
            len({len(item) for item in arrays}) == 1
            and any(item.ndim == 1 for item in arrays)
            and not any(item.dtype.names for item in arrays)
        )

    with parsing("HDF5"):
        file = h5py.File(io.BytesIO(data), "r")
    with file:
        with parsing("HDF5"):
            nodes = {"/": file}
            file.visititems(nodes.__setitem__)
            paths = [
                p for p, n in nodes.items() if not isinstance(n, h5py.Datatype) and is_table(n)
            ]
            pickled = any("pandas_type" in node.attrs for node in nodes.values())
        if pickled:
            raise ValueError("pandas wrote it, in a layout that uses pickle. Save it as Parquet.")
        if not paths:
            shapes = [f"{p} {n.shape}" for p, n in nodes.items() if isinstance(n, h5py.Dataset)]
            raise ValueError(
                "it holds no compound dataset and no group of equal-length datasets, "
                f"only: {', '.join(shapes[:20]) or 'empty groups'}."
            )
        path = paths[_choose(dict(enumerate(paths)), choice)]
        with parsing("HDF5"):
            datasets = members(nodes[path])
            size = sum(item.nbytes for item in datasets.values())
        _check_size(size, max_bytes)
        with parsing("HDF5"):
            if "" in datasets:
                result = Table.read(file, path=path, format="hdf5")
            else:
                result = Table(meta={**file.attrs, **nodes[path].attrs})
                for key, item in datasets.items():
                    values = (item.asstr() if h5py.check_string_dtype(item.dtype) else item)[()]
                    if not item.ndim:
                        result.meta[key] = values
                        continue
                    result[key] = values.astype(str) if item.dtype.kind in "SO" else values
                    unit = item.attrs.get("unit", item.attrs.get("units"))
                    result[key].unit = unit if isinstance(unit, str | bytes) else None
            result.convert_bytestring_to_unicode()
    return result


def _read_parquet(data: bytes, choice: Choice, max_bytes: int) -> Table:
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

    from astrohbm.tables._cells import text_values

    if choice is not None:
        raise ValueError("table= is for FITS, VOTable and HDF5; a Parquet file holds one table.")
    with parsing("Parquet"):
        file = pq.ParquetFile(pa.BufferReader(data))
        groups = [file.metadata.row_group(n) for n in range(file.num_row_groups)]
        types = file.schema_arrow.types
    # The stated size is that of the encoded values, which is tiny for a constant column.
    widths = [kind.bit_width if pa.types.is_primitive(kind) else 32 for kind in types]
    decoded = file.metadata.num_rows * sum(widths) // 8
    _check_size(max(decoded, sum(group.total_byte_size for group in groups)), max_bytes)
    with parsing("Parquet"):
        if b"table_meta_yaml" in (file.schema_arrow.metadata or {}):
            return Table.read(io.BytesIO(data), format="parquet")
        # For files that it did not write, astropy rounds integers with gaps to floats.
        source, result = file.read(), Table()
        for name, column in zip(source.column_names, source.columns, strict=True):
            if pa.types.is_dictionary(column.type):
                column = column.cast(column.type.value_type)
            if pa.types.is_decimal(column.type):  # databases export identifiers as such
                whole = pa.int64() if (pc.max(column).as_py() or 0) < 2**63 else pa.string()
                column = column.cast(pa.float64() if column.type.scale else whole)
            mask = column.is_null().to_numpy()
            if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
                values = text_values(column.fill_null(""))
            elif pa.types.is_integer(column.type) or pa.types.is_boolean(column.type):
                values = column.fill_null(pa.scalar(0).cast(column.type)).to_numpy().copy()
            else:
                values = column.to_numpy().copy()
            result.add_column(
                MaskedColumn(values, mask=mask) if mask.any() else values, name=name, copy=False
            )
        return result
