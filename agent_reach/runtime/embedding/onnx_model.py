"""A sentence embedding model in ONNX format, from Hugging Face or a folder.

Texts are embedded one at a time. A quantized model's output depends on the rest of its batch, and a vector that is kept
by content must depend on nothing else. Intents have a thread and a session of their own, so they never wait for the
catalog.
"""

import asyncio
import hashlib
import json
import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

from agent_reach.core.search.text import UNSPACED
from agent_reach.core.search.vectors import pack

MAX_TOKENS = 128  # time grows with length, and words are matched over the whole text anyway

_WEIGHTS = ("onnx/model_quantized.onnx", "model_quantized.onnx", "onnx/model.onnx", "model.onnx")
_POOLING = "1_Pooling/config.json"
_CHINESE_SAMPLE = "查询订单的退款进度"
_LATIN_WORD = re.compile(r"[A-Za-z]{2,}")
_OTHER_SCRIPT = re.compile(rf"[{UNSPACED}]{{1,2}}|[^\W\d_\u0000-\u024f{UNSPACED}]+")  # about one word


class OnnxModel:
    batch = 16

    def __init__(self, source: str) -> None:
        """Blocks while it downloads and loads."""
        is_folder = source.startswith(("/", ".")) or Path(source).is_dir()
        folder = Path(source) if is_folder else _download(source)
        weights = next((folder / name for name in _WEIGHTS if (folder / name).is_file()), None)
        if weights is None or not (folder / "tokenizer.json").is_file():
            raise FileNotFoundError(f"its folder needs tokenizer.json and one of {', '.join(_WEIGHTS)}")
        with weights.open("rb") as file:
            self.model = f"{Path(source).name}@{hashlib.file_digest(file, 'sha256').hexdigest()[:12]}"

        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(MAX_TOKENS)
        self.multilingual = reads_chinese(self._tokenizer)
        pooling = json.loads((folder / _POOLING).read_bytes()) if (folder / _POOLING).is_file() else {}
        self._first_token_pools = bool(pooling.get("pooling_mode_cls_token"))

        self._urgent = _session(weights, threads=min(os.cpu_count() or 1, 4))
        self._background = _session(weights, threads=1)
        self._inputs = [argument.name for argument in self._urgent.get_inputs()]
        self._urgent_thread = ThreadPoolExecutor(1, "embed-intents")
        self._background_thread = ThreadPoolExecutor(1, "embed-catalog")

    async def intent(self, text: str) -> bytes:
        return await asyncio.wrap_future(self._urgent_thread.submit(self._intent, text))

    async def passages(self, texts: Sequence[str]) -> list[bytes]:
        return await asyncio.wrap_future(
            self._background_thread.submit(lambda: [self._passage(text) for text in texts])
        )

    async def close(self) -> None:
        for thread in (self._urgent_thread, self._background_thread):
            thread.shutdown(wait=False, cancel_futures=True)

    def _intent(self, text: str) -> bytes:
        if not self.multilingual and len(_OTHER_SCRIPT.findall(text)) > len(_LATIN_WORD.findall(text)):
            return b""
        return self._run(self._urgent, self._tokenizer.encode(self._readable(text)).ids)

    def _passage(self, text: str) -> bytes:
        if not self.multilingual and not _LATIN_WORD.search(text):
            return b""
        return self._run(self._background, self._tokenizer.encode(self._readable(text)).ids)

    def _readable(self, text: str) -> str:
        """To an English model all Chinese texts look alike, so it is shown only what it can read."""
        return text if self.multilingual else _OTHER_SCRIPT.sub(" ", text)

    def _run(self, session: onnxruntime.InferenceSession, tokens: list[int]) -> bytes:
        ids = np.array([tokens], np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        output = session.run(None, {name: inputs[name] for name in self._inputs})[0][0]
        if output.ndim == 1:
            return pack(output)
        return pack(output[0] if self._first_token_pools else output.mean(axis=0))


def reads_chinese(tokenizer: Tokenizer) -> bool:
    """An English vocabulary loses Chinese characters, or spells each with several tokens."""
    tokens = tokenizer.encode(_CHINESE_SAMPLE, add_special_tokens=False).ids
    return len(tokens) <= len(_CHINESE_SAMPLE) + 1 and tokenizer.decode(tokens).replace(" ", "") == _CHINESE_SAMPLE


def _download(name: str) -> Path:
    """The folder of a model on Hugging Face. A copy on this machine is used without asking the network."""
    from huggingface_hub import hf_hub_download, list_repo_files, try_to_load_from_cache

    cached = [try_to_load_from_cache(name, file) for file in ("tokenizer.json", *_WEIGHTS)]
    if isinstance(cached[0], str) and any(isinstance(path, str) for path in cached[1:]):
        return Path(cached[0]).parent
    offered = list_repo_files(name)
    weights = [file for file in _WEIGHTS if file in offered][:1]
    for file in offered:
        if file == _POOLING or file.startswith(tuple(weights)):  # large weights continue in model.onnx_data
            hf_hub_download(name, file)
    return Path(hf_hub_download(name, "tokenizer.json")).parent  # last, so that its presence means a whole copy


def _session(weights: Path, *, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # idle threads must not burn a core
    return onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
