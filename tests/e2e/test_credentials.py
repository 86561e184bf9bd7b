"""Credentials against a real OAuth2 server and a real Vault. The last test looks for every secret everywhere."""

import base64
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote, quote_plus

import httpx
import pytest
import redis
from aiohttp import web

from agent_reach.runtime.tokens import Role
from tests.support.authorization import CLIENT_SECRET, AuthorizationServer, catalog_of
from tests.support.processes import PATIENCE, Process, eventually, free_port
from tests.support.stack import MASTER_KEY, Stack
from tests.support.tools import tool

STATIC = 'planted/static+secret "in" the=environment?'
VAULT_TOKEN = "planted-vault-token"
NEW_MASTER_KEY = "the next master key, also for tests alone"
EXPIRED_AS_400 = {"when": {"status": 400}, "treat_as": "recoverable"}
SECOND_KEY = [{"query": {"name": "app", "value": {"env": "SECOND"}}}]

planted = [STATIC, VAULT_TOKEN, CLIENT_SECRET, MASTER_KEY, NEW_MASTER_KEY]


def plant(secret):
    planted.append(secret)
    return secret


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("credentials")


@pytest.fixture(scope="module")
def server(folder):
    with AuthorizationServer(folder, 3600) as server:
        yield server


@pytest.fixture(scope="module")
def vault(folder):
    port = free_port()
    options = ["-dev", "-dev-no-store-token", f"-dev-root-token-id={VAULT_TOKEN}"]
    command = [tool("vault"), "server", *options, f"-dev-listen-address=127.0.0.1:{port}"]
    process = Process(command, folder / "vault.log", port, {"HOME": str(folder)})
    try:
        process.start()
        eventually(lambda: "Root Token" in process.log, "Vault to be unsealed")
        with httpx.Client(base_url=f"http://{process.address}/v1", headers={"x-vault-token": VAULT_TOKEN}) as api:
            api.post("/sys/mounts/old", json={"type": "kv"}).raise_for_status()
            api.post("/old/team/api", json={"token": plant("planted-in-kv-1")}).raise_for_status()
            first = {"data": {"token": plant("planted-in-kv-2")}}
            eventually(lambda: api.post("/secret/data/team/api", json=first).is_success, "the KV engine")
            process.api = api
            yield process
    finally:
        process.kill()


@pytest.fixture(scope="module")
def stack(folder, server, vault, upstream):
    (folder / "vault-token").write_text(VAULT_TOKEN + "\n")
    (folder / "secret").write_text(plant("planted-in-a-file"))
    env = {"CLIENT_SECRET": CLIENT_SECRET, "STATIC": STATIC, "SEED": plant(server.sign_in("ada")["refresh_token"])}
    env["TWO_LINES"] = f"{plant('planted-on-line-one')}\n{plant('planted-on-line-two')}"
    env["SECOND"] = plant("planted-second-key")
    options = ["--vault-url", f"http://{vault.address}", "--vault-token-file", folder / "vault-token"]
    credentials = {
        "machine": server.credential("client_credentials", client_auth="body"),
        "rotating": server.credential("refresh_token", refresh_token={"env": "SEED"}),
        "personal": server.credential("token_exchange"),
        "wrong": server.credential("client_credentials", client_secret={"env": "STATIC"}),
        "file": {"bearer": {"file": str(folder / "secret")}},
        "kv2": {"bearer": {"vault": {"path": "team/api", "key": "token"}}},
        "kv1": {"bearer": {"vault": {"mount": "old", "path": "team/api", "key": "token", "kv_version": 1}}},
        "absent": {"bearer": {"vault": {"path": "team/api", "key": "misspelt"}}},
        "unsendable": {"bearer": {"env": "TWO_LINES"}},
        "bearer": {"bearer": {"env": "STATIC"}},
        "header": {"header": {"name": "X-Key", "value": {"env": "STATIC"}}},
        "query": {"query": {"name": "key", "value": {"env": "STATIC"}}},
        "basic": {"basic": {"username": "reach", "password": {"env": "STATIC"}}},
        "pair": {"header": {"name": "X-Key", "value": {"env": "STATIC"}}, "also": SECOND_KEY},
        "paired": server.credential("client_credentials") | {"also": SECOND_KEY},
    }
    catalog = catalog_of(upstream.url, credentials)
    catalog["capabilities"]["personal.get"] |= {"cache": {"ttl": "1h"}}
    catalog["capabilities"]["machine.put"] |= {"response": {"errors": [EXPIRED_AS_400]}}
    for name in ("machine", "rotating", "personal"):
        upstream.on(f"/{name}", server.protect)
    with Stack(folder, env=env, control_plane_options=options) as stack:
        stack.apply(catalog)
        yield stack


