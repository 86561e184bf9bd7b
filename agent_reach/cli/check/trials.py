"""Runs a check: the calls that it makes, and the verdict on each."""

import uuid
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass

from msgspec.structs import replace

from agent_reach import Client, Outcome
from agent_reach.catalog.model import Capability
from agent_reach.catalog.parameters import ExampleCall, ExampleReply
from agent_reach.cli.check.excerpt import excerpt, refuse_refresh_tokens, throwaway_client
from agent_reach.cli.check.faults import AWKWARD, FAULTS, Fault, business_failures, has_arrived
from agent_reach.cli.check.stand_in import Silence, StandIn
from agent_reach.common.exact_json import preview
from agent_reach.common.failure import Code
from agent_reach.common.problems import CatalogError, mistake, suggest
from agent_reach.core.params.variants import applies
from agent_reach.validation.files import CatalogFiles

_WAIT_FOR_SILENCE = 1.0
_ORDINARY = "Ordinary1"


@dataclass(frozen=True)
class Finding:
    check: str
    passed: bool
    detail: str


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


class Trials:
    """With no stand-in, only the examples are called: failures cannot be injected, and odd values would be real."""

    def __init__(self, name: str, capability: Capability, client: Client, stand_in: StandIn | None) -> None:
        self._name, self._capability, self._client, self._stand_in = name, capability, client, stand_in

    def run(self) -> Iterator[Finding]:
        good = []
        for number, example in enumerate(self._capability.example_calls, 1):
            key = uuid.uuid4().hex
            outcome = self._call(example, example.reply, key)
            yield (finding := _as_declared(f"example {number}", example, outcome))
            if finding.passed and not example.fails:
                good.append(example)
                yield self._repeated(f"example {number}, repeated", example, key, outcome)
        if self._stand_in and good:
            yield from self._business_failures(good)
            yield from (self._injected(self._stand_in, good[0], fault) for fault in FAULTS)
            yield from self._awkward_strings(self._stand_in, good)

    def _call(self, example: ExampleCall, reply: ExampleReply | Silence, key: str = "") -> Outcome:
        """Each key has a context of its own, so that an unknown outcome in one trial does not hold up the next."""
        key = key or uuid.uuid4().hex
        if self._stand_in:
            self._stand_in.answer(reply)
        return self._client.call(
            self._name,
            example.params,
            context={**example.context, "check": key},
            idempotency_key=key if self._capability.is_action else "",
            timeout=_WAIT_FOR_SILENCE if reply is Silence.HANG else 0,
            full=True,
        )

    def _repeated(self, check: str, example: ExampleCall, key: str, first: Outcome) -> Finding:
        again = self._call(example, example.reply, key)
        if not (self._capability.is_action and again.ok):
            return _as_declared(check, example, again)
        if self._stand_in.requests if self._stand_in else again.data != first.data:
            return Finding(check, False, "The action was sent again under the same key.")
        return Finding(check, True, "The first outcome was returned, and nothing was sent.")

    def _business_failures(self, examples: list[ExampleCall]) -> Iterator[Finding]:
        trials: dict[str, tuple[ExampleCall, ExampleReply]] = {}
        for example in examples:
            variant = next((each for each in self._capability.variants if applies(each, example.params)), None)
            response = (variant and variant.response) or self._capability.response
            trials |= {
                name: (example, reply) for name, reply in business_failures(example.reply, response.success_when)
            }
        for name, (example, reply) in trials.items():
            outcome = self._call(example, reply)
            advice = "It was taken for a success. Say what one looks like in response.success_when."
            yield Finding(name, not outcome.ok, advice if outcome.ok else _summary(outcome))

    def _injected(self, stand_in: StandIn, example: ExampleCall, fault: Fault) -> Finding:
        capability, outcome = self._capability, self._call(example, fault.reply)
        if outcome.error is None:
            return Finding(fault.name, False, "It was taken for a success.")
        if capability.is_action and fault.may_have_applied:
            sent = [(request.target, request.body) for request in stand_in.requests]
            if len(set(sent)) < len(sent) and not (capability.idempotent or capability.idempotency_header):
                return Finding(fault.name, False, "The action was sent again, although it may have taken effect.")
            if outcome.error.code != Code.OUTCOME_UNKNOWN:
                return Finding(fault.name, False, f"It may have taken effect, but the outcome is {_summary(outcome)}")
        return Finding(fault.name, True, _summary(outcome))

    def _awkward_strings(self, stand_in: StandIn, examples: list[ExampleCall]) -> Iterator[Finding]:
        def arrives(example: ExampleCall, name: str, text: str) -> bool | None:
            """None if the call was refused before anything was sent."""
            self._call(replace(example, params=example.params | {name: text}), example.reply)
            return has_arrived(text, stand_in.requests) if stand_in.requests else None

        texts = {name: each for each in examples for name, value in each.params.items() if isinstance(value, str)}
        for name, example in texts.items():
            check = f"awkward strings in {name}"
            if arrives(example, name, _ORDINARY) is False:
                continue  # the parameter is not sent as it is given, so there is nothing to compare with
            arrivals = {text: arrives(example, name, text) for text in AWKWARD}
            if changed := [text for text, arrived in arrivals.items() if arrived is False]:
                yield Finding(check, False, f"{preview(changed[0])} did not arrive as one value.")
            else:
                refused = sum(arrived is None for arrived in arrivals.values())
                yield Finding(check, True, f"{len(arrivals) - refused} arrived unchanged, and {refused} were refused.")


def _as_declared(check: str, example: ExampleCall, outcome: Outcome) -> Finding:
    if outcome.error:
        return Finding(check, example.fails in (True, outcome.error.code), _summary(outcome))
    if example.fails:
        return Finding(check, False, f"It should fail, but gave {_summary(outcome)}. See response.success_when.")
    if example.expect and (unmet := example.expect.unmet(outcome.data)):
        expression, found = unmet
        wanted = example.expect.source[expression]
        return Finding(check, False, f"{expression} is {preview(found)}, not {preview(wanted)}.")
    return Finding(check, True, _summary(outcome))


def _summary(outcome: Outcome) -> str:
    return f"{outcome.error.code}: {outcome.error.message}" if outcome.error else preview(outcome.data)
