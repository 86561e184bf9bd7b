"""What an operator must be told of Redis's memory. There is no I/O here."""

from collections import Counter
from collections.abc import Iterator

from control_plane.features.inbox.alarms import Alarm
from control_plane.features.memory.shares import MESSAGES_PART, QUEUES, Account, Shares

NOTICE_KIND = "memory"
NEARLY = 0.8
_NO_ROOM = 2**15  # bytes, below which an ordinary claim may not fit

_REMEDY = "Give Redis more memory (maxmemory, or the chart's redis.maxMemory)"


def alarms_of(shares: Shares) -> Iterator[Alarm]:
    if shares.in_use >= shares.size * NEARLY:
        yield Alarm(NOTICE_KIND, "Redis", _about_redis(shares))
    for account, held in shares.held.items() if not shares.is_full else ():
        share = shares.of(account)
        if account.kind == "records" and held >= share * NEARLY:
            yield _about_agent(account.owner, held, share)
        elif account.kind in QUEUES and shares.demand.queues.get(account, 0) > share:
            kept = share * MESSAGES_PART
            message = (
                f"The queue {account.owner} has room for only {_mib(kept)} in Redis, and is nearly full. Past that its "
                f"oldest messages are dropped, read or not. {_REMEDY}, or lower a subscription's `keep`."
            )
            if held >= kept * NEARLY:
                yield Alarm(NOTICE_KIND, account.owner, message, is_failure=False)


def _about_redis(shares: Shares) -> str:
    holders = Counter({"the catalog, Redis itself and other data": shares.uncharged})
    holders.update({_described(account): held for account, held in shares.held.items()})
    largest = "; ".join(f"{holder}, {_mib(held)}" for holder, held in holders.most_common(3))
    state = "is full, so new actions, workflows, tasks and events are refused" if shares.is_full else "is nearly full"
    return f"Redis {state}. It uses {_mib(shares.in_use)} of {_mib(shares.size)}: {largest}. {_REMEDY}."


def _about_agent(agent: str, held: int, share: int) -> Alarm:
    is_refused = share - held < _NO_ROOM
    state = "are refused" if is_refused else "will be refused when it is used up"
    message = (
        f"The agent {agent} holds {_mib(held)} in Redis, and its share is {_mib(share)}. Its new actions, workflows "
        f"and tasks {state}. Most of what it holds expires within a day, but unknown outcomes (`reach actions`) and "
        f"flagged workflows (`reach workflows`) stay until they are settled. {_REMEDY} if this is its ordinary load."
    )
    return Alarm(NOTICE_KIND, agent, message, is_failure=is_refused)


def _described(account: Account) -> str:
    return f"the queue {account.owner}" if account.kind in QUEUES else f"the {account.kind} of {account.owner}"


def _mib(size: float) -> str:
    return f"{size / 2**20:,.1f} MiB"
