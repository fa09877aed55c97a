"""The notebooks are stored clean, run from top to bottom, and reach the answers that they state."""

import re

import nbformat
import pytest
from helpers import ROOT
from nbclient import NotebookClient

FOLDER = ROOT / "notebooks"
MAX_BYTES = 250_000
# What each notebook's text claims, in the names that its last cell leaves behind.
CLAIMS = {
    "first_fit": [
        "abs(fit['slope'].mean() - 3.13) < 0.05",
        "fit.check().passed",
    ],
    "shrinkage": [
        "np.std(members['flux_mean'] - truth) < 0.55 * np.std(raw - truth)",
        "abs(fits['prior left in']['mean'].mean() - 6.5) < 0.1",
        "abs(fits['prior divided out']['mean'].mean() - fit['flux_mean'].mean()) < 0.1",
    ],
    "scaling_relation": [
        "np.allclose([f['slope'].mean() for f in fits.values()], [5.2, 4.7, 4.45, 5.55], atol=0.1)",
    ],
    "luminosity_function": [
        "abs(np.median(everything['knee']) + 25.5) < 0.1",
        "np.allclose([n.mean() for n in density.values()], [1480, 990], atol=15)",
    ],
    "sn1987a": [
        "abs(np.median(fit['binding_energy']) / 1e53 - 3.5) < 0.2",
        "events['prob'][-4:].max() < 0.1 and events['prob'][0] > 0.99",
    ],
    "dark_energy": [
        "abs(unweighted['w0'].mean() - fit['w0'].mean() + 0.36) < 0.04",
        "abs(fits['and DESI BAO']['w0'].mean() + 0.91) < 0.01",
        "0 < log_bayes_factor < np.log(3)",
    ],
    "checking": [
        "np.mean(abs(below - 0.5) < 0.475) < 0.85",
        "not check.passed",
        "abs(comparison.table['log_bayes_factor'].min() + 10.9) < 0.2",
        "abs(slope.mean() - 0.70) < 0.02",
    ],
    "own_model": [
        "abs(poorest.mean() + 18.9) < 0.1 and abs(least.mean() - 1.8) < 0.1",
    ],
}
# Runs first, so as to catch the fits that a notebook makes and does not keep.
STRICT = "import warnings, astrohbm; warnings.simplefilter('error', astrohbm.ConvergenceWarning)"


def read(name):
    return nbformat.read(FOLDER / f"{name}.ipynb", as_version=4)


def code(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def shown(notebook, kind):
    outputs = [out.get("data", {}) for cell in code(notebook) for out in cell.outputs]
    return [data[kind] for data in outputs if kind in data]


def assert_shows_its_results(notebook):
    assert any(">converged" in card for card in shown(notebook, "text/html"))
    for cell in code(notebook):
        figures = sum("image/png" in out.get("data", {}) for out in cell.outputs)
        assert figures == bool(re.search(r"\.plot\(|plt\.subplots\(", cell.source)), cell.source


def test_every_notebook_is_tested_and_listed():
    listed = re.findall(r"\]\((\w+)\.ipynb\)", (FOLDER / "README.md").read_text("utf-8"))
    assert {path.stem for path in FOLDER.glob("*.ipynb")} == set(CLAIMS) == set(listed)


@pytest.mark.parametrize("name", CLAIMS)
def test_stored_notebook(name):
    notebook = read(name)
    nbformat.validate(notebook)
    assert (FOLDER / f"{name}.ipynb").stat().st_size < MAX_BYTES
    counts = [cell.execution_count for cell in code(notebook)]
    assert counts == list(range(1, len(counts) + 1))
    assert_shows_its_results(notebook)
    for out in (out for cell in code(notebook) for out in cell.outputs):
        assert out.output_type != "error" and out.get("name") != "stderr"
        data = out.get("data", {})
        assert set(data) <= {"text/plain", "text/html", "image/png"}  # no progress widgets
        text = out.get("text", "") + data.get("text/plain", "")
        assert not re.search(r"/(tmp|home|Users)/|site-packages| at 0x|\r|NOT CONVERGED", text)
    for cell in notebook.cells:
        for link in re.findall(r"\]\(([\w./-]+)[#)]", cell.source):
            assert (FOLDER / link).exists(), link


@pytest.mark.notebooks
@pytest.mark.parametrize("name", CLAIMS)
def test_notebook_runs(name, request, tmp_path, monkeypatch):
    notebook = read(name)
    if any("datasets." in cell.source for cell in code(notebook)):
        monkeypatch.setenv("ASTROHBM_DATA", str(request.getfixturevalue("real_data").resolve()))
    monkeypatch.delenv("MPLBACKEND")
    claims = [nbformat.v4.new_code_cell(f"assert {claim}") for claim in CLAIMS[name]]
    whole = nbformat.v4.new_notebook(metadata=notebook.metadata)
    whole.cells = [nbformat.v4.new_code_cell(STRICT), *notebook.cells, *claims]
    NotebookClient(whole, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    assert_shows_its_results(notebook)
