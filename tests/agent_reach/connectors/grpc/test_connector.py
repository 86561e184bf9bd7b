import asyncio
import threading
from decimal import Decimal

import grpc
import pytest
from google.protobuf import descriptor_pb2
from google.rpc import error_details_pb2, status_pb2

from agent_reach.common.failure import Cause, Code, Effect
from agent_reach.common.problems import CatalogError
from agent_reach.connectors.base import Credential
from agent_reach.connectors.grpc.descriptors import packed
from tests.support.certificates import Authority
from tests.support.connectors import Driven
from tests.support.grpc_servers import SERVICE, Library, library_descriptors
from tests.support.processes import PATIENCE, free_port
from tests.support.proxy import Proxy

PUT = {"method": f"{SERVICE}/PutBook", "message": "{book}"}
BLANK = {"title": "", "copies": 0, "state": "STATE_UNSPECIFIED", "editions": {}}
SECRET = "a-long-secret-token-for-the-library"


def driven(url, credential=None, **settings):
    descriptors = packed(descriptor_pb2.FileDescriptorSet.FromString(library_descriptors()))
    return Driven({"grpc": {"url": url, "descriptors": descriptors, **settings}}, credential)


@pytest.fixture
def library():
    with Library() as library:
        yield library


@pytest.fixture
async def upstream(library):
    async with driven(library.url, max_reply_bytes=10_000) as upstream:
        yield upstream


async def put(upstream, book, **options):
    return await upstream.call(PUT, {"book": book}, kind="action", **options)


async def failure_of(upstream, book=None, **options):
    return await upstream.failure(PUT, {"book": book or {}}, kind="action", **options)


async def test_each_kind_of_value_arrives_and_comes_back_as_it_was(library, upstream):
    book = {
        "title": "Ünï {x}",
        "copies": "-9223372036854775807",
        "barcode": "18446744073709551615",
        "cover": "test",
        "state": "LENT",
        "editions": {"9007199254740993": BLANK | {"cover": {"size": 1, "base64": "/w=="}}},
        "branch": 0,
        "weight": Decimal("0.1"),
        "due": "2027-01-31T09:30:00.000000001Z",
        "loan": "1.500s",
        "changed": "title,page_token",
        "labels": {"a": [1, Decimal("2.5"), None, {"b": True}]},
        "signed": False,
        "extra": {"@type": "type.googleapis.com/library.v1.Book", **BLANK, "copies": 2**53 - 1},
    }
    assert await put(upstream, book) == book
    sent, _ = library.seen[0]
    assert (sent.barcode, sent.cover, sent.due.nanos) == (2**64 - 1, b"test", 1)
    assert list(sent.changed.paths) == ["title", "page_token"]
    assert (await put(upstream, {"copies": 2**53 + 1}))["copies"] == "9007199254740993"


async def test_what_is_newer_than_the_descriptors_is_still_shown(library, upstream):
    library.answer = lambda *_: library.message("Book", state=9, extra={"type_url": "x/New", "value": b"\xff"})
    extra = {"@type": "x/New", "value": {"size": 1, "base64": "/w=="}}
    assert await put(upstream, {}) == BLANK | {"state": 9, "extra": extra}


async def test_a_large_reply_is_read_whole(library):
    library.answer = lambda *_: library.message("ListBooksResponse", books=[{"copies": n} for n in range(9000)])
    async with driven(library.url) as upstream:
        reply = await upstream.call({"method": f"{SERVICE}/ListBooks"})
    assert [book["copies"] for book in reply["books"]] == list(range(9000))


async def test_a_value_that_does_not_fit_is_named_and_not_sent(library, upstream):
    for book, complaint in [
        ({"copies": 2**63}, "copies: Value out of range"),
        ({"copies": Decimal("1.5")}, "copies: expected a whole number"),
        ({"copies": True}, "copies: expected a whole number"),
        ({"editions": {"1": {"titel": "x"}}}, "editions.1.titel: not a known field. Did you mean 'title'?"),
        ({"reader": "ada", "branch": 1}, "branch: this and reader exclude each other"),
        ({"state": "lost"}, "state: expected one of"),
        ({"due": "tomorrow"}, "due: "),
        ({"cover": {"base64": "no base64!"}}, "cover: "),
        ({"weight": 10**39}, "weight: "),
        ({"labels": {"id": 2**53 + 1}}, "labels: a whole number in it would be rounded"),
        ({"extra": {"@type": "x/New"}}, "extra: the connector's descriptors have no message"),
    ]:
        failure = await failure_of(upstream, book)
        assert failure.code == Code.INVALID_PARAMS
        assert failure.message.startswith(complaint)
    assert not library.seen


async def test_only_a_refusal_proves_that_an_action_did_not_happen(library, upstream):
    effects = {}
    for code in set(grpc.StatusCode) - {grpc.StatusCode.OK}:
        library.answer = lambda request, context, code=code: context.abort(code, "no")
        failure = await failure_of(upstream)
        assert failure.message == f'upstream answered {code.name}: "no".'
        effects[code.name] = failure.effect
    in_doubt = {"CANCELLED", "UNKNOWN", "DEADLINE_EXCEEDED", "INTERNAL", "UNAVAILABLE", "DATA_LOSS"}
    assert effects == {name: Effect.UNKNOWN if name in in_doubt else Effect.NONE for name in effects}
    assert len(library.seen) == len(effects)


async def test_a_reply_that_cannot_be_used_does_not_deny_the_action(library, upstream):
    failure = await failure_of(upstream, {"title": "x" * 20_000})
    assert (failure.code, failure.effect) == (Code.TOO_LARGE, Effect.UNKNOWN)
    library.answer = lambda *_: b"\xff\xff"
    assert (await failure_of(upstream)).effect is Effect.APPLIED


