"""Catalogs with connected accounts. Nothing here connects to any address."""

import pytest

from agent_reach.common.problems import CatalogError
from agent_reach.runtime.tokens import Team
from agent_reach.validation.catalog import validate
from agent_reach.validation.teams import confine

CLIENT = {"client_id": "c", "token_url": "https://own.test/token"}
PLAIN = {"grant": "authorization_code", "authorize_url": "https://own.test/authorize", **CLIENT}
MCP = {"grant": "authorization_code", "mcp_url": "https://own.test/mcp"}


def catalog(oauth2, **agent):
    me = {"kind": "query", "description": "Me.", "connector": "t.git", "request": {"method": "GET", "path": "/"}}
    return {
        "identity_providers": {"t.own": {"issuer": "app", "audience": "a", "jwks_url": "https://own.test/keys"}},
        "credentials": {"t.git": {"oauth2": oauth2}},
        "connectors": {"t.git": {"http": {"base_url": "https://own.test"}, "credential": "t.git"}},
        "capabilities": {"t.me": me},
        "agents": {"t.support": {"allow": [{"connector": "t.git"}], **agent}},
    }


@pytest.mark.parametrize(
    ("document", "says"),
    [
        (catalog(PLAIN), "needs an 'identity_provider'.*account: unverified_user"),
        (catalog(PLAIN, identity_provider="t.own"), "users cannot sign in here"),
        (catalog({"grant": "authorization_code", **CLIENT}), "'authorize_url' is missing"),
        (catalog(PLAIN | {"authorize_url": "own.test/authorize"}), "'authorize_url' is a URL"),
        (catalog(PLAIN | {"grant": "token_exchange"}), "'authorize_url' goes with `grant: authorization_code`"),
        (catalog(MCP | CLIENT), "'token_url' does not go with 'mcp_url'"),
        (catalog(MCP | {"client_id": "c"}), "'issuer' is missing"),
    ],
)
def test_a_mistake_is_named_with_its_fix(document, says):
    with pytest.raises(CatalogError, match=says):
        validate(document)


@pytest.mark.parametrize("account", ["unverified_user", "shared"])
def test_an_agent_with_no_provider_may_use_accounts_where_the_catalog_says_so(account):
    assert validate(catalog(PLAIN | {"account": account})).credentials["t.git"].account == account


@pytest.mark.parametrize(
    ("oauth2", "says"), [(MCP, "Only an admin"), (PLAIN | {"revoke_url": "https://other.test"}, "may not use other")]
)
def test_a_teams_account_leads_to_no_other_host(oauth2, says):
    with pytest.raises(CatalogError, match=says):
        confine(Team("t", ("t.",), (), hosts=("own.test",)), catalog(oauth2 | {"account": "shared"}))
