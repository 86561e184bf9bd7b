"""The index on disk: each file's passages, and vectors by the hash of their text. Everything here blocks.

It is a cache, which is made again if it is lost or damaged. A row's number is never used twice, so a number that was
read a while ago gives the same passage or none. A path is bytes, because a file's name need not be UTF-8.
"""

import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from agent_reach.core.search.counts import WordCounts
from agent_reach.core.search.passages import key_of

TABLE_HEADER = r"\|.*\n\|[-:| ]+\n"  # in Markdown; a passage that starts inside a table begins with a copy of it

_LOCK_WAIT = 60.0  # seconds

_SCHEMA = """
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS files (
    id INTEGER PRIMARY KEY, folder BLOB, path BLOB, signature TEXT, passages INTEGER, gap TEXT, UNIQUE (folder, path)
);
CREATE TABLE IF NOT EXISTS passages (
    id INTEGER PRIMARY KEY AUTOINCREMENT, file INTEGER REFERENCES files ON DELETE CASCADE,
    key BLOB, ids BLOB, counts BLOB, heading TEXT, text TEXT, page INTEGER
);
CREATE INDEX IF NOT EXISTS passages_by_file ON passages (file);
CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, model TEXT, vector BLOB);
"""


class Passage(NamedTuple):
    heading: str
    text: str
    page: int  # zero unless it is from a PDF

    @property
    def to_embed(self) -> str:
        return f"{self.heading}: {self.text}"


class File(NamedTuple):
    """What came of reading a file."""

    signature: str  # changes whenever the file does
    passages: int = 0
    problem: str = ""  # why all or a part of it cannot be searched


class Store:
    def __init__(self, path: Path) -> None:
        self.path = path

    def open(self) -> sqlite3.Connection:
        """Makes the store if need be. While the connection is held, SQLite keeps its log between other connections."""
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if self.path.exists() and not self._is_sound():
            for suffix in ("", "-wal", "-shm"):
                Path(f"{self.path}{suffix}").unlink(missing_ok=True)
        self.path.touch(mode=0o600)
        connection = sqlite3.connect(self.path, _LOCK_WAIT, check_same_thread=False)
        connection.executescript(_SCHEMA)
        return connection

    def _is_sound(self) -> bool:
        try:
            with self._transaction() as db:
                return bool(db.execute("PRAGMA quick_check(1)").fetchone() == ("ok",))
        except sqlite3.OperationalError:
            raise  # such as a lock or a full disk, which says nothing against the file
        except sqlite3.DatabaseError:
            return False

    def files(self, folder: Path) -> dict[str, File]:
        with self._transaction() as db:
            rows = db.execute("SELECT path, signature, passages, gap FROM files WHERE folder = ?", [bytes(folder)])
            return {os.fsdecode(path): File(*file) for path, *file in rows}

    def put(self, folder: Path, path: str, file: File, passages: Iterable[tuple[Passage, WordCounts]]) -> None:
        place = bytes(folder), os.fsencode(path)
        with self._transaction() as db:
            db.execute("DELETE FROM files WHERE folder = ? AND path = ?", place)
            owner = db.execute("INSERT INTO files VALUES (NULL, ?, ?, ?, ?, ?)", (*place, *file)).lastrowid
            db.executemany(
                "INSERT INTO passages VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)",
                ((owner, key_of(passage.to_embed), *words, *passage) for passage, words in passages),
            )

    def remove(self, folder: Path, paths: Iterable[str]) -> None:
        with self._transaction() as db:
            places = ((bytes(folder), os.fsencode(path)) for path in paths)
            db.executemany("DELETE FROM files WHERE folder = ? AND path = ?", places)

    def words(self, folder: Path, paths: Iterable[str]) -> dict[str, dict[int, WordCounts]]:
        select = "SELECT p.id, ids, counts FROM files f JOIN passages p ON file = f.id WHERE folder = ? AND path = ?"
        with self._transaction() as db:
            return {
                path: {
                    row: WordCounts(*words) for row, *words in db.execute(select, (bytes(folder), os.fsencode(path)))
                }
                for path in paths
            }

    def passages(self, rows: Sequence[int]) -> dict[int, Passage]:
        select = "SELECT id, heading, text, page FROM passages WHERE id IN (SELECT value FROM json_each(?))"
        with self._transaction() as db:
            return {row: Passage(*passage) for row, *passage in db.execute(select, [str(list(rows))])}

    def vectors(self, model: str, rows: Sequence[int]) -> dict[int, bytes]:
        """The vectors that these passages have. One is empty if the model cannot read the text."""
        select = """
            SELECT id, vector FROM passages JOIN vectors USING (key)
            WHERE model = ? AND id IN (SELECT value FROM json_each(?))
        """
        with self._transaction() as db:
            return dict(db.execute(select, (model, str(list(rows)))))

    def put_vectors(self, model: str, by_text: Mapping[str, bytes]) -> None:
        with self._transaction() as db:
            rows = ((key_of(text), model, vector) for text, vector in by_text.items())
            db.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?, ?)", rows)

    def prune(self, root: Path, in_use: Iterable[Path]) -> None:
        """Drops vectors that no passage has, and deleted files of folders that nobody is searching."""
        watched = set(map(bytes, in_use))
        with self._transaction() as db:
            files = db.execute("SELECT id, folder, path FROM files").fetchall()
            gone = [
                (file,)
                for file, folder, path in files
                if folder not in watched and not os.path.lexists(root / os.fsdecode(folder) / os.fsdecode(path))
            ]
            db.executemany("DELETE FROM files WHERE id = ?", gone)
            db.execute("DELETE FROM vectors WHERE key NOT IN (SELECT key FROM passages)")

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        """Each has a connection of its own, so that a search never waits for indexing."""
        with closing(sqlite3.connect(self.path, _LOCK_WAIT)) as db, db:
            db.executescript("PRAGMA foreign_keys = ON; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = FAST")
            yield db
