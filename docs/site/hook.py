"""Build the manual from Markdown that is written for GitHub.

Whatever a page links to outside docs/ becomes a page of the site, and equations become MathML, so
that the site needs no other host.
"""

import html
import json
import logging
import posixpath
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from latex2mathml.converter import convert
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

ROOT = Path(__file__).parents[2]
OUTSIDE = "repository"  # the site's folder for everything outside docs/
IMAGES = {".png", ".svg", ".jpg"}
# Code comes first, so that a link's pattern inside it is passed over.
LINK = re.compile(r"(?ms)^(`{3,}).*?^\1$|`[^`\n]*`|\]\((?![a-z]+:|#)(?P<path>[^)#\s]+)")
EQUATION = re.compile(r'(?s)<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>')
log = logging.getLogger("mkdocs.hooks")


def on_config(config: MkDocsConfig) -> None:
    """List the notebooks in the order in which the README names them."""
    readme = _read("README.md")
    names = sorted(path.relative_to(ROOT).as_posix() for path in ROOT.glob("notebooks/*.ipynb"))
    names.sort(key=lambda name: readme.index(name) if name in readme else len(readme))
    section = next(entry for entry in config.nav if "Notebooks" in entry)
    section["Notebooks"] = [_address(name) for name in names]


def on_files(files: Files, config: MkDocsConfig) -> None:
    """Point each link at its place in the site, and add the pages that this needs."""
    waiting = [f"docs/{file.src_uri}" for file in files.documentation_pages()]
    waiting += [path.relative_to(ROOT).as_posix() for path in ROOT.glob("notebooks/*.ipynb")]
    done = set()
    while waiting:
        if (name := waiting.pop()) in done or not (ROOT / name).exists():
            continue  # MkDocs reports the broken links
        done.add(name)
        file = files.get_file_from_path(address := _address(name))
        if file is None:
            hidden = InclusionLevel.NOT_IN_NAV
            file = File.generated(config, address, abs_src_path=str(ROOT / name), inclusion=hidden)
            files.append(file)
        if file.is_documentation_page():
            file.content_string = _relinked(_markdown(name), name, waiting.append)


def on_page_markdown(markdown: str, **_: Any) -> str:
    """Translate what GitHub and Python-Markdown spell differently."""
    markdown = re.sub(r"(?ms)^```math\n(.*?)^```$", r"$$\n\1$$", markdown)
    markdown = re.sub(r"(?ms)^<!--\n(::: .*?)^-->$", r"\1", markdown)  # docstrings
    return re.sub(r"(?m)^\|.*", _unescape_bars, markdown)


def on_page_content(content: str, page: Page, **_: Any) -> str:
    def mathml(match: re.Match[str]) -> str:
        tag, latex = match[1], html.unescape(match[2]).strip()
        # The converter numbers the lines of `aligned`, or ignores them.
        latex = latex.replace("{aligned}", "{align*}")
        result = convert(latex, display="block" if tag == "div" else "inline")
        if unknown := re.findall(r"\\[A-Za-z]+", result):
            log.warning("%s: cannot render %s", page.file.src_uri, ", ".join(unknown))
        return f'<{tag} class="equation">{result}</{tag}>'

    return EQUATION.sub(mathml, content)


def _read(name: str) -> str:
    return (ROOT / name).read_text("utf-8")


def _address(name: str) -> str:
    """Return where a file or folder of the repository lies among the site's sources."""
    if name.startswith("docs/"):
        return name.removeprefix("docs/")
    return f"{OUTSIDE}/{name}" + ("" if Path(name).suffix in {".md", *IMAGES} else ".md")


def _relinked(markdown: str, name: str, found: Callable[[str], None]) -> str:
    folder = name if (ROOT / name).is_dir() else posixpath.dirname(name)

    def link(match: re.Match[str]) -> str:
        if not match["path"]:
            return match[0]
        target = posixpath.normpath(posixpath.join(folder, match["path"]))
        found(target)
        return "](" + posixpath.relpath(_address(target), posixpath.dirname(_address(name)) or ".")

    return LINK.sub(link, markdown)


def _markdown(name: str) -> str:
    path = ROOT / name
    if path.is_dir():
        entries = sorted(entry.name for entry in path.iterdir() if entry.name[0] not in "._")
        return f"# {name}/\n\n" + "".join(f"- [`{entry}`]({entry})\n" for entry in entries)
    if path.suffix == ".md":
        return _read(name)
    if path.suffix == ".ipynb":
        cells = [part for cell in json.loads(_read(name))["cells"] for part in _cell(cell)]
        return "\n\n".join([*cells, f"To run this page, open `{name}` in Jupyter."])
    return f"# `{name}`\n\n" + _fenced(_read(name), "python" if path.suffix == ".py" else "text")


def _cell(cell: dict[str, Any]) -> list[str]:
    """Return a notebook's cell with its stored outputs. Nothing is run."""
    source = "".join(cell["source"])
    parts = [source if cell["cell_type"] == "markdown" else _fenced(source, "python")]
    for output in cell.get("outputs", []):
        stored = output.get("data", {"text/plain": output.get("text", "")})
        data = {kind: "".join(value) for kind, value in stored.items()}
        if kind := next((k for k in ("image/png", "image/jpeg") if k in data), None):
            encoded = "".join(data[kind].split())
            parts.append(f'<p><img alt="The cell\'s plot" src="data:{kind};base64,{encoded}"></p>')
        elif "text/html" in data:
            parts.append(f'<div class="output">{data["text/html"]}</div>')
        elif data.get("text/plain"):
            parts.append(_fenced(data["text/plain"], "text"))
    return parts


def _fenced(text: str, language: str) -> str:
    return f"`````{language}\n{text.rstrip()}\n`````"


def _unescape_bars(row: re.Match[str]) -> str:
    return re.sub(r"`[^`]*`", lambda code: code[0].replace("\\|", "|"), row[0])
