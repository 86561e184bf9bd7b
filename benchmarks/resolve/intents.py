"""How often an everyday intent finds its operation in an imported API, and is refused when there is none."""

from agent_reach.adapters.finder import SHOWN
from benchmarks.resolve import datasets
from benchmarks.resolve.rig import AGENT

HEADING = f"{'':<20}{'hit@1':>7}{'hit@5':>7}{f'hit@{SHOWN}':>8}   refused by default: no-fit, answerable"


def run(rig, options):
    print(HEADING)
    for label, intents in ("the folder's", options.data / "intents"), ("our own", datasets.OWN_INTENTS):
        rows = []
        for name in datasets.api_names(options.data, intents):
            api = datasets.load_api(options.data, intents, name, rig.url)
            connectors = {key: _without_credential(spec) for key, spec in api.catalog["connectors"].items()}
            agents = {AGENT: {"allow": [{"capability": "*", "actions": True}]}}
            rig.stack.apply({"connectors": connectors, "capabilities": api.catalog["capabilities"], "agents": agents})
            rig.wait_until_embedded()
            with rig.sidecar() as (_, asker):
                asker.wait_for_vectors()
                answers = list(
                    zip(api.queries, asker.names(api.queries, 0, SHOWN), asker.names(api.queries), strict=True)
                )
            print(line(name, answers), flush=True)
            rows += answers
        print(line(f"all of {label}", rows))


def line(label, rows):
    """Each row has a query, the names that it found with no threshold, and whether it was answered by default."""
    answerable = [row for row in rows if row[0].relevant]
    no_fit = [row for row in rows if not row[0].relevant]
    hits = [_percent([set(q.relevant) & set(names[:k]) for q, names, _ in answerable]) for k in (1, 5, SHOWN)]
    refused = (f"{_percent([not answered for *_, answered in some])}% of {len(some)}" for some in (no_fit, answerable))
    return f"{label:<20}{hits[0]:>7}{hits[1]:>7}{hits[2]:>8}   {', '.join(refused)}"


def _percent(outcomes):
    return round(100 * sum(map(bool, outcomes)) / max(len(outcomes), 1), 1)


def _without_credential(connector):
    return {key: value for key, value in connector.items() if key != "credential"}
