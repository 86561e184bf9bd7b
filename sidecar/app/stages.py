"""The pipeline: every stage, outermost first, with the reason for its place."""

from collections.abc import Sequence

from agent_reach.common.clock import Clock
from agent_reach.connectors.credentials import CONSENT
from sidecar.app.core import Core
from sidecar.features.actions.approvals import Approvals
from sidecar.features.actions.claims import Claims
from sidecar.features.actions.duplicates import mark_replays
from sidecar.features.audit.records import keep_replies
from sidecar.features.cache.stages import Cache
from sidecar.features.consent import Consents
from sidecar.features.credentials.end_users import EndUsers
from sidecar.features.credentials.renewal import Credentials
from sidecar.features.events.feed import Feeds
from sidecar.features.events.filters import Callbacks, EventFilters
from sidecar.features.guards.loops import LoopGuard
from sidecar.features.guards.preconditions import Preconditions
from sidecar.features.guards.preflight import DryRun, Preflights
from sidecar.features.handles import Handles
from sidecar.features.jobs import Jobs, JobStore
from sidecar.features.limits.concurrency import Concurrency
from sidecar.features.limits.permits import Permits, Quotas
from sidecar.features.providers.assembly import Providers
from sidecar.features.requests.batches import split_batches
from sidecar.features.requests.pagination import follow_pages
from sidecar.features.requests.variants import by_variant
from sidecar.features.resilience.breakers import Breakers
from sidecar.features.resilience.fallbacks import Fallbacks
from sidecar.features.resilience.health import follow_health, report_down
from sidecar.features.resilience.retries import Retries
from sidecar.features.resolve.feedback import Feedback
from sidecar.features.results.detectors import Detectors
from sidecar.features.results.fetch import Fetch
from sidecar.features.results.files import Files
from sidecar.features.results.gating import Gating
from sidecar.features.results.output_filter import OutputFiltering, filter_failures, translate_result
from sidecar.features.results.refs import Refs
from sidecar.features.scripts.journal import Journals
from sidecar.features.scripts.serving import Scripts
from sidecar.features.untrusted.history import History, Recent
from sidecar.features.untrusted.holding import Holding
from sidecar.features.untrusted.receiving import Receiving
from sidecar.features.workflows.engine import Engine
from sidecar.features.workflows.journal import Journal
from sidecar.features.workflows.serving import Workflows
from sidecar.features.workflows.steps import Services
from sidecar.pipeline.call import Handler
from sidecar.pipeline.deadline import Deadline
from sidecar.pipeline.exchange import exchange
from sidecar.pipeline.plan import BuiltIn, Plan, Stage, admit


