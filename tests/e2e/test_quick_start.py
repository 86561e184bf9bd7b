"""What a new user types, as the README, the tutorial and `reach init` spell it."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack
from itertools import count
from pathlib import Path

from tests.docs.pages import PAGES
from tests.support.dev import REACH, Dev, environment
from tests.support.processes import PATIENCE, eventually, free_port

ROOT = Path(__file__).parents[2]
README = (ROOT / "README.md").read_text().partition("## Quick start")[2]
APPROVAL_ID = re.compile(r"\b[0-9a-f]{32}\b")
# What differs from run to run: an id, a time, an address, a duration, and the audit table's first and last numbers.
VARYING = re.compile(
    rf"{APPROVAL_ID.pattern}|\d+-\d+-\d+T[\d:.]+Z|127\.0\.0\.1:\d+|[\d.]+ (ms|s|min)\b|^\d+ | [\d.]+ +(?={{)",
    re.MULTILINE,
)


def checkout(folder):
    for name in ("agent_reach", "sidecar", "control_plane"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", "requirements.lock"):
        shutil.copy(ROOT / name, folder)
    return with_example(folder)


def with_example(folder):
    """Adds a copy of the example service that has a free port, in place of its usual one."""
    shutil.copytree(
        ROOT / "examples/tickets", folder / "examples/tickets", ignore=shutil.ignore_patterns("__pycache__")
    )
    port = str(free_port())
    for path in (folder / "examples/tickets").iterdir():
        path.write_text(path.read_text().replace("9000", port))
    return folder


def in_background(line, log, cleanup, **options):
    """Returns once it has said that it is up, as a person would wait for it to."""
    output = cleanup.enter_context(log.open("w"))
    script = f"{line}\ntrap 'kill $!; wait' TERM; wait"
    shell = cleanup.enter_context(subprocess.Popen(["/bin/sh", "-c", script], stdout=output, stderr=output, **options))
    cleanup.callback(shell.send_signal, signal.SIGTERM)
    eventually(lambda: re.search("Ready|Tickets at", log.read_text()) or shell.poll() is not None, line)
    assert shell.poll() is None, log.read_text()


def test_the_readme_leads_from_an_openapi_document_to_a_call_in_five_commands(tmp_path):
    lines = re.search(r"```sh\n(.*?)```", README, re.DOTALL)[1].splitlines()
    programs = tmp_path / "bin"
    programs.mkdir()
    (programs / "uv").symlink_to(Path(sys.executable).with_name("uv"))
    (programs / "python3").symlink_to(Path(sys.executable).resolve())
    uv = {"UV_TOOL_DIR": str(tmp_path / "tools"), "UV_TOOL_BIN_DIR": str(programs), "UV_PYTHON": sys.executable}
    env = environment(PATH=f"{programs}{os.pathsep}{os.defpath}", UV_CONSTRAINT="requirements.lock", **uv)
    where = {"cwd": checkout(tmp_path / "checkout"), "env": env}

    def run(line):
        return subprocess.run(line, shell=True, capture_output=True, text=True, timeout=2 * PATIENCE, **where)

    with ExitStack() as cleanup:
        for number, line in enumerate(lines):
            if line.partition("#")[0].rstrip().endswith("&"):
                in_background(line, tmp_path / f"{number}.log", cleanup, **where)
            else:
                done = run(line)
                assert done.returncode == 0, done.stderr
        refused = run("""reach call tickets.delete '{"id": 1}'""")
        why = run(re.search("`(reach explain.*?)`", README)[1])
        env["REACH_SIDECAR"] = re.search(r"Sidecar of assistant: (\S+)", (tmp_path / "3.log").read_text())[1]
        code = re.search(r"```python\n(.*?)```", README, re.DOTALL)[1]
        from_python = run(shlex.join([sys.executable, "-P", "-c", code]))

    assert len(lines) <= 5
    assert "Invoice shows the wrong address" in done.stdout
    assert "Invoice shows the wrong address" in from_python.stdout
    assert "NOT_ALLOWED" in refused.stderr
    assert "it is an action, and no grant names it" in why.stdout


def test_the_example_project_works_at_once_with_the_commands_that_init_suggests(tmp_path):
    dev = Dev(tmp_path, redis=False)
    suggested = [shlex.split(line) for line in re.findall("^  reach (.*)", dev.reach("init").stdout, re.MULTILINE)]
    with dev:
        search, add, explain, doctor = (dev.reach(*words) for words in suggested)
        added = dev.call("assistant", "notes.search", {"text": "WORKS"})

    assert "Grant the assistant" in search.stdout
    assert add.returncode == 0, add.stderr
    assert [note["text"] for note in added.data] == ["It works"]
    assert explain.stdout.startswith("Denied with NOT_ALLOWED")
    assert doctor.returncode == 0, doctor.stdout
    assert re.search(r"ok +sidecar +It answers at .* Capabilities: 3\.", doctor.stdout)


def shows(printed, expected):
    """A line of `...` in the page stands for any lines."""
    printed, expected = (" ".join(VARYING.sub(" # ", text).split()) for text in (printed, expected))
    return re.fullmatch(".*".join(re.escape(part.strip()) for part in expected.split("...")), printed)


class Reader:
    """Follows a page: types what its `console` blocks show, and edits the catalog as its `diff` blocks show."""

    def __init__(self, folder, cleanup):
        self._catalog, self._cleanup, self._ids, self._version = folder / "catalog.yaml", cleanup, {}, 1
        self._jobs, env = count(1), environment()
        self._where = {"cwd": folder, "env": env | {"PATH": f"{REACH.parent}{os.pathsep}{env['PATH']}"}}

    def edit(self, diff):
        lines = diff.splitlines(keepends=True)
        before, after = ("".join(line[1:] for line in lines if line[0] != left_out) for left_out in "+-")
        assert before in self._catalog.read_text()
        self._catalog.write_text(self._catalog.read_text().replace(before, after, 1))
        self._version += 1
        eventually(lambda: f"Serving catalog version {self._version}." in self._log.read_text(), diff)

    def type(self, line, expected):
        line = APPROVAL_ID.sub(lambda shown: self._ids[shown[0]], line)
        if line.startswith(("reach audit", "reach trace")):  # records arrive a moment after their calls
            eventually(lambda: shows(self._run(line), expected), f"{line} to print:\n{expected}")
            return
        printed = self._start(line) if line.endswith("&") else self._run(line)
        assert shows(printed, expected), f"{line} printed:\n{printed}"
        self._ids.update(zip(APPROVAL_ID.findall(expected), APPROVAL_ID.findall(printed), strict=True))

    def _start(self, line):
        self._log = self._catalog.with_name(f"{next(self._jobs)}.log")
        in_background(line, self._log, self._cleanup, **self._where)
        return self._log.read_text()

    def _run(self, line):
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.run(line, shell=True, timeout=PATIENCE, **output, **self._where).stdout


def test_each_step_of_the_tutorial_prints_what_the_page_shows(tmp_path):
    typed = 0
    with ExitStack() as cleanup:
        reader = Reader(with_example(tmp_path), cleanup)
        for block in PAGES["docs/guide/tutorial.md"].blocks("console", "diff"):
            if block.info == "diff":
                reader.edit(block.content)
            for step in re.split(r"^\$ ", block.content, flags=re.MULTILINE)[1:]:
                reader.type(*step.split("\n", 1))
                typed += 1

    assert typed > 10
