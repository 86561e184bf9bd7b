import json
import signal
import stat
from pathlib import Path

import pytest
from aiohttp import web

from tests.support.dev import Dev
from tests.support.processes import PATIENCE, eventually, free_port

CATALOG = """
connectors:
  api: {http: {base_url: "URL"}}
capabilities:
  ping: {kind: query, connector: api, description: Ping., request: {path: /ping}}
  scarce: {kind: query, connector: api, description: Rare., request: {path: /scarce}, rate_limit: 1/hour, cost: 0.25}
agents:
  support: {allow: [{capability: ping}, {capability: scarce}], budget: 1/month}
  intern: {allow: []}
"""


def write_catalog(folder, upstream):
    path = folder / "catalog.yaml"
    path.write_text(CATALOG.replace("URL", upstream.url))
    return path


def children_of(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except OSError:
        return True


@pytest.fixture(scope="module")
def dev(tmp_path_factory, upstream):
    """With no Redis on PATH."""
    folder = tmp_path_factory.mktemp("dev")
    write_catalog(folder, upstream)
    (folder / "sidecar.py").write_text("raise SystemExit('a file of the user was run')")
    (folder / "dev.env").write_text(f"API={upstream.url}")
    with Dev(folder, "--vars", "dev.env", redis=False, SECRET="a secret") as dev:
        yield dev


def test_each_agent_has_a_sidecar_of_its_own(dev):
    assert dev.call("support", "ping").data["path"] == "/ping"
    assert dev.call("intern", "ping").error.code == "NOT_ALLOWED"


def test_without_redis_it_says_that_state_is_in_memory_and_limits_hold(dev):
    assert "State is in memory" in dev.output
    assert dev.call("support", "scarce").ok
    assert dev.call("support", "scarce").error.code == "RATE_LIMITED"
    eventually(lambda: json.loads(dev.reach("budget", "--json").stdout)["spent"] == 0.25)


def test_commands_in_the_same_folder_need_no_token_or_address(dev):
    assert json.loads(dev.reach("call", "ping").stdout)["path"] == "/ping"
    assert "NOT_ALLOWED" in dev.reach("call", "ping", "--sidecar", "intern").stderr
    assert "'intern'?" in dev.reach("call", "ping", "--sidecar", "intrn").stderr
    assert "intern" in dev.reach("status").stdout


def test_its_token_is_private_and_goes_to_no_other_control_plane(dev):
    assert stat.S_IMODE((dev.folder / ".reach/dev.json").stat().st_mode) == 0o600
    assert "REACH_TOKEN is not set" in dev.reach("status", "--control-plane", f"127.0.0.1:{free_port()}").stderr


def test_a_second_one_in_the_same_folder_is_refused_and_the_first_goes_on(dev):
    assert "Another `reach dev`" in dev.reach("dev").stderr
    assert dev.reach("status").returncode == 0


def test_a_bad_save_is_reported_and_the_next_good_one_applies(dev):
    path = dev.folder / "catalog.yaml"
    good = path.read_text()
    path.write_text(good.replace("rate_limit", "rate_limt"))
    dev.wait_for(r"catalog.yaml:6: .*Did you mean 'rate_limit'.*\nNot applied")
    assert dev.call("support", "ping").ok

    # As many editors save: to another file, which is then renamed.
    draft = dev.folder / "catalog.yaml~"
    draft.write_text(good + "  newcomer: {allow: [{capability: ping}]}\n")
    draft.replace(path)
    assert dev.call("newcomer", "ping").ok


INCLUDED = """
credentials: {right: {bearer: {env: SECRET}}, wrong: {bearer: {env: SECRET}}, unused: {bearer: {env: UNSET}}}
connectors:
  open: {http: {base_url: "${API}/open"}, credential: right}
  shut: {http: {base_url: "${API}/shut"}, credential: wrong}
  shut-by-id: {http: {base_url: "${API}/shut"}, credential: wrong}
capabilities:
  open: {kind: query, connector: open, description: Open., result: {max_tokens: 100}}
  shut: {kind: query, connector: shut, description: Shut.}
"""


def test_an_included_file_is_followed_and_the_doctor_tries_its_credentials(dev, upstream):
    upstream.on("/open", [{"id": number} for number in range(100)])
    upstream.on("/shut", lambda _: web.Response(status=401))
    path = dev.folder / "catalog.yaml"
    path.write_text(path.read_text().replace("allow: [", "allow: [{capability: open}, {capability: shut}, ", 1))
    path.write_text(f"include: [more.yaml]\n{path.read_text()}")
    dev.wait_for("more.yaml does not exist")
    (dev.folder / "more.yaml").write_text(INCLUDED)
    eventually(lambda: dev.call("support", "open").ok, "the included file")

    findings = map(json.loads, dev.reach("doctor", "--json").stdout.splitlines())

    assert [(each["verdict"], each["check"]) for each in findings if each["check"].startswith(("cat", "cred"))] == [
        ("ok", "catalog"),
        ("ok", "credential right"),
        ("FAIL", "credential wrong"),
        ("note", "credential wrong"),
    ]
    assert """reach call reach.fetch '{"ref":""" in dev.reach("call", "open", "--sidecar", "support").stderr


def test_with_redis_limits_survive_a_restart_and_no_child_survives_even_a_kill(tmp_path, upstream):
    write_catalog(tmp_path, upstream)
    with Dev(tmp_path, "--agent", "support") as dev:
        assert "intern" not in dev.output
        assert dev.call("support", "scarce").ok
        children = children_of(dev.process.pid)
        assert len(children) >= 3
        dev.process.kill()
        eventually(lambda: all(map(has_ended, children)), "the children to end")
        assert "REACH_TOKEN is not set" in dev.reach("status").stderr

    with Dev(tmp_path, "--agent", "support") as dev:
        assert dev.call("support", "scarce").error.code == "RATE_LIMITED"
        children = children_of(dev.process.pid)
        dev.process.send_signal(signal.SIGINT)
        assert dev.process.wait(PATIENCE) == 0
        assert all(map(has_ended, children))
