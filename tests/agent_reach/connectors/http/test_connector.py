"""The HTTP connector alone, against real servers: styles, XML, SOAP and TLS."""

import base64
import json
import ssl
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from xml.etree import ElementTree

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from agent_reach.catalog.model import Capability
from agent_reach.cli.importers.openapi.importer import import_openapi
from agent_reach.common.failure import Effect, Failure
from agent_reach.connectors.base import Attempt, Credential
from agent_reach.connectors.registry import create_connector, prepare_request
from agent_reach.templates import scope_of
from agent_reach.validation.entries import parse_connector
from tests.support.balancer import Balancer
from tests.support.connectors import Driven

LIST, MAP = ["blue", "black"], {"R": 100, "G": 200}
AWKWARD = "</a>&\"'\r\n订单"


async def send(url, request, params=None, credential=None, **settings):
    connector = create_connector("api", parse_connector({"http": {"base_url": url, **settings}}))
    try:
        prepared = prepare_request(connector, Capability("query", "Call.", request=request))
        return await prepared(Attempt(scope_of(params or {}, {}), 30, credential))
    finally:
        await connector.close()


@pytest.fixture
def imported(tmp_path, upstream):
    """Imports one operation, sends it, and gives what arrived."""

    async def call(version, path, operation, params):
        (file := tmp_path / "api.json").write_text(json.dumps(version | {"paths": {path: {"post": operation}}}))
        (capability,) = import_openapi(str(file), "api", base_url=upstream.url).capabilities.values()
        await send(upstream.url, capability["request"], params)
        return upstream.seen[-1]

    return call


@pytest.mark.parametrize(
    ("place", "style", "explode", "value", "expected"),
    [
        ("path", "simple", False, MAP, "/R,100,G,200"),
        ("path", "simple", True, MAP, "/R=100,G=200"),
        ("path", "label", False, LIST, "/.blue,black"),
        ("path", "label", True, LIST, "/.blue.black"),
        ("path", "label", True, MAP, "/.R=100.G=200"),
        ("path", "matrix", False, "blue", "/;c=blue"),
        ("path", "matrix", False, LIST, "/;c=blue,black"),
        ("path", "matrix", True, LIST, "/;c=blue;c=black"),
        ("path", "matrix", True, MAP, "/;R=100;G=200"),
        ("query", "form", True, MAP, "/?R=100&G=200"),
        ("query", "form", False, MAP, "/?c=R,100,G,200"),
        ("query", "form", False, ["a,b", "c"], "/?c=a%2Cb,c"),
        ("query", "spaceDelimited", False, LIST, "/?c=blue%20black"),
        ("query", "pipeDelimited", False, LIST, "/?c=blue%7Cblack"),
        ("query", "pipeDelimited", True, LIST, "/?c=blue&c=black"),
        ("query", "deepObject", True, MAP, "/?c%5BR%5D=100&c%5BG%5D=200"),
        ("header", "simple", False, LIST, "blue,black"),
        ("header", "simple", True, MAP, "R=100,G=200"),
        ("cookie", "form", True, "a;b", "c=a%3Bb"),
        ("cookie", "form", False, LIST, "c=blue,black"),
    ],
)
async def test_each_openapi_style_is_sent_as_specified(imported, place, style, explode, value, expected):
    operation = {"parameters": [{"name": "c", "in": place, "style": style, "explode": explode, "schema": {}}]}
    seen = await imported({"openapi": "3.1.0"}, "/{c}" if place == "path" else "/", operation, {"c": value})
    assert {"header": seen.headers.get("c"), "cookie": seen.headers.get("cookie")}.get(place, seen.path) == expected


