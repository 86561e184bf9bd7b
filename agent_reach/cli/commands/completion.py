"""Completes a capability's name in a shell, from the catalog in the working folder."""

from typing import Annotated

import typer

from agent_reach.common.defaults import usual_catalog


def _capabilities(incomplete: str) -> list[str]:
    from agent_reach.validation.entries import NAME
    from agent_reach.validation.files import CatalogFiles

    try:
        names = CatalogFiles(usual_catalog()).document["capabilities"]
    except ValueError:
        return []
    # The shell expands what it is given, and these files may not have been checked.
    return [name for name in names if name.startswith(incomplete) and NAME.fullmatch(name)]


CapabilityName = Annotated[str, typer.Argument(help="Its name in the catalog.", autocompletion=_capabilities)]
