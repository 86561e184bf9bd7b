"""A query's pages. Each is a request of its own, with its own permits and retries.

- A call reads one page, and says so if there is more, whether or not the capability has `paging`.
- With `paging` that follows, it reads up to a bound. A result that stops short of the last page is degraded.
- With `all_pages`, it reads every page or fails.
"""

import asyncio
from contextlib import suppress
from dataclasses import replace

from agent_reach.common.exact_json import JsonObject
from agent_reach.common.failure import Code, Failure, invalid_params
from agent_reach.core.results.output_filter import OutputFilter
from agent_reach.core.results.page_signs import find_items
from agent_reach.core.results.pagination import MAX_BYTES, MAX_PAGES, More, Pages
from agent_reach.core.results.paging_conventions import Controls
from agent_reach.replies.reply import Reply
from agent_reach.runtime.offload import offload_if_large
from sidecar.pipeline.call import Call, Handler, Result, Unfinished
from sidecar.pipeline.plan import Plan, Superseded

_PAST_THE_END = (404, 416)
_ASK_FOR_LESS = "Narrow the query, or read one page at a time."


def follow_pages(plan: Plan, inner: Handler) -> Handler:
    return _Pager(plan, inner).handle


class _Pager:
    def __init__(self, plan: Plan, inner: Handler) -> None:
        capability = plan.capability
        self._plan, self._spec, self._inner = plan, capability.paging, inner
        self._constrained = {name for grant in plan.grants for name in grant.params}
        bound = {name for grant in plan.grants for name in grant.bind}
        self._controls = Controls(capability.parameters, capability.request, bound)
        self._filter = OutputFilter(capability)

    async def handle(self, call: Call) -> Result:
        if call.request.all_pages:
            return await self._every_page(call)
        result = await self._inner(call)
        if self._spec and self._spec.follow:
            return await self._some_pages(call, result, self._spec.max_pages)
        if find_items(result.data) is not None and result.reply:
            with suppress(Failure):  # a reply that is not the page that was expected is still the answer
                pages = self._begun(call, result)
                if pages.more is More.YES or not self._plan.capability.is_action:
                    await self._say_what_is_left(result, pages)
        return result

    def _begun(self, call: Call, first: Result) -> Pages:
        pages = Pages(self._spec, self._controls, call.params)
        pages.add(first.data, first.reply or Reply(first.data))
        return pages

    async def _say_what_is_left(self, result: Result, pages: Pages) -> None:
        said = pages.what_is_left()
        if said and result.reply and not self._filter.passes_everything:
            allowed = await offload_if_large(len(result.encoded()), lambda: self._filter.narrowed(result.data))
            pages.quote_only(Reply(allowed, headers=result.reply.headers))
            said = self._filter.scrubbed(pages.what_is_left(), result.reply.body)
        if said:
            result.more, result.summary = said, f"{said} {result.summary}".rstrip()

    async def _some_pages(self, call: Call, first: Result, most: int) -> Result:
        pages, trouble = self._begun(call, first), ""
        try:
            await self._gather(call, pages, most)
        except TimeoutError:
            trouble = "No time was left for the next page."
        except Superseded:
            raise
        except Failure as failure:
            trouble = f"The next page failed. {failure.message}"
        result = replace(first, data=pages.result())
        if pages.more is not More.NO:
            result.degraded, result.summary = True, trouble
        await self._say_what_is_left(result, pages)
        return result

    async def _every_page(self, call: Call) -> Result:
        params = call.params
        try:
            call.params = self._with_largest_size(call)
            first = await self._inner(call)
            is_no_list = not self._spec and first.data is not None and find_items(first.data) is None
            if is_no_list or isinstance(first, Unfinished):
                return first
            pages = self._begun(call, first)
            await self._gather(call, pages, MAX_PAGES)
        except TimeoutError:
            raise Failure(Code.DEADLINE_EXCEEDED, "No time was left for the next page.", _ASK_FOR_LESS) from None
        finally:
            call.params = params
        read = f"{self._plan.name} has more than the {len(pages.items):,} items that were read"
        if pages.was_capped:
            raise Failure(Code.TOO_LARGE, f"{read}, but its upstream gives no more.", "Narrow the query.")
        if pages.more > More.UNLIKELY and not self._can_go_on(pages):
            advice = "Narrow the query, or tell the operator to give it `paging`."
            raise invalid_params(f"{read}, or may have, but there is no way to ask for the next page. {advice}")
        if pages.more is not More.NO and self._can_go_on(pages):
            bound = f"At most {MAX_PAGES} pages and {MAX_BYTES >> 20} MiB are read."
            raise Failure(Code.TOO_LARGE, f"{read}. {bound}", _ASK_FOR_LESS)
        return replace(first, data=pages.result(), items_at=pages.items_at)

    def _with_largest_size(self, call: Call) -> JsonObject:
        """Fewer requests read the same items, unless the caller has chosen a size or a numbered page."""
        roles, largest = self._controls.roles, self._controls.largest_size
        chosen = call.request.params.keys() | self._constrained
        if largest is None or largest > 1000 or chosen & {roles["size"], roles.get("page")}:
            return call.params
        return call.params | {roles["size"]: largest}

    def _can_go_on(self, pages: Pages) -> bool:
        """Only a catalog can allow a link to be followed, as it may lead to any path of the upstream."""
        return bool(pages.position.params or (pages.position.link and pages.is_declared))

    async def _gather(self, call: Call, pages: Pages, most: int) -> None:
        given, parameters = call.params, self._plan.parameters
        follows = self._spec is not None and self._spec.follow
        try:
            async with asyncio.timeout(call.time_left):
                while pages.more is not More.NO and self._can_go_on(pages) and not pages.are_enough(most):
                    position = pages.position
                    params = given | position.params
                    if position.link and self._spec and self._spec.param:
                        params = given | {self._spec.param: None} | position.params
                    if any(params.get(name) != given.get(name) for name in self._constrained):
                        self._plan.policy.check(parameters.checked(params), parameters.secrets)
                    # Behind a proxy a link names another origin, where its parameters still work.
                    if position.link and (follows or not position.params):
                        call.params, call.link = given, position.link
                    else:
                        call.params, call.link = given | position.params, ""
                    await self._add_next(call, pages)
        finally:
            call.params, call.link = given, ""

    async def _add_next(self, call: Call, pages: Pages) -> None:
        try:
            page = await self._inner(call)
        except Failure as failure:
            if not (pages.more is More.UNLIKELY and failure.reply and failure.reply.status in _PAST_THE_END):
                raise
            pages.more = More.NO
        else:
            pages.add(page.data, page.reply or Reply(page.data))