@pytest.mark.parametrize(
    ("spelling", "expected"),
    [(None, "a,b"), ("csv", "a,b"), ("ssv", "a%20b"), ("tsv", "a%09b"), ("pipes", "a%7Cb"), ("multi", "a&c=b")],
)
@pytest.mark.parametrize("place", ["query", "formData"])
async def test_each_swagger_collection_format_is_sent_as_specified(imported, place, spelling, expected):
    operation = {"parameters": [{"name": "c", "in": place, "type": "array", "collectionFormat": spelling}]}
    seen = await imported({"swagger": "2.0"}, "/", operation, {"c": ["a", "b"]})
    assert (seen.body.decode() or seen.path.removeprefix("/?")) == f"c={expected}"


@pytest.mark.parametrize(
    ("content_type", "media", "params", "expected"),
    [
        ("text/csv", {"schema": {"type": "string"}}, {"body": "a,{b}"}, b"a,{b}"),
        ("application/octet-stream", {}, {"body": "AP8="}, b"\x00\xff"),
        ("application/merge-patch+json", {"schema": {"properties": {"a": {}, "b": {}}}}, {"a": None}, b'{"a":null}'),
        (
            "application/x-www-form-urlencoded",
            {"schema": {"properties": {"m": {}}}, "encoding": {"m": {"style": "deepObject"}}},
            {"m": {"k": ["v"]}},
            b"m%5Bk%5D%5B0%5D=v",
        ),
        (
            "application/x-www-form-urlencoded",
            {"schema": {"properties": {"m": {"type": "object"}}}},
            {"m": {"k": 1}},
            b"m=%7B%22k%22%3A1%7D",
        ),
    ],
)
async def test_each_body_encoding_is_sent_as_specified(imported, content_type, media, params, expected):
    seen = await imported({"openapi": "3.0.3"}, "/", {"requestBody": {"content": {content_type: media}}}, params)
    assert (seen.headers["content-type"], seen.body) == (content_type, expected)


async def test_an_xml_body_follows_the_documents_hints_and_keeps_text_as_text(imported):
    tags = {"type": "array", "xml": {"wrapped": True}, "items": {"xml": {"name": "tag"}}}
    schema = {"xml": {"name": "Pet"}, "properties": {"id": {"xml": {"attribute": True}}, "tags": tags}}
    operation = {"requestBody": {"content": {"application/xml": {"schema": schema}}}}
    seen = await imported({"openapi": "3.0.3"}, "/", operation, {"id": AWKWARD, "tags": [AWKWARD, "b"]})
    pet = ElementTree.fromstring(seen.body)
    assert (pet.tag, pet.get("id"), [tag.text for tag in pet.findall("tags/tag")]) == ("Pet", AWKWARD, [AWKWARD, "b"])


def envelope(content, status=200):
    text = f'<s:Envelope xmlns:s="http://schemas.xmlsoap.org/soap/envelope/"><s:Body>{content}</s:Body></s:Envelope>'
    return lambda _: web.Response(text=text, content_type="text/xml", status=status)


async def test_soap_is_wrapped_and_unwrapped(upstream):
    upstream.on("/soap", envelope("<Found><row>1</row></Found>"))
    soap = {"action": "urn:Find", "body": {"Find": {"@xmlns": "urn:shop", "name": "{name}"}}}
    reply = await send(upstream.url, {"path": "/soap", "soap": soap, "xml_lists": ["row"]}, {"name": AWKWARD})
    seen = upstream.seen[-1]
    assert (seen.method, seen.headers["soapaction"]) == ("POST", '"urn:Find"')
    assert ElementTree.fromstring(seen.body).findtext("{*}Body/{urn:shop}Find/{urn:shop}name") == AWKWARD
    assert reply.body == {"Found": {"row": ["1"]}}


@pytest.mark.parametrize(("code", "given", "meant"), [("Client", 500, 400), ("Server", 200, 500)])
async def test_a_soap_fault_is_a_failure_under_any_status(upstream, code, given, meant):
    upstream.on(
        "/soap", envelope(f"<s:Fault><faultcode>s:{code}</faultcode><faultstring>No</faultstring></s:Fault>", given)
    )
    reply = await send(upstream.url, {"path": "/soap", "soap": {"body": {"Find": ""}}})
    assert (reply.status, reply.body["message"]) == (meant, "No")


