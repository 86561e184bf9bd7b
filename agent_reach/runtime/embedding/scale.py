"""Measures a model's own scale of similarity. It is apart from `embedder`, which must load without NumPy."""

import numpy as np

from agent_reach.core.search.vectors import Space, unpack
from agent_reach.runtime.embedding.embedder import Embedder

# Requests, each with the tool that serves it.
_PROBES = {
    "will it rain in Lisbon tomorrow": "weather forecast: Get the forecast for a city.",
    "give the customer her money back": "refunds create: Refund a payment in full or in part.",
    "let the team know that the release is out": "chat send: Post a message to a channel.",
    "where is my parcel": "shipments track: Read the delivery status of an order.",
    "set up a call with Dana on Friday": "calendar add event: Schedule a meeting and invite people.",
    "why does the pod keep crashing": "cluster logs: Read the logs of a container.",
    "how do you say this in French": "translate: Translate text into another language.",
    "how many vacation days do I have left": "leave balance: Read an employee's remaining time off.",
}


async def measure(embedder: Embedder) -> Space:
    """Some models give unrelated texts a cosine of 0 and others 0.7, so thresholds mean nothing until this is known."""
    vectors = np.array([unpack(vector) for vector in await embedder.passages([*_PROBES, *_PROBES.values()])])
    cosines = vectors[: len(_PROBES)] @ vectors[len(_PROBES) :].T
    own = np.eye(len(_PROBES), dtype=bool)
    unrelated, related = float(cosines[~own].mean()), float(cosines[own].mean())
    if not related - unrelated > 0.01:
        raise ValueError("its vectors do not tell related texts from unrelated ones, so it is no model for search")
    return Space(embedder.model, unrelated, related)
