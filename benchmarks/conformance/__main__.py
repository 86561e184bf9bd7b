"""Imports each document in a folder, and judges every operation through a real sidecar.

python -m benchmarks.conformance FOLDER [NAME...]

Each operation is called twice, with parameters made from the schema that is offered: only those that are required, and
then the optional ones too. The upstream is express-openapi-validator, which holds the same document. Then the
TypeScript MCP client lists every operation as a tool, and each is checked against the rules of the model APIs.
"""

import argparse
import gzip
import json
import re
import subprocess
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

from agent_reach.adapters.tools import MAX_TOOLS, tool_names
from agent_reach.catalog.documents import Document
from agent_reach.common import exact_json
from benchmarks.conformance.values import params_for
from benchmarks.imports import parsed
from tests.support.model_apis import broken_rules
from tests.support.processes import Process, eventually, free_port
from tests.support.shop import start_with_mcp
from tests.support.stack import Stack, reach
from tests.support.tools import tool_folder

HERE = Path(__file__).parent
SECRET = {"env": "API_SECRET"}


def validator_of(document, scratch):
    data = gzip.decompress(document.read_bytes()) if document.suffix == ".gz" else document.read_bytes()
    (plain := scratch / "document.json").write_bytes(
        exact_json.encode(Document(document.name.removesuffix(".gz"), data).value)
    )
    folder, port = tool_folder("openapi-validator"), free_port()
    return Process([folder / "bin/node", HERE / "validator.mjs", folder, plain, port], scratch / "validator.log", port)


def catalog_of(document, name, url):
    """The import, unedited but for where its secrets are."""
    text = reach("import", "openapi", document, "--name", name, "--base-url", url).stdout
    return parsed(re.sub(r"\{env: \w+_SECRET\}", json.dumps(SECRET), text))


def granting(names):
    return {"agents": {"driver": {"allow": [{"capability": name} for name in names]}}}


def fault_of(client, listed, with_optional):
    outcome = client.call(listed.capability, params_for(listed.input_schema, with_optional=with_optional), full=True)
    return outcome.data["fault"] if outcome.ok else f"refused: {outcome.error.message}"


def tools_of(stack, lister, names):
    """A few at a time, since a longer catalog is offered as a search."""
    for start in range(0, len(names), MAX_TOOLS):
        some = names[start : start + MAX_TOOLS]
        stack.apply(granting(some), part="agent")
        wanted = set(tool_names(some).values())

        def listed(wanted=wanted):
            print(file=lister.stdin, flush=True)
            tools = [tool for tool in json.loads(lister.stdout.readline()) if tool["name"] in wanted]
            return len(tools) == len(wanted) and tools

        yield from eventually(listed, "the tools")


def judge(document, scratch):
    """The counts of operations, of those valid in each of the two calls and in both, and of tools. Also the faults."""
    with ExitStack() as after:
        validator = validator_of(document, scratch)
        after.callback(validator.kill)
        catalog = catalog_of(document, "api", f"http://{validator.start().address}/api")
        names = list(catalog["capabilities"])
        stack = after.enter_context(Stack(scratch, env={SECRET["env"]: "a-secret-for-the-validator"}))
        stack.apply(catalog)
        stack.apply(granting(names), part="agent")
        sidecar = start_with_mcp(stack, "driver")
        client, faults = stack.client(sidecar), defaultdict(dict)
        offered = client.capabilities().capabilities
        assert len(offered) == len(names)
        for listed in offered:
            for call in ("required", "optional"):
                if fault := fault_of(client, listed, call == "optional"):
                    faults[call][listed.capability] = fault

        folder = tool_folder("mcp-clients")
        command = [folder / "bin/node", HERE / "lister.mjs", folder, sidecar.mcp_url]
        lister = after.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        )
        for tool in tools_of(stack, lister, names):
            if broken := broken_rules(tool["inputSchema"], tool["name"]):
                faults["tool"][tool["name"]] = "; ".join(broken)
    failing = [faults["required"], faults["optional"], faults["required"] | faults["optional"], faults["tool"]]
    return [len(names), *(len(names) - len(each) for each in failing)], faults


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="Only the documents whose names start with one of these.")
    options, rows = parser.parse_args(), {}
    for document in sorted(options.folder.iterdir()):
        if document.name != "counts.json" and document.name.startswith(tuple(options.names) or ""):
            with tempfile.TemporaryDirectory() as scratch:
                rows[document.name], faults = judge(document, Path(scratch))
            for call, found in faults.items():
                for name, fault in found.items():
                    print(f"{document.name}  {name}  {call}: {fault[:300]}", flush=True)
    rows["all"] = total = [sum(column) for column in zip(*rows.values(), strict=True)]
    print(f"\n{'document':28}", *(f"{each:>11}" for each in ("operations", "required", "optional", "both", "tools")))
    for name, counts in rows.items():
        print(f"{name:28}", *(f"{count:11}" for count in counts))
    print(f"{'':40}", *(f"{count / total[0]:11.1%}" for count in total[1:]))


if __name__ == "__main__":
    main()
