"""One task's conversation with an MCP server. It counts the calls and tokens, and holds the scripted model honest.

The model may use only the words and numbers that the task, the tool definitions or an earlier result showed it. It
knows the languages (Python and SQL), and words its own searches for tools.
"""

import ast
import base64
import json
import re
import textwrap
import uuid

_WORD = re.compile(r"[A-Za-z0-9]+")
_SEARCHES = {"intent", "query"}
_SQL = """select from join on where and group order by desc limit sum as c o
information schema columns table column name data type public"""


class NotDone(Exception):
    """The server gives the model no way to finish the task."""


class Computed(str):
    """Text that the model is trusted to work out in its head, such as base64."""


class Conversation:
    def __init__(self, client, definitions, prompt, count_tokens):
        self._client, self._count_tokens = client, count_tokens
        self._shown = {*_words(definitions), *_words(prompt), *_words(_SQL)}
        self.calls = self.tokens = 0
        self.transcript = [prompt]
        self.images = []
        self._meta = {"agent-reach/run-id": uuid.uuid4().hex, "agent-reach/user-request": prompt}

    async def call(self, tool, **arguments):
        """Returns the result's text, which is all that a model reads."""
        if unseen := self.unseen([tool, arguments]):
            raise AssertionError(f"Nothing showed the model {sorted(unseen)}, in {tool}.")
        result = await self._client.call_tool(tool, arguments, meta=self._meta)
        written = f"{tool} {json.dumps(arguments, separators=(',', ':'), ensure_ascii=False)}"
        read = "\n".join(block.text for block in result.content if block.type == "text")
        self.images += [base64.b64decode(block.data) for block in result.content if block.type == "image"]
        self._shown |= _words(read)
        cost = self._count_tokens(written), self._count_tokens(read)
        self.calls, self.tokens = self.calls + 1, self.tokens + sum(cost)
        self.transcript += [f"> [{cost[0]}] {written}", f"< [{cost[1]}] {read}"]
        if result.is_error:
            raise NotDone(read)
        return read

    async def run(self, tool, code):
        return await self.call(tool, code=textwrap.dedent(code).strip())

    def unseen(self, value):
        return {word for word in _used(value) if word not in self._shown}


def _used(value):
    match value:
        case Computed() | bool() | None:
            return set()
        case dict():
            return {word for key, each in value.items() for word in _words(key) | _used(_checked(key, each))}
        case list():
            return {word for each in value for word in _used(each)}
        case int() if value <= 50:  # a page, a page's size or an index
            return set()
    return _words(str(value))


def _checked(key, value):
    if key == "code":
        return [node.value for node in ast.walk(ast.parse(value)) if isinstance(node, ast.Constant)]
    return None if key in _SEARCHES else value


def _words(text):
    return set(_WORD.findall(text.replace("\\n", " ").lower()))
