import os
import pty
import re
import select
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from agent_reach.cli.main import COMMANDS
from tests.support.dev import REACH, environment
from tests.support.processes import PATIENCE, eventually


def test_help_gives_each_command_one_whole_line_under_its_heading_at_80_columns():
    shown = subprocess.check_output([REACH, "--help"], env=environment(COLUMNS="80"), text=True)
    panels = dict(re.findall(r"╭─ (.*?) ─+╮\n(.*?)╰", shown, re.DOTALL))
    del panels["Options"]
    rows = {
        heading: [line.strip("│ ").split(None, 1) for line in text.splitlines()] for heading, text in panels.items()
    }
    listed = {heading: [[name, summary] for name, _, summary in commands] for heading, commands in COMMANDS.items()}
    assert list(rows.items()) == list(listed.items())


@pytest.mark.parametrize("program", ["reach", "reach-sidecar", "reach-control-plane"])
def test_each_program_prints_its_version(program):
    version = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]["version"]
    printed = subprocess.check_output([REACH.with_name(program), "--version"], env=environment(), text=True)
    assert printed == f"{program} {version}\n"


def test_a_variable_named_reach_version_is_not_taken_for_the_option():
    assert "$schema" in subprocess.check_output([REACH, "schema"], env=environment(REACH_VERSION="1"), text=True)


def test_starting_a_command_loads_no_library_that_only_some_need():
    program = "import sys, agent_reach.cli.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    slow = {"cryptography", "httpx", "jsonschema_rs", "mcp", "numpy", "redis", "sqlalchemy", "starlette"}
    assert slow & set(loaded) == set()


def test_tab_completes_commands_options_and_capabilities_in_bash(reach, tmp_path):
    reach("init")
    keyboard, terminal = pty.openpty()
    env = environment(PATH=f"{REACH.parent}{os.pathsep}{os.defpath}", HOME=str(tmp_path), TERM="dumb", PS1="ready> ")
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    screen = bytearray()

    def shows(text):
        while select.select([keyboard], [], [], 0)[0]:
            screen.extend(os.read(keyboard, 4096))
        return text in screen.replace(b"\a", b"")

    with subprocess.Popen(["bash", "--norc", "-i"], env=env, start_new_session=True, **streams) as bash:
        try:
            eventually(lambda: shows(b"ready> "))
            os.write(keyboard, b'eval "$(reach --show-completion)"; PS1=$((6 * 7))loaded\n')
            eventually(lambda: shows(b"42loaded"))
            os.write(keyboard, b"reach expl\tnotes.de\t--ag\t")
            eventually(lambda: shows(b"reach explain notes.delete --agent "), timeout=PATIENCE / 2)
        finally:
            bash.kill()
            os.close(keyboard)
            os.close(terminal)
