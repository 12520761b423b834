"""Turns texts into unit vectors, with a local model or OpenAI's API."""

import hashlib
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .storage import replacing
from .tool import Json, ToolError, models_folder
from .web import Refused, Service, base_url, key_from

Vectors = NDArray[np.float32]

LOCAL_MODEL = "all-MiniLM-L6-v2"
_REPOSITORY, _REVISION = "Xenova/all-MiniLM-L6-v2", "751bff37182d3f1213fa05d7196b954e230abad9"
_SHA256 = {
    "onnx/model.onnx": "759c3cd2b7fe7e93933ad23c4c9181b7396442a2ed746ec7c1d46192c469c46e",
    "tokenizer.json": "da0e79933b9ed51798a3ae27893d3c5fa4a201126cef75586296df9b4d2c62a0",
}
# The model is meant for 256 word pieces, two of which mark the ends.
_WINDOW, _WINDOW_OVERLAP = 254, 32

# OpenAI takes 8,192 tokens in an input, and 2,048 inputs or 300,000 tokens in a request. A token is at least a byte.
_INPUT_BYTES, _REQUEST_BYTES = 8000, 300_000
# Fewer than it allows, to keep an answer of 3,072 numbers for each below the limit of `web`.
_REQUEST_INPUTS = 128


def model_of(provider: str) -> str:
    if provider == "openai":
        return os.environ.get("OPENAI_EMBEDDING_MODEL") or "text-embedding-3-large"
    return LOCAL_MODEL


def embed(provider: str, model: str, texts: list[str]) -> tuple[Vectors, NDArray[np.int64]]:
    """The vectors, and the text that each is of. A text that is too long for the model gets one for each part."""
    pairs = list(_by_openai(model, texts) if provider == "openai" else _locally(texts))
    return normalised(np.stack([vector for _, vector in pairs])), np.array([owner for owner, _ in pairs], np.int64)


def normalised(vectors: Vectors) -> Vectors:
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.asarray(vectors / np.maximum(lengths, 1e-12), np.float32)


def fetch_local_model() -> None:
    """For the installer, on the host."""
    for name, digest in _SHA256.items():
        target = _local_file(name)
        if target.is_file() and hashlib.sha256(target.read_bytes()).hexdigest() == digest:
            continue
        from huggingface_hub import hf_hub_download

        data = Path(hf_hub_download(_REPOSITORY, name, revision=_REVISION)).read_bytes()
        if hashlib.sha256(data).hexdigest() != digest:
            raise ToolError(f"{name} of {_REPOSITORY} does not have the expected SHA-256.")
        with replacing(target) as file:
            file.write(data)


def _local_file(name: str) -> Path:
    return models_folder() / LOCAL_MODEL / Path(name).name


def _locally(texts: list[str]) -> Iterator[tuple[int, Vectors]]:
    if not all(_local_file(name).is_file() for name in _SHA256):
        raise ToolError(f"The model {LOCAL_MODEL} is not installed. Ask the user to run `holdfast tools install`.")
    import onnxruntime
    from tokenizers import Tokenizer

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = min(os.cpu_count() or 1, 8)
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(_local_file("model.onnx"), options, providers=["CPUExecutionProvider"])
    tokenizer = Tokenizer.from_file(str(_local_file("tokenizer.json"))).compile()
    for owner, text in enumerate(texts):
        first, *pieces, last = tokenizer.encode(text, padding=None, truncation=None).ids
        # Windows of one length, since a scrap at the end would match too much.
        count = max(1, math.ceil((len(pieces) - _WINDOW_OVERLAP) / (_WINDOW - _WINDOW_OVERLAP)))
        step = max(1, math.ceil((len(pieces) - _WINDOW_OVERLAP) / count))
        for start in range(0, count * step, step):
            ids = np.array([[first, *pieces[start : start + step + _WINDOW_OVERLAP], last]], np.int64)
            inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
            yield owner, session.run(["last_hidden_state"], inputs)[0][0].mean(axis=0)


def _by_openai(model: str, texts: list[str]) -> Iterator[tuple[int, Vectors]]:
    batches: list[list[tuple[int, str]]] = [[]]
    size = 0
    for owner, text in enumerate(texts):
        step = len(text) if len(text.encode()) <= _INPUT_BYTES else _INPUT_BYTES // 4
        for start in range(0, len(text), step):
            part = text[start : start + step]
            if len(batches[-1]) == _REQUEST_INPUTS or size + len(part.encode()) > _REQUEST_BYTES:
                batches.append([])
                size = 0
            batches[-1].append((owner, part))
            size += len(part.encode())
    for batch in batches:
        answer = _post({"model": model, "input": [part for _, part in batch], "encoding_format": "float"})
        try:
            by_index = {item["index"]: item["embedding"] for item in answer["data"]}
            vectors = np.array([by_index[index] for index in range(len(batch))], np.float32)
            if vectors.ndim != 2 or not vectors.size or not np.isfinite(vectors).all():
                raise ValueError("not vectors")
        except (ValueError, KeyError, TypeError) as error:
            raise ToolError("OpenAI's answer does not hold one embedding for each input.") from error
        yield from zip((owner for owner, _ in batch), vectors, strict=True)


def _post(body: Json) -> Any:
    if not os.environ.get("OPENAI_API_KEY"):
        raise ToolError("The server has no OPENAI_API_KEY. Load the document with embedding_provider huggingface.")
    key = key_from("OPENAI_API_KEY")
    url = base_url("OPENAI_BASE_URL", "https://api.openai.com/v1")
    try:
        return Service("OpenAI", url, {"Authorization": f"Bearer {key}"}, key).request("POST", "/embeddings", body=body)
    except Refused as error:
        if error.status == 401:
            # OpenAI's own message shows both ends of the key.
            raise ToolError("OpenAI answered 401: it does not accept the server's OPENAI_API_KEY.") from None
        if "insufficient_quota" in str(error):
            raise ToolError("The OpenAI account is out of credit. Use embedding_provider huggingface.") from None
        raise
