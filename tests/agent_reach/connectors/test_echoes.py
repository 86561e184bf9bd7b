import base64
import html
import json
from urllib.parse import quote, quote_plus

import pytest

from agent_reach.connectors.echoes import MASK, Echoes

SECRET = 'k3y/with+odd "bits" & é\\~?>>Zq9'
ESCAPES = {
    "plain": str,
    "url": quote,
    "form": quote_plus,
    "url twice": lambda text: quote(quote(text, safe=""), safe=""),
    "json": lambda text: json.dumps(text)[1:-1],
    "json with slashes": lambda text: json.dumps(text)[1:-1].replace("/", "\\/").replace("+", "\\u002B"),
    "json twice": lambda text: json.dumps(json.dumps(text)[1:-1])[1:-1],
    "xml": html.escape,
    "json, letters too": lambda text: "".join(f"\\u{ord(each):04X}" for each in text),
    "xml, letters too": lambda text: "".join(f"&#{ord(each)};" for each in text),
    "url, letters too": lambda text: "".join(f"%{byte:02x}" for byte in text.encode()),
}


@pytest.mark.parametrize("escape", ESCAPES.values(), ids=ESCAPES)
@pytest.mark.parametrize("spelling", [SECRET, base64.b64encode(SECRET.encode()).decode()])
def test_an_escaped_secret_is_masked_and_its_surroundings_are_kept(spelling, escape):
    echoes, text = Echoes(SECRET), f"before {escape(spelling)} after"
    assert echoes.may_be_in(text.encode())
    assert echoes.mask_text(text) == f"before {MASK} after"
    assert echoes.mask_bytes(b"\xff" + text.encode()) == b"\xff" + f"before {MASK} after".encode()


@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode])
@pytest.mark.parametrize("before", ["Bearer ", "token=", "key: "])
def test_a_secret_inside_a_longer_base64_text_is_masked_at_any_offset(encode, before):
    masked = Echoes(SECRET).mask_text(encode(f"{before}{SECRET}; path".encode()).decode())
    assert len(masked.replace(MASK, "")) <= len(encode(f"{before}; path".encode())) + 3


def test_escapes_that_hide_no_secret_are_left_as_they_are():
    text = "\\u0041 %41 &#65; \0"
    assert Echoes(SECRET).mask_text(text) == text


def test_a_short_secret_is_masked_where_it_is_a_whole_word():
    text = "sent hunter2, key%3Dhunter2 and aHVudGVyMg== to hunter22"
    assert Echoes("hunter2").mask_text(text) == f"sent {MASK}, key%3D{MASK} and {MASK} to hunter22"


@pytest.mark.parametrize("secret", ["test", "1234", "x"])
def test_a_secret_that_could_be_data_is_masked_only_where_it_is_shown_as_a_credential(secret):
    echoes = Echoes(secret, names=["X-Auth"])
    ordinary = {"title": secret, secret: [f"a {secret} of the token {secret}s", 1234], "key": secret}
    assert echoes.mask(ordinary) == ordinary
    for shown in ["Bearer {}", "/?a=1&api_key={}&b", '{{"password": "{}"}}', "x-auth: {}", "<Token>{}</Token>"]:
        assert echoes.mask(shown.format(secret)) == shown.format(MASK)
    assert echoes.mask({"x-auth": [secret], "accessToken": secret}) == {"x-auth": [MASK], "accessToken": MASK}


def test_a_secret_that_is_a_word_is_masked_in_errors():
    assert Echoes("test").mask({"message": "Is test valid?"}, is_error=True) == {"message": f"Is {MASK} valid?"}
    assert Echoes("test").mask({"error": "Not test", "code": "test_mode"}) == {
        "error": f"Not {MASK}",
        "code": "test_mode",
    }


def test_a_secret_of_digits_is_masked_as_a_number_too():
    assert Echoes("80417263").mask([80417263, 8041726]) == [MASK, 8041726]
