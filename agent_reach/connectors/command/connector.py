"""The command connector: it runs a declared argument list, and bounds the processes and their output."""

import asyncio
from typing import Literal

from agent_reach.catalog.model import Capability
from agent_reach.catalog.spec import Positive, Spec
from agent_reach.common.failure import Code, Effect, Failure
from agent_reach.connectors.base import Attempt, Connector, Send
from agent_reach.connectors.command.arguments import Arguments, Word
from agent_reach.connectors.echoes import echoes_of
from agent_reach.connectors.exchange import Exchange, reported, too_large
from agent_reach.connectors.masking import masked
from agent_reach.connectors.processes import STDERR, STDOUT, NotStartedError, ProcessSettings, running
from agent_reach.connectors.specs import Payload
from agent_reach.core.limits import footprint
from agent_reach.replies.reply import Reply
from agent_reach.replies.values import json_value, text_or_bytes
from agent_reach.runtime.memory import reserve_to_decode

_QUOTED_ERROR_BYTES = 900


class CommandSettings(ProcessSettings):
    max_processes: Positive = 8
    """The most programs that run at once. Further calls wait."""
    max_output_bytes: Positive = 1 << 20
    """The most that a program may write to stdout and stderr together."""


class CommandRequest(Spec):
    argv: tuple[Word | tuple[Word, ...], ...]
    """The program, which cannot be a placeholder, and then its arguments."""
    stdin: Payload = Payload()
    """The program's input, which is empty by default."""
    stdout: Literal["text", "json"] = "text"
    """`json` parses the program's output, and `text` returns it as it is."""
    success_codes: tuple[int, ...] = (0,)
    """The exit codes that mean success. Any other code is a failure that quotes the end of stderr."""
    atomic: bool = False
    """A failing exit code means that the program did nothing."""


class CommandConnector(Connector[CommandSettings, CommandRequest]):
    Settings = CommandSettings
    Request = CommandRequest

    def __init__(self, name: str, settings: CommandSettings) -> None:
        super().__init__(name, settings)
        self._places = asyncio.Semaphore(settings.max_processes)

    def prepare(self, capability: Capability, request: CommandRequest) -> Send:
        arguments, stdin = Arguments(request.argv, self.settings.cwd), request.stdin.compile()

        async def send(attempt: Attempt) -> Reply:
            argv, data = arguments.render(attempt.scope), stdin(attempt.scope)
            async with Exchange(self, attempt) as exchange, self._places:
                exchange.may_have_effect = True
                try:
                    exit_code, stdout, stderr = await self._run(argv, data, attempt)
                    await reserve_to_decode(
                        stdout, footprint.of_json if request.stdout == "json" else footprint.of_text
                    )
                    return self._reply(request, attempt, exit_code, stdout, stderr)
                except NotStartedError:
                    exchange.may_have_effect = False
                    raise

        return masked(send)

    async def _run(self, argv: list[str], data: bytes, attempt: Attempt) -> tuple[int, bytes, bytes]:
        output = {STDOUT: bytearray(), STDERR: bytearray()}
        bytes_left = self.settings.max_output_bytes

        def collect(stream: int, chunk: bytes) -> bool:
            nonlocal bytes_left
            bytes_left -= len(chunk)
            if bytes_left >= 0:
                output[stream] += chunk
            return bytes_left >= 0

        async with running(argv, self.settings, attempt.credential, collect) as child:
            child.write(data)
            child.close_input()
            exit_code = await child.exit_code()
        if bytes_left < 0:
            limit = self.settings.max_output_bytes
            raise too_large(f"{self.name} wrote more than {limit} bytes (max_output_bytes)", Effect.UNKNOWN)
        return exit_code, bytes(output[STDOUT]), bytes(output[STDERR])

    def _reply(self, request: CommandRequest, attempt: Attempt, exit_code: int, stdout: bytes, stderr: bytes) -> Reply:
        body = {"exit_code": exit_code, "stdout": text_or_bytes(stdout), "stderr": text_or_bytes(stderr)}
        if exit_code not in request.success_codes:
            ending = f"exit code {exit_code}" if exit_code >= 0 else f"signal {-exit_code}"
            effect = Effect.NONE if request.atomic and exit_code >= 0 else Effect.UNKNOWN
            if attempt.credential:  # before the text is cut, perhaps in the middle of a secret
                stderr = echoes_of(attempt.credential, attempt.recent_credentials).mask_bytes(stderr, is_error=True)
            failure = reported(self.name, f"{ending}. {stderr[-_QUOTED_ERROR_BYTES:].decode(errors='replace')}", effect)
            failure.reply = Reply(body, 400)
            raise failure
        if request.stdout == "json":
            try:
                body["stdout"] = json_value(stdout)
            except ValueError as error:
                message = f"{self.name} succeeded, but what it wrote is not JSON: {error}."
                raise Failure(Code.SCHEMA_UNSAFE, message, "Tell the operator.", effect=Effect.APPLIED) from None
        return Reply(body)
