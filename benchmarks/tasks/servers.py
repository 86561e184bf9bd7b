"""The three MCP servers, each set up on a world as its user would. Each yields what an MCP client connects to."""

import os
import subprocess
from contextlib import contextmanager
from pathlib import Path
from string import Template

import httpx
from mcp import StdioServerParameters

from agent_reach.runtime.embedding.loading import DEFAULT_MODEL
from benchmarks.tasks.world import READER, READER_PASSWORD
from scripts.toolsets import tool_folder
from tests.support.dev import Dev
from tests.support.processes import eventually

HERE = Path(__file__).parent
MAX_CATALOG_LINES = 30


@contextmanager
def reach(world, folder):
    """What `reach init` writes, with additions.yaml added at the end of catalog.yaml."""
    secrets = {"GITEA_AUTHORIZATION_HEADER_TOKEN_SECRET": world.gitea.token, "SHOP_PASSWORD": READER_PASSWORD}
    dev = Dev(folder, "--mcp", REACH_EMBEDDING_MODEL=DEFAULT_MODEL, **secrets)
    dev.reach("init", f"{world.gitea.url}/swagger.v1.json", "--name", "gitea").check_returncode()
    additions = Template((HERE / "additions.yaml").read_text()).substitute(SHOP_URL=world.database_url)
    assert len(additions.splitlines()) <= MAX_CATALOG_LINES
    with (folder / "catalog.yaml").open("a") as catalog:
        catalog.write(additions)
    with dev:
        eventually(lambda: "Embedded" in dev.reach("status").stdout, "the catalog's vectors", timeout=600)
        yield dev.wait_for(r"http://\S+/mcp")[0]


@contextmanager
def fastmcp(world, folder, mode):
    swagger, document = folder / "swagger.json", folder / "openapi.json"
    swagger.write_bytes(httpx.get(f"{world.gitea.url}/swagger.v1.json").content)
    programs = tool_folder("swagger2openapi") / "bin"
    convert = [programs / "swagger2openapi", "--patch", swagger, "--outfile", document]
    subprocess.run(convert, check=True, env={"PATH": f"{programs}{os.pathsep}{os.defpath}"})
    database = world.database_url.replace("//", f"//{READER}:{READER_PASSWORD}@")
    arguments = [HERE / "fastmcp_server.py", document, f"{world.gitea.url}/api/v1", world.gitea.token, database, mode]
    yield StdioServerParameters(
        command=str(tool_folder("fastmcp") / "bin/python"),
        args=["-P", *map(str, arguments)],
        env={"FASTMCP_CHECK_FOR_UPDATES": "off", "FASTMCP_LOG_ENABLED": "false"},
    )