@pytest.fixture(scope="module")
def client(stack):
    return stack.client("support")


@pytest.fixture
def last_token(upstream):
    return lambda name: upstream.requests(f"/{name}")[-1].headers["authorization"].removeprefix("Bearer ")


def set_secret(stack, name, secret):
    env = {"REACH_TOKEN": stack.token(), "REACH_CONTROL_PLANE": stack.control_plane.address}
    command = [sys.executable, "-m", "agent_reach.cli", "credentials", "set", name]
    return subprocess.run(command, input=secret, env=os.environ | env, capture_output=True, text=True, timeout=PATIENCE)


@pytest.mark.parametrize(("name", "header"), [("pair", "x-key"), ("paired", "authorization")])
def test_secrets_that_are_needed_together_are_all_sent_and_all_masked(client, upstream, name, header):
    echo = client.call(f"{name}.get").unwrap()
    sent = upstream.requests(f"/{name}")[-1]
    assert sent.headers[header] and sent.path.endswith("?app=planted-second-key")
    assert echo["path"].endswith("?app=[credential]")


def test_a_revoked_token_is_renewed_once_for_all_the_calls_that_meet_it(client, server, last_token):
    assert client.call("machine.get").ok
    before = len(server.issued("client_credentials"))
    server.revoke(last_token("machine"))
    with ThreadPoolExecutor(8) as pool:
        outcomes = list(pool.map(client.call, ["machine.get"] * 7 + ["machine.put"]))
    assert all(outcome.ok for outcome in outcomes), outcomes
    assert len(server.issued("client_credentials")) == before + 1


@pytest.mark.parametrize(("status", "requests"), [(401, 2), (400, 1)])
def test_an_action_gets_one_more_attempt_and_only_after_a_401(client, server, upstream, status, requests):
    before = len(upstream.requests("/machine"))
    upstream.on("/machine", lambda request: web.Response(status=status))
    outcome = client.call("machine.put")
    upstream.on("/machine", server.protect)
    assert f"answered {status}" in outcome.error.message
    assert len(upstream.requests("/machine")) == before + requests


def test_a_static_secret_that_has_not_changed_is_not_tried_again(client, upstream):
    upstream.on("/header", lambda request: web.Response(status=401))
    assert not client.call("header.get").error.retryable
    assert len(upstream.requests("/header")) == 1


def test_a_refused_client_disables_its_connector_and_tells_the_operator(client, stack, upstream):
    assert "invalid_client" in client.call("wrong.get").error.message
    assert not upstream.requests("/wrong")
    assert [notice["subject"] for notice in stack.records("inbox", "--kind", "credential")] == ["wrong"]


