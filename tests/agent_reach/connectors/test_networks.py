"""Networks as companies have them: proxies with a login, and self-signed certificates."""

import ssl
import subprocess
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from agent_reach.common.failure import Code, Effect
from agent_reach.runtime import proxies
from agent_reach.runtime.proxies import Proxies
from tests.support.certificates import Authority
from tests.support.connectors import Driven
from tests.support.proxy import Proxy
from tests.support.tools import tool_folder


@pytest.fixture
async def proxy():
    async with Proxy() as proxy:
        yield proxy


@asynccontextmanager
async def serving(folder=None):
    async def answer(request):
        if request.path == "/drop":
            request.transport.abort()
        return web.json_response({"sent": await request.text(), "padding": "x" * int(request.query.get("size", 0))})

    context = folder and ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    if context:
        context.load_cert_chain(folder / "tls.crt", folder / "tls.key")
    server = RawTestServer(answer)
    await server.start_server(ssl=context)
    try:
        yield server.port
    finally:
        await server.close()


def self_signed(folder, *options):
    folder.mkdir(exist_ok=True)
    files = ["-keyout", folder / "tls.key", "-out", folder / "tls.crt"]
    command = [tool_folder("redis") / "bin/openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *files, *options]
    subprocess.run(command, check=True, capture_output=True)
    return str(folder / "tls.crt")


@pytest.mark.parametrize(
    ("host", "options"),
    [("localhost", ["/CN=localhost"]), ("127.0.0.1", ["/CN=shop", "-addext", "subjectAltName=IP:127.0.0.1"])],
)
async def test_a_certificate_from_openssl_req_is_trusted_and_no_other(tmp_path, host, options):
    own, other = (self_signed(tmp_path / name, "-subj", *options) for name in ("own", "other"))
    async with serving(tmp_path / "own") as port:
        http = {"base_url": f"https://{host}:{port}", "max_reply_bytes": 1000}
        async with Driven({"http": http | {"tls": {"ca_file": own}}}) as api:
            assert (await api.call({"method": "POST", "text": "页"}, kind="action"))["sent"] == "页"
            assert (await api.failure({"query": {"size": 2000}})).code == Code.TOO_LARGE
            assert (await api.failure({"method": "POST", "path": "/drop"}, kind="action")).effect is Effect.UNKNOWN
        async with Driven({"http": http | {"tls": {"ca_file": other}}}) as api:
            refusal = await api.failure({"method": "POST"}, kind="action")
    assert refusal.effect is Effect.NONE and "certificate" in refusal.message


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_a_connectors_proxy_gets_its_login_from_the_sidecar(proxy, tmp_path, scheme):
    folder = Authority().issue(tmp_path)
    async with serving(folder if scheme == "https" else None) as port:
        http = {"base_url": f"{scheme}://localhost:{port}", "proxy": proxy.url, "tls": {"ca_file": f"{folder}/ca.crt"}}
        async with Driven({"http": http}) as api:
            assert (await api.failure({"method": "POST"}, kind="action")).effect is Effect.NONE
        proxies.configure(Proxies(logins=[proxy.url_with_login]))
        async with Driven({"http": http}) as api:
            assert (await api.call({"method": "POST", "text": "hi"}))["sent"] == "hi"
    assert proxy.targets == ["localhost"]


def test_the_default_proxy_is_not_for_the_listed_domains_and_networks():
    usual, listed = Proxies("http://proxy:3128"), Proxies("http://proxy:3128", "10.0.0.0/8, *.Corp.example")
    for host in ("localhost", "127.0.0.2", "[::1]", "tickets.support.svc", "a.b.svc.cluster.local."):
        assert usual.route(f"http://{host}:80") is None
    hosts = ("10.1.2.3", "11.1.2.3", "git.corp.example", "corp.example", "notcorp.example")
    assert [host for host in hosts if listed.route(f"https://{host}")] == ["11.1.2.3", "notcorp.example"]


@pytest.mark.parametrize("url", ["proxy:3128", "http://ada:se/cret@proxy:3128", "http://ada:12#cret@proxy"])
def test_a_mistyped_proxy_is_refused_without_quoting_it(url):
    with pytest.raises(ValueError, match="Percent-encode") as raised:
        Proxies(url)
    assert "cret" not in str(raised.value)
