"""Follows a query's pages up to a bound. Each page is a request of its own, with its own permits and retries.

A result that stops short of the last page is degraded, and says how to go on.
"""

import asyncio
from dataclasses import replace

from agent_reach.catalog.multistep import PagingSpec
from agent_reach.common.failure import Failure
from agent_reach.core.results.pagination import Pages
from agent_reach.replies.reply import Reply
from sidecar.pipeline.call import Call, Handler, Result
from sidecar.pipeline.plan import Plan, Superseded


def follow_pages(plan: Plan, inner: Handler) -> Handler:
    return _Pager(plan, spec, inner).handle if (spec := plan.capability.paging) else inner


class _Pager:
    def __init__(self, plan: Plan, spec: PagingSpec, inner: Handler) -> None:
        self._plan, self._spec, self._inner = plan, spec, inner
        self._param = spec.param or ""
        self._is_constrained = any(self._param in grant.params for grant in plan.grants)

    async def handle(self, call: Call) -> Result:
        params = call.params
        pages = Pages(self._spec, params.get(self._param))
        first = await self._inner(call)
        pages.add(first.data, first.reply or Reply(first.data))
        try:
            trouble = await self._gather(call, pages)
        finally:
            call.params, call.link = params, ""
        if pages.position is None:
            return replace(first, data=pages.result())
        return replace(first, data=pages.result(), degraded=True, summary=f"{pages.what_is_left()} {trouble}".strip())

    async def _gather(self, call: Call, pages: Pages) -> str:
        """Returns what went wrong, if anything did."""
        parameters = self._plan.parameters
        try:
            async with asyncio.timeout(call.time_left):
                while pages.position is not None and not pages.are_enough:
                    params = call.params | {self._param: pages.value}
                    if self._is_constrained:
                        self._plan.policy.check(parameters.checked(params), parameters.secrets)
                    if self._spec.by == "link":
                        call.link = pages.position
                    else:
                        call.params = params
                    page = await self._inner(call)
                    pages.add(page.data, page.reply or Reply(page.data))
        except TimeoutError:
            return "No time was left for the next page."
        except Superseded:
            raise
        except Failure as failure:
            return f"The next page failed. {failure.message}"
        return ""
