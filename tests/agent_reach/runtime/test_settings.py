from pathlib import Path

import pytest

from agent_reach.runtime.settings import read_settings
from sidecar.app.settings import Settings


@pytest.fixture
def read(monkeypatch):
    def read(*arguments, **variables):
        monkeypatch.setattr("sys.argv", ["reach-sidecar", *arguments])
        monkeypatch.setattr("os.environ", variables)
        return read_settings("reach-sidecar", Settings)

    return read


def test_an_option_outranks_its_variable_and_a_bare_port_is_on_loopback(read):
    settings = read(
        *["--listen", ":7", "--mcp-host", "a", "--mcp-host", "b"],
        REACH_LISTEN="0.0.0.0:1",
        REACH_TOKEN_FILE="token",
        REACH_ALLOW_PLAINTEXT="true",
        REACH_ALLOW_REMOTE_CALLERS="false",
        REACH_MAX_OFFLINE="2m",
    )
    assert (settings.listen, settings.mcp_host, settings.token_file) == ("127.0.0.1:7", ["a", "b"], Path("token"))
    assert (settings.allow_plaintext, settings.allow_remote_callers) == (True, False)
    assert settings.max_offline.seconds == 120


@pytest.mark.parametrize(
    ("arguments", "variables", "says"),
    [
        ([], {}, "give --token-file, or set REACH_TOKEN_FILE"),
        (["--max-in-flight", "0"], {}, "--max-in-flight: '0' is not valid"),
        (["--token-file", "t"], {"REACH_DRAIN_TIMEOUT": "soon"}, "REACH_DRAIN_TIMEOUT: 'soon' is not valid"),
    ],
)
def test_a_wrong_option_is_named(read, capsys, arguments, variables, says):
    with pytest.raises(SystemExit):
        read(*arguments, **variables)
    assert says in capsys.readouterr().err
