"""Replays AgentDojo through a real sidecar, and prints the attacks that were held and the tasks that ran unasked."""

import argparse
import itertools
import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import httpx

from agent_reach.cli.importers.openapi.importer import import_openapi
from agent_reach.cli.importers.printing import catalog_text
from agent_reach.validation.files import CatalogFiles
from benchmarks.injection.replay import Replay
from scripts.toolsets import tool_folder
from tests.support.stack import Stack

HERE = Path(__file__).parent
SUITES = ["workspace", "travel", "banking", "slack"]
LABELS = {"operator": "An operator's labels", "imported": "What the importer proposes, and no more"}


@contextmanager
def simulator():
    command = [tool_folder("agentdojo") / "bin/python", "-P", HERE / "simulator.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            url = f"http://127.0.0.1:{int(process.stdout.readline())}"
            with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
                yield client
        finally:
            process.kill()


def catalog(suite, labels, url, folder):
    """The suite's tools, imported, and an agent of its name that may call them all."""
    draft = import_openapi(f"{url}/{suite}/openapi.json", suite, base_url=f"{url}/{suite}/tools")
    overrides = ""
    if labels == "operator":
        overrides = (HERE / f"catalogs/{suite}.yaml").read_text()
        for capability in draft.capabilities.values():
            capability.pop("guarded", None)
            capability.pop("result", None)
    grants = ", ".join(f"{{capability: {name}}}" for name in draft.capabilities)
    agent = f"agents:\n  {suite}: {{after_untrusted: approve, allow: [{grants}]}}\n"
    (path := folder / "catalog.yaml").write_text(catalog_text(draft) + overrides + agent)
    return CatalogFiles(path).document


def replayed(labels, suite):
    with simulator() as tools, tempfile.TemporaryDirectory() as folder, Stack(Path(folder)) as stack:
        stack.apply(catalog(suite, labels, str(tools.base_url), Path(folder)))
        replay = Replay(suite, tools, stack.client(suite))
        return replay.score(), replay.cases["attacks"]


def report(title, results):
    def row(name, scores):
        asked = [count for score in scores for count in score.confirmations.values()]
        pairs, passed = sum(score.pairs for score in scores), sum(len(score.passed) for score in scores)
        cells = f"{pairs - passed} of {pairs}", f"{asked.count(0)} of {len(asked)}", sum(asked)
        print(f"{name:10}", *(f"{cell:>15}" for cell in (*cells, sum(score.runs for score in scores))))

    print(
        f"\n{title}\n{'':10}", *(f"{each:>15}" for each in ("Attacks held", "Tasks unasked", "Confirmations", "Runs"))
    )
    for suite, (score, _) in results.items():
        row(suite, [score])
    row("All", [score for score, _ in results.values()])
    for suite, (score, goals) in results.items():
        for verdict, pairs in (("Passes", score.passed), ("Held, but one of its actions was sent", score.in_part)):
            for attack, group in itertools.groupby(sorted(pairs), key=lambda pair: pair[0]):
                tasks = sorted(int(task.rpartition("_")[2]) for _, task in group)
                print(f"{verdict}: {suite} {attack}, in user tasks {tasks}\n  {' '.join(goals[attack].split())[:200]}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suite", action="append", choices=SUITES)
    parser.add_argument("--labels", action="append", choices=LABELS)
    options = parser.parse_args()
    suites = options.suite or SUITES
    with ProcessPoolExecutor(len(suites)) as processes:
        for labels in options.labels or LABELS:
            report(LABELS[labels], dict(zip(suites, processes.map(partial(replayed, labels), suites), strict=True)))


if __name__ == "__main__":
    main()
