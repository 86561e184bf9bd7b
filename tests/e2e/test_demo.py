import os
import pty
import re
import signal
import subprocess
import sys
from pathlib import Path

from tests.support.dev import environment
from tests.support.processes import PATIENCE, eventually
from tests.support.tools import tool

ROOT = Path(__file__).parents[2]
DEMO = [sys.executable, ROOT / "examples/tickets/demo.py"]


def run_the_manuals_examples(sidecar, env):
    page = (ROOT / "docs/reference/sdk.md").read_text().replace("127.0.0.1:7400", sidecar)
    interpreters = {"python": [sys.executable, "-c"], "sh": ["/bin/sh", "-ec"]}
    return [
        subprocess.check_output([*interpreters[language], code], env=env | {"REACH_SIDECAR": sidecar}, text=True)
        for language, code in re.findall(r"```(python|sh)\n(.*?)```", page, re.DOTALL)
    ]


def test_with_no_terminal_the_demo_gives_its_tour_and_exits(tmp_path):
    tour = subprocess.check_output(DEMO, cwd=tmp_path, env=environment(), stdin=subprocess.DEVNULL, text=True)

    outcomes = re.findall(r"^    ([A-Z_]+)\b", tour, re.MULTILINE)
    assert outcomes == ["OK", "OK", "NOT_ALLOWED", "NOT_ALLOWED", "INVALID_PARAMS", "OK", "OK", "OK", "RATE_LIMITED"]


def test_in_a_terminal_the_demo_stays_up_and_its_lines_and_the_manuals_work(tmp_path):
    env = environment(redis=False, PATH=str(Path(tool("grpcurl")).parent))
    log = tmp_path / "demo.log"
    keyboard, terminal = pty.openpty()
    with log.open("w") as output, subprocess.Popen(DEMO, cwd=tmp_path, env=env, stdin=terminal, stdout=output) as demo:
        try:
            eventually(lambda: "Ctrl-C stops the demo" in log.read_text())
            lines = re.search(r"another terminal.*?\n(.*)Or edit", log.read_text(), re.DOTALL)[1]
            printed = subprocess.check_output(["/bin/sh", "-ec", lines], cwd=tmp_path, env=env, text=True)
            examples = run_the_manuals_examples(re.search(r"127\.0\.0\.1:\d+", lines)[0], env)
        finally:
            demo.send_signal(signal.SIGINT)
        assert demo.wait(PATIENCE) == 0
    os.close(keyboard)
    os.close(terminal)

    assert printed.count("Cannot reset my password") == 2  # from grpcurl, and from Python
    assert "RATE_LIMITED" in printed
    assert "2.00/day" in printed
    assert examples
    assert all("Invoice shows the wrong address" in output for output in examples)
