"""Reading the manual's pages, and their examples."""

import re

from .processes import ROOT

DOCS = ROOT / "docs"
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def read(page):
    return (DOCS / page).read_text(encoding="utf-8")


def blocks(page, language):
    return [text for kind, text in FENCED.findall(read(page)) if kind == language]
