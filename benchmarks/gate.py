"""The gate on real API responses, with no configuration, through real processes.

python -m benchmarks.gate FOLDER_OF_JSON_FILES [--tokenizer NAME_OR_FILE]...
"""

import argparse
import statistics
import tempfile
import threading
import time
import timeit
from pathlib import Path

from aiohttp import web

from agent_reach.catalog.paths import spell
from agent_reach.catalog.results import ResultSpec
from agent_reach.common import exact_json
from agent_reach.common.params.cleaning import Cleaning
from agent_reach.core.results.gate import Gate
from agent_reach.core.results.records import find_records
from agent_reach.core.results.tokens import fits
from benchmarks.tokens import TOKENIZERS, load_tokenizer
from tests.support.stack import Stack
from tests.support.upstream import Upstream

TICKET = Path(__file__).with_name("calls") / "ticket.json"
IDENTIFIERS = ("id", "number", "key", "uid")


def rows_of(value):
    records = find_records(value)
    return records.rows if records else [value]


def grown(value, size):
    """The same records, repeated until they take `size` bytes."""
    rows = rows_of(value)
    return rows * (size // len(exact_json.encode(rows)) + 1)


def identifiers(value):
    """The first five records', at the top or in Kubernetes' `metadata`."""
    records = [part for row in rows_of(value)[:5] for part in (row, row.get("metadata") or {})]
    return [record[key] for record in records for key in IDENTIFIERS if key in record]


def rebuilt(client, ref, value, place=()):
    """The value at `place`, from gated fetches alone. `value` only says which keys and indexes to ask for."""
    outcome = client.fetch(ref, spell(place))
    if not outcome.truncated:
        return outcome.unwrap()
    if isinstance(value, dict):
        return {key: rebuilt(client, ref, member, (*place, key)) for key, member in value.items()}
    if isinstance(value, list):
        return [rebuilt(client, ref, item, (*place, index)) for index, item in enumerate(value)]
    text = outcome.data
    while outcome.truncated:
        outcome = client.fetch(ref, spell(place), len(text))
        text += outcome.data
    return text


def catalog_for(upstream):
    get = {"kind": "query", "connector": "api", "description": "Read.", "request": {"path": "/{name}"}}
    get["input"] = {"type": "object", "properties": {"name": {"type": "string"}}}
    redacted = get | {"result": {"redact": {"fields": ["email"], "patterns": [r"\d{3}-\d{2}-\d{4}"]}}}
    return {
        "connectors": {"api": {"http": {"base_url": upstream.url}}},
        "capabilities": {"get": get, "redacted": redacted},
        "agents": {"reader": {"allow": [{"capability": "*"}]}},
    }


def serve(upstream, name, content):
    upstream.on(f"/{name}", lambda _: web.Response(body=content, content_type="application/json"))


def report_response(client, name, value, tokenizers):
    outcome = client.call("get", {"name": name})
    counts = [len(tokenizer.encode(outcome.text, add_special_tokens=False)) for tokenizer in tokenizers]
    wanted = identifiers(value)
    visible = sum(exact_json.dumps(identifier) in outcome.data_json for identifier in wanted)
    whole = rebuilt(client, outcome.ref, value) if outcome.truncated else outcome.data
    print(
        f"{name}: tokens {counts}, identifiers {visible}/{len(wanted)}, truncated {outcome.truncated}, "
        f"all reachable {whole == value}"
    )


def report_megabyte(client, upstream, value):
    large, gate = grown(value, 1_000_000), Gate(ResultSpec())
    alone = statistics.median(timeit.repeat(lambda: gate.fit(large, 720), number=1, repeat=7)) * 1000
    serve(upstream, "megabyte", exact_json.encode(large))
    outcomes = [client.call("get", {"name": "megabyte"}) for _ in range(7)]
    assert all(outcome.ref for outcome in outcomes)
    whole = statistics.median(outcome.message.latency_us for outcome in outcomes) / 1000
    print(f"  as 1 MB: {alone:.0f} ms to gate, {whole:.0f} ms for the whole call, with its request and keeping its ref")


def report_clean_input():
    properties = {"id": {"type": "integer"}, "project": {"enum": ["CS-001"]}, "subject": {"type": "string"}}
    cleaning, params = Cleaning({"properties": properties}), {"id": 7, "project": "CS-001", "subject": "It broke."}
    seconds = min(timeit.repeat(lambda: cleaning.apply(params), number=1000)) / 1000
    print(f"Finding that three parameters are clean: {seconds * 1e6:.1f} us")


def report_stall(client, capability):
    """How long small calls take while one large reply goes through."""
    outcomes, waits = [], []
    large = threading.Thread(target=lambda: outcomes.append(client.call(capability, {"name": "large"})))
    large.start()
    while large.is_alive():
        started = time.perf_counter()
        client.call("get", {"name": TICKET.name}).unwrap()
        waits.append(time.perf_counter() - started)
    outcomes[0].unwrap()
    print(
        f"10 MB through {capability}: {outcomes[0].message.latency_us / 1000:.0f} ms; {len(waits)} other calls, "
        f"median {statistics.median(waits) * 1000:.1f} ms, longest {max(waits) * 1000:.0f} ms"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tokenizer", action="append")
    options = parser.parse_args()
    tokenizers = [load_tokenizer(name) for name in options.tokenizer or TOKENIZERS]
    files = {path.name: path.read_bytes() for path in [*sorted(options.folder.glob("*.json")), TICKET]}

    seconds = min(timeit.repeat(lambda: fits(files[TICKET.name], 750), number=1000)) / 1000
    print(f"Finding that the ticket fits: {seconds * 1e6:.1f} us")
    report_clean_input()
    with tempfile.TemporaryDirectory() as folder, Upstream() as upstream, Stack(Path(folder)) as stack:
        stack.apply(catalog_for(upstream))
        client = stack.client("reader")
        for name, content in files.items():
            serve(upstream, name, content)
            report_response(client, name, exact_json.loads(content), tokenizers)
            report_megabyte(client, upstream, exact_json.loads(content))
        serve(upstream, "large", exact_json.encode(grown(exact_json.loads(next(iter(files.values()))), 10_000_000)))
        report_stall(client, "get")
        report_stall(client, "redacted")


if __name__ == "__main__":
    main()
