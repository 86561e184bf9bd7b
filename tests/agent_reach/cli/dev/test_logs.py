import subprocess
import sys

import pytest

from agent_reach.cli.dev.children import Children
from agent_reach.cli.dev.logs import Logs

SERVER = """
import logging, sys
from agent_reach.runtime.logs import start_logging

start_logging(sys.argv[1])
logging.getLogger("sidecar.link").info("Connected")
logging.getLogger("some_library").warning("A deprecation")
logging.getLogger("sidecar.notices").warning("shop: It is down.")
logging.getLogger("control_plane.inbox").warning("Notice 1f2e (breaker_open, shop): It is down.")
logging.getLogger("sidecar.runner").error("A call crashed", exc_info=KeyError("the cause"))
print("{not a record")
"""


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_each_problem_is_shown_once_and_the_rest_stays_in_the_file(tmp_path, capsys, log_format):
    with Logs(tmp_path / "logs") as logs, (path := logs.create("server")).open("ab") as file:
        subprocess.run([sys.executable, "-c", SERVER, log_format], stdout=file, stderr=file, check=True)
    assert capsys.readouterr().err == f"Warning: shop: It is down.\nError: A call crashed. See {path}.\n"
    assert all(text in path.read_text() for text in ("Connected", "A deprecation", "the cause"))


def test_a_child_that_fails_is_reported_with_its_reason_and_its_log(tmp_path):
    log, program = tmp_path / "server.log", "print('Starting', flush=True); raise SystemExit('The disk is full.')"
    with Children() as children:
        children.start("server", [sys.executable, "-c", program], log=log)
        with pytest.raises(ChildProcessError) as raised:
            children.wait_until(lambda: False, "the server")
    assert str(raised.value) == f"The server exited with status 1. The disk is full.\nIts log is {log}."
