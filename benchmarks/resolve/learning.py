"""What five learned intents for each tool add, and what it costs the tools that have none."""

import time
from collections import defaultdict

from agent_reach.cli.commands.evaluate import score
from agent_reach.v1 import resolve_pb2 as pb
from agent_reach.v1.resolve_pb2_grpc import CatalogCareStub
from benchmarks.resolve import datasets
from benchmarks.resolve.rig import AGENT

EXAMPLES = 5
SETTLE = 3.0  # between two passes that must agree, which shows that the lessons' vectors have arrived


def run(rig, options):
    dataset = datasets.load(options.data, "metatool")
    queries = [each for each in dataset.queries if each.relevant]
    examples = defaultdict(list)
    for example in datasets.labelled(options.data / "metatool/examples.jsonl"):
        examples[example.relevant[0]].append(example.query)
    names = [tool["name"] for tool in dataset.tools]
    rig.stack.apply(rig.catalog(dataset.tools))
    rig.wait_until_embedded()

    with rig.sidecar() as (sidecar, asker):
        client = rig.stack.client(sidecar)
        asker.wait_for_vectors()
        before = asker.names(queries, 0)

        def teach(taught):
            for name in taught:
                for intent in examples[name][:EXAMPLES]:
                    client.call("reach.feedback", {"capability": name, "helpful": True, "intent": intent}).unwrap()
            earlier, answers = None, asker.names(queries, 0)
            while answers != earlier:
                time.sleep(SETTLE)
                earlier, answers = answers, asker.names(queries, 0)
            return answers

        def show(label, after, among):
            rows = [row for row in zip(queries, before, after, strict=True) if among(row[0].relevant[0])]
            asked, *answers = zip(*rows, strict=True)
            old, new = (score(asked, each).hit_at_1 for each in answers)
            print(f"{label:<44} hit@1 {old} -> {new} ({new - old:+.1f}) over {len(rows)} queries", flush=True)

        for label, half in (("even", names[::2]), ("odd", names[1::2])):
            rig.stack.rpc(CatalogCareStub, "ForgetLessons", pb.LessonFilter(agent=AGENT))
            after = teach(half)
            show(f"the {label} half taught: those tools", after, half.__contains__)
            show(f"the {label} half taught: the others", after, lambda name, half=half: name not in half)
        show("every tool taught", teach(names[::2]), lambda name: True)
