"""Files as people save them give the passages of their clean forms, or a cause."""

import pytest

from agent_reach.connectors.documents.formats import UnreadableError, read
from agent_reach.connectors.documents.splitting import PASSAGE_TOKENS, passages_of
from agent_reach.core.results.tokens import estimate
from tests.support.documents import pdf, word

PAGE = "# Refunds\n\nWithin 30 days, at the café.\n\n## Gifts\n\nCredit only.\n"
PASSAGES = [("Refunds", "Within 30 days, at the café."), ("Refunds > Gifts", "Credit only.")]
HTML = (
    "<title>Refunds</title><nav>Home</nav><script>x</script><p>Within 30 days, at the café.<h2>Gifts</h2>Credit only."
)


def passages(kind, data, encoding="utf-8"):
    return [(each.heading, each.text) for each, _ in passages_of(read(kind, data, encoding), "some/file.x")]


SAME = {
    "clean": ("Markdown", PAGE.encode()),
    "a byte order mark": ("Markdown", PAGE.encode("utf-8-sig")),
    "UTF-16 and CRLF": ("Markdown", PAGE.replace("\n", "\r\n").encode("utf-16")),
    "front matter": ("Markdown", PAGE.replace("# Refunds", "---\ntitle: Refunds\ndate: 2020-01-01\n---").encode()),
    "TOML front matter": ("Markdown", f'+++\ntitle = "Refunds"\n+++\n{PAGE}'.encode()),
    "marked-up headings": ("Markdown", PAGE.replace("# Refunds", "**Refunds**\n===").encode()),
    "HTML": ("HTML", HTML.encode()),
    "a declared charset": ("HTML", f"<meta charset=windows-1252>{HTML}".encode("cp1252")),
}


@pytest.mark.parametrize(("kind", "data"), SAME.values(), ids=SAME)
def test_a_page_gives_the_same_passages_however_it_is_saved(kind, data):
    assert passages(kind, data) == PASSAGES


def test_the_configured_encoding_does_not_garble_utf8():
    assert passages("Markdown", PAGE.encode("cp1252"), "cp1252") == PASSAGES
    assert passages("Markdown", PAGE.encode(), "cp1252") == PASSAGES


UNREADABLE = {
    "another encoding": ("text", PAGE.encode("cp1252"), "set `encoding`"),
    "UTF-16 with no mark": ("text", "plain".encode("utf-16-le"), "not text in utf-8"),
    "a locked PDF": ("PDF", pdf("secret", encrypted=True), "encrypted"),
    "a scan": ("PDF", pdf(None), "a scan"),
    "a locked Word file": ("Word", b"\xd0\xcf\x11\xe0 and so on", "encrypted"),
}


@pytest.mark.parametrize(("kind", "data", "cause"), UNREADABLE.values(), ids=UNREADABLE)
def test_a_file_that_cannot_be_read_has_a_cause(kind, data, cause):
    with pytest.raises(UnreadableError, match=cause):
        read(kind, data, "utf-8")


def test_a_pdf_names_the_pages_that_are_only_pictures():
    document = read("PDF", pdf("First", None, "Third"), "utf-8")
    assert [(section.page, section.text) for section in document.sections] == [(1, "First"), (3, "Third")]
    assert document.gap.endswith("no text (2)")


def test_every_passage_of_a_long_table_names_its_columns():
    rows = [[f"Town {number}", f"{number} EUR"] for number in range(100)]
    found = passages("Word", word("# Hotels", [["City", "Cap"], *rows]))
    assert len(found) > 2
    assert all(heading == "Hotels" and text.startswith("| City | Cap |\n") for heading, text in found)
    assert all(any(f"| {city} | {cap} |" in text for _, text in found) for city, cap in rows)


def test_a_cell_that_spans_rows_keeps_the_others_in_their_columns():
    table = b"<table><tr><th>Zone<th>City<tr><td rowspan=2>North<td>Oslo<tr><td>a|b</table>"
    assert passages("HTML", table)[0][1].endswith("| North | Oslo |\n| North | a\\|b |")


def test_only_real_headings_divide_a_page_and_none_is_lost():
    page = b"---\nJust a rule.\n\n---\n# Setup\n```sh\n# a comment\n```\n# Empty\n"
    assert passages("Markdown", page) == [
        ("file", "---\nJust a rule.\n\n---"),
        ("Setup", "```sh\n# a comment\n```"),
        ("Empty", "Empty"),
    ]


@pytest.mark.parametrize(
    "sentence", ["Rule {} says that goods are\nsent back by post. ", "第{}条规定商品可以邮寄退回。"]
)
def test_long_text_is_cut_between_sentences_into_passages_of_about_one_size(sentence):
    sentences = [sentence.format(number) for number in range(200)]
    texts = [text for _, text in passages("text", "".join(sentences).encode())]
    assert all(text.endswith((".", "。")) and estimate(text.encode()) < PASSAGE_TOKENS * 1.1 for text in texts)
    assert all(any(each.strip() in text for text in texts) for each in sentences)
