"""The paging stage, before upstreams that each page in a well-known way, with and without an import's `paging`."""

import json
import re
import time

import pytest

from agent_reach.catalog.model import Catalog
from agent_reach.catalog.spec import parse
from agent_reach.cli.importers.openapi.importer import import_openapi
from agent_reach.common.failure import Failure
from agent_reach.replies.reply import Reply
from sidecar.features.requests.pagination import follow_pages
from sidecar.pipeline.call import Call, Request, Result
from sidecar.pipeline.plan import Plan

ROWS = [{"id": 100 + n} for n in range(23)]
NUMBER, TEXT = {"type": "integer"}, {"type": "string"}


def cut(start, size=10):
    """The rows from `start`, and where the rest begin, or None."""
    start = int(start or 0)
    return ROWS[start : start + size], start + size if start + size < len(ROWS) else None


def github(page=1, per_page=10):
    rows, rest = cut((page - 1) * per_page, per_page)
    link = f'<https://elsewhere/x?page={page + 1}>; rel="next"' if rest else '<?page=1>; rel="first"'
    return Reply(rows, headers={"link": link})


def counted(page=1, limit=10):
    return Reply(cut((page - 1) * limit, limit)[0], headers={"x-total-count": "23"})


def silent(page=1, limit=10):
    return Reply(cut((page - 1) * limit, limit)[0])


def spring(page=0, size=10):
    rows, rest = cut(page * size, size)
    return Reply({"content": rows, "number": page, "last": not rest, "totalElements": 23})


def stripe(limit=10, starting_after=None, ending_before=None):
    rows, rest = cut(starting_after and int(starting_after[4:]) - 99, limit)
    return Reply({"object": "list", "data": [{"id": f"cus_{row['id']}"} for row in rows], "has_more": bool(rest)})


def discord_members(limit=10, after="0", before=None):
    return Reply([{"user": {"id": str(row["id"])}} for row in ROWS if row["id"] > int(after)][:limit])


def discord_messages(limit=10, after=None, before="999"):
    assert after is None
    return Reply([{"id": str(row["id"])} for row in reversed(ROWS) if row["id"] < int(before)][:limit])


def twilio(PageSize=10, Page=0, PageToken="PA0"):
    rows, rest = cut(PageToken[2:], PageSize)
    url = rest and f"https://api/v1/S?PageSize=10&Page={Page + 1}&PageToken=PA{rest}"
    return Reply({"services": rows, "meta": {"page": Page, "page_size": PageSize, "next_page_url": url}})


def google(pageSize=10, pageToken="t0"):
    rows, rest = cut(pageToken[1:], pageSize)
    return Reply({"files": rows} | ({"nextPageToken": f"t{rest}"} if rest else {}))


def jira(startAt=0, maxResults=10):
    return Reply({"startAt": startAt, "maxResults": maxResults, "total": 23, "issues": cut(startAt, maxResults)[0]})


def slack(limit=10, cursor="c0"):
    rows, rest = cut(cursor[1:], limit)
    return Reply({"ok": True, "channels": rows, "response_metadata": {"next_cursor": f"c{rest}" if rest else ""}})


def kubernetes(limit=10, marker="k0"):
    rows, rest = cut(marker[1:], limit)
    return Reply(
        {
            "kind": "PodList",
            "metadata": {"continue": f"k{rest}", "remainingItemCount": 23 - rest} if rest else {},
            "items": rows,
        }
    )


def odata(top=10, skip=0):
    rows, rest = cut(skip, top)
    return Reply(
        {"@odata.count": 23, "value": rows} | ({"@odata.nextLink": f"https://a/x?skip={rest}"} if rest else {})
    )


def django(cursor="c0"):
    rows, rest = cut(cursor[1:])
    return Reply({"next": rest and f"https://api/x?cursor=c{rest}", "previous": None, "results": rows})


