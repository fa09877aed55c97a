"""Write a file so that a failure leaves any older one whole."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a new file beside `path`, which takes its place if the block succeeds."""
    path = Path(path).expanduser().resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot save {path.name}: there is no folder {path.parent}.")
    partial = path.with_name(f".{secrets.token_hex(8)}.astrohbm-partial")
    try:
        partial.touch(exist_ok=False)
        if path.exists():
            shutil.copymode(path, partial)
        yield partial
        with partial.open("r+b") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
