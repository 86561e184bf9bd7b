"""What the importers that ask a live server share: how to reach it, and which of its operations to take."""

import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from agent_reach.catalog.documents import MAX_BYTES
from agent_reach.cli.importers.bundle import Note
from agent_reach.cli.importers.draft import Draft
from agent_reach.common.exact_json import JsonObject
from agent_reach.common.params.secrets import is_named_like_a_secret
from agent_reach.common.problems import suggest
from agent_reach.connectors.base import Credential

IMPORT_TIMEOUT = 60
WANTS_TOKEN = "Name a variable that holds a valid token with --token-env, and its header with --token-header."


@dataclass(frozen=True)
class Access:
    """How the import reaches the server, and how the connector will."""

    token_env: str | None = None
    token_header: str | None = None  # without it, the token is a bearer token
    headers: dict[str, str] = field(default_factory=dict)
    ca_file: str | None = None
    certificate_file: str | None = None
    key_file: str | None = None

    def __post_init__(self) -> None:
        if self.token_header and not self.token_env:
            raise ValueError("--token-header needs --token-env, which names the variable that holds the token.")
        for name in self.headers:
            if is_named_like_a_secret(name):
                advice = f"Use --token-header {name} --token-env VARIABLE."
                raise ValueError(f"--header {name} would write a secret into the catalog. {advice}")

    def credential(self) -> Credential | None:
        if not self.token_env:
            return None
        if not (secret := os.environ.get(self.token_env, "").strip()):
            raise ValueError(f"The variable {self.token_env} is not set. Set it to the server's token.")
        return Credential("header", secret, self.token_header) if self.token_header else Credential("bearer", secret)

    def settings(self) -> JsonObject:
        files = {"ca_file": self.ca_file, "certificate_file": self.certificate_file, "key_file": self.key_file}
        tls = {key: str(Path(file).absolute()) for key, file in files.items() if file}
        return {key: value for key, value in {"headers": self.headers, "tls": tls}.items() if value}

    def add_connector(self, draft: Draft, name: str, entry: JsonObject) -> None:
        draft.connectors[name] = entry
        if self.token_env:
            source = {"env": self.token_env}
            header = {"header": {"name": self.token_header, "value": source}}
            draft.credentials[name] = header if self.token_header else {"bearer": source}
            draft.connectors[name] = {"credential": name} | entry


class Remarks:
    """Each thing to be said of an import, said once with the capabilities that it is about."""

    def __init__(self) -> None:
        self._subjects: defaultdict[str, dict[str, None]] = defaultdict(dict)

    def about(self, subject: str) -> Note:
        return lambda remark: self._subjects[remark].setdefault(subject)

    def lines(self) -> list[str]:
        return [f"{', '.join(subjects)}: {remark}." for remark, subjects in self._subjects.items()]


def is_url(source: str) -> bool:
    return "://" in source


def read_file(path: str) -> bytes:
    try:
        with Path(path).open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        hint = " A server's address starts with https://, or with http:// if it has no TLS." if ":" in path else ""
        raise ValueError(f"{path}: {error.strerror}.{hint}") from None
    if len(data) > MAX_BYTES:
        raise ValueError(f"{path} is over the limit of {MAX_BYTES:,} bytes.")
    return data


def matching(option: str, patterns: Sequence[str], names: Collection[str]) -> set[str]:
    """The dotted names that the patterns match. Raises `ValueError` if a pattern matches none."""
    found: set[str] = set()
    for pattern in (each.replace("/", ".") for each in patterns):
        if not (matched := {name for name in names if _matches(name, pattern)}):
            raise ValueError(f"{option} {pattern} matches nothing. {suggest(pattern, names)}")
        found |= matched
    return found


def _matches(name: str, pattern: str) -> bool:
    """A pattern with no dot is about the last word alone, so that `List*` does not match `Listings.Delete`."""
    return fnmatchcase(f".{name}", f"*.{pattern}") if "." in pattern else fnmatchcase(name.rpartition(".")[2], pattern)
