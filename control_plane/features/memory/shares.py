"""Divides Redis's memory. There is no I/O here.

Everything that an agent or an event's sender makes Redis keep is charged to an account, and the accounts' shares
together fit the Redis. What happens when an account reaches its share depends on its kind:

    records            An agent's claims, approvals, workflows, tasks and so on. New work is refused.
    outcomes, results  The data of an agent's large outcomes, and its kept results. The oldest is evicted.
    events, messages   One subscription's queue, or one mailbox. The oldest is dropped, and its readers are told.

Records are planned as if there were no outcomes or results, which get only part of what records leave. So those give
way first, and never cause a refusal.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from agent_reach.common.built_ins import mailbox_of

Kind: TypeAlias = Literal["records", "outcomes", "results", "events", "messages"]

USABLE = 0.9  # of Redis's memory. The rest is for work that is under way, and for operators.
OVERDRAFT = 0.05  # of Redis's memory, by which work that is under way may pass the shares
QUEUES: dict[Kind, float] = {"events": 0.4, "messages": 0.1}  # of what is usable
MESSAGES_PART = 0.75  # of a queue's share. The ids that it remembers and its dead letters have half of the rest each.
EVICTABLE: dict[Kind, float] = {"outcomes": 0.5, "results": 0.25}  # of what records leave
RESERVED = 0.25  # of a pool, in equal parts that nobody else can take
BORROWABLE = 2 / 3  # of what the others leave of the rest, so that some is always left


class Account(NamedTuple):
    kind: Kind
    owner: str  # an agent, or a queue


def account_of_queue(queue: str) -> Account:
    return Account("messages" if mailbox_of("") in queue else "events", queue)


@dataclass(frozen=True)
class Demand:
    """What the catalog declares."""

    agents: int = 0
    queues: Mapping[Account, int] = field(default_factory=dict)  # the bytes that each queue asks for


class Pool:
    """Memory that several owners share. One alone can use half of it, and several converge on equal parts.

    This is the dynamic threshold by which a switch shares its buffer between ports, with a reserve for each.
    """

    def __init__(self, size: float, used: Mapping[str, int], owners: int, borrowable: float = BORROWABLE) -> None:
        self.used = used
        self._reserve = size * RESERVED / max(owners, len(used), 1)
        self._unborrowed = size * (1 - RESERVED) - sum(map(self._borrowed, used))
        self._borrowable = borrowable

    def share(self, owner: str) -> int:
        return int(self._reserve + self._borrowable * max(0.0, self._unborrowed + self._borrowed(owner)))

    def _borrowed(self, owner: str) -> float:
        return max(0.0, self.used.get(owner, 0) - self._reserve)


class Shares:
    """The shares at one moment, given Redis's size, how much of it is in use, and what the accounts hold."""

    def __init__(self, size: int, in_use: int, held: Mapping[Account, int], demand: Demand) -> None:
        self.size, self.in_use, self.held, self.demand = size, in_use, held, demand
        self.is_full = in_use >= size * USABLE
        self.uncharged = max(0, in_use - sum(held.values()))  # the catalog, Redis itself, and other programs' data
        self.pools: dict[Kind, Pool] = {}
        left = available = max(0.0, size * USABLE - self.uncharged)
        for kind, part in QUEUES.items():
            wanted = [amount for queue, amount in demand.queues.items() if queue.kind == kind]
            used = self._used(kind)
            # A queue's share does not follow `available`, or a passing shortage would drop events that nobody has read.
            self.pools[kind] = Pool(size * USABLE * part, used, len(wanted), 1 if len(wanted) == 1 else BORROWABLE)
            left -= max(sum(used.values()), min(sum(wanted), available * part))
        records = self.pools["records"] = Pool(max(0.0, left), self._used("records"), demand.agents)
        for kind, part in EVICTABLE.items():
            self.pools[kind] = Pool(max(0.0, left - sum(records.used.values())) * part, self._used(kind), demand.agents)

    def of(self, account: Account) -> int:
        return self.pools[account.kind].share(account.owner)

    def left(self, account: Account) -> int:
        return 0 if self.is_full else self.of(account) - self.held.get(account, 0)

    def _used(self, kind: Kind) -> dict[str, int]:
        return {account.owner: amount for account, amount in self.held.items() if account.kind == kind}


class Overdrafts:
    """How far work that is under way may take an agent's records past their share.

    An overdraft counts from what the agent held when it ran out, because a share can fall below what is held.
    """

    def __init__(self) -> None:
        self._ran_out_at: dict[str, int] = {}
        self._pool = Pool(0, {}, 0)

    def update(self, shares: Shares) -> None:
        held = shares.pools["records"].used
        self._ran_out_at = {
            agent: min(amount, self._ran_out_at.get(agent, amount))
            for agent, amount in held.items()
            if shares.left(Account("records", agent)) <= 0
        }
        drawn = {agent: held[agent] - start for agent, start in self._ran_out_at.items()}
        self._pool = Pool(shares.size * OVERDRAFT, drawn, shares.demand.agents)

    def left(self, agent: str) -> int:
        return self._pool.share(agent) - self._pool.used.get(agent, 0)
