"""Resolve with a real ONNX model, with models behind an API, and with a model that cannot be had."""

import asyncio
import json
import threading
from pathlib import Path

import pytest
from aiohttp import web
from huggingface_hub import try_to_load_from_cache

from agent_reach.core.search.vectors import unpack
from agent_reach.runtime.embedding.loading import DEFAULT_MODEL, load
from agent_reach.runtime.tokens import Role
from agent_reach.v1 import resolve_pb2 as pb
from agent_reach.v1.resolve_pb2_grpc import CatalogCareStub, RankingStub
from tests.support.documents import searching
from tests.support.processes import eventually
from tests.support.resolve import catalog_for
from tests.support.stack import Stack, reach

NO_SHARED_WORD = "will it rain in Lisbon"


@pytest.fixture(scope="module")
def stack(tmp_path_factory, upstream):
    with Stack(tmp_path_factory.mktemp("stack"), env={"REACH_EMBEDDING_MODEL": DEFAULT_MODEL}) as stack:
        stack.apply(catalog_for(upstream.url))
        yield stack


@pytest.fixture(scope="module")
def client(stack):
    client = stack.client("support")
    eventually(lambda: not client.resolve("weather").note, "vectors", timeout=170)
    return client


def notes(stack):
    return " ".join(stack.status().notes)


def lessons(stack):
    return stack.rpc(CatalogCareStub, "ListLessons", pb.LessonFilter()).lessons


def test_meaning_is_found_without_a_shared_word_and_status_shows_the_progress(stack, client):
    assert client.resolve(NO_SHARED_WORD).names[0] == "weather.get"
    assert not client.resolve("compose a symphony for the orchestra").candidates
    assert f"Embedded with {DEFAULT_MODEL}: 27 of 27 texts." in notes(stack)


def test_an_english_model_is_not_asked_about_chinese(client):
    found = client.resolve("帮我查询工单")
    assert found.names == ["tickets.get"]
    assert "does not read this language" in found.note


def test_a_lesson_reaches_other_wordings(client):
    assert client.resolve("which client is upset", min_confidence=0).names[0] != "tickets.get"
    lesson = {"capability": "tickets.get", "helpful": True, "intent": "what customer got upset"}
    assert client.call("reach.feedback", lesson).ok
    eventually(lambda: client.resolve("which client is upset", min_confidence=0).names[0] == "tickets.get")


def test_an_agent_gets_no_vector_of_a_capability_that_it_is_not_granted(stack, client):
    def vectors_of(*names):
        request = pb.GetVectorsRequest(capabilities=names)
        return list(stack.rpc(RankingStub, "GetVectors", request, stack.token(Role.AGENT, "support")).embeddings)

    assert vectors_of("payroll.read", "weather.get", "no.such") == vectors_of("weather.get") != []


def test_eval_scores_a_catalog_with_no_server(tmp_path, client):
    catalog, queries = tmp_path / "catalog.json", tmp_path / "queries.jsonl"
    catalog.write_text(json.dumps(catalog_for("http://127.0.0.1:1")))
    labelled = {NO_SHARED_WORD: ["weather.get"], "read a salary": ["payroll.read"], "juggle torches": []}
    lines = [json.dumps({"query": query, "relevant": relevant}) for query, relevant in labelled.items()]
    queries.write_text("\r\n\r\n".join(lines), encoding="utf-8-sig")
    command = ("eval", catalog, queries, "--agent", "support", "--embedding-model", DEFAULT_MODEL, "--json")
    scores = json.loads(reach(*command).stdout)
    assert (scores["hit_at_1"], scores["refused_no_fit"]) == (50, 100)
    queries.write_text('{"query": "a", "relevant": []}\n{"query": "b"}')
    assert "queries.jsonl:2: Object missing required field `relevant`" in reach(*command, check=False).stderr


async def test_a_model_loads_from_a_folder_and_one_that_lacks_its_files_is_named(tmp_path, client):
    with pytest.raises(FileNotFoundError, match=r"needs tokenizer\.json"):
        await load(str(tmp_path / "missing"))
    for file in ("tokenizer.json", "onnx/model_quantized.onnx"):
        (tmp_path / Path(file).name).symlink_to(try_to_load_from_cache(DEFAULT_MODEL, file))
    model, space = await load(str(tmp_path))
    await model.close()
    assert space.related > space.unrelated + 0.2


