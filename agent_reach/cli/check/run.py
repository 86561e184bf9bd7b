"""Starts a control plane and a sidecar for one check, as `reach dev` does, with state that ends with it."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from agent_reach import Client
from agent_reach.catalog.model import Capability, Catalog
from agent_reach.cli.check.excerpt import AGENT, excerpt
from agent_reach.cli.check.stand_in import StandIn
from agent_reach.cli.check.trials import Finding, Trials
from agent_reach.cli.dev.stack import DevStack
from agent_reach.common.problems import CatalogError, mistake, suggest
from agent_reach.validation.files import CatalogFiles


def run_check(files: CatalogFiles, name: str, live: bool) -> Iterator[Finding]:
    """Raises `ValueError` if the check cannot be made."""
    catalog = files.validated()
    try:
        capability = _checkable(catalog.capabilities, name, live)
        if live:
            refuse_refresh_tokens(catalog, excerpt(files.document, name, None)["credentials"])
    except CatalogError as error:
        raise files.located(error.problems) from None
    with nullcontext() if live else StandIn() as stand_in:
        files.document = excerpt(files.document, name, stand_in.url if stand_in else None)
        with throwaway_client(files) as client:
            yield from Trials(name, capability, client, stand_in).run()


@contextmanager
def throwaway_client(files: CatalogFiles) -> Iterator[Client]:
    """A client of an excerpt's one agent, on a stack that leaves nothing behind."""
    with (
        tempfile.TemporaryDirectory(prefix="reach-check-") as folder,
        DevStack(Path(folder), env={"REACH_EMBEDDING_MODEL": "none"}) as stack,
    ):
        stack.apply(files)
        with Client(stack.sidecars[AGENT]) as client:
            yield client


def _checkable(capabilities: dict[str, Capability], name: str, live: bool) -> Capability:
    if name not in capabilities:
        raise ValueError(f"No capability is named {name!r}. {suggest(name, capabilities)}")
    capability = capabilities[name]
    if capability.kind == "subscription":
        message = "A subscription is not called, so it cannot be checked."
    elif capability.connector is None and not live:
        message = "A stand-in plays one upstream. Check each capability that this calls, or give --live."
    elif all(example.fails for example in capability.example_calls):
        message = "Add a call that succeeds: example_calls: [{params: {...}, reply: {body: {...}}}]"
    else:
        return capability
    raise mistake(message, "capabilities", name)


def refuse_refresh_tokens(catalog: Catalog, credentials: Iterable[str]) -> None:
    for name in credentials:
        if "refresh_token" in catalog.credentials[name].sources:
            message = "A live check would spend this refresh token and lose its successor. Use `reach call` instead."
            raise mistake(message, "credentials", name)
