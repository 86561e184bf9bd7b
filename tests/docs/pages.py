"""The README and the pages under docs/, as a Markdown parser reads them."""

import re
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[2]


class Page:
    def __init__(self, path, root=ROOT):
        self.path, self.name = path, str(path.relative_to(root))
        self.tokens = MarkdownIt().enable("table").parse(path.read_text())

    def spans(self, kind):
        return [span for token in self.tokens for span in token.children or () if span.type == kind]

    def blocks(self, *languages):
        return [token for token in self.tokens if token.type == "fence" and token.info in languages]

    def links(self):
        return [span.attrs.get("href") or span.attrs["src"] for span in self.spans("link_open") + self.spans("image")]

    def anchors(self):
        titles = [after.content for token, after in self._pairs() if token.type == "heading_open"]
        return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}

    def rows(self, heading):
        """What is in code type in each row's first cell, in the tables under a heading and its subheadings."""
        level, rows = None, []
        for index, (token, after) in enumerate(self._pairs()):
            if token.type == "heading_open" and (level is None or token.tag <= level):
                level = token.tag if after.content == heading else None
            elif level and token.type == "tr_open" and after.type == "td_open":
                rows.append([span.content for span in self.tokens[index + 2].children if span.type == "code_inline"])
        return rows

    def _pairs(self):
        return zip(self.tokens, self.tokens[1:], strict=False)


PAGES = {
    page.name: page
    for page in map(Page, [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))])
}
each_page = pytest.mark.parametrize("page", PAGES.values(), ids=PAGES)


def each_block(language, unless=None):
    found = [(page, block) for page in PAGES.values() for block in page.blocks(language)]
    found = [(page, block) for page, block in found if not (unless and unless in block.content)]
    names = [f"{page.name}:{block.map[0] + 1}" for page, block in found]
    return pytest.mark.parametrize(("page", "block"), found, ids=names)
