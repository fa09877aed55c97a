"""`read_table` gives the clean file's result, or an error that names the cause."""

import csv
import gzip
import subprocess
import sys

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from astropy.io import fits, votable
from astropy.table import MaskedColumn, Table

from astrohbm.tables.read import read_table

GAIA = 5853498713190525697  # odd and above 2**53, so no float holds it
CSV = "name,flux,n\nVega,1.5,3\nDeneb,-0.25,4\nAltair,20.0,5\n"
SPACED = CSV.replace(",", "  ")
SEMICOLONS = CSV.replace(",", ";")
CLEAN = {"name": ["Vega", "Deneb", "Altair"], "flux": [1.5, -0.25, 20.0], "n": [3, 4, 5]}
DESCRIPTION = f"""Byte-by-byte Description of file: stars.dat
{"-" * 80}
   Bytes Format Units   Label  Explanations
{"-" * 80}
   1-  6  A6    ---     name   Star
   8- 12  F5.2  Jy      flux   Flux
      14  I1    ---     n      Visits
{"-" * 80}
"""
FIXED = "Vega    1.50 3\nDeneb  -0.25 4\nAltair 20.00 5\n"
VOTABLE = (
    '<VOTABLE version="1.3"><RESOURCE>{}<TABLE><FIELD name="a" datatype="{}"/>'
    "<DATA><TABLEDATA><TR><TD>{}</TD></TR></TABLEDATA></DATA></TABLE></RESOURCE></VOTABLE>"
)
STATUS = '<INFO name="QUERY_STATUS" value="{}"/>'


def columns(table):
    """Return the table as lists, with None for masked cells."""
    return {name: table[name].tolist() for name in table.colnames}


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, name="stars.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name, **options)

    return write_and_read


FORMS = {
    "plain": CSV,
    "semicolons": SEMICOLONS,
    "decimal commas": SEMICOLONS.replace(".", ","),
    "decimal commas, spaces": SPACED.replace(".", ","),
    "quoted decimal commas": 'name,flux,n\nVega,"1,5",3\nDeneb,"-0,25",4\nAltair,20,5\n',
    "tabs": CSV.replace(",", "\t"),
    "uneven tabs": CSV.replace(",", "\t").replace("a\t", "a\t\t"),
    "bars": CSV.replace(",", " | "),
    "markdown": "|name|flux|n|\n|---|---|---|\n|Vega|1.5|3|\n|Deneb|-0.25|4|\n|Altair|20|5|\n",
    "spaces": SPACED,
    "space after comma": CSV.replace(",", ", "),
    "BOM and CRLF": "\ufeff" + CSV.replace("\n", "\r\n"),
    "CR": CSV.replace("\n", "\r"),
    "no last line break": CSV.strip(),
    "title": "Bright stars, 2024\n" + CSV,
    "padded titles": "Bright stars,,\nYear,2024,\nBy,me,\n,,\n" + CSV,
    "title as wide as the table": "Three bright stars\n\n" + SPACED,
    "sep line": "sep=;\n" + SEMICOLONS,
    "comments": "# a, b, c\n" + CSV.replace("Deneb", "# checked\nDeneb") + "# end\n",
    "inline comment": SPACED.replace("3\n", "3  # variable\n"),
    "empty rows": "\n" + CSV.replace("\n", "\n,,\n\n"),
    "spare delimiters": CSV.replace("\n", ",,\n"),
    "spare delimiter in rows": CSV.replace("\n", ",\n").replace("n,\n", "n\n"),
    "spare delimiter in header": CSV.replace("n\n", "n,\n"),
    "commented header": "# Three bright stars\n#\n# " + SPACED,
    "commented header first": "#" + SPACED.replace("n\n", "n\n# a=1\n# b=2\n# c=3\n"),
    "commented CSV header": "#" + CSV,
    "underlined header": SPACED.replace("n\n", "n\n---- ---- -\n"),
    "all quoted": '"' + CSV.strip().replace(",", '","').replace("\n", '"\n"') + '"',
    "title over quotes": 'Table 1\n\n"'
    + CSV.strip().replace(",", '","').replace("\n", '"\n"')
    + '"',
    "typeset minus": CSV.replace("-", "−"),
    "Fortran exponent": CSV.replace("20.0", "2.0D+01"),
    "SNANA": "# z\nVARNAMES: name flux n\nSN: Vega 1.5 3\n\nSN: Deneb -0.25 4\nSN: Altair 20 5\n",
    "MRT": "Title: Stars\n" + "=" * 80 + "\n" + DESCRIPTION + FIXED,
    "gzip": gzip.compress(CSV.encode()),
}


