"""What a catalog says of a folder of documents, and which files can be read."""

from pathlib import PurePath
from typing import Annotated

from msgspec import Meta

from agent_reach.catalog.scalars import Duration
from agent_reach.catalog.spec import Positive, Spec
from agent_reach.replies.values import check_encoding

MAX_LIMIT = 100

FORMATS = {
    **dict.fromkeys((".md", ".markdown", ".mdx"), "Markdown"),
    **dict.fromkeys((".txt", ".text", ".rst", ".adoc", ""), "text"),
    **dict.fromkeys((".html", ".htm", ".xhtml"), "HTML"),
    ".pdf": "PDF",
    ".docx": "Word",
}


def format_of(path: str) -> str | None:
    return FORMATS.get(PurePath(path).suffix.lower())


class DocumentsSettings(Spec):
    root: str
    """The folder that is searched."""
    exclude: tuple[str, ...] = ()
    """Names or paths to leave out, such as `"*.png"` or `drafts`."""
    encoding: str = "utf-8"
    """The encoding of text that is not UTF-8 and does not name its own, such as `cp1252` or `gb18030`."""
    vectors: bool = True
    """Also searches by meaning, for which passages and queries go to the control plane's embedding model."""
    index_dir: str | None = None
    """Where the index is kept. The default is the sidecar's `--state-dir`."""
    max_bytes: Positive = 32 << 20
    """The largest file."""
    max_passages: Positive = 80_000
    """The most passages that are held ready to search. A page of text gives about six."""
    read_timeout: Duration = Duration("30s")
    """The processor time that reading one file may take."""
    read_memory_mb: Annotated[int, Meta(ge=128)] = 192
    """The memory, in MiB, of the process that reads files."""

    def __post_init__(self) -> None:
        check_encoding(self.encoding)
        if not self.read_timeout.seconds:
            raise ValueError("`read_timeout` must be more than zero.")


class DocumentsRequest(Spec):
    search: str
    """The question or the words to look for."""
    path: str = ""
    """The folder to search, within the root."""
    limit: Annotated[int, Meta(ge=1, le=MAX_LIMIT)] | str | None = None
    """The most passages to return, as a number or a placeholder. The default is as many as fit `result.max_tokens`."""
