import os
import tempfile
from pathlib import Path

import pytest

os.environ.setdefault("MPLBACKEND", "Agg")
# Tests share compiled code with each other, but leave the user's own cache alone.
_cache = tempfile.TemporaryDirectory()
os.environ.setdefault("ASTROHBM_CACHE", _cache.name)

import astrohbm  # noqa: E402, F401  (turns on 64-bit mode before any test makes an array)


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("ASTROHBM_DATA")
    if not folder:
        pytest.skip("ASTROHBM_DATA is not set")
    return Path(folder)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    import sys

    if "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close("all")


def pytest_unconfigure():
    _cache.cleanup()
