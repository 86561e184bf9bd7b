"""Chooses and loads a model. Importing this is cheap: the libraries come with the model."""

import asyncio
import threading
from concurrent.futures import Future
from typing import TYPE_CHECKING

from agent_reach.runtime.embedding.embedder import Embedder

if TYPE_CHECKING:
    from agent_reach.core.search.vectors import Space

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
NO_MODEL = "none"

MODEL_HELP = "An ONNX model's name on Hugging Face or its folder, or 'none'."
URL_HELP = "An OpenAI-compatible API that serves it. Key: REACH_EMBEDDING_API_KEY."


async def load(model: str, url: str = "") -> tuple[Embedder, "Space"]:
    loading: Future[Embedder] = Future()

    def run() -> None:
        if loading.set_running_or_notify_cancel():
            try:
                loading.set_result(_load(model, url))
            except Exception as error:
                loading.set_exception(error)

    # A daemon, unlike an executor's thread, so that a download that hangs cannot hold up the exit.
    threading.Thread(target=run, name="load-model", daemon=True).start()
    embedder = await asyncio.wrap_future(loading)
    from agent_reach.core.search.vectors import PROBES, Space

    try:
        return embedder, Space.measured(embedder.model, await embedder.passages(PROBES))
    except BaseException:
        await embedder.close()
        raise


def _load(model: str, url: str) -> Embedder:
    if url:
        from agent_reach.runtime.embedding.endpoint import EndpointModel

        return EndpointModel(url, model)
    from agent_reach.runtime.embedding.onnx_model import OnnxModel

    return OnnxModel(model)
