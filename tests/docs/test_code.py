"""The commands and the Python in the manual are spelled as the product takes them. None is run here."""

import ast
import copy
import re
import shlex
from dataclasses import fields
from itertools import takewhile

import pytest
import typer

from agent_reach.cli.commands.control import add_tls_options
from agent_reach.cli.main import app
from control_plane.app.settings import Settings as ControlPlaneSettings
from sidecar.app.settings import Settings as SidecarSettings
from tests.docs.pages import ROOT, each_block, each_page

REACH = typer.main.get_command(app)
SERVERS = {"reach-sidecar": SidecarSettings, "reach-control-plane": ControlPlaneSettings}
MAKEFILES = "\n".join(file.read_text() for file in [ROOT / "Makefile", *ROOT.glob("make/*.mk")])


def joined(block):
    return re.sub(r"\\\n *", "", block.content)


def lines_of(page, program):
    """Each use as its arguments, and whether it is a whole command rather than a synopsis or a mention."""
    typed = [line for block in page.blocks("sh", "console", "") for line in joined(block).splitlines()]
    mentioned = [span.content for span in page.spans("code_inline")]
    for line in typed + mentioned:
        if found := re.match(rf"(?:\$ |(?:\w+=\S+ )*){program} (.*)", line):
            text = re.split(r"\s{2,}", found[1])[0]  # a column of remarks may follow
            is_synopsis = re.search(r"\[[-A-Z]|\.\.\.", text)
            words = shlex.split(re.sub(r"[][]|\.\.\.", "", text) if is_synopsis else text, comments=True)
            yield list(takewhile(lambda word: word not in "<>|&&", words)), line in typed and not is_synopsis


def parse(words, is_whole):
    command = REACH
    while words and words[0] in getattr(command, "commands", {}):
        command, words = command.commands[words[0]], words[1:]
    command = copy.copy(command)
    command.params = list(command.params)
    add_tls_options(command)
    if is_whole:
        assert not hasattr(command, "commands") or all(word.startswith("-") for word in words[:1])
        command.make_context("reach", words).close()
    else:
        known = {"--help", *(name for option in command.params for name in option.opts + option.secondary_opts)}
        assert {word for word in words if word.startswith("--")} <= known
        assert not hasattr(command, "commands") or not any(word.isalpha() and word.islower() for word in words[:1])


@each_page
def test_every_reach_command_passes_its_parser(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "agent.yaml").touch()  # the parser opens the file of `reach inject`
    for words, is_whole in lines_of(page, "reach"):
        try:
            parse(list(words), is_whole)
        except (AssertionError, typer.TyperException) as error:
            pytest.fail(f"reach {shlex.join(words)}: {error}")


@each_page
def test_every_option_of_a_server_and_every_make_target_exists(page):
    for program, settings in SERVERS.items():
        known = {"--help", *("--" + field.name.replace("_", "-") for field in fields(settings))}
        assert {word for words, _ in lines_of(page, program) for word in words if word.startswith("--")} <= known
    targets = {word for words, _ in lines_of(page, "make") for word in words if "=" not in word}
    assert targets - set(re.findall(r"^([\w-]+):", MAKEFILES, re.MULTILINE)) == set()


@each_block("python")
def test_a_python_example_compiles_and_its_imports_exist(page, block):
    compile(block.content, page.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    imports = [node for node in ast.walk(ast.parse(block.content)) if isinstance(node, ast.Import | ast.ImportFrom)]
    exec(compile(ast.Module(imports, []), page.name, "exec"), {})
