"""Public data files: found on disk or downloaded once, and always checked against a checksum."""

import bz2
import gzip
import hashlib
import io
import os
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import platformdirs

HOST = "https://raw.githubusercontent.com"
TIMEOUT = 20  # seconds of silence from the server
OPENERS: dict[str, Callable[..., Any]] = {"": open, ".gz": gzip.open, ".bz2": bz2.open}


@dataclass(frozen=True)
class RemoteFile:
    """A file at one commit of a GitHub repository.

    `name` is its place within the data folder. `size` and `sha256` are those of the bytes that
    the repository holds; a copy on disk may be compressed, with ``.gz`` or ``.bz2`` appended.
    """

    name: str
    repository: str
    commit: str
    path: str
    size: int
    sha256: str

    def url(self, host: str = HOST) -> str:
        return f"{host.rstrip('/')}/{self.repository}/{self.commit}/{quote(self.path)}"

    def fetch(self) -> tuple[Path, bytes]:
        """Return the local file and its checked, decompressed contents.

        The folder that ``ASTROHBM_DATA`` names is only read. Without it, the file is downloaded
        into the cache, from ``ASTROHBM_MIRROR`` if that is set.
        """
        given = os.environ.get("ASTROHBM_DATA")
        cache = Path(os.environ.get("ASTROHBM_CACHE") or platformdirs.user_cache_dir("astrohbm"))
        target = (Path(given) if given else cache / "data").expanduser() / self.name
        remedy = f"Save {self.url()} as {target}"
        if given:
            remedy += ", or unset ASTROHBM_DATA to have it downloaded"
        copies = [(Path(f"{target}{end}"), opener) for end, opener in OPENERS.items()]
        copies = [(path, opener) for path, opener in copies if path.is_file()]
        for path, opener in copies:
            if (contents := self._checked(path, opener)) is not None:
                return path, contents
        if given and copies:
            raise ValueError(
                f"{copies[0][0]} is damaged or another release: its checksum differs. {remedy}."
            )
        if given:
            raise FileNotFoundError(f"{self.name} is not in ASTROHBM_DATA. {remedy}.")
        try:
            self._download(target)
        except OSError as error:
            raise FileNotFoundError(
                f"Could not download {self.name} ({type(error).__name__}). {remedy}."
            ) from error
        except ValueError as error:
            raise ValueError(
                f"The download of {self.name} had the wrong checksum and was discarded. {remedy}."
            ) from error
        return target, target.read_bytes()

    def _checked(self, path: Path, opener: Callable[..., Any]) -> bytes | None:
        with opener(path, "rb") as stream:
            try:
                contents = stream.read(self.size + 1)
            except (OSError, EOFError, zlib.error):
                return None
        return contents if hashlib.sha256(contents).hexdigest() == self.sha256 else None

    def _download(self, target: Path) -> None:
        import pooch

        def download(url: str, output: str, _: Any) -> None:
            with _Bounded(output, self.size) as file:
                pooch.HTTPDownloader(timeout=TIMEOUT, chunk_size=2**16)(url, file, None)

        url = self.url(os.environ.get("ASTROHBM_MIRROR") or HOST)
        pooch.retrieve(url, self.sha256, target.name, target.parent, downloader=download)


class _Bounded(io.BufferedWriter):
    """A file that refuses more than `size` bytes, so that a wrong server cannot fill the disk."""

    def __init__(self, path: str, size: int) -> None:
        super().__init__(io.FileIO(path, "w"))
        self.size = size

    def write(self, chunk: Any) -> int:
        if self.tell() + len(chunk) > self.size:
            raise ValueError(f"The server sent more than the expected {self.size:,} bytes.")
        return super().write(chunk)
