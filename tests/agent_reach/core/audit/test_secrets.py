"""What a whole catalog holds secret."""

from agent_reach.core.audit.secrets import CatalogSecrets


def test_a_context_key_is_secret_if_the_catalog_reads_it_into_a_credential_or_a_secret():
    request = {
        "headers": {"Authorization": "Bearer {context.a}", "X-User": "{context.user}"},
        "cookies": {"sid": "{context.b}"},
        "json": {"login": {"api_key": "{context.c}"}, "tenant": "{context.tenant}"},
    }
    document = {
        "connectors": {"api": {"http": {"headers": {"X-Auth": "{context.d}"}}}},
        "capabilities": {
            "get": {
                "input": {"properties": {"pin": {"type": "string", "writeOnly": True}}},
                "variants": [{"request": request}],
            }
        },
        "agents": {"agent": {"allow": [{"bind": {"pin": "context.e", "owner": "context.user"}}]}},
    }
    assert CatalogSecrets(document).context.marked == set("abcde")
