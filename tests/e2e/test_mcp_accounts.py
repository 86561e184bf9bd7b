"""An MCP server that needs OAuth, from its import to calls with a shared account and with each user's own."""

import subprocess
import sys

import pytest
import yaml

from tests.support.accounts import Browser, PortalStack, Provider
from tests.support.dev import REACH, environment
from tests.support.processes import PATIENCE, Process, eventually, free_port

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    port = free_port()
    command = [sys.executable, "-m", "tests.support.mcp_oauth_server", port]
    server = Process(command, tmp_path_factory.mktemp("mcp") / "log", port).start()
    yield f"http://{server.address}/mcp"
    server.kill()


def imported(url, *options):
    """The browser that the command opens prints, as real ones do."""
    command, pipe = [REACH, "import", "mcp", "--name", "tracker", url, *options], subprocess.PIPE
    with subprocess.Popen(command, env=environment(BROWSER="/bin/echo"), stdout=pipe, stderr=pipe, text=True) as reach:
        Browser("importer").get(reach.stderr.readline().split()[-1]).raise_for_status()
        catalog, notes = reach.communicate(timeout=PATIENCE)
    assert reach.returncode == 0, notes
    return yaml.safe_load(catalog), notes


def test_an_import_signs_in_and_an_operator_connects_the_shared_account(tmp_path, url):
    catalog, notes = imported(url)
    assert "reach accounts connect tracker" in notes
    with PortalStack(tmp_path) as stack:
        stack.apply(catalog | {"agents": {"support": {"allow": [{"connector": "tracker", "actions": True}]}}})
        client = stack.client("support")
        page = Browser("robot").connect(stack.reach("accounts", "connect", "tracker").stdout.strip())
        assert "tracker is connected" in page.text

        assert eventually(lambda: client.call("tracker.whoami").ok, "the push")
        assert client.call("tracker.forget").ok
        assert client.call("tracker.whoami", repeat=True).data == {"result": "robot"}


def test_each_user_has_their_own_account_which_any_replica_renews(tmp_path, url, upstream):
    provider, (catalog, _) = Provider(upstream), imported(url, "--account", "verified_user")
    agent = {"identity_provider": "company", "allow": [{"connector": "tracker", "actions": True}]}
    with PortalStack(tmp_path) as stack:
        stack.apply(
            catalog | {"agents": {"support": agent}, "identity_providers": {"company": provider.issuer.provider}}
        )
        client = stack.client(stack.start_sidecar("support", control_plane=stack.start_control_plane()))
        runs = {user: client.run(user, user_token=provider.issuer.token(user)) for user in ("ada", "bob")}
        for user, run in runs.items():
            assert "tracker is connected" in Browser(user).connect(run.call("tracker.whoami").data["url"]).text

        for _ in range(2):
            for user, run in runs.items():
                assert run.call("tracker.whoami", repeat=True).data == {"result": user}
                assert run.call("tracker.forget", repeat=True).ok

        assert runs["ada"].call("tracker.forget", {"refresh_token_too": True}).ok
        assert runs["ada"].call("tracker.whoami", repeat=True).error.code == "AUTHORIZATION_REQUIRED"
        assert runs["bob"].call("tracker.whoami", repeat=True).data == {"result": "bob"}
