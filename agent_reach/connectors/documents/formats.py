"""From a file's bytes to its sections. HTML and Word go by way of Markdown, which keeps their lists and tables."""

import io
import re
import tomllib
import zipfile
from collections.abc import Iterator
from contextlib import closing, suppress
from copy import copy
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any

import mammoth
import pypdfium2
import yaml
from bs4 import BeautifulSoup, Tag
from bs4.dammit import EncodingDetector
from markdown_it import MarkdownIt
from markdownify import MarkdownConverter
from pypdfium2.raw import FPDF_ERR_PASSWORD, FPDF_ERR_SECURITY, FPDF_PAGEOBJ_IMAGE

_FRONT_MATTER = re.compile(r"\s*(---|\+\+\+) *\n(.*?)\n\1 *(?:\n|$)", re.DOTALL)
_EMBEDDED = re.compile(r"(?<![A-Za-z\d+/])[A-Za-z\d+/]{500,}")  # such as a picture in base64
_DESCRIBING_KEYS = ("description", "summary", "tags", "keywords")
_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"  # the container of an encrypted .docx, and of a .doc
_WORD_STYLES = "p[style-name='Title'] => h1.title:fresh"
_MAX_WORD_XML = 64 << 20
_PAGES_NAMED = 10

_blocks = MarkdownIt("commonmark").disable("inline")
_inline = MarkdownIt("commonmark")


class _ToMarkdown(MarkdownConverter):
    def escape(self, text: str, parent_tags: set[str]) -> str:
        """Only what would change the structure is escaped, since a model reads the rest as it is."""
        if parent_tags & {"td", "th"}:
            return text.replace("|", r"\|")
        return re.sub(r"^(?=#+ )", r"\\", text)


_to_markdown = _ToMarkdown(heading_style="atx", bullets="-", table_infer_header=True, strip=["b", "strong", "i", "em"])


class UnreadableError(Exception):
    """The message completes "The file cannot be searched, because", and quotes nothing of the file."""


@dataclass(frozen=True)
class Section:
    headings: tuple[str, ...]  # outermost first
    text: str
    page: int = 0


@dataclass
class Document:
    sections: list[Section]
    title: str = ""
    keywords: str = ""  # searched, and not shown
    gap: str = ""  # why a part of it cannot be searched


@dataclass
class _Outline:
    """The headings that are open at a place in a document."""

    by_level: dict[int, str] = field(default_factory=dict)

    def enter(self, level: int, heading: str) -> None:
        self.by_level = {above: text for above, text in self.by_level.items() if above < level} | {level: heading}

    @property
    def headings(self) -> tuple[str, ...]:
        return tuple(filter(None, self.by_level.values()))


def read(kind: str, data: bytes, encoding: str) -> Document:
    """Raises `UnreadableError`, or whatever a library raises for a damaged file."""
    match kind:
        case "PDF":
            return _pdf(data)
        case "Word":
            return _word(data)
        case "HTML":
            return _html(_decoded(data, encoding, EncodingDetector.find_declared_encoding(data, is_html=True)))
        case "Markdown":
            return _markdown(_decoded(data, encoding))
    return Document([Section((), _decoded(data, encoding))])


def _decoded(data: bytes, configured: str, declared: str | None = None) -> str:
    """An encoding is never guessed, since a wrong guess would garble the text in silence."""
    data, marked = EncodingDetector.strip_byte_order_mark(data)
    for encoding in filter(None, [marked] if marked else ["utf-8", declared, configured]):
        with suppress(UnicodeError, LookupError):
            if "\0" not in (text := data.decode(encoding)):
                return _EMBEDDED.sub("…", "\n".join(line.rstrip() for line in text.splitlines()))
    raise UnreadableError(f"it is not text in {marked or configured}. Save it as UTF-8, or set `encoding`")


def _markdown(text: str) -> Document:
    front, body = _front_matter(text)
    described = [front.get(key, "") for key in _DESCRIBING_KEYS]
    words = [word for value in described for word in (value if isinstance(value, list) else [value])]
    title = front.get("title")
    return Document(
        list(_sections(body)),
        title if isinstance(title, str) else "",
        " ".join(word for word in words if isinstance(word, str)),
    )


def _front_matter(text: str) -> tuple[dict[str, Any], str]:
    """Text between two rules that is no map of keys stays part of the page."""
    if found := _FRONT_MATTER.match(text):
        with suppress(yaml.YAMLError, tomllib.TOMLDecodeError):
            front = yaml.load(found[2], yaml.BaseLoader) if found[1] == "---" else tomllib.loads(found[2])
            if isinstance(front, dict):
                return front, text[found.end() :]
    return {}, text


