"""The pipeline: every stage, outermost first, with the reason for its place."""

from collections.abc import Sequence

from agent_reach.common.clock import Clock
from sidecar.actions.approvals import Approvals
from sidecar.actions.claims import Claims
from sidecar.actions.duplicates import mark_replays
from sidecar.audit.replies import keep_replies
from sidecar.cache.assembly import Cache
from sidecar.core import Core
from sidecar.credentials.end_users import EndUsers
from sidecar.credentials.stage import Credentials
from sidecar.guards.dry_run import DryRun
from sidecar.guards.loops import LoopGuard
from sidecar.guards.preconditions import Preconditions
from sidecar.guards.preflight import Preflights
from sidecar.guards.quotas import Quotas
from sidecar.limits.concurrency import Concurrency
from sidecar.limits.permits import Permits
from sidecar.pipeline.admission import admit
from sidecar.pipeline.call import Handler
from sidecar.pipeline.deadline import Deadline
from sidecar.pipeline.exchange import exchange
from sidecar.pipeline.plan import BuiltIn, Plan, Stage
from sidecar.providers.assembly import Providers
from sidecar.recovery.breakers import Breakers
from sidecar.recovery.fallbacks import Fallbacks
from sidecar.recovery.health import follow_health
from sidecar.recovery.retries import Retries
from sidecar.resolve.feedback import Feedback
from sidecar.results.fetch import Fetch
from sidecar.results.gating import Gating
from sidecar.results.refs import Refs
from sidecar.results.screening import Screening, screen_failures
from sidecar.results.translation import translate_result
from sidecar.series.batches import split_batches
from sidecar.series.jobs import Jobs
from sidecar.series.paging import follow_pages
from sidecar.variants.serving import by_variant
from sidecar.workflows.serving import Workflows


class Pipeline:
    def __init__(self, core: Core) -> None:
        self._runner = core.runner
        refs, credentials = Refs(core.link), Credentials(core.link, core.background)
        end_users = EndUsers(core.table, credentials)
        claims = Claims(core.link, core.runner, core.stalls, core.background, Clock())
        core.cleanup.push_async_callback(claims.close)
        approvals = Approvals(core.link, end_users)
        cache, preflights = Cache(core), Preflights(core.table, core.ledger)
        jobs = Jobs(core, cache.written, end_users)
        workflows = self._workflows = Workflows(core, jobs, end_users)
        providers = self._providers = Providers(core, jobs)
        follow_health(core)
        self.built_ins: list[BuiltIn] = [
            Fetch(refs, core.table, end_users).built_in,
            approvals.built_in,
            jobs.built_in,
            workflows.rollback,
            DryRun(core.table, core.ledger).built_in,
            Feedback(core.resolver, core.table).built_in,
            *providers.built_ins,
        ]

        # Once for each call.
        self._call_stages: list[Stage] = [
            Gating(refs).stage,  # outermost, so that every answer fits, and none is lost to the deadline here
            mark_replays,  # outside whatever goes on to wait for a replayed job or task
            admit,  # before the rest, so that nothing is spent on a call that policy refuses
            jobs.stage,  # outside the deadline and the claim, which are the submission's; it keeps its own time
            providers.stage,  # outside the claim, so that a task that is handed off again is waited for again
            Deadline(core.work).stage,  # around everything that can wait
            end_users.stage,  # before all that can answer from what is stored, or ask a person
            workflows.stage,  # before the guards, as `claims.recall` is
            workflows.undos,  # around claims, since a step whose outcome is replayed must still be undone
            claims.recall,  # around the guards, which an action that has already run would no longer pass
            LoopGuard().stage,  # outside the cache, since a model can loop on a cached answer too
            preflights.before_guards,  # so that no query or step is paid for by a call that would be refused
            Preconditions(core.runner).stage,
            approvals.stage,  # after the guards, so that nobody is asked about a call that they refuse
            preflights.before_asking,  # so that nobody approves what would be refused
            claims.stage,  # around everything that can have an effect
            cache.reads,  # inside approvals, so that a kept result needs one too, and before anything is spent
            preflights.before_sending,  # inside claims and the cache, whose answers cost nothing
            Quotas(core.ledger).stage,  # outside fallbacks, which would otherwise be a way round them
            Fallbacks(core.runner, core.settings.cache_mb * 2**20).stage,  # answers while the breaker is open
            split_batches,  # outside screening, because the allowlist describes one part's reply
            Screening(core.notices).stage,  # inside whatever stores a result, and around whatever produces one
        ]

        # Once for each request that a call makes of its connector.
        self._request_stages: list[Stage] = [
            Breakers(core.notices).stage,  # outside retries, so that it counts calls and not attempts
            cache.writes,  # once for all attempts
            translate_result,  # inside screening, whose allowlist is in the agent's words
            follow_pages,  # outside retries, so that only the page that failed is asked for again
            Retries().stage,  # before the rest, so that each attempt takes its own turn and permit
            credentials.stage,  # its second attempt needs a turn and a permit too
            Concurrency().stage,  # before permits, which would lapse while the call waited for its turn
            Permits(core.ledger).stage,  # the last to wait, so that a permit is checked at the moment of sending
            screen_failures,  # so that no other stage can repeat what the allowlist or redaction withholds
            keep_replies,  # innermost, where each reply is still as it came
        ]

    def compile(self, plan: Plan) -> Handler:
        """Raises `ValueError` if the capability cannot be served."""
        own = plan.built_in or self._workflows.handler(plan)
        return _wrap(self._call_stages, plan, own or by_variant(plan, self._compile_request, self._runner))

    def _compile_request(self, plan: Plan) -> Handler:
        return _wrap(self._request_stages, plan, exchange(plan, self._providers.relay_for(plan)))


def _wrap(stages: Sequence[Stage], plan: Plan, handler: Handler) -> Handler:
    for stage in reversed(stages):
        handler = stage(plan, handler)
    return handler
