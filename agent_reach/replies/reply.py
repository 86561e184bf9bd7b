"""An upstream's answer, in the same shape for every connector."""

from collections.abc import Mapping

import msgspec

from agent_reach.common.exact_json import Json, JsonObject


class Reply(msgspec.Struct):
    body: Json  # decoded, with exact numbers, and nested no deeper than later stages can walk
    status: int = 200  # HTTP's vocabulary, which other protocols borrow
    headers: Mapping[str, str] = {}  # by lower-case name; may be a lazy view
    note: str = ""  # what the connector knows that a model should, in the sidecar's own words

    def facts(self) -> JsonObject:
        """What a catalog's expressions see."""
        return {"status": self.status, "headers": self.headers, "body": self.body}