async def test_xml_attributes_that_differ_only_in_their_namespace_are_both_kept(upstream):
    upstream.on("/xml", lambda _: web.Response(text='<a xmlns:r="urn:r" id="1" r:id="2"/>', content_type="text/xml"))
    assert (await send(upstream.url, {"path": "/xml"})).body == {"a": {"@id": ["1", "2"]}}


async def test_a_credential_is_not_quoted_from_an_error_page(upstream):
    upstream.on("/page", lambda _: web.Response(text="<h1>Bad key s3cr3t-s3cr3t</h1>", content_type="text/html"))
    with pytest.raises(Failure, match=r"Bad key \[credential\]"):
        await send(upstream.url, {"path": "/page"}, credential=Credential("bearer", "s3cr3t-s3cr3t"))


@pytest.fixture(scope="module")
def pems(tmp_path_factory):
    """A private CA's certificate, and a key with a certificate for each party."""
    folder, now, ca_key = tmp_path_factory.mktemp("tls"), datetime.now(UTC), ec.generate_private_key(ec.SECP256R1())
    for party, address in {"ca": None, "server": "127.0.0.1", "stranger": "127.0.0.2", "client": None}.items():
        key = ca_key if party == "ca" else ec.generate_private_key(ec.SECP256R1())
        issuer, subject = (x509.Name.from_rfc4514_string(f"CN={name}") for name in ("ca", party))
        period = now - timedelta(days=1), now + timedelta(days=1)
        builder = x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number(), *period)
        builder = builder.add_extension(x509.BasicConstraints(party == "ca", None), critical=True)
        if address:
            names = x509.SubjectAlternativeName([x509.IPAddress(ip_address(address))])
            builder = builder.add_extension(names, critical=False)
        pem = serialization.Encoding.PEM
        private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        (folder / f"{party}.crt").write_bytes(builder.sign(ca_key, hashes.SHA256()).public_bytes(pem))
        (folder / f"{party}.key").write_bytes(private)
    return folder


async def over_tls(pems, party, files, *, wants_client=False):
    async def who(request):
        return web.json_response(bool(request.get_extra_info("peercert")))

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pems / f"{party}.crt", pems / f"{party}.key")
    context.load_verify_locations(pems / "ca.crt")
    context.verify_mode = ssl.CERT_REQUIRED if wants_client else ssl.CERT_NONE
    server = RawTestServer(who)
    await server.start_server(ssl=context)
    try:
        tls = {option: str(pems / file) for option, file in files.items()}
        return (await send(f"https://127.0.0.1:{server.port}", {}, tls=tls)).body
    finally:
        await server.close()


@pytest.mark.parametrize(("party", "files"), [("server", {}), ("stranger", {"ca_file": "ca.crt"})])
async def test_an_unknown_authority_or_a_wrong_name_is_refused_before_sending(pems, party, files):
    with pytest.raises(Failure, match="certificate") as refusal:
        await over_tls(pems, party, files)
    assert refusal.value.effect is Effect.NONE


async def test_a_private_ca_and_a_client_certificate_are_used(pems):
    files = {"ca_file": "ca.crt"}
    assert await over_tls(pems, "server", files) is False
    with pytest.raises(Failure):
        await over_tls(pems, "server", files, wants_client=True)
    files |= {"certificate_file": "client.crt", "key_file": "client.key"}
    assert await over_tls(pems, "server", files, wants_client=True) is True