async def test_a_statuss_details_set_the_wait_and_reach_the_rules(library, upstream):
    status = status_pb2.Status()
    status.details.add().Pack(error_details_pb2.RetryInfo(retry_delay={"seconds": 3}))
    status.details.add().Pack(error_details_pb2.ErrorInfo(reason="SHELF_FULL"))

    def refuse(request, context):
        context.set_trailing_metadata([("grpc-status-details-bin", status.SerializeToString())])
        context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "Quota exceeded")

    library.answer = refuse
    rule = {"when": {"body.details.ErrorInfo.reason": "SHELF_FULL"}, "code": "FULL"}
    failure = await failure_of(upstream, response={"errors": [rule]})
    assert (failure.code, failure.retry_after, failure.effect) == ("FULL", 3, Effect.NONE)


async def test_a_server_that_is_down_got_nothing_and_is_used_as_soon_as_it_is_back():
    port = free_port()
    async with driven(f"http://127.0.0.1:{port}") as upstream:
        failure = await failure_of(upstream)
        assert (failure.effect, failure.cause) == (Effect.NONE, Cause.TRANSIENT)
        assert "refused" in failure.message
        with Library(port=port):
            assert await put(upstream, {}) == BLANK


async def test_an_action_that_loses_its_connection_or_its_time_is_in_doubt_and_sent_once(library, upstream):
    def hang(request, context):
        ended = threading.Event()
        context.add_callback(ended.set)
        if request.title == "drop":
            library.stop()
        ended.wait(PATIENCE)
        return request

    await put(upstream, {})
    library.answer = hang
    assert (await failure_of(upstream, {"title": "slow"}, timeout=0.3)).effect is Effect.UNKNOWN
    assert (await failure_of(upstream, {"title": "drop"})).effect is Effect.UNKNOWN
    assert [request.title for request, _ in library.seen].count("drop") == 1


async def test_grpc_does_not_repeat_a_request_that_a_proxy_claims_never_to_have_seen():
    """HTTP/2 by hand: the health check gets UNIMPLEMENTED, and each later stream a GOAWAY that disowns it."""
    streams = []

    def frame(kind, flags, stream, payload=b""):
        return len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload

    async def serve(reader, writer):
        await reader.readexactly(24)
        writer.write(frame(4, 0, 0) + frame(4, 1, 0))
        while head := await reader.read(9):
            await reader.readexactly(int.from_bytes(head[:3]))
            if head[3] == 1:
                streams.append(stream := int.from_bytes(head[5:]))
                trailers = b"\x88\x00\x0ccontent-type\x10application/grpc\x00\x0bgrpc-status\x0212"
                writer.write(frame(1, 5, stream, trailers) if len(streams) == 1 else frame(7, 0, 0, bytes(8)))
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1") as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        async with driven(url) as upstream:
            assert (await failure_of(upstream)).effect is Effect.UNKNOWN
    assert len(streams) == 2


async def test_a_credential_and_metadata_are_sent_and_an_echo_is_masked(library):
    async with driven(library.url, Credential("bearer", SECRET), headers={"X-Team": "web"}) as upstream:
        library.answer = lambda request, context: library.message("Book", cover=SECRET.encode())
        request = PUT | {"headers": {"x-user": "{context.user}"}}
        assert SECRET not in str(await upstream.call(request, {"book": {}}, context={"user": "ada"}))
        expected = {"authorization": f"Bearer {SECRET}", "x-team": "web", "x-user": "ada"}
        assert library.seen[0][1].items() >= expected.items()
        assert (await upstream.failure(request, {"book": {}}, context={"user": "Zoë"})).code == Code.INVALID_PARAMS
        library.answer = lambda _, context: context.abort(grpc.StatusCode.UNAUTHENTICATED, "x" * 280 + SECRET)
        failure = await failure_of(upstream)
        assert failure.cause is Cause.CREDENTIAL
        assert SECRET[:10] not in failure.message


async def test_tls_verifies_the_server_and_shows_a_client_certificate(tmp_path):
    tls = Authority().issue(tmp_path / "tls")
    files = {"ca_file": "ca.crt", "certificate_file": "tls.crt", "key_file": "tls.key"}
    files = {key: str(tls / name) for key, name in files.items()}
    with Library(tls) as library:
        for wrong in (files | {"ca_file": None}, {"ca_file": files["ca_file"]}, files | {"key_file": "/absent"}):
            async with driven(library.url, tls=wrong) as upstream:
                failure = await failure_of(upstream)
                assert (failure.effect, "could not be reached" in failure.message) == (Effect.NONE, True)
        async with driven(library.url, tls=files) as upstream:
            assert await put(upstream, {}) == BLANK
        assert len(library.seen) == 1


@pytest.mark.parametrize(
    ("request_", "complaint"),
    [
        ({"method": f"{SERVICE}/PutBok"}, "Did you mean 'library.v1.Library/PutBook'"),
        ({"method": f"{SERVICE}/WatchBooks"}, "only a unary method"),
        (PUT | {"message": {"titel": "x"}}, "has no field 'titel'"),
        (PUT | {"headers": {"grpc-timeout": "1S"}}, "A name in metadata"),
    ],
)
def test_a_request_that_cannot_work_does_not_validate(request_, complaint):
    with pytest.raises(CatalogError, match=complaint):
        driven("http://127.0.0.1:1").prepare(request_)


async def test_a_server_is_reached_through_a_proxy_with_a_login(upstream):
    async with Proxy() as proxy:
        proxy.make_default()
        assert (await put(upstream, {"title": "Emma"}))["title"] == "Emma"
    assert len(proxy.targets) == 1
