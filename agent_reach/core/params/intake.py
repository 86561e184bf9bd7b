"""A capability's parameters, with all that the rest of its entry says about them."""

import re
from collections.abc import Collection, Iterable, Iterator

from agent_reach.catalog.model import Capability
from agent_reach.catalog.paths import Path, parse_path, spell
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.common.failure import Failure, invalid_params
from agent_reach.common.params.cleaning import Cleaning, Rule
from agent_reach.common.params.secrets import SecretParams, is_named_like_a_secret
from agent_reach.common.params.shapes import Shape
from agent_reach.common.params.validation import Parameters
from agent_reach.common.problems import CatalogError, mistake, problems_of, suggest
from agent_reach.core.params.files import FileParams
from agent_reach.core.params.mapping import Outbound
from agent_reach.core.params.rules import Rules, UnreadableError
from agent_reach.core.params.variants import applies, forms_of, is_given
from agent_reach.templates import Placeholder, placeholders_in

_OTHER_CREDENTIAL_HEADER = re.compile(r"(auth|jwt|session([-_]?id)?)$", re.IGNORECASE)


class Intake(Parameters):
    """Checks parameters, and refuses those that no variant or mapping could send, before anything is spent on them."""

    def __init__(self, capability: Capability, hidden: Collection[str] = ()) -> None:
        super().__init__(capability.input, hidden)
        self._capability = capability
        if names := params_in_credentials(form.request for _, form in forms_of(capability)):
            self.secrets = SecretParams(capability.input, names=names)
        self._outbound = Outbound(capability) if capability.mapping else None
        self.files = FileParams(capability) or None
        rules = dict(map(self._rule, capability.clean))
        self._cleaning = Cleaning(capability.input, rules, tuple(_path_values(capability)), hidden)
        for name in capability.hints:
            if name not in capability.parameters:
                raise mistake(f"Not a parameter in 'input'. {suggest(name, capability.parameters)}", "hints", name)

    def checked(self, params: JsonObject) -> JsonObject:
        params = super().checked(params)
        variants = self._capability.variants
        if variants and not any(applies(variant, params) for variant in variants):
            missing = [[name for name in each.when_given if not is_given(params.get(name))] for each in variants]
            ways = dict.fromkeys(" and ".join(names) for names in missing)
            raise self._hinted(f"Give {', or '.join(ways)}.", [name for names in missing for name in names])
        if self._outbound:
            self._outbound.apply(params)
        return params

    def _cleaned(self, params: JsonObject) -> JsonObject:
        params = self._cleaning.apply(params)
        return self.files.encoded(params) if self.files else params

    def _refusal(self, complaints: list[str]) -> Failure:
        return self._hinted(" ".join(complaints), [re.split(r"[.\[:]", text, maxsplit=1)[0] for text in complaints])

    def _hinted(self, message: str, names: list[str]) -> Failure:
        failure = invalid_params(message)
        for name, hint in self._capability.hints.items():
            if name in names and name not in self._hidden:
                failure.suggestion += f" {sentence(name, hint)}"
        return failure

    def _rule(self, name: str) -> tuple[Path, Rule]:
        schema = self._capability.input
        try:
            path, rules = parse_path(name), Rules(self._capability.clean[name])
            if Shape(schema, [schema]).at(path) is None:
                raise ValueError(f"Not a parameter in 'input'. {suggest(name, self._capability.parameters)}")
        except ValueError as error:
            raise CatalogError(*problems_of(error, "clean", name)) from None

        def apply(value: Json) -> Json:
            try:
                return rules(value)
            except UnreadableError as expected:
                came = self.secrets.quoted(path, value)
                raise self._refusal([f"{spell(path)}: expected {expected}, got {came}."]) from None

        return path, apply


def _path_values(capability: Capability) -> Iterator[Path]:
    for _, form in forms_of(capability):
        if isinstance(path := form.request.get("path"), str):
            yield from (tuple(each.name.split(".")) for each in placeholders_in(path.partition("?")[0]))


def hinted_parameters(capability: Capability) -> JsonObject:
    """The schema of each parameter, with its hint at the end of its description."""
    parameters = dict(capability.parameters)
    for name, hint in capability.hints.items():
        if isinstance(schema := parameters.get(name), dict):
            description = f"{schema.get('description', '')} {sentence('It', hint)}".lstrip()
            parameters[name] = {**schema, "description": description}
    return parameters


def sentence(subject: str, hint: str) -> str:
    return f"{subject} usually comes from {hint.strip().rstrip('.')}."


def placeholders_in_credentials(request: JsonObject) -> Iterator[Placeholder]:
    """The placeholders that fill a cookie, or a header such as Authorization, whatever their own names are."""
    yield from placeholders_in(request.get("cookies"))
    headers = request.get("headers")
    for name, template in headers.items() if isinstance(headers, dict) else ():
        if is_named_like_a_secret(name) or _OTHER_CREDENTIAL_HEADER.search(name):
            yield from placeholders_in(template)


def params_in_credentials(requests: Iterable[JsonObject]) -> set[str]:
    found = (each for request in requests for each in placeholders_in_credentials(request))
    return {each.name.rpartition(".")[2] for each in found if not each.reads_context}
