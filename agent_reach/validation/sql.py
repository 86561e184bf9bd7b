"""Statements that no database could run."""

from collections.abc import Iterator
from contextlib import suppress

from agent_reach.catalog.model import Catalog
from agent_reach.common.problems import Problem
from agent_reach.connectors.sql.statement import Statement
from agent_reach.core.params.variants import forms_of


def check_statements(catalog: Catalog) -> Iterator[Problem]:
    for name, capability in catalog.capabilities.items():
        connector = catalog.connectors.get(capability.connector or "")
        for place, form in forms_of(capability) if connector and connector.kind == "sql" else ():
            if connector and isinstance(text := form.request.get("statement"), str):
                with suppress(ValueError):  # which compiling the request reports
                    if parameter := Statement(text, connector.settings.dialect, form.parameters).in_place_of_verb:
                        message = f"A parameter is sent as a value, so :{parameter} cannot be the statement."
                        fix = f'For SQL that a model writes, use read_only_sql: "{{{parameter}}}".'
                        yield Problem(("capabilities", name, *place, "request", "statement"), f"{message} {fix}")
