import os

import pytest

from agent_reach.common.failure import Code
from agent_reach.common.problems import CatalogError
from tests.support.budgets import needs_memory
from tests.support.connectors import Driven

READ, LIST = {"read": "{path}"}, {"list": "{path}"}
SEARCH = {"search": {"text": "{text}", "glob": "{glob}"}}


@pytest.fixture
def root(tmp_path):
    contents = {
        "outside.txt": b"secret",
        "root-2/near.txt": b"secret",
        "root/.env": b"secret",
        "root/ann/notes.md": b"\xef\xbb\xbfFirst\r\nRefund policy\r\n",
        "root/bob/notes.md": b"Bob's refund (a.*)",
        "root/logo.png": b"\x89PNG\xff",
    }
    for name, content in contents.items():
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / name).write_bytes(content)
    links = {"out": "../outside.txt", "up": "..", "near": "../root-2", "env": ".env", "ann/bob": "../bob", "loop": "."}
    for name, target in links.items():
        (tmp_path / "root" / name).symlink_to(target)
    os.mkfifo(tmp_path / "root/pipe")
    return tmp_path / "root"


@pytest.fixture
async def files(root):
    async with Driven({"files": {"root": str(root)}}) as driven:
        yield driven


async def test_text_is_read_as_text_and_anything_else_as_labelled_base64(files):
    assert await files.call(READ, {"path": "ann/notes.md"}) == "First\r\nRefund policy\r\n"
    assert await files.call(READ, {"path": "logo.png"}) == {"size": 5, "base64": "iVBOR/8="}


@pytest.mark.parametrize("name", ["--flag", "$(id)", 'it\'s "x"', "a..b", "%2e%2e", "*", "~", "{path}", "页"])
async def test_an_odd_name_is_only_a_name(files, root, name):
    (root / name).write_text("found")
    assert await files.call(READ, {"path": name}) == "found"


@pytest.mark.parametrize("path", ["../outside.txt", "ann/../../outside.txt", "ann/../bob/notes.md", "/ann", "a\0b"])
async def test_a_path_that_climbs_or_is_absolute_is_refused(files, path):
    assert (await files.failure(READ, {"path": path})).code == Code.INVALID_PARAMS


@pytest.mark.parametrize("path", ["out", "up/outside.txt", "near/near.txt", ".env", "env", "missing"])
async def test_a_link_out_and_a_hidden_file_look_like_nothing(files, path):
    assert (await files.failure(READ, {"path": path})).message.endswith("No such file or directory.")


async def test_a_link_that_is_swapped_in_after_the_check_is_not_followed(files, monkeypatch):
    monkeypatch.setattr(os.path, "realpath", lambda path, strict=False: path)
    assert (await files.failure(READ, {"path": "up/outside.txt"})).code == Code.UPSTREAM_ERROR


async def test_a_folder_or_pipe_is_not_read(files):
    for path in ("ann", "pipe", ""):
        assert "is not a file" in (await files.failure(READ, {"path": path})).message


async def test_a_user_stays_in_the_folder_that_the_template_names(files, root):
    own, ann = {"read": "{context.user}/{path}"}, {"user": "ann"}
    assert "First" in await files.call(own, {"path": "notes.md"}, context=ann)
    assert "Bob" in await files.call(READ, {"path": "ann/bob/notes.md"})
    await files.failure(own, {"path": "bob/notes.md"}, context=ann)
    (root / "ann/theirs.md").symlink_to("../bob/notes.md")
    await files.failure({"read": "{context.user}/theirs.md"}, context=ann)
    for user in ("", ".", "..", "ann/bob"):
        assert (await files.failure(own, {"path": "notes.md"}, context={"user": user})).code == Code.INVALID_PARAMS
    listed = await files.call({"list": "{context.user}"}, context=ann)
    assert [entry["path"] for entry in listed] == ["notes.md"]


async def test_a_mounted_config_map_is_readable(files, root):
    (root / "..2027_01").mkdir()
    (root / "..2027_01/app.yaml").write_text("a: 1")
    (root / "..data").symlink_to("..2027_01")
    (root / "app.yaml").symlink_to("..data/app.yaml")
    assert await files.call(READ, {"path": "app.yaml"}) == "a: 1"


async def test_a_listing_has_only_what_can_be_read(files):
    entries = await files.call(LIST, absent=["path"])
    assert [(entry["path"], entry["type"], entry.get("size")) for entry in entries] == [
        ("ann", "folder", None),
        ("bob", "folder", None),
        ("logo.png", "file", 5),
        ("loop", "folder", None),
    ]
    assert [entry["path"] for entry in await files.call(LIST, {"path": "bob/"})] == ["bob/notes.md"]


async def test_a_search_is_literal_ignores_case_and_says_what_it_passed_over(files):
    found = await files.call(SEARCH, {"text": "REFUND"}, absent=["glob"])
    assert [(match["line"], match["text"]) for match in found["matches"]] == [
        (1, "Bob's refund (a.*)"),
        (2, "Refund policy"),
    ]
    assert (found["has_more"], found["not_searched"]) == (False, {"count": 1, "first": ["logo.png"]})
    assert len((await files.call(SEARCH, {"text": ".*", "glob": "*.md"}))["matches"]) == 1
    assert (await files.call(SEARCH, {"text": "secret", "glob": "*"}))["matches"] == []


async def test_a_limit_is_never_passed_silently(root):
    async with Driven({"files": {"root": str(root), "max_bytes": 30, "max_entries": 2, "max_matches": 1}}) as files:
        (root / "long.txt").write_text("x" * 31)
        assert (await files.failure(READ, {"path": "long.txt"})).code == Code.TOO_LARGE
        assert (await files.failure(LIST, {"path": ""})).code == Code.TOO_LARGE
        assert (await files.call(SEARCH, {"text": "refund", "glob": "*"}))["has_more"]


async def test_a_template_cannot_leave_the_root(files):
    with pytest.raises(CatalogError, match="relative to the connector's root"):
        files.prepare({"read": "../{path}"})


async def test_a_large_file_is_kept_only_when_there_is_memory(tmp_path):
    (tmp_path / "large.txt").write_text("x" * 100_000)
    async with Driven({"files": {"root": str(tmp_path)}}) as files:
        assert "x" * 100_000 in str(await needs_memory(lambda: files.call({"read": "large.txt"})))


@pytest.mark.parametrize("template", ["{context.user}/notes/{path}", "{context.user}/{folder}/{path}"])
async def test_a_user_cannot_make_their_fence_a_link_to_another_users_folder(tmp_path, template):
    (tmp_path / "bob/notes").mkdir(parents=True)
    (tmp_path / "bob/notes/diary.txt").write_text("private")
    (tmp_path / "ann").mkdir()
    (tmp_path / "ann/notes").symlink_to("../bob/notes")
    async with Driven({"files": {"root": str(tmp_path)}}) as files:
        call = {"read": template}, {"folder": "notes", "path": "diary.txt"}
        assert await files.call(*call, context={"user": "bob"}) == "private"
        assert "No such file" in (await files.failure(*call, context={"user": "ann"})).message
