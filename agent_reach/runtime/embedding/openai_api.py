"""An OpenAI-compatible API, as served by OpenAI, vLLM, Ollama and others."""

import os

import httpx

from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.runtime.embedding.embedder import ModelError

TIMEOUT = 60.0


class OpenAiApi:
    def __init__(self, url: str, key_variable: str) -> None:
        key = os.environ.get(key_variable, "").strip()
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._client = httpx.AsyncClient(base_url=url, headers=headers, timeout=TIMEOUT)

    async def post(self, path: str, body: JsonObject) -> Json:
        try:
            response = await self._client.post(path, json=body)
            if not response.is_success:
                raise ModelError(f"its API answered {path} with status {response.status_code}")
            return response.json()
        except (httpx.HTTPError, ValueError) as error:
            raise ModelError(f"its API gave no answer to {path} ({type(error).__name__})") from None

    async def close(self) -> None:
        await self._client.aclose()
