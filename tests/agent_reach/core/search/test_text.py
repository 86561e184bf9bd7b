import pytest

from agent_reach.core.search.text import MAX_STORED, redact


@pytest.mark.parametrize(
    ("intent", "stored"),
    [
        ("refund order 4711 for ann@example.com", "refund order *** for ***"),
        ("charge 4111 1111 1111 1111", "charge *** *** *** ***"),
        ("open https://example.com/a?key=abc", "open ***"),
        ("log in, my password is swordfish", "log in, my password is ***"),
        ("log in with password hunter2", "log in with password ***"),
        ("set the passphrase to 'correct horse'", "set the passphrase to ***"),
        ("use api_key=abcdef and Bearer xyz", "use api_key=*** and Bearer ***"),
        ("use ghp_abcdefghijklmnopqrstuvwxyzabc", "use ***"),
        ("查询手机13800138000的订单，密码是abc", "查询手机***的订单，密码是***"),
        ("reset my password in the s3 console", "reset my password in the s3 console"),
    ],
)
def test_values_go_and_the_purpose_stays(intent, stored):
    assert redact(intent) == stored
    assert redact(stored) == stored


def test_a_known_secret_goes_in_any_case_and_a_long_intent_is_cut():
    assert redact("sign in with open sesame", ["Open Sesame"]) == "sign in with ***"
    assert len(redact("word " * 1000)) == MAX_STORED
