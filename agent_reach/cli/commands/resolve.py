"""Commands that find capabilities, and that look after how well they are found."""

from typing import Annotated

import typer

from agent_reach import Client, ReachError, Resolution
from agent_reach.cli.commands.control import ControlPlane, control
from agent_reach.cli.commands.options import Agent, Capability, Context, MinConfidence, Sidecar, UserToken, pairs
from agent_reach.cli.commands.output import AsJson, record_of, show
from agent_reach.common.clock import rfc3339
from agent_reach.common.exact_json import JsonObject
from agent_reach.core.audit.display import plain
from agent_reach.v1 import resolve_pb2 as pb
from agent_reach.v1.resolve_pb2_grpc import CatalogCareStub
from agent_reach.v1.sidecar_pb2 import ResolveRequest


def resolve(
    intent: str,
    top_k: Annotated[int, typer.Option(min=1, max=50, help="The most candidates to show.")] = 5,
    min_confidence: MinConfidence = None,
    as_agent: Annotated[str, typer.Option(help="Ask the control plane what this agent would be offered.")] = "",
    run_id: Annotated[str, typer.Option(help="The task or conversation.")] = "",
    context: Context = None,
    user_token: UserToken = "",
    sidecar: Sidecar = None,
    control_plane: ControlPlane = None,
    as_json: AsJson = False,
) -> None:
    """Find the capabilities that fit an intent. Exits with 1 if none does."""
    if as_agent:
        request = ResolveRequest(intent=intent, top_k=top_k, min_confidence=min_confidence)
        with control(control_plane, CatalogCareStub) as care:
            found = Resolution.from_message(care.ResolveAs(pb.ResolveAsRequest(agent=as_agent, request=request)))
    else:
        try:
            with Client(sidecar) as client:
                run = client.run(run_id, context=pairs(context), user_token=user_token)
                found = run.resolve(intent, top_k=top_k, min_confidence=min_confidence)
        except ReachError as error:
            raise ValueError(plain(str(error))) from None
    if found.note:
        typer.echo(plain(found.note), err=True)
    if not found.candidates:
        raise typer.Exit(1)
    records = [candidate.record() for candidate in found.candidates]
    for record in () if as_json else records:
        record["description"] = record["description"].partition("\n")[0][:100]
    show(records, ("capability", "confidence", "kind", "description"), as_json)


def learned(
    agent: Agent = "", capability: Capability = "", control_plane: ControlPlane = None, as_json: AsJson = False
) -> None:
    """Show the intents that Resolve has learned from use. --json exports them."""
    with control(control_plane, CatalogCareStub) as care:
        lessons = care.ListLessons(pb.LessonFilter(agent=agent, capability=capability)).lessons
    records = (record_of(lesson) | {"expires": rfc3339(lesson.expires)} for lesson in lessons)
    show(records, ("agent", "capability", "verdict", "expires", "intent"), as_json, empty="Nothing has been learned.")


def unlearn(
    agent: Agent = "",
    capability: Capability = "",
    everything: Annotated[bool, typer.Option("--all", help="For every agent and capability.")] = False,
    control_plane: ControlPlane = None,
) -> None:
    """Forget learned intents."""
    if everything == bool(agent or capability):
        raise ValueError("Give --agent, --capability or both, or else --all.")
    with control(control_plane, CatalogCareStub) as care:
        forgotten = care.ForgetLessons(pb.LessonFilter(agent=agent, capability=capability))
    typer.echo(f"Intents forgotten: {forgotten.count}.")


def care(
    agent: Agent = "",
    days: Annotated[int, typer.Option(min=1, max=30, help="Over how many days to count intents.")] = 30,
    control_plane: ControlPlane = None,
    as_json: AsJson = False,
) -> None:
    """Show where the catalog needs work: coverage, unanswered intents, confusable pairs and unused capabilities."""
    with control(control_plane, CatalogCareStub) as stub:
        report = stub.GetCareReport(pb.CareRequest(agent=agent, days=days))
    sections: dict[str, list[JsonObject]] = {
        "coverage": [
            {"agent": c.agent, "asked": c.asked, "answered": c.answered, "share": round(c.answered / c.asked, 3)}
            for c in report.coverage
            if c.asked
        ],
        "unanswered": [
            {"agent": c.agent, "count": each.count, "intent": each.intent}
            for c in report.coverage
            for each in c.unanswered
        ],
        "confusable": [record_of(pair) | {"likeness": round(pair.likeness, 2)} for pair in report.confusable],
        "unused": [{"capability": name} for name in report.unused],
    }
    for section, records in sections.items():
        if not as_json:
            typer.echo(f"\n{section.capitalize()}")
        show(({"section": section} | each for each in records), list(*records[:1]), as_json, empty="None.")
