"""What a model is sent for all of Gitea's API, and a task done on a real Gitea by finding and then calling, over MCP.

The caller is a script. It says each step in plain words, and may call only what that search returned.
"""

import asyncio
import re
import tempfile
from pathlib import Path

from mcp import Client

from agent_reach.common import exact_json
from benchmarks.imports import GRANT_ALL, imported
from tests.support.gitea import running_gitea
from tests.support.shop import start_with_mcp
from tests.support.stack import Stack

TITLE = "The export button does nothing"
# The intent, the capability that does it, and its parameters besides the repository's.
STEPS = [
    ("create an issue", "gitea.issueCreateIssue", {"title": TITLE}),
    ("add a comment to an issue", "gitea.issueCreateComment", {"index": 1, "body": "Fixed in 1.2."}),
    ("edit an issue", "gitea.issueEditIssue", {"index": 1, "state": "closed"}),
]


def size_of(tools):
    """In bytes, as Anthropic's API takes them."""
    return len(exact_json.encode([{"name": n, "description": d, "input_schema": s} for n, d, s in tools]))


async def drive(url, everything, gitea):
    async with Client(url) as client:
        tools = (await client.list_tools()).tools
        offered = size_of((tool.name, tool.description, tool.input_schema) for tool in tools)
        whole = size_of((each.capability, each.description, each.input_schema) for each in everything)
        print(
            f"{len(everything)} tools: {whole:,} bytes. {len(tools)} tools: {offered:,} bytes. {whole / offered:.0f}x"
        )

        for intent, capability, params in STEPS:
            found = (await client.call_tool("reach_find", {"intent": intent})).content[0].text
            names = re.findall(r"^gitea\.\w+", found, re.MULTILINE)
            assert capability in names, found
            call = {"capability": capability, "params": {"owner": gitea.owner, "repo": gitea.repo, **params}}
            result = await client.call_tool("reach_call", call)
            assert not result.is_error, result.content[0].text
            print(f"{intent!r}: {capability} was candidate {names.index(capability) + 1}, in {len(found):,} bytes")

    issue = gitea.api.get(f"/repos/{gitea.owner}/{gitea.repo}/issues/1").json()
    assert (issue["title"], issue["comments"], issue["state"]) == (TITLE, 1, "closed"), issue
    print("Gitea has the issue, with its comment, and it is closed.")


def main():
    with running_gitea() as gitea, tempfile.TemporaryDirectory() as scratch:
        document = Path(scratch, "gitea.json")
        document.write_bytes(gitea.api.get(f"{gitea.url}/swagger.v1.json").content)
        with Stack(Path(scratch), env={"GITEA_AUTHORIZATION_HEADER_TOKEN_SECRET": f"token {gitea.token}"}) as stack:
            stack.apply(imported(document, gitea.url), part="gitea")
            stack.apply(GRANT_ALL)
            sidecar = start_with_mcp(stack, "driver")
            asyncio.run(drive(sidecar.mcp_url, stack.client(sidecar).capabilities().capabilities, gitea))


if __name__ == "__main__":
    main()
