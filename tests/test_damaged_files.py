"""Seeded fuzzing: a file gives the right table or fit, or an error that names it."""

import csv
import io
import random
from pathlib import Path

import h5py
import numpy as np
import pytest
from astropy.table import Table
from test_read_table import CLEAN, FORMS, columns

import astrohbm as ahb

pytestmark = pytest.mark.filterwarnings("ignore")
COUNTS = [30, pytest.param(3000, marks=pytest.mark.slow)]
NAMES = ["name", "z", "N", "m", "K", "B-V", "[Fe/H]", "log M", "T (K)", "x1", "24um"]
CELLS = [
    lambda rng: round(rng.gauss(0, 30), 2),
    lambda rng: float(f"{10 ** rng.uniform(-20, 15):.2e}"),
    lambda rng: rng.randrange(2000),
    lambda rng: rng.choice(["Vega", "M31", "g", "K"]),
    lambda rng: rng.choice(["NGC 1068", "Cen A", "3C 273"]),
    lambda rng: rng.choice(["Smith, 2001", "a;b", "x|y", 'a "b"']),
]
TOKENS = [*',;\t \n\r"#|&-[].:\xa0\x0c\ufdd0٣', "NA", "---", "1e999", "9" * 25, "km/s"]


@pytest.mark.parametrize("count", COUNTS)
def test_written_tables_come_back(tmp_path, count):
    for seed in range(count):
        rng, stream = random.Random(seed), io.StringIO()
        kinds = [rng.choice(CELLS[:3]), *rng.choices(CELLS, k=rng.choice([1, 2, 5]))]
        names, rows = rng.sample(NAMES, len(kinds)), rng.choice([3, 30])
        table = {n: [kind(rng) for _ in range(rows)] for n, kind in zip(names, kinds, strict=True)}
        for name, kind in zip(names[1:], kinds[1:], strict=True):
            if kind in CELLS[:3]:
                table[name][rng.randrange(rows)] = None
        writer = csv.writer(stream, delimiter=rng.choice(",;\t| "), quoting=rng.choice([0, 1]))
        cells = [["NA" if v is None else v for v in column] for column in table.values()]
        writer.writerows([names, *zip(*cells, strict=True)])
        text = rng.choice(["", "#", "# My catalogue\n", "Table 1: the sources of a survey\n\n"])
        (tmp_path / "a").write_text(text := text + stream.getvalue(), newline="")
        assert columns(ahb.read_table(tmp_path / "a")) == table, text


@pytest.mark.parametrize("count", COUNTS)
def test_damaged_text_gives_a_table_or_names_the_file(tmp_path, count):
    forms = [form for form in FORMS.values() if isinstance(form, str)]
    for seed in range(count):
        rng = random.Random(seed)
        text = rng.choice(forms)
        for _ in range(rng.choice([1, 2, 6])):
            at = rng.randrange(len(text))
            text = text[:at] + rng.choice(TOKENS) + text[at + rng.choice([0, 1, 5]) :]
        (tmp_path / "a").write_bytes(text.encode())
        try:
            assert len(ahb.read_table(tmp_path / "a")) <= len(text.splitlines())
        except ValueError as error:
            assert str(error.__cause__).endswith(".") and str(tmp_path) in str(error), text


@pytest.mark.parametrize("kind", ["fits", "votable", "parquet", "hdf5"])
def test_a_cut_file_is_whole_or_refused(tmp_path, kind):
    path = tmp_path / "a"
    Table(CLEAN).write(str(path), format=kind, **{"path": "stars"} if kind == "hdf5" else {})
    data = path.read_bytes()
    for size in range(20, len(data), len(data) // 10):
        path.write_bytes(data[:size])
        try:
            assert columns(ahb.read_table(path)) == CLEAN
        except ValueError as error:
            assert "Cannot read" in str(error)


def test_a_saved_fit_notices_one_changed_bit(tmp_path):
    path = tmp_path / "fit.nc"
    ahb.load(Path(__file__).parent / "saved/format2_distances.nc").save(path)
    data = path.read_bytes()
    with h5py.File(path) as file:
        draws = next(v for v in file["posterior"].values() if v.ndim > 1)
        places = [draws.id.get_chunk_info(0).byte_offset, data.index(b'"seed": ') + 8]
    for place in places:
        path.write_bytes(np.frombuffer(data, "u1") ^ (np.arange(len(data)) == place))
        with pytest.raises(ValueError, match="fit.nc is damaged"):
            ahb.load(path)
