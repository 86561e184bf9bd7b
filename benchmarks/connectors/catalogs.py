"""One capability with everything on: a policy on the parameter, a rate limit, a cost and a budget."""

from agent_reach.common import exact_json


def write_json(rig, name, document):
    path = rig.folder / name
    path.write_text(exact_json.dumps(document))
    return path


def catalog_with(rig, connector, request, *, credential=None, kind="query"):
    capability = {
        "kind": kind,
        "connector": "tickets",
        "description": "Read one support ticket by its number.",
        "input": {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]},
        "request": request,
        "rate_limit": "6000000/min",
        "cost": 0.002,
    }
    grant = {"capability": "tickets.get", "params": {"id": {"minimum": 1}}}
    catalog = {
        "credentials": {"tickets": credential} if credential else {},
        "connectors": {"tickets": connector | ({"credential": "tickets"} if credential else {})},
        "capabilities": {"tickets.get": capability},
        "agents": {"bench": {"allow": [grant], "budget": "100000/day"}},
    }
    return write_json(rig, "catalog.json", catalog)
