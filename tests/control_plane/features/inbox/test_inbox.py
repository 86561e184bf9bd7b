from control_plane.features.inbox.alarms import CLOSE_AFTER, REPEAT_AFTER, Alarm, Alarms
from control_plane.features.inbox.inbox import UNFORWARDED, Inbox, notice_id


async def subjects(inbox, kind):
    return [notice.subject for notice in await inbox.notices() if notice.kind == kind]


async def test_past_an_agents_limit_one_notice_stands_for_the_rest_of_their_kind(redis):
    inbox = Inbox(redis)
    for number in range(150):
        await inbox.post("task", str(number), f"Task {number}.", caused_by="noisy")
    await inbox.post("task", "theirs", "", caused_by="quiet")
    await inbox.post("workflow", "another kind", "", caused_by="noisy")
    await inbox.dismiss(notice_id("task", "0"))
    await inbox.post("task", "later", "", caused_by="noisy")

    assert await subjects(inbox, "task") == [*map(str, range(1, 100)), "more", "theirs", "later"]
    assert await subjects(inbox, "workflow") == ["another kind"]
    assert next(n for n in await inbox.notices() if n.subject == "more").message.endswith("Task 149.")


async def test_closed_notices_do_not_pile_up_for_a_webhook_that_is_down(redis):
    inbox = Inbox(redis)
    inbox.has_webhook = True
    await inbox.post("task", "one", "")
    await inbox.dismiss(notice_id("task", "one"))
    assert not await redis.exists(UNFORWARDED)


async def test_an_alarms_notice_comes_back_while_it_holds_and_closes_even_after_a_restart(redis):
    inbox, holding = Inbox(redis), [Alarm("memory", "Redis", "Full.")]
    alarms, restarted = Alarms(inbox), Alarms(inbox)
    for each in (alarms, restarted):
        each.watch("memory", lambda: holding)
    await alarms.post(now=0)
    await inbox.dismiss(notice_id("memory", "Redis"))
    await alarms.post(now=REPEAT_AFTER)
    holding.clear()
    await restarted.post(now=0)
    assert await subjects(inbox, "memory") == ["Redis"]

    await restarted.post(now=CLOSE_AFTER + 1)
    assert await subjects(inbox, "memory") == []
