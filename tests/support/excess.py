"""Calls that pass a limit by any factor, or whose replies do, and the catalog that they need."""

import sqlite3
from contextlib import closing
from typing import NamedTuple

from agent_reach.common import exact_json
from agent_reach.v1 import sidecar_pb2 as pb

MIB = 2**20
_COUNTING = "with recursive n(i) as (select 1 union all select i + 1 from n where i < :n)"


class Excess(NamedTuple):
    call: pb.Call
    code: str
    limit: str  # as the refusal names it


def excesses(times):
    """By name. Each is `times` its limit, which can be up to 50."""

    def call(capability="rows", params=None, **more):
        return pb.Call(capability=capability, params_json=params or '{"n":1}', **more)

    def asking(capability, amount):
        return call(capability, f'{{"n":{amount * times}}}')

    nested = "[" * 64 * times + "]" * 64 * times
    long_path = exact_json.dumps({"ref": "none", "path": "a" * 1000 * times})
    return {
        "parameters": Excess(call(params=f'{{"n":[{"0," * (MIB * times // 2)}0]}}'), "TOO_LARGE", "1,048,576"),
        "nested parameters": Excess(call(params=f'{{"n":{nested}}}'), "INVALID_PARAMS", "nested more than 64"),
        "a number": Excess(call(params=f'{{"n":0.{"7" * 400 * times}}}'), "INVALID_PARAMS", "400 digits"),
        "a run id": Excess(call(run_id="r" * 256 * times), "TOO_LARGE", "256 characters"),
        "a context": Excess(call(context={"user": "u" * 4096 * times}), "TOO_LARGE", "4096 characters"),
        "an intent": Excess(call("", "{}", intent="find " * 1600 * times), "TOO_LARGE", "8,000"),
        "a fetch's path": Excess(call("reach.fetch", long_path), "INVALID_PARAMS", "1000"),
        "SQL rows": Excess(asking("rows", 10_000), "TOO_LARGE", "10000 rows"),
        "SQL bytes": Excess(asking("wide_rows", 1024), "TOO_LARGE", "16777216 bytes"),
        "a command's output": Excess(asking("output", MIB), "TOO_LARGE", "1048576 bytes"),
        "a file": Excess(asking("file", 4 * MIB), "TOO_LARGE", "4194304 bytes"),
    }


def excess_catalog(folder, *factors):
    """For the agent `bench`. It makes the files that the calls read, for each factor, in `folder`."""
    with closing(sqlite3.connect(folder / "empty.db")) as database:
        database.execute("create table nothing_much (id)")
    for times in factors:
        with (folder / str(4 * MIB * times)).open("wb") as file:
            file.truncate(4 * MIB * times)

    def query(connector, **request):
        amount = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
        return {"kind": "query", "connector": connector, "description": "Read.", "input": amount, "request": request}

    return {
        "connectors": {
            "database": {"sql": {"url": f"sqlite:///{folder}/empty.db"}},
            "programs": {"command": {}},
            "folder": {"files": {"root": str(folder)}},
        },
        "capabilities": {
            "rows": query("database", statement=f"{_COUNTING} select i from n"),
            "wide_rows": query("database", statement=f"{_COUNTING} select hex(zeroblob(8192)) as text from n"),
            "output": query("programs", argv=["head", "-c", "{n}", "/dev/zero"]),
            "file": query("folder", read="{n}"),
        },
        "agents": {"bench": {"allow": [{"capability": "*"}]}},
    }


def check_refused(outcome, excess):
    assert (outcome.error.code, excess.limit in outcome.error.message) == (excess.code, True), outcome.error