@pytest.mark.parametrize("form", FORMS)
def test_saved_forms_give_the_clean_table(read, form):
    table = read(FORMS[form], "STARS.CSV")
    assert columns(table) == CLEAN
    assert [table[name].dtype.kind for name in CLEAN] == ["U", "f", "i"]


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("kind", ["fits", "ascii.ecsv", "votable", "ascii.ipac", "parquet", "hdf5"])
def test_astropy_formats_keep_values_masks_and_units(read, tmp_path, kind, zipped):
    ids = MaskedColumn([GAIA, 0, 7], mask=[False, True, False])
    source = Table({"id": ids, "flux": [1.5, np.nan, -99], "name": CLEAN["name"]})
    source["flux"].unit = "Jy"
    extra = {"path": "stars", "serialize_meta": True} if kind == "hdf5" else {}
    source.write(str(tmp_path / "source"), format=kind, **extra)
    data = (tmp_path / "source").read_bytes()
    table = read(gzip.compress(data) if zipped else data, missing_values=-99)
    assert columns(table) == {
        "id": [GAIA, None, 7],
        "flux": [1.5, None, None],
        "name": CLEAN["name"],
    }
    assert table["flux"].unit == "Jy"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 2\n3 4\n", {"col1": [1, 3], "col2": [2, 4]}),
        ("Vega,NA\nDeneb,4\n", {"col1": ["Vega", "Deneb"], "col2": [None, 4]}),
        ("1,5;2,5\n3,5;4\n", {"col1": [1.5, 3.5], "col2": [2.5, 4]}),
        ("1,5 2,5\n3,5 4,0\n", {"col1": [1.5, 3.5], "col2": [2.5, 4]}),
        ("1,2\n3,4\n", {"col1": [1, 3], "col2": [2, 4]}),
        ("x\n1\n2\n", {"x": [1, 2]}),
        ("x,y\n", {"x": [], "y": []}),
        ("a,b\nx,y\nu,v\n", {"a": ["x", "u"], "b": ["y", "v"]}),
        ("x,y\n1,<3\n2,4\n", {"x": [1, 2], "y": ["<3", "4"]}),
        ("a,b,x\ng,r,NA\nr,i,2\n", {"a": ["g", "r"], "b": ["r", "i"], "x": [None, 2]}),
        ("a,x\nNGC 1,2\nNGC 3,4\n", {"a": ["NGC 1", "NGC 3"], "x": [2, 4]}),
        ("a b c\n1 x,y 2\n3 u,v 4\n", {"a": [1, 3], "b": ["x,y", "u,v"], "c": [2, 4]}),
        ("x;ref\n0.5;1,2\n", {"x": [0.5], "ref": ["1,2"]}),
        ("x;y\n1,234;0,5\n", {"x": [1.234], "y": [0.5]}),
        ("x,y\n#N/A,1\n2,3\n", {"x": [None, 2], "y": [1, 3]}),
        ("x,y\n1,NA\n2,-\n3,+\n4,\n", {"x": [1, 2, 3, 4], "y": ["NA", "-", "+", None]}),
        ("x,lim\n1,TRUE\n2,false\n", {"x": [1, 2], "lim": [True, False]}),
        (f"id,x\n{GAIA},1\n,2\n", {"id": [GAIA, None], "x": [1, 2]}),
        (f"id\n{GAIA}.0\n", {"id": [GAIA]}),
        (f"a,b\n{2**63},{2**64}\n", {"a": [2**63], "b": [str(2**64)]}),
        ('"","x"\n"1",2.5\n', {"col1": [1], "x": [2.5]}),
        ('"x" "y"\n"M 1" 1 2\n"M 2" 3 4\n', {"col1": ["M 1", "M 2"], "x": [1, 3], "y": [2, 4]}),
        ("# [z] [D at z]\n1 2\n", {"z": [1], "D at z": [2]}),
        ('#"T eff" g\n1 2\n', {"T eff": [1], "g": [2]}),
        ("# My list\nOwn name,z\nM 1,2\nM 3,4\n", {"Own name": ["M 1", "M 3"], "z": [2, 4]}),
        ("# id ref\n1 a,b\n2 c,d\n", {"id": [1, 2], "ref": ["a,b", "c,d"]}),
        ("# id f\n# id F10\n1 2\n", {"id": [1], "f": [2]}),
        ("#   1 NUMBER  Count\n#   2 MAG_ISO Mag\n1 2\n", {"NUMBER": [1], "MAG_ISO": [2]}),
        ("SNID: a\nVARLIST: t f\nOBS: 1 g\nEND:\n", {"t": [1], "f": ["g"]}),
    ],
)
def test_small_tables(read, text, expected):
    assert columns(read(text)) == expected


