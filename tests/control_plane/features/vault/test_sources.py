"""Which of Vault's answers withdraw a secret. A stand-in gives those that a single real Vault never does."""

import pytest
from aiohttp import web

from agent_reach.catalog.credentials import SecretSource, VaultSecret
from agent_reach.common.background import Background
from control_plane.features.vault import sources
from control_plane.features.vault.sources import SecretClient, SecretError, VaultServer

SOURCE = SecretSource(vault=VaultSecret(path="team/api", key="token"))
ERRORS, PAGE = '{"errors": []}', "<html>Back soon</html>"


@pytest.fixture
async def read(upstream, tmp_path, monkeypatch):
    """Reads the secret anew, which it has done once already."""
    monkeypatch.setattr(sources, "SHORTEST_VAULT_INTERVAL", 0)
    (tmp_path / "token").write_text("a token")
    client, reads = SecretClient(), Background()
    secrets = sources.Sources(VaultServer(upstream.url, tmp_path / "token"), client, reads)

    async def read():
        await secrets.catch_up(SOURCE, doubted=True)
        return secrets.peek(SOURCE)

    upstream.on("/v1", {"data": {"data": {"token": "the secret"}}})
    assert await read() == "the secret"
    yield read
    await reads.close()
    await client.close()


@pytest.mark.parametrize(
    ("status", "body"),
    [(412, ERRORS), (472, ERRORS), (473, ERRORS), (400, ERRORS), (307, ""), (200, PAGE), (403, PAGE), (404, PAGE)],
)
async def test_an_answer_that_is_not_about_the_secret_keeps_it_in_use(read, upstream, caplog, status, body):
    upstream.on("/v1", lambda request: web.Response(status=status, text=body))

    assert await read() == "the secret"
    assert f"Vault answered {status}" in caplog.text


async def test_the_secret_stays_in_use_while_the_token_file_is_rewritten(read, tmp_path):
    (tmp_path / "token").write_text("")

    assert await read() == "the secret"


@pytest.mark.parametrize(
    ("status", "body"),
    [(403, ERRORS), (404, ERRORS), (404, '{"data": {"data": null}}'), (200, '{"data": {"data": {"other": "x"}}}')],
)
async def test_deleting_the_secret_or_the_right_to_read_it_withdraws_it(read, upstream, status, body):
    upstream.on("/v1", lambda request: web.Response(status=status, text=body))

    with pytest.raises(SecretError):
        await read()
