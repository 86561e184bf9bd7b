"""The addresses that a team's part may name. Nothing here connects to any."""

import pytest

from agent_reach.common.problems import CatalogError
from agent_reach.runtime.tokens import Team
from agent_reach.validation.teams import confine

TEAM = Team("t", ("t.",), (), hosts=("*.own.test",))


def test_a_team_reaches_its_own_hosts():
    connectors = {
        "t.api": {"http": {"base_url": "https://API.own.test:8443/v1"}},
        "t.db": {"sql": {"url": "postgresql://db.own.test/shop?sslmode=verify-full"}},
    }
    confine(TEAM, {"connectors": connectors})


@pytest.mark.parametrize(
    ("connector", "says"),
    [
        ({"http": {"base_url": "https://a.own.test.other.test"}}, "may not use a.own.test.other.test"),
        ({"http": {"base_url": "https://a.own.test", "proxy": "http://other.test"}}, "may not use other.test"),
        ({"nats": {"url": ["nats://a.own.test", "nats://other.test"]}}, "may not use other.test"),
        ({"websocket": {"url": "wss://other.test/a.own.test"}}, "may not use other.test"),
        ({"sql": {"url": "postgresql://other.test,db.own.test/shop"}}, "scheme://host"),
        ({"sql": {"url": "postgresql://db.own.test#@other.test/shop"}}, "scheme://host"),
        ({"sql": {"url": "postgresql://db.own.test/shop#?host=other.test"}}, "Only an admin"),
        ({"sql": {"url": "postgresql://db.own.test/shop?passfile=secret"}}, "Only an admin"),
    ],
)
def test_a_teams_connector_leads_to_no_other_host(connector, says):
    with pytest.raises(CatalogError, match=says):
        confine(TEAM, {"connectors": {"t.api": connector}})


@pytest.mark.parametrize(
    ("name", "settings", "says"),
    [
        ("login", {}, "only names that start with t."),
        ("t.login", {"jwks_url": None}, "Add 'jwks_url'"),
        ("t.login", {"jwks_url": "https://other.test/keys"}, "may not use other.test"),
        ("t.login", {"issuer": "https://other.test"}, "may not use other.test"),
        ("t.login", {"client_secret": {"env": "ANOTHERS"}}, "may not use env:ANOTHERS"),
    ],
)
def test_a_teams_identity_provider_is_confined(name, settings, says):
    own = {"issuer": "https://login.own.test", "jwks_url": "https://login.own.test/keys", "audience": "app"}
    confine(TEAM, {"identity_providers": {"t.login": own}, "agents": {"t.agent": {"identity_provider": "t.login"}}})
    with pytest.raises(CatalogError, match=says):
        confine(TEAM, {"identity_providers": {name: own | settings}})


def test_a_teams_token_url_leads_to_no_other_host():
    oauth2 = {"grant": "refresh_token", "token_url": "https://other.test/token", "client_id": "t"}
    with pytest.raises(CatalogError, match=r"may not use other\.test"):
        confine(TEAM, {"credentials": {"t.login": {"oauth2": oauth2}}})
