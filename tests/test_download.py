"""Downloads, against a server on the loopback interface and no other."""

import bz2
import gzip
import hashlib
import re
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import unquote

import numpy as np
import pytest

from astrohbm import datasets
from astrohbm.datasets.files import registry
from astrohbm.tables.download import RemoteFile

BODY = b"z mu\n0.1 38.3\n"
FILE = RemoteFile(
    "sn/a+b.txt", "owner/repo", "c" * 40, "x y/a+b.txt", len(BODY), hashlib.sha256(BODY).hexdigest()
)


def address(file):
    return f"/{file.repository}/{file.commit}/{file.path}"


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.asked.append(unquote(self.path))
            body = self.server.files.get(unquote(self.path))
            self.send_response(404 if body is None else 200)
            self.end_headers()
            self.wfile.write(body or b"")

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.asked = {address(FILE): BODY}, []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("ASTROHBM_MIRROR", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("ASTROHBM_CACHE", str(tmp_path / "cache"))
        monkeypatch.delenv("ASTROHBM_DATA", raising=False)
        yield server
        server.shutdown()


def test_downloads_once(server, tmp_path):
    assert FILE.fetch() == FILE.fetch() == (tmp_path / "cache/data/sn/a+b.txt", BODY)
    assert server.asked == [address(FILE)]


def test_a_damaged_cache_is_replaced(server):
    FILE.fetch()[0].write_bytes(BODY[:5])
    assert FILE.fetch()[1] == BODY and len(server.asked) == 2


@pytest.mark.parametrize("body", [BODY.upper(), BODY[:5], BODY * 1000], ids=len)
def test_wrong_bytes_are_discarded(server, tmp_path, body):
    server.files[address(FILE)] = body
    with pytest.raises(ValueError, match="wrong checksum"):
        FILE.fetch()
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


@pytest.mark.parametrize("fault", ["not found", "offline"])
def test_the_error_says_which_file_to_put_where(server, monkeypatch, tmp_path, fault):
    server.files.clear()
    with socket.socket() as deaf:  # our own port, on which nothing listens
        deaf.bind(("127.0.0.1", 0))
        if fault == "offline":
            monkeypatch.setenv("ASTROHBM_MIRROR", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(FileNotFoundError) as error:
            FILE.fetch()
        target = tmp_path / "cache/data/sn/a+b.txt"
        assert f"/owner/repo/{'c' * 40}/x%20y/a%2Bb.txt as {target}" in str(error.value)
        target.write_bytes(BODY)
        assert FILE.fetch()[1] == BODY


@pytest.mark.parametrize(
    ("ending", "pack"), [("", bytes), (".gz", gzip.compress), (".bz2", bz2.compress)]
)
def test_a_data_folder_is_only_read(server, monkeypatch, tmp_path, ending, pack):
    monkeypatch.setenv("ASTROHBM_DATA", str(tmp_path))
    with pytest.raises(FileNotFoundError, match=re.escape(f"as {tmp_path / FILE.name}, or unset")):
        FILE.fetch()
    path = tmp_path / f"{FILE.name}{ending}"
    path.parent.mkdir()
    for damaged in pack(BODY + b"\n"), pack(BODY)[:12]:
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="checksum differs"):
            FILE.fetch()
        assert path.read_bytes() == damaged
    path.write_bytes(pack(BODY))
    assert FILE.fetch() == (path, BODY) and not server.asked


def test_every_file_is_pinned():
    for file in registry().values():
        assert re.fullmatch("[0-9a-f]{40} [0-9a-f]{64}", f"{file.commit} {file.sha256}")


def test_a_loader_downloads_what_it_needs(real_data, server):
    for name, file in registry().items():
        if name.startswith("sn/union3"):
            server.files[address(file)] = (real_data / name).read_bytes()
    assert np.shape(datasets.union3()["cov"]) == (22, 22) and len(server.asked) == 2
