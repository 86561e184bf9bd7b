"""The stage that keeps bytes out of a model's text, and lets a ref stand for them in a later call.

The files of one result are kept together, as a list in MessagePack. A file's ref is that list's, a dot and its number.
Code that asks for a `full` result, and a workflow's steps, get a result as its connector gave it.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from msgspec import msgpack, structs

from agent_reach.common.built_ins import FETCH
from agent_reach.common.exact_json import Json, encode
from agent_reach.common.failure import Failure, invalid_params
from agent_reach.connectors.echoes import echoes_of
from agent_reach.core.params.files import FileParams
from agent_reach.core.results.files import File, Unwrapping, Withholding, may_hold_files
from agent_reach.replies.files import text_in, type_of
from agent_reach.runtime.memory import UNCOUNTED_BYTES, reserve_for_result
from agent_reach.runtime.offload import LARGE_BYTES, offload, offload_if_large
from agent_reach.v1 import sidecar_pb2 as pb
from sidecar.features.results.refs import Refs
from sidecar.features.results.sources import source_of_failure
from sidecar.pipeline.call import Call, Handler, Result
from sidecar.pipeline.plan import Plan
from sidecar.pipeline.runner import Runner

MAX_REFS = 20  # in one call's parameters
MAX_MEDIA = 4  # images and audio in one outcome
MAX_MEDIA_BYTES = 3 * 2**20  # of them all. Models' APIs take an image of 5 MB, counted as base64.

_OUTCOME_BYTES = 2**16  # for all but its data and media
_NOT_KEPT = "Its files are too large to keep under a ref. Only a script can pass them on."


class Files:
    """It changes nothing that it is given, because a result or a failure may be shared between calls."""

    def __init__(self, refs: Refs, runner: Runner) -> None:
        self._refs, self._runner = refs, runner

    def stage(self, plan: Plan, inner: Handler) -> Handler:
        file_params = plan.parameters.files

        async def handle(call: Call) -> Result:
            if file_params:
                await self._fill_in(file_params, call)
            if (call.parent or call.request.full) and not call.in_script:
                return await inner(call)
            try:
                result = await inner(call)
            except Failure as failure:
                if failure.data is None or call.in_script or not may_hold_files(encode(failure.data)):
                    raise
                details = await self._for_model(plan, call, Result(failure.data, source=source_of_failure(call)))
                raise replace(failure, data=details.data) from None
            if result.ref and not call.in_script:  # a fetch, of what has been through here
                return result
            encoded = result.encoded()
            is_large = len(encoded) > LARGE_BYTES
            if not (await offload(lambda: may_hold_files(encoded)) if is_large else may_hold_files(encoded)):
                return result
            if len(encoded) > UNCOUNTED_BYTES:
                await reserve_for_result(encoded)
            if not call.in_script:
                return await self._for_model(plan, call, result)
            unwrapping = Unwrapping(_mask_for(plan, call))
            data = await offload_if_large(len(encoded), lambda: unwrapping.apply(result.data))
            return replace(result, data=data, data_json=None)

        return handle

    async def _fill_in(self, file_params: FileParams, call: Call) -> None:
        """Each ref is read by a fetch, so that it is allowed, and recorded, as one."""
        params = call.request.params
        if call.in_script:
            file_params.refuse_bare_base64(params)
        if len(refs := file_params.refs_in(params)) > MAX_REFS:
            raise invalid_params(f"A call takes at most {MAX_REFS} refs.")
        if refs:
            kept = {ref: (await self._runner.nested(call.child(FETCH, {"ref": ref}))).data for ref in refs}
            call.request = structs.replace(call.request, params=file_params.with_files(params, kept))

    async def _for_model(self, plan: Plan, call: Call, result: Result) -> Result:
        withholding = Withholding(_mask_for(plan, call))

        def withhold() -> tuple[Json, bytes]:
            data = withholding.apply(result.data)
            return data, msgpack.encode([file for file, _ in withholding.withheld.values()])

        data, files = await offload_if_large(len(result.encoded()), withhold)
        if not withholding.withheld:
            return replace(result, data=data)
        ref = await self._refs.keep(call.shown_as or plan, call, result.source, files, holds_files=True)
        media = []
        for number, (file, description) in enumerate(withholding.withheld.values(), 1):
            if ref:
                description["ref"] = f"{ref}.{number}"
                media += _media(file, description["ref"])
            else:
                del description["ref"]
        summary = result.summary if ref else f"{result.summary} {_NOT_KEPT}".lstrip()
        return replace(result, data=data, summary=summary, media=media)


def fetched_file(kept: bytes, ref: str, *, whole: bool) -> tuple[bytes, list[pb.Media]]:
    """One of the kept files, as JSON: its value if `whole`, else its text or its description."""
    files, number = msgpack.decode(kept, type=list[File]), ref.partition(".")[2] or "1"
    if not (number.isdecimal() and 1 <= int(number) <= len(files)):
        raise invalid_params("ref: no file has this ref.")
    file = files[int(number) - 1]
    if whole:
        return encode(file.value()), []
    text = text_in(file.data)
    return encode(file.description() | {"ref": ref} if text is None else text), _media(file, ref)


def media_shown(media: Sequence[pb.Media], data_json: bytes, room: int) -> list[pb.Media]:
    """The first of those that the gate has left in the result, as far as they fit a message."""
    shown: list[pb.Media] = []
    room = min(room - _OUTCOME_BYTES, MAX_MEDIA_BYTES)
    for each in media:
        if len(shown) < MAX_MEDIA and len(each.data) <= room and f'"{each.ref}"'.encode() in data_json:
            shown.append(each)
            room -= len(each.data)
    return shown


def _media(file: File, ref: str) -> list[pb.Media]:
    """An image counts only if its bytes show it, because a model's API refuses a whole request for a false one."""
    is_media = type_of(file.data).startswith("image/") or file.content_type.startswith("audio/")
    if not is_media or len(file.data) > MAX_MEDIA_BYTES:
        return []
    return [pb.Media(ref=ref, content_type=file.content_type, data=file.data)]


def _mask_for(plan: Plan, call: Call) -> Callable[[bytes], bytes]:
    if plan.upstream and (credential := call.credential or plan.upstream.delivered.credential):
        return echoes_of(credential, plan.upstream.delivered.recent).mask_bytes
    return bytes