class Pipeline:
    def __init__(self, core: Core) -> None:
        self._runner = core.runner
        refs, credentials = Refs(core.link), Credentials(core.link, core.background)
        end_users = EndUsers(core.table, credentials)
        claims = Claims(core.link, core.runner, core.stalls, core.background, Clock())
        core.cleanup.push_async_callback(claims.close)
        approvals = Approvals(core.link, core.runner, end_users)
        cache = Cache(core.link, core.settings.cache_mb * 2**20, core.background, core.work)
        preflights, gating, handles = Preflights(core.table, core.ledger), Gating(refs), Handles(core.runner)
        preconditions, detectors = Preconditions(core.runner, core.table), Detectors(core.runner)
        filters = EventFilters(
            core.link, core.table, core.users, core.notices, preconditions.check, detectors.scanned_for
        )
        files, permits = Files(refs, core.runner), Permits(core.ledger, core.table)
        history, recent = History(core.link, core.work), Recent()
        receiving, holding = Receiving(history, recent, core.table), Holding(history, recent)
        self.feeds = Feeds(filters, gating, files, core.memory.events, cache.doubt, receiving.events)
        store, callbacks = JobStore(core.link), Callbacks(core.link, filters)
        jobs = Jobs(core.runner, core.table, handles, store, callbacks, cache.written, end_users, core.work)
        services = Services(core.runner, core.table, Journal(core.link), core.stalls)
        engine = Engine(services, core.recorder, core.background)
        workflows = self._workflows = Workflows(engine, core.ledger, handles, end_users, core.work)
        providers = self._providers = Providers(core.link, core.table, core.upstreams, handles)
        journals, settings = Journals(core.link, end_users, core.work), core.settings
        scripts = Scripts(core.runner, core.table, journals, settings.script_workers, settings.script_memory_mb)
        core.cleanup.push_async_callback(scripts.close)
        handles.followers[CONSENT] = Consents(core.link, handles).follow
        follow_health(core.link, core.table, core.upstreams)
        core.background.repeat(lambda: report_down(core.link, core.table, core.upstreams))
        self.built_ins: list[BuiltIn] = [
            Fetch(refs, core.table, end_users, preconditions.check_again).built_in,
            approvals.built_in,
            handles.built_in,
            workflows.rollback,
            scripts.built_in,
            DryRun(core.table, core.ledger).built_in,
            Feedback(core.resolver, core.table).built_in,
            *providers.built_ins,
        ]

        # Once for each call.
        self._call_stages: list[Stage] = [
            gating.stage,  # outermost, so that every answer fits, and none is lost to the deadline here
            files.stage,  # outside all that stores a result or judges parameters, since a ref soon expires
            receiving.stage,  # outside all that can answer from what is stored, and before the gate cuts anything
            detectors.late_stage,  # outside jobs and fallbacks, and inside all that keeps a result under a ref
            mark_replays,  # outside whatever goes on to wait for a replayed job or task
            admit,  # before the rest, so that nothing is spent on a call that policy refuses
            journals.stage,  # after policy, which a resumed script must still pass, and before a job is begun again
            jobs.stage,  # outside the deadline and the claim, which are the submission's; it keeps its own time
            providers.stage,  # outside the claim, so that a task that is handed off again is waited for again
            Deadline(core.work).stage,  # around everything that can wait
            end_users.stage,  # before all that can answer from what is stored, or ask a person
            workflows.stage,  # before the guards, as `claims.recall` is
            workflows.undos,  # around claims, since a step whose outcome is replayed must still be undone
            claims.recall,  # around the guards, which an action that has already run would no longer pass
            LoopGuard().stage,  # outside the cache, since a model can loop on a cached answer too
            preflights.before_guards,  # so that no query or step is paid for by a call that would be refused
            preconditions.stage,  # outside the cache, so that a kept result is judged too
            holding.stage,  # just outside approvals, to which it hands the calls that it holds
            approvals.stage,  # after the guards, so that nobody is asked about a call that they refuse
            preflights.before_asking,  # so that nobody approves what would be refused
            claims.stage,  # around everything that can have an effect
            holding.before_sending,  # inside claims, which have used up a held call's approval
            cache.reads,  # inside approvals, so that a kept result needs one too, and before anything is spent
            preflights.before_sending,  # inside claims and the cache, whose answers cost nothing
            Quotas(core.ledger).stage,  # outside fallbacks, which would otherwise be a way round them
            Fallbacks(core.runner, core.settings.cache_mb * 2**20).stage,  # answers while the breaker is open
            split_batches,  # outside the output filter, because the allowlist describes one part's reply
            detectors.stage,  # outside the output filter, so that a detector is sent only what that has left
            OutputFiltering(core.notices).stage,  # inside whatever stores a result, and around whatever produces one
        ]

        # Once for each request that a call makes of its connector.
        self._request_stages: list[Stage] = [
            Breakers(core.notices).stage,  # outside retries, so that it counts calls and not attempts
            cache.writes,  # once for all attempts
            translate_result,  # inside the output filter, whose allowlist is in the agent's words
            follow_pages,  # outside retries, so that only the page that failed is asked for again
            Retries().stage,  # before the rest, so that each attempt takes its own turn and permit
            credentials.stage,  # its second attempt needs a turn and a permit too
            Concurrency().stage,  # before permits, which would lapse while the call waited for its turn
            permits.stage,  # the last to wait, so that a permit is checked at the moment of sending
            filter_failures,  # so that no other stage can repeat what the allowlist or redaction withholds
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
