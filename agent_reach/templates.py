"""Placeholders: `{name}` and `{name.part}` in text and in JSON values.

A template is parsed once, from the catalog, and a value is never parsed again, so a caller's braces stay text.
`{context.user}` always reads the call's context, even beside a parameter named `context`. `{{name}}` is a literal
`{name}`, and braces around anything that is not a name are literal too.
"""

import re
from collections.abc import Callable, Container, Iterator, Mapping
from typing import Any, Final, TypeAlias

from agent_reach.common.exact_json import Json, as_text
from agent_reach.common.failure import invalid_params

Scope: TypeAlias = Mapping[str, Json]

ABSENT: Final[Any] = object()
_CONTEXT = "$context"  # no placeholder can spell this, so no parameter can stand in for it
_NAME = r"[\w-]+(?:\.[\w-]+)*"
_is_index = re.compile(r"\d{1,9}").fullmatch
_PLACEHOLDER = re.compile(rf"\{{(\{{{_NAME}\}})\}}|\{{({_NAME})\}}")


def scope_of(params: Mapping[str, Json], context: Mapping[str, str], **others: Json) -> Scope:
    """What placeholders can read. A parameter hides one of `others` that has the same name."""
    return {**others, **params, _CONTEXT: context}


def params_in(scope: Scope, declared: Container[str]) -> dict[str, Json]:
    """The parameters of an attempt's scope, whether or not they are declared."""
    return {name: scope[name] for name in scope if name in declared or name not in (_CONTEXT, "idempotency_key")}


def context_of(scope: Scope) -> Mapping[str, str]:
    context: Mapping[str, str] = scope[_CONTEXT]
    return context


class Placeholder:
    def __init__(self, name: str) -> None:
        self.name = name
        self.root, *parts = name.split(".")
        self.reads_context = self.root == "context" and bool(parts)
        self._path = [_CONTEXT if self.reads_context else self.root, *parts]

    def look_up(self, scope: Scope) -> Json:
        """The value, or `ABSENT`. A missing context value is refused: leaving it out could widen a request."""
        value: Json = scope
        for key in self._path:
            if isinstance(value, list):
                value = value[int(key)] if _is_index(key) and int(key) < len(value) else ABSENT
            else:
                value = value.get(key, ABSENT) if isinstance(value, (dict, Mapping)) else ABSENT
        if value is ABSENT and self.reads_context:
            raise invalid_params(f"This call needs {self.name}, which the agent's code must set.")
        return value


class Text:
    """Text with placeholders."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.parts: list[str | Placeholder] = []
        end = 0
        for match in _PLACEHOLDER.finditer(source):
            self.parts += [source[end : match.start()], match[1] or Placeholder(match[2])]
            end = match.end()
        self.parts = [part for part in (*self.parts, source[end:]) if part != ""]
        self.placeholders = [part for part in self.parts if isinstance(part, Placeholder)]
        self.whole = self.placeholders[0] if self.placeholders and len(self.parts) == 1 else None

    def render(self, scope: Scope, encode: Callable[[Json], str] = as_text) -> str:
        """The text, with each value passed through `encode`. Every placeholder must have a value."""
        pieces = []
        for part in self.parts:
            if isinstance(part, str):
                pieces.append(part)
            elif (value := part.look_up(scope)) is ABSENT or value is None:
                raise invalid_params(f"{part.name}: a value is required, but none came.")
            else:
                pieces.append(encode(value))
        return "".join(pieces)


def literal(text: str) -> str:
    """The template that renders as `text`."""
    return _PLACEHOLDER.sub(r"{\g<0>}", text)


def compile_value(template: Json) -> Callable[[Scope], Json]:
    """Compiles a JSON value with placeholders in its strings.

    A whole placeholder keeps its value's type. A string with an absent placeholder is `ABSENT`, and an object or array
    leaves such members out.
    """
    if isinstance(template, dict):
        fields = [(key, compile_value(value)) for key, value in template.items()]
        return lambda scope: {key: value for key, render in fields if (value := render(scope)) is not ABSENT}
    if isinstance(template, list):
        items = [compile_value(item) for item in template]
        return lambda scope: [value for render in items if (value := render(scope)) is not ABSENT]
    if not isinstance(template, str):
        return lambda scope: template
    text = Text(template)
    if text.whole:
        return text.whole.look_up
    return lambda scope: ABSENT if any(p.look_up(scope) is ABSENT for p in text.placeholders) else text.render(scope)


def is_fixed(template: Json) -> bool:
    """Whether a template has a value that no parameter, and so no model, can change."""
    return template is not None and all(each.reads_context for each in placeholders_in(template))


def placeholders_in(template: Json) -> Iterator[Placeholder]:
    if isinstance(template, str):
        yield from Text(template).placeholders
    elif isinstance(template, (dict, list)):
        for member in template.values() if isinstance(template, dict) else template:
            yield from placeholders_in(member)
