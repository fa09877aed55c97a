"""The manual keeps up with the code. docs/site/build.py checks its links and equations."""

import ast
import re
import runpy
import shutil
from importlib import import_module
from inspect import ismodule

from helpers import ROOT

from astrohbm import zoo

DOCS = ROOT / "docs"


def page(name):
    return (DOCS / name).read_text("utf-8")


def test_quoted_messages_are_in_the_source():
    strings = []
    for path in (ROOT / "astrohbm").rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        strings += [
            str(node.value)
            for node in nodes
            if isinstance(node, ast.Constant) and node not in docstrings
        ]
    cells = re.findall(r"^\| (`.*?) \|", page("troubleshooting.md"), re.MULTILINE)
    fragments = [
        part.strip() for cell in cells for part in "…".join(cell.split("`")[1::2]).split("…")
    ]
    source = "\n".join(strings)
    assert len(cells) > 40
    assert [fragment for fragment in fragments if fragment not in source] == []


def test_every_model_can_be_chosen_and_its_page_is_complete():
    pages = dict(re.findall(r"\[`(\w+)`\]\((\S+?\.md)", page("choosing.md")))
    for name in set(zoo.__all__) - {"curves"}:
        text = page(pages[name])
        for part in ("```math", "figures/graph_", "default prior", "when it misleads"):
            assert part in text.lower(), (name, part)
        listed = text.partition("\n## References\n")[2]
        for reference in getattr(zoo, name).references:
            assert re.match(r".*?\d{4}", reference)[0] in listed, (name, reference)


def test_graphs_are_those_that_the_script_draws(tmp_path):
    runpy.run_path(shutil.copy(DOCS / "figures/draw_graphs.py", tmp_path))
    drawn, kept = (
        {path.name: path.read_text("utf-8") for path in folder.glob("graph_*.svg")}
        for folder in (tmp_path, DOCS / "figures")
    )
    assert drawn and drawn == kept


def test_the_api_page_opens_with_every_public_name():
    rows = re.findall(r"^\| `(?:astrohbm|\.(\S+))`.*? \| (.*) \|$", page("api.md"), re.MULTILINE)
    listed = {(module, name) for module, cell in rows for name in re.findall(r"`(\w+)`", cell)}
    modules = {module: import_module(f"astrohbm.{module}".rstrip(".")) for module, _ in rows}
    public = {(key, name): getattr(m, name) for key, m in modules.items() for name in m.__all__}
    assert listed == {key for key, value in public.items() if callable(value)}
    assert all(value in modules.values() for value in public.values() if ismodule(value))
