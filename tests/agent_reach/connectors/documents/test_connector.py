"""The `documents` connector over real folders, with its reading process. The embedding model is a stand-in."""

import asyncio
import os
import shutil
import zipfile

import numpy as np

from agent_reach.common.exact_json import encode
from agent_reach.common.failure import Code, unavailable
from agent_reach.connectors.base import Host
from agent_reach.connectors.documents import folder, reader
from agent_reach.core.results.tokens import fits
from agent_reach.core.search.vectors import PROBES, pack
from tests.support.connectors import Driven, until
from tests.support.documents import pdf, word
from tests.support.processes import PATIENCE

REFUNDS = "# Refunds\n\nWe pay within 30 days.\n"


class Model:
    """Knows that refunds are about money, and nothing else."""

    def __init__(self):
        self.name, self.seen, self.is_up = "first", [], False

    async def embed(self, texts, background):
        if not self.is_up:
            raise unavailable("It is down.")
        if texts is PROBES:
            return self.name, [pack(np.eye(8)[number % 8]) for number in range(len(texts))]
        self.seen += texts * background
        return self.name, [pack(np.eye(8)[int("Refunds" in text or "money" in text)]) for text in texts]


class Documents(Driven):
    def __init__(self, folder, model=None, **settings):
        host = Host(folder / "state", (model or Model()).embed)
        super().__init__({"documents": {"root": str(folder / "root"), **settings}}, host=host)

    async def search(self, query, context=None, params=None, **request):
        """Once every file has been read."""

        async def complete():
            found = await self.call({"search": "{q}", **request}, {"q": query, **(params or {})}, context=context)
            return "still being read" not in str(found) and [found]

        return (await until(complete))[0]

    async def paths(self, query, **options):
        return [each["path"] for each in await self.search(query, **options) if "not_searched" not in each]


def write(folder, files):
    for name, content in files.items():
        (file := folder / "root" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / "root"


async def test_passages_carry_their_source_and_follow_changes_to_the_files(tmp_path):
    root = write(
        tmp_path,
        {
            "policies/refunds.md": REFUNDS,
            "warranty.PDF": pdf("Contents", "Kettles are covered for two years."),
            "travel.docx": word("# Hotels", "Book through the portal."),
            "退款.txt": "收到商品后三十天内可以退货。",
            os.fsdecode(b"caf\xe9.txt"): "Espresso is free.",
            ".env": "refund secret",
            "drafts/refunds.md": "Refunds take 30 days, or do they?",
        },
    )
    async with Documents(tmp_path, exclude=["drafts"]) as documents:
        refunds = {"path": "policies/refunds.md", "heading": "Refunds", "text": "We pay within 30 days."}
        assert await documents.search("refund 30 days") == [refunds]
        kettles = {"path": "warranty.PDF", "page": 2, "heading": "warranty"}
        assert await documents.search("kettle") == [kettles | {"text": "Kettles are covered for two years."}]
        assert await documents.paths("booking a hotel") == ["travel.docx"]
        assert await documents.paths("多少天内可以退货？") == ["退款.txt"]
        assert await documents.paths("espresso") == ["caf\\xe9.txt"]
        assert await documents.search("zebra") == documents.notices == []

        write(tmp_path, {"policies/refunds.md": REFUNDS.replace("30", "60"), "new.txt": "Zebras."})
        (root / "travel.docx").unlink()
        assert await documents.search("refund") == [refunds | {"text": "We pay within 60 days."}]
        assert await documents.paths("hotel") == []
        await until(lambda: documents.paths("zebra"))

        for inside, found in {"policies": ["policies/refunds.md"], "": ["new.txt", "policies/refunds.md"]}.items():
            assert sorted(await documents.paths("zebra refund", path="{in}", params={"in": inside})) == found
        for inside, code in {"polic": Code.UPSTREAM_ERROR, "../root": Code.INVALID_PARAMS}.items():
            assert (await documents.failure({"search": "x", "path": "{in}"}, {"in": inside})).code == code


async def test_a_large_folder_shows_no_stale_passage_and_a_result_fits_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "_QUICK_SCAN", 0)
    monkeypatch.setattr(folder, "_SHARD_PASSAGES", 10)
    rules = {
        f"{page}.txt": " ".join(f"Parcel rule {page}x{number} says to wrap it." for number in range(100))
        for page in range(5)
    }
    root = write(tmp_path, rules)
    async with Documents(tmp_path) as documents:
        found = await documents.search("parcel rule 3x50")
        assert "3x50" in found[0]["text"] and fits(encode(found), 750) and not fits(encode(found), 600)
        assert all(each["text"].strip("…") in rules[each["path"]] for each in found)
        assert len(await documents.search("parcel", limit="{n}", params={"n": 12})) == 12
        (root / "3.txt").unlink()
        assert "3.txt" not in await documents.paths("parcel rule 3x50")
        assert [(await documents.paths(f"{page}x7"))[0] for page in (0, 1, 2, 4)] == [
            "0.txt",
            "1.txt",
            "2.txt",
            "4.txt",
        ]


