"""Show NumPy-style docstrings as they are written.

Griffe's own parser splits "x, y, data" into an entry each, and gives all of them the type of x.
"""

import re

import griffe

HEADING = re.compile(r"^(\w+)\n-{3,}\n", re.MULTILINE)
ENTRY = re.compile(r"^(\S.*?)(?: : (.*))?$((?:\n +.*)*)", re.MULTILINE)
CLASS = re.compile(r"`((?:catalogs|populations|selection|zoo)\.[A-Z]\w+)`")


class AsWritten(griffe.Extension):
    def on_instance(self, *, obj, **_):
        if obj.is_module:
            obj.docstring = None
        elif obj.docstring:
            text, *sections = HEADING.split(obj.docstring.value)
            for heading, entries in zip(sections[::2], sections[1::2], strict=True):
                text += f"**{heading}**\n\n{ENTRY.sub(item, entries)}"
            link = r'<autoref identifier="astrohbm.\1" optional>\g<0></autoref>'
            obj.docstring.value = CLASS.sub(link, text)


def item(entry):
    names, kind, description = entry.groups()
    return f"- `{names}`" + f" ({kind})" * bool(kind) + ":" * bool(description) + description
