"""How often the right capability comes first, and how often a query that nothing fits is refused."""

import json
import os
import subprocess
from pathlib import Path

from agent_reach.cli.commands.evaluate import score
from benchmarks.resolve import datasets
from scripts.toolsets import tool_folder

SETS = ("metatool", "bfcl-live", "seal-tools", "acebench-zh", "metatool-zh")


def run(rig, options):
    print(f"{'hit@1 / recall@5':<18}{'Resolve':>12}{'FastMCP':>14}   refused by default: no-fit, answerable")
    english_queries, english_answers = [], []
    for name in options.sets or SETS:
        dataset = datasets.load(options.data, name)
        rig.stack.apply(rig.catalog(dataset.tools))
        rig.wait_until_embedded()
        with rig.sidecar() as (_, asker):
            asker.wait_for_vectors()
            ours = score(dataset.queries, asker.names(dataset.queries, 0))
            by_default = asker.names(dataset.queries)
        theirs = "" if options.no_peer else _pair(score(dataset.queries, _fastmcp(dataset)))
        print(f"{name:<18}{_pair(ours):>12}{theirs:>14}   {_refusals(score(dataset.queries, by_default))}", flush=True)
        if not name.endswith("-zh"):
            english_queries += dataset.queries
            english_answers += by_default
    print(f"{'all English':<44}   {_refusals(score(english_queries, english_answers))}")


def _pair(scores):
    return f"{scores.hit_at_1} / {scores.recall_at_5}"


def _refusals(scores):
    no_fit = f"{scores.refused_no_fit}% of {scores.no_fit}" if scores.no_fit else "-"
    return f"{no_fit}, {scores.refused_answerable}% of {scores.answerable}"


def _fastmcp(dataset):
    command = [tool_folder("peers") / "bin/python", "-P", Path(__file__).with_name("fastmcp_search.py")]
    task = json.dumps({"tools": dataset.tools, "queries": [each.query for each in dataset.queries]})
    env = os.environ | {"FASTMCP_CHECK_FOR_UPDATES": "off"}
    return json.loads(
        subprocess.run(command, input=task, env=env, stdout=subprocess.PIPE, text=True, check=True).stdout
    )
