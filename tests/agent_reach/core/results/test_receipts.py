import pytest

from agent_reach.core.results.receipts import receipt_of

USER = {"id": 5, "login": "ann", **{f"{name}_url": "https://example.com/users/ann" for name in "abcdefgh"}}
BODY = "It does not work. " * 20
ISSUE = {"id": 9, "number": 7, "url": "https://example.com/api/7", "html_url": "https://example.com/7", "user": USER}
ISSUE |= {"title": "Crash", "body": BODY, "state": "open", "assignees": [USER], "labels": [], "milestone": None}
ISSUE |= {"comments": 0, "created_at": "2027-01-04T10:00:00Z"}


def test_a_new_record_is_cut_to_its_identifiers_and_what_became_of_the_parameters():
    receipt = receipt_of(ISSUE, {"title": "Crash", "body": BODY, "assignees": ["ann"], "labels": [3]}, 250)
    assert receipt == {key: ISSUE[key] for key in ("id", "number", "html_url", "title", "state")} | {
        "assignees": [{"login": "ann"}],
        "labels": [],  # which the upstream ignored
    }


def test_a_wrapped_record_keeps_its_shape_and_a_secret_that_is_shown_once():
    receipt = receipt_of({"data": {"id": 1, "owner": USER, "client_secret": "s3"}}, {}, 250)
    assert receipt == {"data": {"id": 1, "client_secret": "s3"}}


@pytest.mark.parametrize(
    "reply",
    [
        {"id": 1, "url": "https://example.com/1"},
        {"id": "c1", "choices": [{"message": {"content": BODY * 2}}], "usage": {"tokens": 9}},
        {"took": 3, "hits": [ISSUE, ISSUE]},
        ISSUE | {"errors": ["The label does not exist."]},
        {"sentiment": {f"aspect{n}": n for n in range(1, 60)}},
        BODY,
    ],
)
def test_a_reply_that_is_short_or_is_the_answer_itself_stays_whole(reply):
    assert receipt_of(reply, {}, 250) is reply
