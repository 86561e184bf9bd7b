"""Where an operation is sent."""

import re
from urllib.parse import urljoin, urlsplit

from agent_reach.cli.importers.openapi.operations import Operation
from agent_reach.cli.importers.openapi.source import Source, items, members, text


class Servers:
    def __init__(self, source: Source, base_url: str | None, notes: list[str]) -> None:
        self._source = source
        self._given = base_url
        self._notes = notes

    def base_url(self, operation: Operation) -> str:
        """A given URL stands for every server, so that nothing is sent to a host that its user did not name."""
        declared = self._declared(operation)
        if self._given:
            return self._in_place_of(declared, self._given).rstrip("/")
        if self._source.is_remote:
            scheme, host, path, *_ = urlsplit(self._source.uri)
            declared = urljoin(f"{scheme}://{host.rpartition('@')[2]}{path}", declared or "/")
        if not re.match("https?://[^{}]+$", declared := re.sub("^//", "https://", declared)):
            raise ValueError(
                "The document does not say where its server is. Give --base-url, such as https://host/api."
            )
        return declared.rstrip("/")

    def _in_place_of(self, declared: str, given: str) -> str:
        path = urlsplit(re.sub("[{}]", "", declared)).path.strip("/")
        if not path or urlsplit(given).path.strip("/"):
            return given
        if self._source.is_swagger or "://" not in declared:  # the document keeps its path apart from its host
            return f"{given.rstrip('/')}/{path}"
        note = f"The document's server is {declared}. If {given} also serves under /{path}, add that to --base-url."
        if note not in self._notes:
            self._notes.append(note)
        return given

    def _declared(self, operation: Operation) -> str:
        root = self._source.root
        if self._source.is_swagger:
            schemes, path = operation.inherited("schemes"), "/" + text(root.get("basePath")).lstrip("/")
            scheme = "https:" if "https" in schemes else "http:" if "http" in schemes else ""
            return f"{scheme}//{root['host']}{path}" if root.get("host") else path
        server = members(next(iter(operation.inherited("servers") or items(root.get("servers"))), None))
        url = text(server.get("url"))
        for name, variable in members(server.get("variables")).items():
            url = url.replace(f"{{{name}}}", text(members(variable).get("default")))
        return url
