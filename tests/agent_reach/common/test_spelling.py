import pytest

from agent_reach.common.spelling import did_you_mean

NAMES = ["tickets.get", "tickets.create", "git.issueCreateIssue", *(f"orders.report{n}" for n in range(50))]


@pytest.mark.parametrize(
    ("wrong", "meant"),
    [
        ("tickets.gte", "tickets.get"),
        ("ticket_create", "tickets.create"),
        ("issueCreateIssue", "git.issueCreateIssue"),
        ("git.create_issue", "git.issueCreateIssue"),
    ],
)
def test_a_slip_is_corrected(wrong, meant):
    assert did_you_mean(wrong, NAMES) == f"Did you mean {meant}?"


@pytest.mark.parametrize("wrong", ["tickets.delete", "weather", "", "x" * 100_000], ids=range(4))
def test_another_operation_is_not_taken_for_a_slip(wrong):
    assert did_you_mean(wrong, NAMES) == ""
