import pytest

from agent_reach.catalog.model import Capability
from agent_reach.core.search.answers import choose
from agent_reach.core.search.entries import Entry, LearnedExample
from agent_reach.core.search.ranker import Ranker
from agent_reach.core.search.text import normalise
from agent_reach.core.search.verbs import Effect, done_by, wanted_by


def operation(method, path, description=""):
    kind, request = "query" if method == "GET" else "action", {"method": method, "path": path}
    return Capability(kind=kind, description=description or f"{method} {path}", request=request)


def query(description, **more):
    return Capability(kind="query", description=description, **more)


LIBRARY = {
    "lib.GetBooksBook": operation("GET", "/books/{book}"),
    "lib.GetBooks": operation("GET", "/books", "List a library's books."),
    "lib.sequels": operation("GET", "/books/{book}/sequels", "List books that follow this book."),
    "lib.me": operation("GET", "/reader", "Get the authenticated user."),
    "lib.PostBooks": operation("POST", "/books", "Creates a book."),
    "lib.PostBooksBook": operation("POST", "/books/{book}"),
    "lib.DeleteBooksBook": operation("DELETE", "/books/{book}"),
    "lib.DeleteBooksBookCover": operation("DELETE", "/books/{book}/cover"),
    "lib.holds": operation("GET", "/holds", "List quiet room passes."),
    "lib.hold": operation("POST", "/holds", "Add quiet room passes."),
    "lib.release": operation("DELETE", "/holds", "Drop quiet room passes."),
}
CUSTOMERS = {"customers.get": query("Read one customer: name, email address and plan.")}
TEXT = {"properties": {"q": {"type": "string"}}, "required": ["q"]}


def ranker(capabilities):
    return Ranker([Entry.of(*each) for each in capabilities.items()])


def offered(capabilities, intent, min_confidence=None):
    return [match.name for match in choose(ranker(capabilities).rank(normalise(intent)), min_confidence)[0]]


@pytest.mark.parametrize(
    ("intent", "effect", "is_sure"),
    [
        ("Could you please remove the cover?", Effect.DELETE, True),
        ("get rid of this shelf", Effect.DELETE, True),
        ("shelve the atlas", Effect.CHANGE, True),
        ("please shelve book 12", Effect.CHANGE, True),
        ("帮我把这本书删掉", Effect.DELETE, True),
        ("how do I add a book", Effect.CREATE, False),
        ("add the totals. Which is larger", Effect.CREATE, False),
        ("which books were removed", Effect.READ, False),
        ("will it be back soon", Effect.READ, False),
        ("I want to know the title", Effect.READ, False),
        ("有哪些书被删了", Effect.READ, False),
        ("send me the list of loans", Effect.UNKNOWN, False),
        ("create a report of loans", Effect.UNKNOWN, False),
        ("loans this week", Effect.UNKNOWN, False),
        ("unread books", Effect.UNKNOWN, False),
        ("book 12", Effect.UNKNOWN, False),
        ("", Effect.UNKNOWN, False),
    ],
)
def test_an_intent_says_what_it_wants_done(intent, effect, is_sure):
    wanted = wanted_by(normalise(intent), {"book"})
    assert (wanted.effect, bool(wanted.verb)) == (effect, is_sure)


@pytest.mark.parametrize(
    ("name", "effect"),
    [
        ("shop.productDelete", Effect.DELETE),
        ("kv.UpdateLease", Effect.UPDATE),
        ("fs.read_file", Effect.READ),
        ("fs.get_or_create", Effect.READ | Effect.CREATE),
    ],
)
def test_an_action_with_no_http_method_is_known_by_its_name(name, effect):
    assert done_by(name, Capability(kind="action", description="")) == effect


@pytest.mark.parametrize(
    ("intent", "best"),
    [
        ("show a book", "lib.GetBooksBook"),
        ("add a book", "lib.PostBooks"),
        ("edit a book", "lib.PostBooksBook"),
        ("remove a book", "lib.DeleteBooksBook"),
        ("remove the cover of a book", "lib.DeleteBooksBookCover"),
        ("list books", "lib.GetBooks"),
        ("who am I", "lib.me"),
        ("cancel my QRP", "lib.release"),
    ],
)
def test_the_verb_and_the_object_choose_among_operations(intent, best):
    assert offered(LIBRARY, intent, 0)[0] == best


@pytest.mark.parametrize("intent", ["Send an email to the customer", "email the customer", "delete this customer"])
def test_a_read_is_no_answer_to_a_change(intent):
    matches, note = choose(ranker(CUSTOMERS).rank(normalise(intent)), None)
    assert not matches and "makes the change" in note
    assert offered(CUSTOMERS, "read the customer's email") == ["customers.get"]


def test_a_read_comes_after_every_action_and_has_no_confidence():
    matches = ranker(LIBRARY).rank("edit a book").matches
    assert {match.name for match in matches if not match.confidence} == {
        "lib.GetBooksBook",
        "lib.GetBooks",
        "lib.sequels",
    }
    assert [match.confidence for match in matches] == sorted((match.confidence for match in matches), reverse=True)


def test_a_read_answers_a_command_that_it_was_taught():
    taught = ranker(CUSTOMERS).with_learned({}, [LearnedExample.of("customers.get", "ring up the customer")])
    assert taught.rank("ring up the customer").matches[0].confidence > 0.5


@pytest.mark.parametrize(
    "search", [query("Ours.", request={"search": "{q}"}), query("Search the staff handbook.", input=TEXT)]
)
def test_a_search_of_documents_is_offered_for_a_question_that_nothing_else_answers(search):
    catalog = CUSTOMERS | {"staff.ask": search}
    for question in "How many days of leave do I get?", "parental leave", "年假有多少天":
        assert offered(catalog, question)[0] == "staff.ask"
        assert ranker(catalog).rank(normalise(question)).clear_winner is None
    assert offered(catalog, "what is the customer's email address")[0] == "customers.get"
    assert not offered(catalog, "reboot the router")


def test_a_chinese_intent_that_shares_only_common_words_is_refused():
    catalog = {"orders.get": query("查询订单的物流状态。"), "leave.get": query("查询员工的剩余年假。")}
    assert offered(catalog, "我的订单物流到哪了")[0] == "orders.get"
    assert not offered(catalog, "查询明天北京的天气")
