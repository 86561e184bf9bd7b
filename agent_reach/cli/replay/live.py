"""Makes recorded queries again, through a control plane and a sidecar of its own.

A call is made only if it was a query and still is one. The agent that makes it is granted no action.
"""

from collections.abc import Iterable

from agent_reach import Client
from agent_reach.catalog.model import SECTIONS, Catalog
from agent_reach.cli.check.excerpt import AGENT, excerpt, refuse_refresh_tokens, throwaway_client
from agent_reach.cli.replay.offline import is_gated
from agent_reach.cli.replay.verdict import Verdict
from agent_reach.common.exact_json import JsonObject
from agent_reach.common.failure import Code
from agent_reach.common.problems import CatalogError
from agent_reach.core.audit.capture import Capture
from agent_reach.validation.files import CatalogFiles


def call_again(verdicts: list[Verdict], files: CatalogFiles, catalog: Catalog) -> None:
    """Adds what the upstreams answer now to the verdicts."""
    due = [verdict for verdict in verdicts if _is_due(verdict, catalog)]
    if not due:
        return
    document = _only(files.document, {verdict.record["capability"] for verdict in due})
    try:
        refuse_refresh_tokens(catalog, document["credentials"])
    except CatalogError as error:
        raise files.located(error.problems) from None
    files.document = document
    with throwaway_client(files) as client:
        for verdict in due:
            _call(client, verdict, Capture(catalog.capabilities[verdict.record["capability"]]))


def _is_due(verdict: Verdict, catalog: Catalog) -> bool:
    record = verdict.record
    capability = catalog.capabilities.get(record["capability"])
    if capability is None or record["policy"]["verdict"] != "allowed" or record["status"] == "STATUS_DENIED":
        return False
    if record["kind"] != "query" or capability.kind != "query":
        verdict.unknown.append("the upstream's answer: an action is never repeated")
        return False
    if verdict.params is None and not (verdict.changes or verdict.unknown):
        verdict.unknown.append("the upstream's answer: the record masks what would be sent")
    return verdict.params is not None


def _only(document: JsonObject, names: Iterable[str]) -> JsonObject:
    kept: JsonObject = {section: {} for section in SECTIONS}
    for name in names:
        for section, entries in excerpt(document, name, None).items():
            kept[section] |= entries
    kept["agents"][AGENT] = {"allow": [{"capability": "*", "read_only": True}]}
    return kept


def _call(client: Client, verdict: Verdict, capture: Capture) -> None:
    record = verdict.record
    outcome = client.call(
        record["capability"],
        verdict.params,
        context=record["context"],
        brief="brief" in record["details"],
        max_tokens=record["details"].get("max_tokens", 0),
        full=not is_gated(record),
    )
    code, message = (outcome.error.code, outcome.error.message) if outcome.error else ("", "")
    if code in (Code.RATE_LIMITED, Code.APPROVAL_REQUIRED):
        verdict.unknown.append(f"the upstream's answer: {message}")
        return
    # The upstream's own answer takes the place of what a kept reply showed, or could not.
    verdict.changes = [change for change in verdict.changes if not change["what"].startswith(("result", "outcome"))]
    verdict.unknown.clear()
    if verdict.compare_outcome(code, message) and not code:
        verdict.compare_result(outcome.message.data_json.encode(), capture)