def test_quoted_cells_agree_with_the_csv_module(tmp_path):
    rng = np.random.default_rng(0)
    notes = ["a" + "".join(rng.choice(list('ab ,;"\n#'), 6)) + "z" for _ in range(300)]
    with open(tmp_path / "notes.csv", "w", newline="") as stream:
        csv.writer(stream).writerows([("n", "note, typed"), *enumerate(notes)])
    table = read_table(tmp_path / "notes.csv")
    assert columns(table) == {"n": list(range(300)), "note, typed": notes}


def test_markers_are_masked_but_sentinels_only_on_request(read):
    text = "n,x\n1,NA\n2,--\n3,-\n4,\n5,nan\n6,-99.0\n7,bad\n"
    assert read(text, missing_values="bad")["x"].tolist() == [None] * 5 + [-99, None]
    assert read(text, missing_values=["bad", -99])["x"].mask.all()
    assert np.isnan(np.asarray(read("n,x\n1,\n2,0.5\n")["x"])[0])


@pytest.mark.parametrize(
    "text",
    ["a,v\n,km/s\nA,1\n", "a\tv\n \tkm/s\n---\t---\nA\t1\n", "# a v\n# - [km/s]\nA 1\n"],
)
def test_line_of_units(read, text):
    table = read(text)
    assert columns(table) == {"a": ["A"], "v": [1]}
    assert table["v"].unit == "km/s"


def test_titles_and_comments_are_kept(read):
    assert read("Stars\n# by eye\n" + CSV).meta == {"comments": ["Stars", "by eye"]}


