"""What an end user reads before they confirm a call.

Each value is JSON on a line of its own, with nothing cut or invisible, so that no value can pass for our own words.
"""

import re

from agent_reach.common import exact_json
from agent_reach.common.exact_json import JsonObject
from agent_reach.core.audit.display import plain

_FROM_THE_USER = re.compile(r"(?<=, and not from )the user(?=\.)|(?<=came neither from )the user")


def lines_of(params: JsonObject) -> list[tuple[str, str]]:
    """Each parameter's name and value."""
    return [
        (plain(name if name.isidentifier() else exact_json.dumps(name)), plain(exact_json.dumps(value)))
        for name, value in params.items()
    ]


def purpose_of(description: str) -> str:
    """The first line of a capability's description. The rest is advice for a model."""
    return plain(description.strip().partition("\n")[0])


def to_the_user(reason: str) -> str:
    """A held call's reason speaks of the user, who is now the reader."""
    return _FROM_THE_USER.sub("you", plain(reason))


def question_of(capability: str, description: str, params: JsonObject, reason: str) -> str:
    values = "\n".join(f"{name}: {value}" for name, value in lines_of(params))
    paragraphs = [f"Allow {capability}? {purpose_of(description)}".rstrip(), values, to_the_user(reason)]
    return "\n\n".join(filter(None, paragraphs))
