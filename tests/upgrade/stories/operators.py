"""What operators keep: the catalog, pauses, revocations, secrets, sign-ins and notices."""

import time
from urllib.parse import parse_qs, urlsplit

import httpx
import pytest
from aiohttp import web

from tests.support.processes import eventually
from tests.upgrade.installation import source_of


def catalog_versions(before):
    part = before.site.folder / "extra.yaml"
    for agent in ("earlier", "later"):
        part.write_text(f"agents: {{{agent}: {{}}}}")
        (change,) = before.records("apply", part, "--part", "extra")
    versions = before.records("versions")
    after = yield
    assert after.records("versions")[-len(versions) :] == versions
    assert "No difference" in after.reach("apply", part, "--part", "extra")
    undone = after.reach("rollback-catalog", str(change["version"] - 1), "--dry-run")
    assert "+ agents.earlier" in undone and "- agents.later" in undone and "agents.mounted" not in undone


def catalog_files(before):
    source = source_of(before.site.release)
    catalogs = [*source.glob("examples/*/catalog*"), *source.glob("agent_reach/**/starter/catalog.yaml")]
    values = before.site.folder / "example-vars"
    values.write_text("SALES_FOLDER=/sales")
    verdicts = [before.reach("validate", catalog, "--vars", values) for catalog in catalogs]
    after = yield
    assert [after.reach("validate", catalog, "--vars", values) for catalog in catalogs] == verdicts


def pause(before):
    before.reach("pause", "--capability", "orders.paused", "--reason", "Under review")
    after = yield
    refused = after.call("orders.paused")
    assert refused.code == "NOT_ALLOWED" and "Under review" in refused.text
    after.reach("resume", "--capability", "orders.paused")
    eventually(lambda: not after.call("orders.paused").code, "the pause to end")


def revocations(before):
    by_token, by_name = (before.site.token("--admin", "--name", name) for name in ("leaked", "departed"))
    before.reach("revoke-token", by_token)
    before.reach("revoke-token", "--name", "departed")
    after = yield
    for token in (by_token, by_name):
        with pytest.raises(AssertionError, match="revoked"):
            after.reach("status", token=token)


def _authorization(side, capability):
    side.call(capability)
    return side.sent("/orders")[-1].headers["authorization"]


def replaced_secret(before):
    before.reach("credentials", "set", "static", stdin="the second secret")
    after = yield
    assert _authorization(after, "bank.balance") == "Bearer the second secret"
    assert after.records("credentials", "rekey")[0]["unreadable"] == 0


def oauth_tokens(before):
    before.upstream.on("/token", {"access_token": "stored access", "refresh_token": "rotated refresh"})
    before.reach("credentials", "set", "rotating", stdin="spent refresh")
    eventually(lambda: _authorization(before, "crm.contact") == "Bearer stored access", "the token")
    before.upstream.on("/token", {"access_token": "renewed access"})
    after = yield
    assert _authorization(after, "crm.contact") == "Bearer stored access"
    after.on("/orders", lambda request: web.Response(status=401))
    eventually(lambda: _authorization(after, "crm.contact") == "Bearer renewed access", "a renewal")
    assert parse_qs(after.upstream.requests("/token")[-1].body.decode())["refresh_token"] == ["rotated refresh"]


def console_sign_ins(before):
    console = f"http://{before.site.console}"

    def sign_in(link):
        form = parse_qs(urlsplit(link.strip()).query)
        return httpx.post(f"{console}/sign-in", data=form, headers={"Origin": console}, trust_env=False).cookies

    session, unused_link = sign_in(before.reach("console")), before.reach("console")
    yield
    statuses = [
        httpx.get(f"{console}/inbox", cookies=cookies, trust_env=False, timeout=60).status_code
        for cookies in (session, sign_in(unused_link), None)
    ]
    assert statuses == [200, 200, 401]


def notice(before):
    assert before.call("orders.typed").code == "SCHEMA_UNSAFE"
    (listed,) = eventually(lambda: before.records("inbox", kind="drift"), "the notice")
    forwarded = []

    async def accept(request):
        forwarded.append((await request.json())["id"])
        return {}

    before.site.while_down.append(lambda: before.upstream.on("/inbox", accept))
    after = yield
    assert after.records("inbox", kind="drift") == [listed]
    eventually(lambda: listed["id"] in forwarded, "the webhook to be sent what it had refused")


def outage(before):
    before.upstream.on("/ping", lambda request: web.Response(status=503))
    eventually(lambda: "legacy is down" in before.reach("status"), "the probe to fail")
    before.site.while_down.append(lambda: before.site.hold("/ping"))
    after = yield
    assert "legacy is down" in after.reach("status")
    assert after.call("legacy.ping").code == "UNAVAILABLE"


def lessons(before):
    intent = f"where is my parcel, asks {before.scope.replace('-', ' ')}"
    before.data("reach.feedback", {"capability": "orders.get", "helpful": True, "intent": intent})
    (lesson,) = eventually(lambda: before.records("learned", intent=intent), "the lesson")
    after = yield
    assert after.records("learned", intent=intent) == [lesson]
    eventually(lambda: after.sdk("resolve", intent, min_confidence=0)[0] == "orders.get", "the lesson to count")


def catalog_care(before):
    assert before.sdk("resolve", "zebra xylophone", agent="analyst") == []
    eventually(lambda: before.records("care", intent="zebra xylophone"), "the intent to be counted")
    last_used = "reach:{resolve}:last-used"
    eventually(lambda: before.site.store.zscore(last_used, "orders.forgotten"), "the capability to be enrolled")
    before.site.store.zadd(last_used, {"orders.forgotten": time.time() - 40 * 86400})
    (coverage,) = before.records("care", section="coverage", agent="analyst")
    after = yield
    assert after.records("care", intent="zebra xylophone")[0]["count"] == 1
    assert after.records("care", section="coverage", agent="analyst") == [coverage]
    assert [each["capability"] for each in after.records("care", section="unused")] == ["orders.forgotten"]


def vectors(before):
    def times_embedded():
        return sum(b"Read a contact." in request.body for request in before.upstream.requests("/embeddings"))

    eventually(lambda: times_embedded() and before.site.store.keys("reach:{resolve}:vectors:*"), "the vectors")
    times = times_embedded()
    after = yield
    part = after.site.folder / "new.yaml"
    part.write_text("capabilities: {new.one: {kind: query, connector: shop, description: Unseen., request: {path: /}}}")
    after.reach("apply", part, "--part", "new")
    eventually(lambda: any(b"Unseen." in request.body for request in after.upstream.requests("/embeddings")))
    assert times_embedded() == times
