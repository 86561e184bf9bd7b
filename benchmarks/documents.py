"""Measures the `documents` connector through a sidecar, with default settings.

The data folder holds `*.jsonl` files with an article a line: `title`, `paragraphs`, and `questions`, each of which has
`question`, `answer`, and the position of the `paragraph` that holds the answer.
"""

import argparse
import json
import random
import re
import sqlite3
import statistics
import time
from contextlib import closing, contextmanager
from pathlib import Path

from agent_reach.core.search.text import UNSPACED
from agent_reach.runtime.embedding.loading import DEFAULT_MODEL
from benchmarks.resolve import rig as resolve_rig
from benchmarks.resolve.scale import PING, Pinger, memory_of, spread, timed
from tests.support.documents import searching
from tests.support.processes import eventually

SEARCH, FIRST_FIVE = "library.search", "library.first_five"
PAGE_WORDS, QUERIES = 500, 300
PATIENCE = 7200


def articles_of(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def write_page(file, title, paragraphs):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("\n\n".join([f"# {title.replace('_', ' ')}", *paragraphs]))


@contextmanager
def serving(rig):
    """A sidecar with no documents yet, and a client of it."""
    rig.stack.apply(rig.catalog([PING]))
    if rig.stack.env["REACH_EMBEDDING_MODEL"] != "none":
        rig.wait_until_embedded()
    with rig.sidecar() as (sidecar, _):
        yield sidecar, rig.stack.client(sidecar)


def add_documents(rig, root):
    catalog = rig.catalog([PING])
    catalog["connectors"]["library"] = {"documents": {"root": str(root)}}
    catalog["capabilities"] |= {SEARCH: searching("library"), FIRST_FIVE: searching("library", limit=5)}
    rig.stack.apply(catalog)


def wait_until(sidecar, way):
    """Returns the number of passages, once the log says that all can be searched in that way."""

    def said():
        counts = re.findall(rf"(\d+) passages can be searched by {way}", sidecar.log)
        if counts:
            return int(counts[-1])
        return time.sleep(0.2)

    return eventually(said, f"a search by {way}", PATIENCE)


# Quality


def quality(rig, options):
    print("| Set | Questions | Answer in the default result | Hit@1 | Hit@5 | FTS5 hit@1 | FTS5 hit@5 |")
    for file in sorted(options.data.glob("*.jsonl")):
        articles, root = articles_of(file), rig.stack.folder / file.stem
        for number, article in enumerate(articles):
            write_page(root / f"{number}.md", article["title"], article["paragraphs"])
        questions = [(f"{number}.md", each) for number, article in enumerate(articles) for each in article["questions"]]
        with serving(rig) as (sidecar, client):
            add_documents(rig, root)
            wait_until(sidecar, "words" if options.model == "none" else "meaning")
            asked = [{"query": each["question"]} for _, each in questions]
            default = [client.call(SEARCH, params).unwrap() for params in asked]
            ranked = [client.call(FIRST_FIVE, params, full=True).unwrap() for params in asked]
        with closing(Fts5(next(rig.stack.folder.glob(f"sidecar-{sidecar.port}/documents/*.sqlite")))) as fts5:
            peers = [fts5.search(params["query"], 5) for params in asked]
        shares = [answered(questions, default)]
        shares += [answered(questions, results, count) for results in (ranked, peers) for count in (1, 5)]
        print(f"| {file.stem} | {len(questions)} | {' | '.join(f'{share:.1%}' for share in shares)} |", flush=True)


def answered(questions, results, count=None):
    """The share of questions for which one of the first passages is from their article and holds the whole answer."""
    return statistics.mean(
        any(passage["path"] == path and question["answer"] in passage["text"] for passage in passages[:count])
        for (path, question), passages in zip(questions, results, strict=True)
    )


class Fts5:
    """SQLite's BM25 with its Porter stemmer, over the connector's own passages, for any word of the question.

    It cannot split Chinese, so it is given each character and each pair of characters as a word.
    """

    def __init__(self, index):
        self._db = sqlite3.connect(":memory:")
        self._db.execute("CREATE VIRTUAL TABLE p USING fts5(words, path UNINDEXED, text UNINDEXED, tokenize=porter)")
        with closing(sqlite3.connect(index)) as ours:
            for path, heading, text in ours.execute(
                "SELECT path, heading, text FROM files f JOIN passages ON file = f.id"
            ):
                self._db.execute(
                    "INSERT INTO p VALUES (?, ?, ?)", (" ".join(_words(f"{heading} {text}")), path.decode(), text)
                )

    def search(self, question, count):
        match = " OR ".join(f'"{word}"' for word in _words(question))
        rows = self._db.execute("SELECT path, text FROM p WHERE p MATCH ? ORDER BY rank LIMIT ?", (match, count))
        return [{"path": path, "text": text} for path, text in rows]

    def close(self):
        self._db.close()


def _words(text):
    unspaced = re.findall(rf"[{UNSPACED}]", text) + re.findall(rf"(?=([{UNSPACED}]{{2}}))", text)
    return re.findall(rf"[^\W_{UNSPACED}]+", text) + unspaced


# Scale


def scale(rig, options):
    articles, root = articles_of(min(options.data.glob("*.jsonl"))), rig.stack.folder / "pages"
    questions = [each["question"] for article in articles for each in article["questions"]]
    write_pages(root, articles, options.pages)
    with serving(rig) as (sidecar, client):

        def search(query):
            return client.call(SEARCH, {"query": query}).unwrap()

        def speed(queries):
            return spread([timed(search, query) for query in queries])

        with Pinger(client) as idle:
            time.sleep(3)
        print(f"no documents: {memory_of(sidecar)}; other calls {spread(idle.seconds)}", flush=True)

        started = time.perf_counter()
        with Pinger(client) as reading:
            add_documents(rig, root)
            passages = wait_until(sidecar, "words")
        print(f"{options.pages:,} pages, {passages:,} passages: words after {time.perf_counter() - started:.1f} s")
        print(f"  {memory_of(sidecar)}; other calls meanwhile {spread(reading.seconds)}")
        with Pinger(client) as embedding:
            time.sleep(5)
        print(f"while vectors are made: other calls {spread(embedding.seconds)}")
        print(f"  searches {speed(questions[-100:])}", flush=True)

        wait_until(sidecar, "meaning")
        print(f"vectors after {time.perf_counter() - started:.0f} s; {processor_seconds(rig.stack.control_plane)}")
        print(f"  searches {speed(questions[:QUERIES])}; {memory_of(sidecar)}")
        size = sum(file.stat().st_size for file in rig.stack.folder.glob("sidecar-*/documents/*"))
        print(f"  {size / 1e6:.0f} MB on disk", flush=True)

        started = time.perf_counter()
        write_page(root / "new.md", "Zebras", ["Zebras drink at the waterhole."])
        eventually(lambda: "new.md" in str(search("zebras at the waterhole")), "the new page", PATIENCE)
        print(f"a new page is found after {time.perf_counter() - started:.1f} s")

        sidecar.stop()
        sidecar.log_path.write_text("")
        started = time.perf_counter()
        sidecar.start()
        for way in ("words", "meaning"):
            wait_until(sidecar, way)
            print(f"after a restart: by {way} after {time.perf_counter() - started:.1f} s; {memory_of(sidecar)}")


def write_pages(root, articles, count):
    """Each page has sentences of two articles in a new order, so that no two passages share a vector."""
    chance = random.Random(0)
    sentences = [re.split(r"(?<=\.) ", " ".join(article["paragraphs"])) for article in articles]
    for number in range(count):
        first, second = chance.sample(range(len(articles)), 2)
        pool, paragraphs = sentences[first] + sentences[second], []
        while sum(len(paragraph.split()) for paragraph in paragraphs) < PAGE_WORDS - 50:
            paragraphs.append(" ".join(chance.sample(pool, 4)))
        write_page(root / str(number // 100) / f"{number}.md", f"{articles[first]['title']} {number}", paragraphs)


def processor_seconds(process):
    ticks = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return f"the control plane has used {sum(map(int, ticks)) / 100:.0f} s of processor time"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.documents", description=__doc__)
    parser.add_argument("benchmark", choices=["quality", "scale"])
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default=DEFAULT_MODEL, help="for quality, `none` measures words alone")
    parser.add_argument("--pages", type=int, default=10_000, help=f"for scale; each has about {PAGE_WORDS} words")
    options = parser.parse_args()
    with resolve_rig.running(None, options.model) as rig:
        {"quality": quality, "scale": scale}[options.benchmark](rig, options)
