"""The catalog format as a JSON Schema, for editors."""

import msgspec

from agent_reach.catalog.model import Catalog
from agent_reach.common.exact_json import JsonObject
from agent_reach.connectors.registry import connector_kinds, connector_type


def editor_schema() -> JsonObject:
    connectors = {kind: connector_type(kind) for kind in sorted(connector_kinds())}
    types = [Catalog, *(part for connector in connectors.values() for part in (connector.Settings, connector.Request))]
    (_, *references), definitions = msgspec.json.schema_components(
        [*types],
        schema_hook=lambda scalar: scalar.json_schema,  # type: ignore[attr-defined]
    )
    connector = definitions["ConnectorSpec"]
    del connector["properties"]["kind"], connector["properties"]["settings"], connector["required"]
    connector["properties"] |= dict(zip(connectors, references[::2], strict=True))
    definitions["Capability"]["properties"]["request"] = {"anyOf": references[1::2]}
    catalog = definitions.pop("Catalog")
    catalog["properties"]["$schema"] = {"type": "string"}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **catalog,
        "title": "Agent-Reach catalog",
        "additionalProperties": False,
        "$defs": definitions,
    }