async def test_a_file_that_cannot_be_read_is_reported_and_harms_no_other(tmp_path, monkeypatch):
    monkeypatch.setattr("agent_reach.connectors.documents.library._GATHERING", PATIENCE)
    root = write(
        tmp_path,
        {
            "refunds.md": REFUNDS + " " * 200_000,  # larger than the hostile file, and so read after it
            "salaries.pdf": pdf("secret", encrypted=True),
            "broken.docx": "no zip",
            "budget.xlsx": "x",
            "huge.txt": "x " * 200_000,
        },
    )
    os.mkfifo(root / "pipe.txt")
    with zipfile.ZipFile(root / "bomb.docx", "w", zipfile.ZIP_DEFLATED) as bomb:
        bomb.writestr("word/document.xml", "<a>" + "<b/>" * 5_000_000)
    async with Documents(tmp_path, max_bytes=300_000, read_memory_mb=128, read_timeout="1s") as documents:
        assert [each["path"] for each in await documents.search("refund 30 days")] == ["refunds.md"]
        salaries = {"path": "salaries.pdf", "heading": "Not searched", "text": "It is encrypted.", "not_searched": True}
        assert (await documents.search("refund of salary within 30 days"))[1] == salaries
        assert [each["text"] for each in await documents.search("zebra")][3:] == ["Other files that cannot be read: 3."]
        [notice] = await until(lambda: documents.notices)
    for cause in (
        "salaries.pdf: it is encrypted",
        "broken.docx: it is damaged",
        "budget.xlsx: its type",
        "(max_bytes)",
    ):
        assert cause in notice
    assert "pipe.txt: it is not a file" in notice and "takes more than" in notice.partition("bomb.docx")[2]


async def test_an_end_user_learns_nothing_of_another_users_files(tmp_path):
    root = write(
        tmp_path, {"ann/own.md": "Merger plans of mine.", "bob/notes/merger.md": "Merger.", "bob/merger.x": ""}
    )
    for name, target in {"a.md": "../bob/notes/merger.md", "b.md": "../bob/none", "notes": "../bob/notes"}.items():
        (root / "ann" / name).symlink_to(target)
    (root / "ann/loop").symlink_to(".")
    async with Documents(tmp_path) as documents:

        def search(user, query="merger", path="{context.user}"):
            return documents.search(query, {"user": user}, path=path)

        assert [each["path"] for each in await search("bob")] == ["notes/merger.md", "merger.x"]
        assert [each["path"] for each in await search("ann")] == ["own.md"]
        links = {each["path"]: each["text"] for each in await search("ann", "zebra")}
        assert links == dict.fromkeys(
            ("a.md", "b.md", "notes"), "It is a link that leads out of the folder, or nowhere."
        )
        assert await search("ann", path="{context.user}/notes") == await search("nobody") == []
        for context in ({}, {"user": ""}, {"user": ".."}, {"user": "ann/../bob"}):
            failure = await documents.failure({"search": "merger", "path": "{context.user}"}, context=context)
            assert failure.code == Code.INVALID_PARAMS


async def test_words_work_without_the_model_and_a_restart_reads_and_embeds_nothing_again(tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "SCAN_INTERVAL", 0.05)
    monkeypatch.setattr("agent_reach.connectors.documents.meaning._REST_AFTER_FAILURE", 0)
    write(tmp_path, {"refunds.md": REFUNDS, "travel.md": "Take the train."})
    model = Model()
    async with Documents(tmp_path, model) as documents:
        assert (await documents.paths("refund"), await documents.paths("money")) == (["refunds.md"], [])
        model.is_up = True
        assert await until(lambda: documents.paths("money")) == ["refunds.md"]

    monkeypatch.setattr(reader, "_WORKER", "no_such_module")
    async with Documents(tmp_path, model) as documents:
        assert await until(lambda: documents.paths("money")) == ["refunds.md"]
        assert len(model.seen) == 2
        model.name = "second"
        await documents.paths("money")
        await until(lambda: len(model.seen) == 4)
    async with Documents(tmp_path, model, vectors=False, max_passages=1) as documents:
        assert "the index is full" in str(await documents.search("money")).lower()
        assert len(model.seen) == 4


async def test_an_index_that_is_damaged_or_deleted_is_made_again(tmp_path):
    write(tmp_path, {"refunds.md": REFUNDS})
    async with Documents(tmp_path) as documents:
        await documents.paths("refund")
    next((tmp_path / "state/documents").glob("*.sqlite")).write_text("no database")
    async with Documents(tmp_path) as documents:
        assert await documents.paths("refund") == ["refunds.md"]
        shutil.rmtree(tmp_path / "state")
        assert (await documents.failure({"search": "refund"})).retryable
        await asyncio.sleep(0)
        assert await documents.paths("refund") == ["refunds.md"]


async def test_a_file_that_takes_too_long_is_given_up_and_the_next_is_read(tmp_path):
    write(tmp_path, {"deep.html": "<div>" * 5000 + "text", "refunds.md": REFUNDS + " " * 30_000})
    async with Documents(tmp_path, read_timeout="200ms") as documents:
        passage, gap = await documents.search("deep refund")
        assert (passage["path"], gap["text"]) == ("refunds.md", "Reading it takes more than 200ms (read_timeout).")


async def test_a_missing_root_is_a_failure_and_not_an_empty_result(tmp_path):
    async with Documents(tmp_path) as documents:
        assert "its root cannot be opened" in (await documents.failure({"search": "refund"})).message
        assert "its root cannot be opened" in (await until(lambda: documents.notices))[0]
        (tmp_path / "root").mkdir()
        assert await documents.search("refund") == []
        assert "no documents in" in (await documents.failure({"search": "refund", "path": "typo"})).message
        assert (await documents.failure({"search": " "})).code == Code.INVALID_PARAMS
