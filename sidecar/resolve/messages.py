"""Answers one request of the `Resolve` RPC."""

import logging

from agent_reach.common.failure import Code, Failure
from agent_reach.common.wire import error_of
from agent_reach.core.search.answers import Question
from agent_reach.v1 import sidecar_pb2 as pb
from sidecar.resolve.resolver import Resolver

log = logging.getLogger(__name__)


async def answer_request(resolver: Resolver, request: pb.ResolveRequest) -> pb.ResolveResponse:
    try:
        found = await resolver.find(Question.from_message(request), request.run_id, dict(request.context))
        return found.resolution.to_message(request.id)
    except Failure as failure:
        return pb.ResolveResponse(id=request.id, error=error_of(failure))
    except Exception:
        log.exception("A Resolve crashed")
        crash = Failure(Code.UNAVAILABLE, "The sidecar hit an internal error.", "Tell the operator.")
        return pb.ResolveResponse(id=request.id, error=error_of(crash))
