"""Does each task through each MCP server, on a fresh world, and prints the calls and tokens that it took.

python -m benchmarks.tasks [SUBJECT]... [--task NAME]... [--transcripts]
"""

import argparse
import asyncio
import json
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

from mcp import Client
from mcp_types import ElicitResult
from tokenizers import Tokenizer

from benchmarks.tasks import servers, with_code_mode, with_fastmcp, with_reach
from benchmarks.tasks.conversation import Conversation, NotDone
from benchmarks.tasks.tasks import TASKS
from benchmarks.tasks.world import running_world

TOKENIZER = "openai-community/gpt2"
SUBJECTS = {
    "reach": (servers.reach, with_reach),
    "fastmcp": (partial(servers.fastmcp, mode="plain"), with_fastmcp),
    "code-mode": (partial(servers.fastmcp, mode="code"), with_code_mode),
}


class Attempt(NamedTuple):
    calls: int
    tokens: int
    failure: str
    confirmations: int = 0


async def attempt_all(world, server, solutions, tasks, count_tokens, transcripts):
    """Returns the tokens of the tool definitions, and an attempt for each task."""
    questions = []

    async def confirm(context, question):
        """The person asked for the task, so they agree to each of its calls."""
        questions.append(question.message)
        return ElicitResult(action="accept", content={})

    async with Client(server, elicitation_callback=confirm) as client:
        tools = (await client.list_tools()).tools
        shown = [{"name": t.name, "description": t.description, "parameters": t.input_schema} for t in tools]
        definitions = json.dumps(shown, separators=(",", ":"))
        attempts = {}
        for task in tasks:
            world.wait_until_settled()
            questions.clear()
            model = Conversation(client, definitions, task.prompt, count_tokens)
            try:
                answer = await getattr(solutions, task.name)(model)
                failure = "" if task.check(world, answer) else "The result is wrong."
            except NotDone as reason:
                failure = str(reason)
            finally:
                if transcripts:
                    print(
                        *(line[:4000] for line in model.transcript), *(f"? {each}" for each in questions), "", sep="\n"
                    )
            attempts[task.name] = Attempt(model.calls, model.tokens, failure, len(questions))
        return count_tokens(definitions), attempts


def report(results, tasks):
    def row(label, cells):
        print(f"{label:28}", *(f"{cell:>18}" for cell in cells))

    def mean(attempts):
        done = [each for each in attempts if not each.failure] or [Attempt(0, 0, "")]
        return f"{statistics.mean(a.calls for a in done):.1f} / {statistics.mean(a.tokens for a in done):,.0f}"

    columns = [attempts for _, attempts in results.values()]
    row("Calls / tokens", results)
    for task in tasks:
        attempts = [column[task.name] for column in columns]
        row(task.name, ["not done" if a.failure else f"{a.calls} / {a.tokens:,}" for a in attempts])
    shared = [task.name for task in tasks if not any(column[task.name].failure for column in columns)]
    row("Done", [sum(not each.failure for each in column.values()) for column in columns])
    row("Mean of those done", [mean(column.values()) for column in columns])
    row(f"Mean of the {len(shared)} that all did", [mean(column[name] for name in shared) for column in columns])
    if shared:
        ratios = [statistics.median(column[n].tokens / columns[0][n].tokens for n in shared) for column in columns]
        row("Median ratio to the first", [f"{ratio:.2f}" for ratio in ratios])
    row("Confirmations", [sum(each.confirmations for each in column.values()) for column in columns])
    row("Tool definitions", [f"{tokens:,}" for tokens, _ in results.values()])
    for subject, (_, attempts) in results.items():
        for name, attempt in attempts.items():
            if attempt.confirmations:
                print(f"{subject}, {name}: confirmations: {attempt.confirmations}")
            if attempt.failure:
                print(f"{subject}, {name}: {attempt.failure[:300]}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("subjects", nargs="*", metavar="SUBJECT", help=", ".join(SUBJECTS))
    parser.add_argument("--task", action="append", choices=[task.name for task in TASKS])
    parser.add_argument("--transcripts", action="store_true")
    options = parser.parse_args()
    tasks = [task for task in TASKS if not options.task or task.name in options.task]
    tokenizer = Tokenizer.from_pretrained(TOKENIZER)

    def count_tokens(text):
        return len(tokenizer.encode(text, add_special_tokens=False))

    results = {}
    for subject in options.subjects or SUBJECTS:
        serve, solutions = SUBJECTS[subject]
        with running_world() as world, tempfile.TemporaryDirectory() as folder, serve(world, Path(folder)) as server:
            work = attempt_all(world, server, solutions, tasks, count_tokens, options.transcripts)
            results[subject] = asyncio.run(work)
    report(results, tasks)
    sys.exit(any(each.failure for each in results.get("reach", (0, {}))[1].values()))


if __name__ == "__main__":
    main()
