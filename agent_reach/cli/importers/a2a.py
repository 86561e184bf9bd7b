"""From an A2A agent's card to a draft catalog, with one capability for each skill."""

import asyncio
import json
import os
from typing import Any, get_args

from agent_reach.cli.importers.draft import Draft, entry_name, prose
from agent_reach.common import exact_json
from agent_reach.common.exact_json import JsonObject
from agent_reach.common.failure import Failure
from agent_reach.connectors.a2a.connector import REMOTE, A2aConnector, A2aSettings
from agent_reach.connectors.extras import import_extra
from agent_reach.connectors.http.client import HttpClient, NeverSentError, NoReplyError
from agent_reach.connectors.http.spec import HttpSettings, Tls
from agent_reach.connectors.http.urls import parse_url, within_origin
from agent_reach.validation.entries import parse_connector

CARD_PATH = "/.well-known/agent-card.json"
FETCH_TIMEOUT = 30
_HEADING = "Imported from an A2A agent. Read each description, since agents will act on it, and grant what each needs."
_TASK = {"type": "string", "description": "The id of a task that this agent began."}
_MESSAGE = {
    "type": "object",
    "properties": {
        "text": {"type": "string", "description": "What you want done."},
        "data": {"type": "object"},
        "task": {"type": "string", "description": "To answer a task whose state is input_required."},
        "conversation": {"type": "string", "description": "To go on from an earlier result."},
    },
    "required": ["text"],
}
_FAILED = ["failed", "canceled", "rejected"]


def import_a2a(url: str, name: str, *, token_env: str | None = None, ca_file: str | None = None) -> Draft:
    """Raises `ValueError`, with the fix."""
    if token_env and not os.environ.get(token_env):
        raise ValueError(f"The variable {token_env} is not set. Set it to the agent's token.")
    card = asyncio.run(_read_card(url, os.environ.get(token_env or ""), ca_file))
    draft = Draft(_HEADING)
    draft.connectors[name] = {"a2a": _settings_from(card, url) | ({"ca_file": ca_file} if ca_file else {})}
    A2aConnector(name, parse_connector(draft.connectors[name]).settings)
    if token_env:
        draft.credentials[name], draft.connectors[name]["credential"] = {"bearer": {"env": token_env}}, name
    elif card.security_schemes:
        draft.notes.append("The agent wants a credential. Declare one, and name it on the connector.")

    get, cancel = f"{name}.get_task", f"{name}.cancel_task"
    skills = [(s.id, s.description or s.name, s.tags, s.examples) for s in card.skills]
    for skill, description, tags, examples in skills or [("ask", card.description, (), ())]:
        found_by = {"tags": [prose(tag, 100) for tag in tags], "examples": [prose(each, 300) for each in examples]}
        # No `guarded`: the text tells the other agent what to do, so after untrusted content it is always held.
        draft.capabilities[entry_name(name, skill, {name, get, cancel, *draft.capabilities})] = {
            "kind": "action",
            "connector": name,
            "description": prose(description, 1000) or skill,
            **{key: texts for key, texts in found_by.items() if texts},
            "input": _MESSAGE,
            "request": {"text": "{text}", "data": "{data}", "task": "{task}", "conversation": "{conversation}"},
            "job": {
                "started_when": {"result.state": ["submitted", "working", *_FAILED]},
                "poll": {"capability": get, "params": {"task": "{result.task}"}, "every": "500ms"},
                "done_when": {"result.state": ["completed", "input_required", "auth_required"]},
                "failed_when": {"result.state": _FAILED},
            },
        }
    draft.capabilities[get] = _about_a_task(name, "query", "get", f"Read the state of one of {name}'s tasks.")
    draft.capabilities[cancel] = _about_a_task(name, "action", "cancel", f"Cancel one of {name}'s tasks.")
    draft.comments["capabilities", get] = "The skills follow their tasks with this. Grant it too, with direct: false."
    return draft


def _about_a_task(connector: str, kind: str, operation: str, description: str) -> JsonObject:
    return {
        "kind": kind,
        "connector": connector,
        "description": description,
        "input": {"type": "object", "properties": {"task": _TASK}, "required": ["task"]},
        "request": {"operation": operation, "task": "{task}"},
    }


def _settings_from(card: Any, url: str) -> JsonObject:
    bindings = get_args(A2aSettings.__annotations__["binding"])
    usable = [interface for interface in card.supported_interfaces if interface.protocol_binding in bindings]
    if not usable:
        raise ValueError(f"The agent's card offers neither {' nor '.join(bindings)}.")
    interface = max(usable, key=lambda each: (bool(within_origin(url, each.url)), each.protocol_version >= "1"))
    if not (endpoint := within_origin(url, interface.url)):
        elsewhere = exact_json.preview(interface.url, 200)
        raise ValueError(
            f"The card names an endpoint at another origin, {elsewhere}. If you trust it, import it there."
        )
    settings = {"url": endpoint, "binding": interface.protocol_binding, "version": interface.protocol_version}
    return {key: value for key, value in {**settings, "tenant": interface.tenant}.items() if value}


async def _read_card(url: str, token: str | None, ca_file: str | None) -> Any:
    parse_url(url)
    client = HttpClient(HttpSettings(url, tls=Tls(ca_file)))
    location = url if url.endswith(".json") else url.rstrip("/") + CARD_PATH
    try:
        remote = await import_extra(REMOTE, extra="a2a")
        headers = {"authorization": f"Bearer {token}"} if token else {}
        received = await client.exchange("GET", location, headers, None, FETCH_TIMEOUT)
    except (NeverSentError, NoReplyError) as error:
        raise ValueError(f"{location} could not be read: {error}.") from None
    except Failure as failure:
        raise ValueError(f"{failure.message} {failure.suggestion}") from None
    finally:
        await client.close()
    if received.status != 200:
        raise ValueError(f"{location} answered {received.status}. Check the URL, and --token-env if it needs a token.")
    try:
        return remote.parse_agent_card(json.loads(received.data))
    except Exception:  # the SDK has no one error for this
        raise ValueError(f"{location} is not an A2A agent card.") from None