def hubspot(limit=10, after="0"):
    rows, rest = cut(after, limit)
    return Reply({"results": rows} | ({"paging": {"next": {"after": str(rest)}}} if rest else {}))


def airtable(pageSize=10, offset="itr0"):
    rows, rest = cut(offset[3:], pageSize)
    return Reply({"records": rows} | ({"offset": f"itr{rest}"} if rest else {}))


def graphql(first=10, after="c0"):
    rows, rest = cut(after[1:], first)
    info = {"hasNextPage": bool(rest), "endCursor": f"c{rest or 23}"}
    return Reply({"data": {"repository": {"issues": {"totalCount": 23, "pageInfo": info, "nodes": rows}}}})


def go_admin(pageIndex=1, pageSize=10):
    return Reply({"code": 200, "data": {"count": 23, "list": cut((pageIndex - 1) * pageSize, pageSize)[0]}})


UPSTREAMS = [github, counted, silent, spring, stripe, discord_members, discord_messages, twilio, google, jira, slack]
UPSTREAMS += [kubernetes, odata, django, hubspot, airtable, graphql, go_admin]


def parameters_of(upstream):
    names = upstream.__code__.co_varnames[: upstream.__code__.co_argcount]
    defaults = upstream.__defaults__ or ()
    return {name: NUMBER if isinstance(usual, int) else TEXT for name, usual in zip(names, defaults, strict=True)}


def schema_of(value):
    if isinstance(value, dict):
        return {"type": "object", "properties": {key: schema_of(member) for key, member in value.items()}}
    if isinstance(value, list):
        return {"type": "array", "items": schema_of(value[0])}
    return {"type": {bool: "boolean", int: "integer"}.get(type(value), "string")}


def imported_paging(upstream, folder):
    reply = {"content": {"application/json": {"schema": schema_of(upstream().body)}}}
    parameters = [{"name": name, "in": "query", "schema": each} for name, each in parameters_of(upstream).items()]
    paths = {"/things": {"get": {"operationId": "list", "parameters": parameters, "responses": {"200": reply}}}}
    (folder / "api.json").write_text(json.dumps({"openapi": "3.0.3", "paths": paths}))
    return import_openapi(str(folder / "api.json"), "api", base_url="http://127.0.0.1").capabilities["api.list"][
        "paging"
    ]


class Rig:
    def __init__(self, upstream, grant=(), **keys):
        capability = {"kind": "query", "description": "List.", "input": {"properties": parameters_of(upstream)}} | keys
        allow = [{"capability": "list", **dict(grant)}]
        catalog = parse(Catalog, {"capabilities": {"list": capability}, "agents": {"a": {"allow": allow}}})
        plan = Plan.of(catalog, "a", "list", catalog.agents["a"].allow, upstream=None, fingerprint="")
        self.requests = 0

        async def send(call):
            assert not call.link
            self.requests += 1
            reply = upstream(**call.params)
            return Result(reply.body, reply)

        self._handle = follow_pages(plan, send)

    async def call(self, params=(), *, all_pages=False):
        request = Request("list", dict(params), all_pages=all_pages)
        return await self._handle(Call(request, deadline=time.monotonic() + 60))

    async def every_item(self):
        return (await self.call(all_pages=True)).all_items()


def ids_in(value):
    return sorted(map(int, re.findall(r'"id": "?(?:cus_)?(\d+)', json.dumps(value))))


@pytest.fixture(params=["with no paging", "imported"])
def rig(request, upstream_function, tmp_path):
    keys = {"paging": imported_paging(upstream_function, tmp_path)} if request.param == "imported" else {}
    return Rig(upstream_function, **keys)


@pytest.mark.parametrize("upstream_function", UPSTREAMS)
async def test_doing_as_each_summary_says_reads_every_item_once(rig):
    params, seen = {}, []
    for calls in (1, 2, 3):
        result = await rig.call(params)
        assert (rig.requests, result.degraded) == (calls, False)
        seen += ids_in(result.data)
        params = {name: json.loads(value) for name, value in re.findall(r'(\w+) = ("[^"]*"|\d+)', result.summary)}
        assert bool(params) == (calls < 3), result.summary
    assert sorted(seen) == ids_in(ROWS)


