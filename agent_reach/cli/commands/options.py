"""The arguments and options that several commands share, and how their values are read."""

from pathlib import Path
from typing import Annotated, Any

import typer

from agent_reach.catalog.scalars import Duration
from agent_reach.cli.dev.session import running_session
from agent_reach.common.defaults import SIDECAR_ADDRESS, usual_catalog
from agent_reach.common.problems import suggest
from agent_reach.validation.files import CatalogFiles

Context = Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="On whose behalf. May be repeated.")]
UserToken = Annotated[str, typer.Option(envvar="REACH_USER_TOKEN", help="The end user's token.")]

Params = Annotated[str, typer.Argument(help="A JSON object.")]
UserRequest = Annotated[str, typer.Option(help="What the person asked. `after_untrusted` trusts the values in it.")]
RunId = Annotated[str, typer.Option(help="The task or conversation.")]
RunBudget = Annotated[str, typer.Option(help="The most that the run may spend, if the catalog allows more.")]

CatalogPath = Annotated[
    Path | None, typer.Option(help="A catalog file, or a folder of them.", show_default="catalog.yaml")
]
Variables = Annotated[Path | None, typer.Option("--vars", help="Values for ${NAME}: a YAML map or NAME=value lines.")]

Pattern = Annotated[str, typer.Option(help="A name, or a pattern with *.")]
Instant = Annotated[str, typer.Option(help="An age such as 2h, or an ISO 8601 time (UTC unless it says otherwise).")]

Agent = Annotated[str, typer.Option(help="One agent.")]
Capability = Annotated[str, typer.Option(help="One capability.")]

MinConfidence = Annotated[float | None, typer.Option(min=0, max=1, help="Leave out weaker matches. 0 refuses none.")]


def duration_option(summary: str) -> Any:
    def parse(value: object) -> Duration:
        try:
            return Duration(str(value))
        except ValueError as error:
            raise typer.BadParameter(str(error)) from None

    return typer.Option(help=summary, parser=parse, metavar="DURATION")


def pairs(texts: list[str] | None) -> dict[str, str]:
    for text in texts or ():
        if "=" not in text:
            raise ValueError(f"Expected NAME=VALUE, got {text!r}.")
    return dict(text.split("=", 1) for text in texts or ())


def _capabilities(incomplete: str) -> list[str]:
    """Completes a name in a shell, from the catalog in the working folder."""
    from agent_reach.validation.entries import NAME

    try:
        names = CatalogFiles(usual_catalog()).document["capabilities"]
    except ValueError:
        return []
    # The shell expands what it is given, and these files may not have been checked.
    return [name for name in names if name.startswith(incomplete) and NAME.fullmatch(name)]


CapabilityName = Annotated[str, typer.Argument(help="Its name in the catalog.", autocompletion=_capabilities)]


def as_in_dev(catalog: Path | None, variables: Path | None) -> tuple[Path, Path | None]:
    """The catalog and its variables. What is not given is taken from a `reach dev` in this folder."""
    session = running_session()
    served = Path(session.catalog) if session and session.catalog else usual_catalog()
    if session and session.variables and (catalog or served).resolve() == served.resolve():
        variables = variables or Path(session.variables)
    return catalog or served, variables


def sidecar_address(given: str | None) -> str | None:
    """Where `--sidecar` leads. Under `reach dev` it may name an agent, and defaults to the first that got a port."""
    session = running_session()
    if session is None:
        return given
    if not given:
        return next(iter(session.sidecars.values()), None)
    if given not in session.sidecars and ":" not in given:
        raise typer.BadParameter(f"`reach dev` has no agent {given!r}. {suggest(given, session.sidecars)}")
    return session.sidecars.get(given, given)


Sidecar = Annotated[
    str | None,
    typer.Option(
        help="The sidecar's address, or under `reach dev` its agent.",
        show_default=SIDECAR_ADDRESS,
        callback=sidecar_address,
    ),
]