@pytest.mark.parametrize(
    ("text", "message", "options", "expected"),
    [
        ("a;x\nA;1,234\n", "'1,234' in column 'x', line 2", {"decimal": ","}, {"x": [1.234]}),
        ('a,x\nA,"1,234"\n', "thousands", {"decimal": "."}, {"x": [1234]}),
        ("x;y\n1.234;0,5\n", "'1.234'", {"decimal": ","}, {"x": [1234], "y": [0.5]}),
        ("x\n1,5\n2,5\n", "decimal=", {"decimal": ","}, {"x": [1.5, 2.5]}),
        ("My data\nx y\n1 2\n", "lines 1 and 2", {"header_line": 2}, {"x": [1]}),
        ("z,3.6\n1,2\n3,4\n", "line 1 .* header or a row", {"header_line": 1}, {"3.6": [2, 4]}),
        ("z,3.6\n1,2\n", "line 1", {"header_line": 0}, {"col1": ["z", "1"]}),
        ("x y\n7 1 2\n9 3 4\n", "line 1 .* 2 cells", {"names": list("nxy")}, {"x": [1, 3]}),
        ("a\nM 1\nM 2\n", "delimiter=", {"delimiter": ","}, {"a": ["M 1", "M 2"]}),
        (b"a,x\n\xe9,1\n", "line 2 .* encoding=", {"encoding": "cp1252"}, {"a": ["é"]}),
    ],
)
def test_ambiguity_is_an_error_that_an_option_settles(read, text, message, options, expected):
    with pytest.raises(ValueError, match=message):
        read(text)
    assert expected.items() <= columns(read(text, **options)).items()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CSV + "Rigel,1\n", "line 5 has 2 cells where 3"),
        (CSV.replace("1.5", "1,5"), "line 2 has 4 cells where 3"),
        (CSV + CSV[12:] * 10_000 + "Rigel,1,5,\n", "line 30005 has 4 cells"),
        (SPACED.replace("Deneb", "alf Cyg"), "line 3 has 4 cells"),
        ("1 2\n3 4 5\n6 7 8\n", "line 1 .* has 2 cells, but line 2 has 3"),
        ("a,b,c\n1,2\n3,4\n", "line 1 .* has 3 cells, but line 2 has 2"),
        ('n,note\n1,"a\nb"\n2,c\n3\n', "line 5 has 1 cells"),
        ("VARNAMES: a b\nSN: 1 2\nSN: 3\n", "line 3 has 1 cells"),
        ("VARNAMES: a b\nSN: 1 2\n3 4\n", "line 3 does not start"),
        ("VARNAMES: a b\nSN: 1 2\nVARNAMES: b a\n", "lines differ"),
        (DESCRIPTION + FIXED.replace(" 1.50 3", "1.50000"), "row 1 .* byte 13"),
        ("|  a  |  b  |\n| real| real|\n  1.25-2.5\n", "row 1 has '-' at byte 7"),
        ("#   1 NUMBER Count\n#   99999999 MAG Mag\n1 2\n", "more than 10,000 columns"),
        (VOTABLE.format("", "int", 2**40), "out of range"),
        (VOTABLE.format(STATUS.format("ERROR"), "int", 1), "query behind it failed"),
        ("Stars,,\n1,2,3\n4,5,6\n", "line 1 .* header or a row"),
        ("", "no rows"),
        ("# nothing\n", "no rows"),
        (b"PK\x03\x04\0\0", "spreadsheet as CSV"),
        ("<!DOCTYPE html><html></html>", "web page"),
        (gzip.compress(CSV.encode())[:-12], "cut short"),
        (b"\x89HDF\r\n\x1a\n", "not a valid HDF5"),
        (b"PAR1\x15", "not a valid Parquet"),
        ("1," * 10_001, "more than 10,000 columns"),
        ('<VOTABLE><STREAM href="rows.bin"/></VOTABLE>', "links are not followed"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_bad_files_are_refused(read, text, message):
    with pytest.raises(ValueError, match=f"stars.csv: .*{message}"):
        read(text)


@pytest.mark.parametrize(
    ("text", "message", "names"),
    [
        ("a,x\nA,1\nTotal,1\n", "summary", ["a", "x"]),
        (VOTABLE.format(STATUS.format("OVERFLOW"), "int", 1), "incomplete", ["a"]),
        (VOTABLE.format("", "char", "Vega"), "too long", ["a"]),
        (VOTABLE.format("", "double", "1,5"), "'1,5'", ["a"]),
        ("x,x\n1,2\n", "'x' is repeated", ["x", "x_2"]),
        ("x y\n1 5 6\n2 7 8\n", "row numbers", ["col1", "x", "y"]),
        ("a,x\nA,1\n#2,3\n", "line 3 looks like a row", ["a", "x"]),
    ],
)
def test_doubtful_readings_warn(read, text, message, names):
    with pytest.warns(UserWarning, match=message):
        assert read(text).colnames == names


@pytest.mark.parametrize(
    "options",
    [
        {"decimal": ";"},
        {"delimiter": "tab"},
        {"header_line": True},
        {"header_line": 99},
        {"names": "abc"},
        {"names": ["a"]},
        {"table": 1},
    ],
)
def test_bad_options_are_named(read, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        read(CSV, **options)


def test_only_local_files(tmp_path):
    with pytest.raises(ValueError, match="local files only"):
        read_table((tmp_path / "stars.csv").as_uri())
    with pytest.raises(ValueError, match="folder"):
        read_table(tmp_path)
    with pytest.raises(FileNotFoundError):
        read_table(tmp_path / "absent.csv")


def test_size_limit_applies_after_decompression(read, tmp_path):
    assert len(read(FORMS["gzip"], max_bytes=len(CSV))) == 3
    for content in (CSV, FORMS["gzip"]):
        with pytest.raises(ValueError, match="max_bytes="):
            read(content, max_bytes=len(CSV) - 1)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", shape=(10**12,), dtype="f8", chunks=(100,))
    pq.write_table(pa.table({"x": np.zeros(100_000)}), tmp_path / "a.parquet")
    for name in ("a.h5", "a.parquet"):
        with pytest.raises(ValueError, match="unpacks to more than 100,000 bytes"):
            read_table(tmp_path / name, max_bytes=100_000)


def test_one_long_cell_does_not_pad_the_rest(read):
    table = read("n,note\n" + "1,a\n" * 1000 + "2," + "b" * 50_000)
    assert table["note"].nbytes < 100_000
    assert len(table["note"][-1]) == 50_000


def test_cds_readme_beside_the_data(read, tmp_path):
    (tmp_path / "ReadMe").write_text("Stars\n" + DESCRIPTION + "(End)\n")
    table = read(gzip.compress(FIXED.encode()), "stars.dat.gz")
    assert columns(table) == CLEAN
    assert table["flux"].unit == "Jy"
    assert columns(read(CSV, "other.dat")) == CLEAN
    (tmp_path / "ReadMe").write_text("stars.dat  14  5  Stars\n" + DESCRIPTION)
    with pytest.warns(UserWarning, match="3 of the 5 rows"):
        read(FIXED, "stars.dat")


def test_minus_zero_degrees_keep_their_sign(read):
    assert np.signbit(read("d,m\n-00,30\n+00,30\n")["d"]).tolist() == [True, False]


@pytest.mark.filterwarnings("ignore:Column 'flag' contains NULL")
def test_fits_nulls_are_those_of_the_stored_values(read, tmp_path):
    def stored(kind, *parts):
        kind.from_columns(parts).writeto(tmp_path / "a.fits", overwrite=True)
        return (tmp_path / "a.fits").read_bytes()

    scaled = fits.Column("mag", "I", array=[1250, -32768], null=-32768, unit="mag")
    data = stored(fits.BinTableHDU, scaled, fits.Column("flag", "L", array=[True, False]))
    data = data.replace(b"TUNIT1  = 'mag     '", b"TSCAL1  = 0.01      ")
    assert columns(read(data.replace(b"\x80\0F", b"\x80\0\0"))) == {
        "mag": [12.5, None],
        "flag": [True, None],
    }
    marked = fits.Column("x", "F6.2", array=[1.25, -99], null="-99.00")
    data = stored(fits.TableHDU, marked, fits.Column("n", "I4", array=[7777, 3]))
    assert columns(read(data.replace(b"7777", b"    "))) == {"x": [1.25, None], "n": [None, 3]}


def test_choosing_a_fits_table(tmp_path):
    path = tmp_path / "a.fits"
    hdus = [fits.BinTableHDU(Table({n.lower(): [1]}), name=n) for n in ("GTI", "SRC", "BKG")]
    fits.HDUList([fits.PrimaryHDU(), *hdus]).writeto(path)
    with pytest.raises(ValueError, match="table=.*2 'SRC', 3 'BKG'"):
        read_table(path)
    assert read_table(path, table="bkg").colnames == read_table(path, table=3).colnames == ["bkg"]
    with pytest.raises(ValueError, match="leave out delimiter="):
        read_table(path, delimiter=",")
    fits.HDUList([fits.PrimaryHDU(), *hdus[:2]]).writeto(path, overwrite=True)
    assert read_table(path).colnames == ["src"]
    fits.PrimaryHDU(np.ones((2, 2))).writeto(path, overwrite=True)
    with pytest.raises(ValueError, match="no table"):
        read_table(path)


def test_choosing_a_votable(tmp_path):
    document = votable.from_table(Table({"x": [1]}), table_id="one")
    document.resources.extend(votable.from_table(Table({"y": [2]}), table_id="two").resources)
    document.to_xml(str(tmp_path / "a.xml"))
    with pytest.raises(ValueError, match="0 'one', 1 'two'"):
        read_table(tmp_path / "a.xml")
    assert columns(read_table(tmp_path / "a.xml", table="two")) == {"y": [2]}


def test_hdf5_groups(tmp_path):
    path = tmp_path / "a.h5"
    with h5py.File(path, "w") as file:
        file.update({"grid/a": [1, 2], "grid/b": [1, 2, 3]})
    with pytest.raises(ValueError, match=r"equal-length.*grid/b \(3,\)"):
        read_table(path)
    with h5py.File(path, "a") as file:
        file.update({f"stars/{name}": values for name, values in CLEAN.items()})
        file.attrs["ndraw"] = 9
    assert columns(read_table(path)) == CLEAN
    assert read_table(path).meta == {"ndraw": 9}
    with h5py.File(path, "a") as file:
        file["more"] = np.array([(1,)], dtype=[("x", "i4")])
    with pytest.raises(ValueError, match="'more', .* 'stars'"):
        read_table(path)
    assert columns(read_table(path, table="/more")) == {"x": [1]}


def test_foreign_parquet_keeps_integers_with_gaps(tmp_path):
    expected = {"id": [GAIA, None], "name": [None, "a"], "x": [0.5, None], "ok": [True, None]}
    pq.write_table(pa.table(expected), tmp_path / "a.parquet")
    assert columns(read_table(tmp_path / "a.parquet")) == expected
    ids = pa.array([GAIA, None]).cast(pa.decimal128(38))
    pq.write_table(pa.table({"id": ids}), tmp_path / "a.parquet")
    assert columns(read_table(tmp_path / "a.parquet")) == {"id": [GAIA, None]}


def test_import_leaves_astropy_and_pyarrow_unloaded():
    code = "import sys, astrohbm.tables.read; print({'astropy', 'pyarrow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("name", "rows", "numeric"),
    [
        ("bao_cmb/planck2018_distance_prior.txt", 3, "sigma"),
        ("crossmatch/eRoSITAagn.fits", 22079, "RA_CORR"),
        ("crossmatch/Gaia_QSO_data-result.csv.gz", 22615, "redshift_qsoc"),
        ("photoz/hdfn_fs99_eazy.cat", 1067, "f_f300w"),
        ("point_process/batse/BATSE_cat.txt", 2702, "flux_64"),
        ("point_process/batse/Stern_cat.txt", 3906, "col4"),
        ("point_process/boss_qlf/bossdr9color.dat", 23301, "M1450"),
        ("point_process/gw_o1o2/o1o2_bbhpop_siminj.hdf", 37767, "rec_pdf"),
        ("point_process/kepler/table_ekoi836.tex", 836, "col15"),
        ("point_process/ossos/OSSOS_B.CDS", 237, "Hsur"),
        ("regression/bmad/MSigma.csv", 422, "MK"),
        ("regression/censor_Be.tab.gz", 68, "sig_Be"),
        ("regression/lusso2020/table3.dat", 2421, "logFX"),
        ("regression/msigma_upper_limits/BHcompilation_updated.csv", 308, "MBH"),
        ("regression/roxy/BTFR.dat", 153, "col2"),
        ("regression/roxy/cluster_data.txt", 388, "MSZ"),
        ("sn/des_dovekie/DES-Dovekie_HD.csv", 1820, "MU"),
        ("sn/foundation_dr1/Foundation_DR1.FITRES.TEXT", 180, "zHD"),
        ("sn/pantheon_plus/Pantheon+SH0ES.dat", 1701, "m_b_corr"),
        ("stars/basti_isochrones/40z132y264p00o0d0e0.isc_gaia-dr3-new.gz", 2100, "G_BP"),
        ("xray_spectra/3c273/3c273.pi", 1024, "COUNT_RATE"),
    ],
)
@pytest.mark.filterwarnings("ignore::astropy.units.UnitsWarning")
def test_real_tables(real_data, name, rows, numeric):
    table = read_table(real_data / name)
    assert len(table) == rows
    assert table[numeric].dtype.kind == "f"


def test_real_cds_columns_agree_with_a_plain_split(real_data):
    path = real_data / "regression/lusso2020/table3.dat"
    expected = np.array([line.split()[-12:] for line in path.read_text().splitlines()], float)
    table = read_table(path)
    np.testing.assert_array_equal(np.transpose([table[n] for n in table.colnames[1:]]), expected)
