import numpy as np
import pytest

from agent_reach.catalog.model import Capability
from agent_reach.core.search.answers import Match, choose, reordered
from agent_reach.core.search.entries import Entry, LearnedExample
from agent_reach.core.search.ranker import Ranker
from agent_reach.core.search.text import normalise
from agent_reach.core.search.vectors import Space, pack

TOOLS = {
    "tickets.get": "Read one support ticket.",
    "tickets.search": "Find support tickets.",
    "weather.getForecast": "Tomorrow's conditions in a city.",
    "refunds.create": "为订单申请退款。",
}
INTENTS = ["support ticket", "search tickets by text", "text", "forecast", "read one ticket about searching"]


def ranker(**options_of_get):
    options = {"tickets.get": options_of_get}
    return Ranker(
        [Entry.of(n, Capability(kind="query", description=d, **options.get(n, {}))) for n, d in TOOLS.items()]
    )


def scores(ranker, intent, vector=b""):
    return {match.name: match.score for match in ranker.rank(normalise(intent), vector).matches}


@pytest.mark.parametrize(
    ("intent", "best"),
    [
        ("FORECASTS?", "weather.getForecast"),
        ("ｆｏｒｅｃａｓｔ", "weather.getForecast"),
        ("我想退款", "refunds.create"),
        ("tickets.search", "tickets.search"),
    ],
)
def test_words_are_found_in_identifiers_inflections_and_chinese(intent, best):
    assert next(iter(scores(ranker(), intent))) == best


def test_not_for_lowers_a_capability_and_never_raises_it():
    plain, limited = ranker(), ranker(not_for=("searching tickets by text",))
    for intent in INTENTS:
        assert scores(limited, intent).get("tickets.get", -9) <= scores(plain, intent).get("tickets.get", -9)
    assert scores(limited, INTENTS[1])["tickets.get"] < scores(plain, INTENTS[1])["tickets.get"] - 0.3
    assert scores(limited, INTENTS[0]) == scores(plain, INTENTS[0])


def test_examples_and_tags_raise_a_capability_and_examples_never_lower_it():
    plain, with_examples = ranker(), ranker(examples=("what did the customer complain about",))
    assert not scores(plain, "what did this customer complain about")
    assert list(scores(with_examples, "what did this customer complain about")) == ["tickets.get"]
    assert list(scores(ranker(tags=("case status",)), "status of my case")) == ["tickets.get"]
    for intent in INTENTS:
        assert scores(with_examples, intent).get("tickets.get", 0) >= scores(plain, intent).get("tickets.get", 0)


def test_a_lesson_does_not_starve_a_capability_that_has_none():
    with_examples = ranker().with_learned(
        {}, [LearnedExample.of("tickets.get", f"find my {word} ticket") for word in ("old", "new")]
    )
    assert next(iter(scores(with_examples, "find support tickets"))) == "tickets.search"


def test_a_capability_without_a_vector_yet_still_wins_by_its_words():
    words, axes = ranker(), np.eye(5)
    vectors = {entry.key: pack(axes[n]) for n, entry in enumerate(words.entries) if entry.name != "weather.getForecast"}
    mixed = words.with_vectors(Space("axes"), vectors)
    assert next(iter(scores(mixed, "forecast", pack(axes[4])))) == "weather.getForecast"
    assert next(iter(scores(mixed, "money back", pack(axes[3])))) == "refunds.create"


def test_equal_rivals_share_the_confidence_and_neither_is_a_clear_winner():
    alike = Ranker([Entry.of(name, Capability(kind="query", description="List invoices.")) for name in ("x1", "x2")])
    ranking = alike.rank("list invoices")
    assert [match.confidence for match in ranking.matches] == pytest.approx([ranking.fit / 2] * 2)
    assert ranking.clear_winner is None
    assert len(choose(ranking, None)[0]) == 2
    assert choose(ranking, 0.6)[1].startswith("Nothing fits")


def test_one_shared_word_is_not_enough_to_run_a_query():
    assert ranker().rank("compose a symphony for the city orchestra in the style of brahms").clear_winner is None


def test_an_empty_catalog_matches_nothing():
    assert choose(Ranker([]).rank("anything"), 0)[0] == ()


def test_reordering_keeps_every_match_and_falling_confidences():
    matches = [Match("a", 3, 0.6), Match("b", 2, 0.3), Match("c", 1, 0.1)]
    assert [(m.name, m.confidence) for m in reordered(matches, ["c"])] == [("c", 0.6), ("a", 0.3), ("b", 0.1)]