def test_each_end_user_gets_their_own_token_and_their_own_cached_result(client, server, upstream):
    tokens = {user: plant(server.sign_in(user)["access_token"]) for user in ("ada", "bob")}

    def call(capability, user, token):
        return client.call(capability, context={"user": user}, user_token=token)

    def both_are_served_from_the_cache():
        sent = len(upstream.seen)
        assert [call("personal.get", user, token).data["user"] for user, token in tokens.items()] == list(tokens)
        return len(upstream.seen) == sent

    assert [call("personal.put", user, token).data["user"] for user, token in tokens.items()] == list(tokens)
    eventually(both_are_served_from_the_cache, "cached results")
    assert len(server.issued("token-exchange")) == 2
    # Naming a user is not enough to be served from either cache.
    assert call("personal.get", "ada", tokens["bob"]).data == {"user": "bob"}
    sent = len(upstream.seen)
    for user, token in [("ada", ""), ("ada", plant("planted-but-never-issued")), ("", tokens["ada"])]:
        assert call("personal.get", user, token).error.code == "NOT_ALLOWED"
    assert len(upstream.seen) == sent
    assert not any(token in str(upstream.seen) for token in tokens.values())


def test_a_file_is_read_again_and_the_newer_of_it_and_a_set_secret_wins(client, stack, folder, last_token):
    def sends(secret):
        eventually(lambda: client.call("file.get").ok and last_token("file") == secret, secret)

    sends("planted-in-a-file")
    assert set_secret(stack, "file", plant("planted-by-an-operator") + "\n").returncode == 0
    sends("planted-by-an-operator")
    (folder / "secret").write_text(plant("planted-in-a-newer-file") + "\r\n", encoding="utf-8-sig")
    sends("planted-in-a-newer-file")


def test_the_previous_secret_is_masked_after_a_rotation_on_a_new_sidecar_too(
    client, stack, folder, upstream, last_token
):
    secrets = [plant("planted-before-a-rotation"), plant("planted-after-a-rotation")]
    for secret in secrets:
        (folder / "secret").write_text(secret)
        eventually(lambda secret=secret: client.call("file.get").ok and last_token("file") == secret, secret)
    upstream.on("/file", {"seen": secrets})
    for each in (client, stack.client("support")):
        assert each.call("file.get").data == {"seen": ["[credential]"] * 2}
    assert last_token("file") == secrets[1]


def test_vault_is_read_again_after_a_401_and_its_outage_changes_nothing(client, vault, upstream, last_token):
    for name, secret in [("kv1", "planted-in-kv-1"), ("kv2", "planted-in-kv-2")]:
        assert client.call(f"{name}.get").ok and last_token(name) == secret
    assert "the key misspelt of secret/team/api in Vault" in client.call("absent.get").error.message

    newer = plant("planted-in-kv-2-later")
    vault.api.post("/secret/data/team/api", json={"data": {"token": newer}}).raise_for_status()
    upstream.on("/kv2", lambda request: web.Response(status=200 if newer in request.headers["authorization"] else 401))
    eventually(lambda: client.call("kv2.get").ok, "the newer secret", timeout=20)

    vault.kill()
    upstream.on("/kv1", lambda request: web.Response(status=401))
    assert not client.call("kv1.get").ok
    upstream.on("/kv1", {})
    assert client.call("kv1.get").ok


def test_a_refresh_token_is_replaced_only_by_one_that_works(client, stack, server):
    assert client.call("rotating.get").data == {"user": "ada"}
    refused = set_secret(stack, "rotating", plant("planted-and-mistyped"))
    assert refused.returncode == 1 and "invalid_grant" in refused.stderr
    assert set_secret(stack, "rotating", plant(server.sign_in("eve")["refresh_token"])).returncode == 0
    eventually(lambda: client.call("rotating.get").data == {"user": "eve"}, "the new account")