async def test_an_action_is_not_sent_on_a_connection_that_the_server_may_be_closing(upstream):
    async with Balancer(upstream.url) as balancer, Driven({"http": {"base_url": balancer.url}}) as api:
        for kind in ("query", "action"):
            await api.call({"method": "POST"}, kind=kind)
        await balancer.idle()
        opened = balancer.connections
        await api.call({})
        assert balancer.connections == opened  # a query can be sent again, so it keeps its warm connection
        balancer.forget()
        assert (await api.call({"method": "POST"}, kind="action"))["method"] == "POST"


async def test_an_a2a_action_is_not_sent_on_a_connection_that_the_server_may_be_closing(upstream):
    answer = {"message": {"messageId": "1", "role": "ROLE_AGENT", "parts": [{"text": "Done"}]}}
    upstream.on("/message:send", answer)
    async with (
        Balancer(upstream.url) as balancer,
        Driven({"a2a": {"url": balancer.url, "binding": "HTTP+JSON"}}) as agent,
    ):
        await agent.call({"text": "Go"}, kind="action")
        await balancer.idle()
        balancer.forget()
        assert (await agent.call({"text": "Go"}, kind="action"))["text"] == "Done"


KEY = "S3cr3tKey0123456"
IN_JSON, IN_XML = "".join(f"\\u{ord(each):04x}" for each in KEY), "".join(f"&#{ord(each)};" for each in KEY)


async def echoed(upstream, body, content_type, status=200, secret=KEY, **headers):
    headers["content-type"] = content_type
    upstream.on("/echo", lambda _: web.Response(body=body, status=status, headers=headers))
    return await send(upstream.url, {"path": "/echo"}, credential=Credential("bearer", secret))


@pytest.mark.parametrize("status", [200, 400])
@pytest.mark.parametrize(
    ("body", "content_type"),
    [
        (f'{{"a":"{KEY}"}}'.encode("utf-16"), "application/json; charset=utf-16"),
        (f'{{"a":"{KEY}"}}'.encode("cp037"), "application/json; charset=cp037"),
        (f'{{"a":"{IN_JSON}"}}'.encode(), "application/json"),
        (f"<a>{IN_XML}</a>".encode(), "text/xml"),
        (f"<a>{KEY}</a>".encode("utf-16"), "text/xml"),
        (f"<a>{KEY[:3]}<![CDATA[{KEY[3:9]}]]>{KEY[9:]}</a>".encode(), "text/xml"),
    ],
)
async def test_an_echo_is_masked_after_the_reply_is_decoded(upstream, body, content_type, status):
    assert (await echoed(upstream, body, content_type, status)).body == {"a": "[credential]"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be", "utf-32"])
async def test_an_echo_in_bytes_is_masked_and_the_rest_stays_readable(upstream, encoding):
    body = (await echoed(upstream, f"sent {KEY}.".encode(encoding), "application/octet-stream")).body
    data = base64.b64decode(body["base64"])
    assert (data.decode(encoding), body["size"]) == ("sent [credential].", len(data))


async def test_an_echo_in_a_header_is_masked_wherever_the_header_is_quoted(upstream):
    reply = await echoed(upstream, b"x", f"image/png; key={KEY}", **{KEY: "1", "x-sent": KEY})
    assert reply.body["content_type"] == "image/png; key=[credential]"
    assert KEY.lower() not in str(dict(reply.headers)).lower()
    with pytest.raises(Failure, match=r"it is not \[credential\] text"):
        await echoed(upstream, b"\0\xff", f"text/plain; charset={KEY}")


@pytest.mark.parametrize("secret", ["hunter2", "test"])
async def test_a_short_secret_is_masked_and_ordinary_data_is_kept(upstream, secret):
    body = json.dumps({"authorization": f"Bearer {secret}", "title": f"{secret}s"}).encode()
    reply = await echoed(upstream, body, "application/json", secret=secret)
    assert reply.body == {"authorization": "Bearer [credential]", "title": f"{secret}s"}
    reply = await echoed(upstream, f"{secret} is wrong".encode(), "text/plain", 401, secret)
    assert reply.body == "[credential] is wrong"