@pytest.mark.parametrize("upstream_function", UPSTREAMS)
async def test_all_pages_gives_every_item_once(rig):
    assert ids_in(await rig.every_item()) == ids_in(ROWS)


async def test_the_summary_gives_the_total_and_is_certain_only_if_the_reply_is():
    assert (await Rig(counted).call()).summary == (
        "23 in all. There is more after these 10 items: call again with page = 2."
    )
    assert (await Rig(counted).call({"page": 3})).summary == "23 in all. This is the last page."
    assert (await Rig(kubernetes).call()).summary.startswith("23 in all. There is more")
    assert (await Rig(silent).call()).summary.startswith("There may be more")
    assert (await Rig(lambda limit=20: Reply(ROWS[:limit])).call()).summary.startswith("There may be more")


@pytest.mark.parametrize(
    "body",
    [
        ROWS[:10],
        {"total": 3, "items": ROWS[:3]},
        {"count": 10, "results": ROWS[:10], "next": None},
        {"id": 1, "total": 1999, "next": "order-2", "lines": ROWS[:2]},
        {"total": 59, "items": [{"sku": "a", "price": 59}]},
        {"tags": ["a"], "done": False, "title": "A task", "id": 3},
    ],
)
async def test_a_whole_result_gets_no_warning(body):
    assert (await Rig(lambda: Reply(body)).call()).summary == ""


async def test_a_list_that_cannot_be_paged_still_says_that_there_is_more():
    rig = Rig(lambda: github())
    assert "There is more after these 10 items: narrow the query" in (await rig.call()).summary
    with pytest.raises(Failure, match="no way to ask for the next page"):
        await rig.every_item()


async def test_a_page_of_the_size_asked_for_may_not_be_all():
    result = await Rig(lambda limit=5: Reply(ROWS[:limit])).call({"limit": 7})
    assert result.summary == "There may be more after these 7 items: raise limit or narrow the query to reach it."


@pytest.mark.parametrize("later", [ROWS[:20], ROWS[10:20]])
async def test_an_upstream_that_gives_everything_at_first_doubles_nothing(later):
    assert await Rig(lambda page=0: Reply(later if page else ROWS[:20])).every_item() == ROWS[:20]


async def test_a_page_zero_that_is_page_one_loses_nothing():
    rig = Rig(lambda page=0: silent(max(page, 1)), input={"properties": {"page": NUMBER | {"minimum": 0}}})
    assert await rig.every_item() == ROWS


@pytest.mark.parametrize(
    ("upstream", "message"),
    [
        (lambda page=1: Reply([page]), "At most 100 pages"),
        (lambda page=1: Reply({"total_count": 5000, "items": list(range(100)) if page == 1 else []}), "gives no more"),
        (lambda page=1: counted(), "same page again"),
        (lambda: Reply({"id": 1}), "no list"),
    ],
)
async def test_all_pages_fails_rather_than_give_a_part(upstream, message):
    with pytest.raises(Failure, match=message):
        await Rig(upstream).every_item()


async def test_a_grant_constrains_the_pages_that_no_catalog_declares():
    with pytest.raises(Failure) as refusal:
        await Rig(counted, {"params": {"page": {"maximum": 2}}}).every_item()
    assert refusal.value.status == "STATUS_DENIED"


@pytest.mark.parametrize("result", [{"fields": ["data.repository.issues.nodes"]}, {"redact": {"patterns": ["c10|23"]}}])
async def test_the_summary_quotes_nothing_that_the_output_filter_hides(result):
    summary = (await Rig(graphql, result=result).call()).summary
    assert "There is more" in summary
    assert not re.search("c10|23", summary)
