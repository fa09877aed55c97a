"""The code, templates, notebooks and manual use no other library's private names."""

import re

from helpers import ROOT

FOLDERS = ("astrohbm", "models", "tests", "benchmarks", "docs", "notebooks")
NAMED_TUPLE = {"_replace", "_make", "_fields", "_asdict"}


def test_every_private_name_is_our_own():
    paths = [path for folder in FOLDERS for path in (ROOT / folder).rglob("*.*")]
    texts = {p: p.read_text("utf-8") for p in paths if p.suffix in (".py", ".md", ".ipynb")}
    code = "\n".join(text for path, text in texts.items() if path.suffix == ".py")
    ours = NAMED_TUPLE | {path.stem for path in texts}
    ours |= set(re.findall(r"(?:self\.|new\.|class |def )(_\w+)", code))
    foreign = []
    for path, text in texts.items():
        used = set(re.findall(r"[\w)\]]\.(_[A-Za-z]\w*)(?<!_)\b", text)) - ours
        for names in re.findall(r"from (?!astrohbm)\w[\w.]* import (\([^)]*\)|.*)", text):
            used |= set(re.findall(r"\b_[A-Za-z]\w*", names))
        foreign += [(path.name, name) for name in used]
    assert foreign == []
