"""The product's codes, in words for someone who is no engineer."""

import re
from typing import Literal, NamedTuple

from agent_reach.common.built_ins import SCRIPT_ERROR
from agent_reach.common.failure import Code
from control_plane.features.actions.entries import NOT_APPLIED

Tone = Literal["good", "warn", "bad", "quiet", "accent"]


class Verdict(NamedTuple):
    label: str
    tone: Tone
    meaning: str = ""


CAUSES: dict[str, Verdict] = {
    Code.NOT_ALLOWED: Verdict("Not allowed", "warn", "The agent may not do this, or not with these values."),
    Code.RATE_LIMITED: Verdict("Too many calls", "warn", "A limit on how often this may be called was reached."),
    Code.BUDGET_EXCEEDED: Verdict("Over budget", "warn", "It would have spent more than is allowed."),
    Code.PRECONDITION_FAILED: Verdict("A check said no", "warn", "Something that must be true first was not."),
    Code.APPROVAL_REQUIRED: Verdict("Needed approval", "warn", "It was held back until a person decides."),
    Code.AUTHORIZATION_REQUIRED: Verdict("Needed an account", "warn", "The user was asked to connect their account."),
    Code.LOOP_DETECTED: Verdict("Going in circles", "warn", "The agent kept making the same call, and was stopped."),
    Code.DEADLINE_EXCEEDED: Verdict("Took too long", "bad", "No answer came in time."),
    Code.INVALID_PARAMS: Verdict("Wrong input", "bad", "The agent gave a value that is missing or does not fit."),
    Code.UPSTREAM_ERROR: Verdict("System error", "bad", "The other system answered with an error, or not at all."),
    Code.OUTCOME_UNKNOWN: Verdict("Outcome unknown", "bad", "It was sent, and may or may not have happened."),
    Code.IN_PROGRESS: Verdict("Already running", "bad", "The same action was under way, so it was not sent twice."),
    Code.KEY_REUSED: Verdict("Reference reused", "bad", "Its reference already belongs to a different action."),
    Code.DUPLICATE_ACTION: Verdict(
        "Possible duplicate", "warn", "The same action had just happened, so it was not sent."
    ),
    Code.CALLER_GONE: Verdict("Withdrawn", "quiet", "The agent stopped waiting before it was sent, so it was not."),
    Code.SCHEMA_UNSAFE: Verdict("Unexpected answer", "bad", "The system's answer has changed shape, and was withheld."),
    Code.UNAVAILABLE: Verdict("Unavailable", "bad", "Something that it needs was down."),
    Code.OVERLOADED: Verdict("Too busy", "bad", "Too many calls were running at once."),
    Code.TOO_LARGE: Verdict("Too large", "bad", "The request or its answer was over the size limit."),
    SCRIPT_ERROR: Verdict("Script failed", "bad", "The script that the model wrote has a mistake."),
    NOT_APPLIED: Verdict(
        "Did not happen", "quiet", "Its outcome was unknown, and it turned out to have had no effect."
    ),
}

PERIODS = {"1h": "Last hour", "24h": "24 hours", "7d": "7 days", "30d": "30 days"}
KINDS = {"query": "Looks up", "action": "Makes changes", "subscription": "Listens"}
ROLES = {"admin": "Administrator", "approver": "Approver", "read-only": "Can only look"}

NOTICES = {
    "audit": "Some history was lost",
    "audit_store": "History cannot be saved",
    "breaker": "Calls to a failing system",
    "connector": "A connected system",
    "credential": "A password or key needs attention",
    "drift": "A system's answers have changed",
    "event-dropped": "An event was dropped",
    "health": "A system's health changed",
    "late_effect": "An action happened after all",
    "memory": "Storage is running out",
    "probe": "A health check tells nothing",
    "redis": "Stored data was lost",
    "source": "Events are not arriving",
    "writes_lost": "Actions are stopped",
}


# An operator's change is recorded under the name of its RPC.
CHANGES = {
    "admin.Actions.AcknowledgeLoss": "Let actions run again",
    "admin.Actions.Conclude": "Settled an unknown outcome",
    "admin.Approvals.Decide": "Decided on an approval",
    "admin.DeadLetters.Decide": "Decided on an undelivered event",
    "admin.Inbox.Dismiss": "Dismissed a notice",
    "admin.Console.SignIn": "Signed in",
    "admin.Pauses.Pause": "Paused calls",
    "admin.Pauses.Resume": "Resumed calls",
    "admin.Registry.Apply": "Changed the catalog",
    "admin.Registry.Rollback": "Went back to an earlier catalog",
    "admin.Tokens.Revoke": "Revoked a token",
    "admin.Workflows.Close": "Closed a workflow",
    "admin.Workflows.Retry": "Retried an undo",
}


def humanized(name: str) -> str:
    return name.replace("_", " ").replace("-", " ").capitalize()


def cause(code: str) -> Verdict:
    """The words for an error code, which may be one that a capability defines."""
    return CAUSES.get(code) or Verdict(humanized(code), "bad")


def without_codes(sentence: str) -> str:
    return re.sub(rf"\b({'|'.join(CAUSES)})\b", lambda code: f"“{CAUSES[code[0]].label}”", sentence)
