"""Hides a call's secret parameters wherever else their values turn up, as when an upstream repeats one."""

from collections.abc import Iterable
from urllib.parse import quote

from agent_reach.common.exact_json import Json, as_text, dumps
from agent_reach.common.params.secrets import MASK

SHORTEST = 3  # a shorter value would match all over
MOST = 100  # with more, looking for each would take too long, and so all text is hidden


class Echoes:
    """False if there is nothing to hide."""

    def __init__(self, secrets: Iterable[str]) -> None:
        values = {value for value in secrets if len(value) >= SHORTEST}
        self._too_many = len(values) > MOST
        forms = {form for value in values for form in (value, dumps(value)[1:-1], quote(value, safe=""))}
        self._forms = sorted(forms, key=len, reverse=True)

    def __bool__(self) -> bool:
        return bool(self._forms)

    def hide(self, text: str) -> str:
        if self._too_many:
            return MASK
        for form in self._forms:
            text = text.replace(form, MASK)
        return text

    def hide_in(self, value: Json) -> Json:
        if isinstance(value, dict):
            return {key: self.hide_in(member) for key, member in value.items()}
        if isinstance(value, list):
            return [self.hide_in(item) for item in value]
        text = as_text(value)
        hidden = self.hide(text)
        return value if hidden == text else hidden
