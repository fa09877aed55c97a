"""The public files that the loaders read, by their names in ``files.tsv``."""

from __future__ import annotations

import functools
import io
from importlib import resources
from typing import TYPE_CHECKING, Any

import numpy as np

from ..tables import read_table
from ..tables.download import RemoteFile

if TYPE_CHECKING:
    from astropy.table import Table


@functools.cache
def registry() -> dict[str, RemoteFile]:
    text = resources.files("astrohbm.datasets").joinpath("files.tsv").read_text("utf-8")
    rows = (line.split("\t") for line in text.splitlines()[1:])
    return {
        name: RemoteFile(name, repository, commit, path, int(size), sha256)
        for name, repository, commit, path, size, sha256 in rows
    }


def stream(name: str) -> io.BytesIO:
    return io.BytesIO(registry()[name].fetch()[1])


def table(name: str, **options: Any) -> Table:
    result = read_table(registry()[name].fetch()[0], **options)
    result.meta.clear()  # file headers describe rows and columns that the loaders change
    return result


def counted_matrix(name: str) -> np.ndarray:
    """Read a covariance that is stored as its size and then its entries, and symmetrise it."""
    numbers = np.loadtxt(stream(name))
    matrix = numbers[1:].reshape(int(numbers[0]), -1)
    return (matrix + matrix.T) / 2