def test_documents_are_searched_by_meaning_through_the_gate_and_a_broken_one_reaches_the_inbox(stack, client, tmp_path):
    (tmp_path / "refunds.md").write_text("# Refunds\n\nWe reimburse purchases within 30 days. Quote code X-1234.")
    (tmp_path / "parking.md").write_text("# Parking\n\nThe garage opens at seven.")
    (tmp_path / "broken.pdf").write_text("no PDF")
    search = searching("handbook") | {"result": {"redact": {"patterns": [r"X-\d+"]}}}
    connectors = {"handbook": {"documents": {"root": str(tmp_path)}}}
    stack.apply({"connectors": connectors, "capabilities": {"tickets.handbook": search}}, "handbook")

    def first(query):
        return client.call("tickets.handbook", {"query": query}).unwrap()[0]

    eventually(lambda: first("can I get my money back?")["path"] == "refunds.md", "vectors")
    assert "30 days" in (text := first("refund 30 days")["text"]) and "X-1234" not in text
    assert "broken.pdf: it is damaged" in eventually(lambda: stack.notices("connector"), "a notice")[0].message


def test_a_cached_intent_outlives_the_control_plane(stack, client):
    client.resolve(NO_SHARED_WORD)
    stack.control_plane.kill()
    eventually(lambda: "control plane cannot be reached" in client.resolve("read ticket 5").note)
    assert client.resolve(f"  {NO_SHARED_WORD.upper()}?").names[0] == "weather.get"


def test_with_no_network_it_goes_by_words_and_old_lessons_and_unused_capabilities_lapse(tmp_path, upstream):
    env = {"REACH_EMBEDDING_MODEL": DEFAULT_MODEL, "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
    env |= {"HF_HUB_OFFLINE": "1", "REACH_KEEP_INTENTS": "2s", "REACH_UNUSED_AFTER": "2s"}
    with Stack(tmp_path, env=env, control_plane_options=["--hide-unused"]) as stack:
        stack.apply(catalog_for(upstream.url))
        client = stack.client("support")
        eventually(lambda: "words alone: the embedding model could not be loaded" in notes(stack))

        def only_the_used_one_is_offered():
            assert client.call("invoices.paid").ok
            return client.resolve("list the invoices").names == ["invoices.paid"]

        assert client.call("reach.feedback", {"capability": "invoices.paid", "helpful": True, "intent": "dues"}).ok
        eventually(only_the_used_one_is_offered)
        assert "could not be loaded" in client.resolve("list the invoices").note
        assert "invoices.unpaid" in stack.rpc(CatalogCareStub, "GetCareReport", pb.CareRequest()).unused
        assert client.call("invoices.unpaid").ok
        eventually(lambda: "dues" not in [lesson.intent for lesson in lessons(stack)])


def test_an_api_can_embed_and_rerank_and_sees_only_redacted_intents(tmp_path, upstream, client):
    released = threading.Event()
    model, _ = asyncio.run(load(DEFAULT_MODEL))

    async def embed(request):
        vectors = await model.passages((await request.json())["input"])
        return {"data": [{"index": n, "embedding": unpack(v).tolist() or [1.0] * 384} for n, v in enumerate(vectors)]}

    async def rerank(request):
        question = (await request.json())["messages"][-1]["content"]
        if "slowly" in question:
            await asyncio.to_thread(released.wait, 60)
        return web.json_response({"choices": [{"message": {"content": "Not [1]. I choose: [2, 2, 99]"}}]})

    upstream.on("/v1/embeddings", embed)
    upstream.on("/v1/chat/completions", rerank)
    api = f"{upstream.url}/v1"
    env = {"REACH_EMBEDDING_MODEL": "remote", "REACH_EMBEDDING_URL": api, "REACH_EMBEDDING_API_KEY": "k1"}
    env |= {"REACH_RERANK_URL": api, "REACH_RERANK_MODEL": "chat", "REACH_RERANK_TIMEOUT": "1s"}
    with Stack(tmp_path, env=env) as stack:
        stack.apply(catalog_for(upstream.url))
        client = stack.client("support")
        found = eventually(lambda: not (found := client.resolve(f"{NO_SHARED_WORD} 1100-148")).note and found)
        assert found.names[1] == "weather.get"
        late = client.resolve("slowly get the weather forecast")
        assert late.names[0] == "weather.get"
        assert "reranking model gave no answer in time" in late.note
        released.set()
    assert {seen.headers["authorization"] for seen in upstream.requests("/v1/embeddings")} == {"Bearer k1"}
    assert not any(b"1100" in seen.body or b"payroll" in seen.body for seen in upstream.requests("/v1/chat"))
    assert not any(b"1100" in seen.body for seen in upstream.requests("/v1/embeddings"))