def _sections(markdown: str) -> Iterator[Section]:
    lines, outline, start = markdown.split("\n"), _Outline(), 0

    def ending_at(end: int, next_level: int) -> Iterator[Section]:
        if text := "\n".join(lines[start:end]).strip():
            yield Section(outline.headings, text)
        elif outline.headings and next_level <= max(outline.by_level):  # no section would show this heading
            yield Section(outline.headings, outline.headings[-1])

    for token, content in pairwise(_blocks.parse(markdown)):
        if token.type == "heading_open" and token.level == 0 and token.map:
            level = int(token.tag[1])
            yield from ending_at(token.map[0], level)
            outline.enter(level, _plain(content.content))
            start = token.map[1]
    yield from ending_at(len(lines), 0)


def _plain(heading: str) -> str:
    parts = _inline.parseInline(heading)[0].children or ()
    return "".join(" " if part.type == "softbreak" else part.content for part in parts if part.type != "html_inline")


def _html(text: str) -> Document:
    page = BeautifulSoup(text, "lxml")
    title = found.get_text() if (found := page.select_one("head > title, h1.title")) else ""
    for element in page.find_all(["title", "script", "style", "template", "noscript", "nav", "svg"]):
        element.extract()
    for image in page.find_all("img"):
        image.replace_with(str(image.get("alt") or ""))
    for link in page.find_all("a"):
        if not str(link.get("href")).startswith(("http:", "https:", "mailto:")):
            link.unwrap()  # a model could not follow it
    for table in page.find_all("table"):
        _repeat_tall_cells(table)
    return Document(list(_sections(_to_markdown.convert_soup(page))), title)


def _repeat_tall_cells(table: Tag) -> None:
    """A cell that spans rows is written in each of them, or the cells beside it would move to the wrong columns."""
    rows = [row for row in table.find_all("tr") if row.find_parent("table") is table]
    for row, below in pairwise(rows):
        column = 0
        for cell in _cells(row):
            if (height := _span(cell, "rowspan")) > 1:
                repeated = copy(cell)
                repeated["rowspan"] = str(height - 1)
                starts = accumulate((_span(each, "colspan") for each in _cells(below)), initial=0)
                after = next(
                    (each for each, start in zip(_cells(below), starts, strict=False) if start >= column), None
                )
                below.insert(below.index(after) if after else len(below), repeated)
            column += _span(cell, "colspan")


def _cells(row: Tag) -> list[Tag]:
    return row.find_all(["td", "th"], recursive=False)


def _span(cell: Tag, attribute: str) -> int:
    return int(value) if (value := str(cell.get(attribute))).isdecimal() else 1


def _word(data: bytes) -> Document:
    if data.startswith(_OLE_SIGNATURE):
        raise UnreadableError("it is encrypted, or in Word's old format. Save it as .docx with no password")
    with zipfile.ZipFile(io.BytesIO(data)) as archive:  # which never gives more than the size that it declares
        if sum(part.file_size for part in archive.infolist() if part.filename.endswith(".xml")) > _MAX_WORD_XML:
            raise UnreadableError(f"its text unpacks to more than {_MAX_WORD_XML >> 20} MiB. Split it")
    no_images = mammoth.images.img_element(lambda image: {})
    return _html(mammoth.convert_to_html(io.BytesIO(data), style_map=_WORD_STYLES, convert_image=no_images).value)


def _pdf(data: bytes) -> Document:
    try:
        pdf = pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        if error.err_code in (FPDF_ERR_PASSWORD, FPDF_ERR_SECURITY):
            raise UnreadableError("it is encrypted. Save it with no password") from None
        raise
    with closing(pdf):
        sections, scans, outline, bookmarks = [], [], _Outline(), _bookmarks(pdf)
        for number in range(1, len(pdf) + 1):
            with closing(pdf[number - 1]) as page:
                # PDFium writes U+0002 or U+FFFE where a word was hyphenated at the end of a line.
                text = re.sub("[\x02\ufffe\r]", "", page.get_textpage().get_text_range())
                if not text.strip() and any(page.get_objects([FPDF_PAGEOBJ_IMAGE])):
                    scans.append(number)
            for level, heading in bookmarks.get(number, ()):
                if found := re.search(rf"^[\d. ]*{re.escape(heading)} *$", text, re.MULTILINE | re.IGNORECASE):
                    sections.append(Section(outline.headings, text[: found.start()], number))
                    text = text[found.start() :]
                outline.enter(level, heading)
            sections.append(Section(outline.headings, text, number))
    sections = [section for section in sections if section.text.strip()]
    if scans and not sections:
        raise UnreadableError("it is a scan with no text. Run OCR on it")
    named = ", ".join(map(str, scans[:_PAGES_NAMED])) + " and more" * (len(scans) > _PAGES_NAMED)
    return Document(sections, gap=f"some pages are pictures with no text ({named})" if scans else "")


def _bookmarks(pdf: Any) -> dict[int, list[tuple[int, str]]]:
    """The level and the title of each bookmark, by the number of its page."""
    found: dict[int, list[tuple[int, str]]] = {}
    for bookmark in pdf.get_toc():
        if (target := bookmark.get_dest()) and (index := target.get_index()) is not None:
            found.setdefault(index + 1, []).append((bookmark.level, bookmark.get_title().strip()))
    return found
