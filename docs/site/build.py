"""Build the manual in dist/manual, from Markdown that is written for GitHub. Warnings are errors.

Whatever a page links to outside docs/ becomes a page too, and equations become MathML, so that
the site needs no other host.
"""

import json
import posixpath
import re
import shutil
import subprocess
import sys
from pathlib import Path

import yaml
from latex2mathml.converter import convert

ROOT = Path(__file__).resolve().parents[2]
OUTSIDE = "repository"  # the site's folder for everything outside docs/
ASSETS = {".css", ".png", ".svg", ".jpg"}
# Code is matched too, so that nothing inside it is taken for a link or an equation.
TOKEN = re.compile(
    r"^```math\n(?P<fenced>.*?)^```$"
    r"|^(?P<fence>`{3,}).*?^(?P=fence)$|`[^`]*`|\\\$"
    r"|\$\$(?P<block>.+?)\$\$"
    r"|\$(?=\S)(?P<inline>[^$`]+)(?<=\S)\$(?!\d)"
    r"|\]\((?![a-z]+:|#)(?P<link>[^)#\s]+)"
    r"|^<!--\n(?P<docstrings>::: .*?)^-->$",
    re.MULTILINE | re.DOTALL,
)
REMOTE = re.compile(r"""<(?:script|link|img|iframe)\b[^>]*\b(?:src|href)=["']?(?:https?:)?//\S+""")


def main():
    config = yaml.safe_load(read("docs/site/site.yml"))
    sources, site = (ROOT / "dist" / config[key] for key in ("docs_dir", "site_dir"))
    for folder in (sources, site):
        shutil.rmtree(folder, ignore_errors=True)

    pages, index = names("docs/*.md"), names("notebooks/README.md")
    order = "".join(map(read, index))
    notebooks = index + sorted(names("notebooks/*.ipynb"), key=lambda n: order.find(Path(n).name))
    section = next(entry for entry in config["nav"] if "Notebooks" in entry)
    section["Notebooks"] = [address(name) for name in notebooks]
    if unlisted := [name for name in pages if f"'{address(name)}'" not in str(config["nav"])]:
        sys.exit(f"Add {', '.join(unlisted)} to the nav of docs/site/site.yml.")

    gather([*pages, *notebooks, "docs/site/manual.css"], sources)
    (settings := ROOT / "dist/manual.yml").write_text(yaml.safe_dump(config), "utf-8")
    command = [sys.executable, "-m", "zensical", "build", "--strict", "--clean", "-f", settings]
    if status := subprocess.call(command):
        sys.exit(status)
    for page in site.rglob("*.html"):
        if remote := REMOTE.search(page.read_text("utf-8")):
            sys.exit(f"{page} loads from another host: {remote[0]}")


def gather(waiting, sources):
    """Put these files of the repository among the site's sources, and all that they link to."""
    while waiting:
        target = sources / address(name := waiting.pop())
        if target.exists():
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.suffix in ASSETS:
            shutil.copy(ROOT / name, target)
        else:
            target.write_text(markdown(name, waiting.append), "utf-8")


def address(name):
    """Return where a file or folder of the repository lies among the site's sources."""
    place = name.removeprefix("docs/") if name.startswith("docs/") else f"{OUTSIDE}/{name}"
    return place if Path(name).suffix in {".md", *ASSETS} else f"{place}.md"


def markdown(name, found):
    """Return the page for a file or folder, calling `found` with each one that it links to."""
    path = ROOT / name
    if path.is_dir():
        entries = sorted(entry.name for entry in path.iterdir() if entry.name[0] not in "._")
        items = "".join(f"- [`{entry}`]({path.name}/{entry})\n" for entry in entries)
        return translated(f"# {name}/\n\n{items}", name, found)
    if path.suffix == ".md":
        return translated(read(name), name, found)
    if path.suffix != ".ipynb":
        return f"# `{name}`\n\n" + fenced(read(name), "python" if path.suffix == ".py" else "text")
    parts = []
    for cell in json.loads(read(name))["cells"]:
        source, is_text = "".join(cell["source"]), cell["cell_type"] == "markdown"
        parts.append(translated(source, name, found) if is_text else fenced(source, "python"))
        parts += map(stored_output, cell.get("outputs", []))
    return "\n\n".join([*parts, f"To run this page, open `{name}` in Jupyter."])


def translated(text, name, found):
    """Turn GitHub's Markdown into the site's."""

    def replace(match):
        kind = match.lastgroup
        if kind in ("fenced", "block", "inline"):
            return mathml(match[kind], kind == "inline", name)
        if kind != "link":
            return match["docstrings"] or match[0]
        target = posixpath.normpath(posixpath.join(posixpath.dirname(name), match["link"]))
        if not (ROOT / target).exists():
            sys.exit(f"{name} links to {target}, which does not exist.")
        found(target)
        return "](" + posixpath.relpath(address(target), posixpath.dirname(address(name)) or ".")

    # Only GitHub needs a bar escaped in a table's code.
    return TOKEN.sub(replace, text).replace(r"`\|`", "`|`")


def mathml(latex, inline, name):
    # The converter aligns only this environment.
    latex = latex.strip().replace("{aligned}", "{align*}")
    result = convert(latex, display="inline" if inline else "block")
    if unknown := re.findall(r"\\[A-Za-z]+", result):
        sys.exit(f"{name} has LaTeX that cannot be rendered: {', '.join(unknown)}")
    result = result.replace("<mi>&#x0007E;</mi>", "<mo>∼</mo>")  # space \sim as a relation
    result = re.sub(r"[_*\[|\n]", lambda mark: f"&#{ord(mark[0])};", result)  # not Markdown's
    if inline:  # Markdown takes <math> at the start of a line for a paragraph of its own
        return f"<span>{result}</span>"
    return f'\n<div class="equation" data-search-exclude>{result}</div>\n'


def stored_output(output):
    data = output.get("data", {"text/plain": output.get("text", "")})
    for kind in ("image/png", "image/jpeg"):
        if kind in data:
            encoded = "".join(data[kind]).replace("\n", "")
            return f'<p><img alt="Plot" src="data:{kind};base64,{encoded}"></p>'
    if "text/html" in data:
        return f'<div class="output" data-search-exclude>{"".join(data["text/html"])}</div>'
    return fenced("".join(data.get("text/plain", "")), "text")


def fenced(text, language):
    return f"`````{language}\n{text.rstrip()}\n`````" if text.strip() else ""


def names(pattern):
    return sorted(path.relative_to(ROOT).as_posix() for path in ROOT.glob(pattern))


def read(name):
    return (ROOT / name).read_text("utf-8")


if __name__ == "__main__":
    main()
