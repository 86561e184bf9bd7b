import pytest
from aiohttp import web

from agent_reach.common.failure import Code
from agent_reach.connectors.base import Credential
from tests.support.connectors import Driven
from tests.support.upstream import Upstream

DOWNLOAD = {"url": "{url}", "links": ["/files/*", "/*/releases/**"]}


@pytest.fixture(scope="module")
def servers():
    with Upstream() as api, Upstream() as cdn, Upstream() as stranger:
        yield api, cdn, stranger


@pytest.fixture
async def http(servers):
    api, cdn, stranger = servers
    for server in servers:
        server.seen.clear()
    places = {
        "cdn": f"{cdn.url}/a?sig=1",
        "stranger": f"{stranger.url}/a",
        "admin": "/admin",
        "back": f"{cdn.url}/back",
    }
    for name, place in places.items():
        api.on(f"/files/to-{name}", lambda _, place=place: web.Response(status=302, headers={"location": place}))
    cdn.on("/back", lambda _: web.Response(status=302, headers={"location": f"{api.url}/files/secret"}))
    settings = {"base_url": f"{api.url}/api", "other_origins": [cdn.url], "headers": {"X-Tenant": "acme"}}
    async with Driven({"http": settings}, Credential("bearer", "a-long-secret-token")) as driven:
        yield driven


@pytest.mark.parametrize("path", ["/files/a%20b.zip", "/acme/releases/v1%2Frc/a..zip"])
async def test_a_link_that_matches_is_opened_with_the_credential(http, servers, path):
    assert (await http.call(DOWNLOAD, {"url": servers[0].url + path}))["path"] == path
    assert "authorization" in servers[0].seen[0].headers


@pytest.mark.parametrize(
    "link",
    [
        *("{api}/admin", "{api}/files/a/b", "{api}/files/a%2Fb", "{api}/files/a?sudo=root", "{cdn}/files/a"),
        *("{api}/acme/releases/../../other/releases/a", "{api}/a/releases/%2e%2e/b", "{api}/a/releases/..%2Fb"),
        *("{api}/a/releases/..;/b", "{api}/a/releases/.\t./b", "{api}/a/releases/..\\b", "{api}/a/releases/%252e%252e"),
        *("{stranger}/files/a", "{api}@{stranger_host}/files/a", "//{stranger_host}/files/a", ""),
    ],
)
async def test_any_other_link_is_refused_unsent(http, servers, link):
    api, cdn, stranger = (server.url for server in servers)
    link = link.format(api=api, cdn=cdn, stranger=stranger, stranger_host=stranger.removeprefix("http://"))
    assert (await http.failure(DOWNLOAD, {"url": link})).code in (Code.NOT_ALLOWED, Code.INVALID_PARAMS)
    assert [server.seen for server in servers] == [[], [], []]


async def test_a_link_cannot_climb_out_of_what_a_grant_matched_even_without_patterns(http, servers):
    assert '".."' in (await http.failure({"url": "{url}"}, {"url": f"{servers[0].url}/acme/../admin"})).message


async def test_another_origin_that_the_connector_names_gets_no_credential_or_header(http, servers):
    api, cdn, _ = servers
    assert (await http.call(DOWNLOAD, {"url": f"{api.url}/files/to-cdn"}))["path"] == "/a?sig=1"
    await http.call({"url": "{url}", "links": [f"{cdn.url}/**?*"]}, {"url": f"{cdn.url}/b?sig=2"})
    assert [seen.headers.keys() & {"authorization", "x-tenant"} for seen in cdn.seen] == [set(), set()]


@pytest.mark.parametrize("place", ["stranger", "admin", "back"])
async def test_a_redirect_leads_nowhere_else(http, servers, place):
    api, _, stranger = servers
    assert "not followed" in (await http.failure(DOWNLOAD, {"url": f"{api.url}/files/to-{place}"})).message
    assert (len(api.seen), stranger.seen) == (1, [])


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"links": ["files/*"]}, "from the top"),
        ({"links": ["http://127.0.0.1:1/*"]}, "other_origins"),
        ({"method": "POST"}, "GET"),
    ],
)
async def test_links_that_could_not_hold_are_a_mistake(http, more, message):
    with pytest.raises(ValueError, match=message):
        http.prepare(DOWNLOAD | more, ["url"])