@pytest.mark.long
def test_rotating_the_master_key_keeps_tokens_actions_and_the_refresh_token(client, stack, server, upstream):
    def restart(**keys):
        stack.env.update(keys)
        stack.control_plane.stop()
        stack.control_plane.start()

    account = client.call("rotating.get").unwrap()
    done = client.call("bearer.put", idempotency_key="once")
    restart(REACH_MASTER_KEY=NEW_MASTER_KEY, REACH_SECONDARY_MASTER_KEY=MASTER_KEY)
    eventually(lambda: stack.status().sidecars, "the sidecar, whose token has the old key's signature")
    [counts] = stack.records("credentials", "rekey")
    assert counts["rewritten"] >= 3 and counts["unreadable"] == 0
    stack.sidecars[0].token_file.write_text(stack.token(Role.AGENT, "support"))
    restart(REACH_SECONDARY_MASTER_KEY="")
    eventually(lambda: stack.status().sidecars, "the sidecar, with its new token")

    assert eventually(lambda: client.call("bearer.put", idempotency_key="once").data) == done.data
    assert len(upstream.requests("/bearer")) == 1

    # Only a refresh gets past this, and the environment still holds the first refresh token.
    assert client.call("rotating.get").ok
    stale = upstream.requests("/rotating")[-1].headers["authorization"]
    upstream.on("/rotating", lambda r: web.Response(status=401) if stale in r.headers.values() else server.protect(r))
    assert client.call("rotating.get").data == account


def spellings(secret):
    """A text that holds the secret, in any of these ways and at any offset, has one of these in it."""
    encoded = [base64.b64encode(bytes(n) + secret.encode()).decode()[4:-4] for n in range(3)]
    return {secret, quote(secret), quote_plus(secret), json.dumps(secret)[1:-1], *encoded, *map(quote_plus, encoded)}


def test_no_secret_is_in_any_outcome_log_audit_record_or_redis_dump(client, stack, server, upstream, folder):
    def echo(status, padding):
        def answer(request):
            sent = request.query.get("key") or request.headers.get("x-key") or request.headers["authorization"]
            sent = base64.b64decode(sent[6:]).decode() if sent.startswith("Basic ") else sent
            in_base64 = base64.b64encode(sent.encode()).decode()
            echoes = [sent, quote(sent), quote_plus(sent), json.dumps(sent), in_base64, quote_plus(in_base64)]
            bodies = [{"message": echo, echo: [echo], "padding": "words " * padding} for echo in echoes]
            return web.json_response({"message": " ".join(echoes), "each": bodies}, status=status)

        return answer

    outcomes = []
    user = {"context": {"user": "ada"}, "user_token": plant(server.sign_in("ada")["access_token"])}
    for status, padding in [(200, 0), (200, 5000), (422, 0), (500, 0)]:
        for name in ("bearer", "header", "query", "basic", "file", "kv2", "machine", "rotating", "personal"):
            upstream.on(f"/{name}", echo(status, padding))
            outcomes.append(client.call(f"{name}.put", run_id="echoes", **user))
            assert "[credential]" in str(outcomes[-1].message)
    upstream.on("/query", lambda request: request.transport.abort())
    outcomes.append(client.call("query.get", run_id="echoes"))
    outcomes.append(client.call("unsendable.get", run_id="echoes"))
    assert not outcomes[-1].ok and not outcomes[-2].ok
    stack.audit(at_least=len(outcomes), run_id="echoes")

    with redis.Redis.from_url(stack.redis.url) as database:
        database.config_set("rdbcompression", "no")
        database.save()
    programs = [stack.control_plane, *stack.sidecars]
    files = [folder / "dump.rdb", *(p.log_path for p in programs), *folder.glob("control-plane/*.db*")]
    places = {path.name: path.read_bytes().decode(errors="replace") for path in files}
    places["outcomes"] = " ".join(f"{o.message.summary} {o.message.data_json} {o.message.error}" for o in outcomes)
    places["commands"] = str(stack.records("credentials", "list")) + str(stack.status()) + str(stack.audit())
    assert "sealed:" in places["dump.rdb"]

    issued = [reply[kind] for reply in server.issued() for kind in ("access_token", "refresh_token") if kind in reply]
    secrets = planted + issued
    print(f"\n{len(secrets)} secrets, {len(outcomes)} calls, searched in {', '.join(places)}")
    assert [(secret, place) for secret in secrets for place, text in places.items() if found(secret, text)] == []


def found(secret, text):
    return any(spelling in text for spelling in spellings(secret))
