"""`load_document` and `query_knowledge_base`.

Each document has an index file of its own, so parallel loads need no lock. The agent can write to those files and these
tools may hold a key, so an index is arrays and JSON, and never a pickle.
"""

import hashlib
import json
import os
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from . import embeddings
from .passages import read_passages
from .storage import replacing, state_folder
from .tool import Json, ToolError, existing_file

MAX_FILE_BYTES = 100 << 20


@dataclass
class Index:
    source: str
    digest: str
    provider: str
    model: str
    passages: list[Json]
    vectors: embeddings.Vectors
    # The passage of each vector. One that is too long for the model has several.
    owners: NDArray[np.int64]

    def write(self) -> None:
        about = json.dumps([self.source, self.digest, self.provider, self.model, self.passages]).encode()
        with replacing(_index_file(self.source)) as file:
            np.savez(file, about=np.frombuffer(about, np.uint8), vectors=self.vectors, owners=self.owners)

    @staticmethod
    def read(file: Path) -> "Index":
        try:
            with np.load(file, allow_pickle=False) as arrays:
                source, digest, provider, model, passages = json.loads(arrays["about"].tobytes())
                return Index(source, digest, provider, model, passages, arrays["vectors"], arrays["owners"])
        except Exception as error:
            raise ToolError(f"The index {file} is damaged. Load its document again, or delete it.") from error

    def is_current(self) -> bool:
        try:
            return hashlib.sha256(_contents(self.source)).hexdigest() == self.digest
        except (ToolError, OSError):
            return False


def load_document(
    file_path: str, chunk_size: int = 1000, chunk_overlap: int = 200, embedding_provider: str = "huggingface"
) -> Json:
    if chunk_overlap >= chunk_size:
        raise ToolError(f"chunk_overlap ({chunk_overlap}) must be less than chunk_size ({chunk_size}).")
    data = _contents(file_path)
    passages, facts = read_passages(file_path, data, int(chunk_size), int(chunk_overlap))
    model = embeddings.model_of(embedding_provider)
    vectors, owners = embeddings.embed(embedding_provider, model, [passage["content"] for passage in passages])
    Index(file_path, hashlib.sha256(data).hexdigest(), embedding_provider, model, passages, vectors, owners).write()
    return {
        "ok": True,
        "file_path": file_path,
        "num_chunks": len(passages),
        **facts,
        "embedding_provider": embedding_provider,
        "embedding_model": model,
    }


def query_knowledge_base(query: str, file_path: str | None = None, top_k: int = 5) -> Json:
    if not query.strip():
        raise ToolError("The query is blank.")
    top_k = int(top_k)
    questions: dict[tuple[str, str], embeddings.Vectors] = {}
    hits: dict[tuple[str, str], list[tuple[float, Json, Index]]] = defaultdict(list)
    for file in _index_files(file_path):
        index = Index.read(file)
        model = (index.provider, index.model)
        if model not in questions:
            questions[model] = embeddings.normalised(embeddings.embed(*model, [query])[0].mean(axis=0))
        if index.vectors.shape[1:] != questions[model].shape:
            raise ToolError(f"The embedding model has changed since {index.source} was loaded. Load it again.")
        scores = np.full(len(index.passages), -1.0)
        np.maximum.at(scores, index.owners, index.vectors @ questions[model])
        hits[model] += [
            (float(scores[i]), index.passages[i], index) for i in np.argsort(-scores, kind="stable")[:top_k]
        ]
        # Only one document's vectors are in memory at a time.
        index.vectors, index.passages = np.empty(0, np.float32), []

    # The scores of two models cannot be compared, so their best passages take turns.
    ranked = [pair for found in hits.values() for pair in enumerate(sorted(found, key=lambda hit: -hit[0]))]
    best = [hit for _, hit in sorted(ranked, key=lambda pair: pair[0])[:top_k]]
    results = [
        {"content": passage.pop("content"), "metadata": {"source": index.source, **passage}, "score": round(score, 3)}
        for score, passage, index in best
    ]
    answer: Json = {"ok": True, "num_results": len(results), "results": results}
    cited = {index.source: index for _, _, index in best}
    if stale := [source for source, index in cited.items() if not index.is_current()]:
        answer["warning"] = f"Changed or gone since loading: {', '.join(stale)}. Load again for the current text."
    return answer


def _contents(path: str) -> bytes:
    with existing_file(path).open("rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise ToolError(f"{path} is over {MAX_FILE_BYTES >> 20} MiB. Split it.")
    return data


def _index_file(path: str) -> Path:
    # Relative, since the workspace has no fixed path where commands see the host's.
    key = hashlib.sha256(os.fsencode(os.path.relpath(os.path.realpath(path)))).hexdigest()[:32]
    return state_folder("documents") / f"{key}.npz"


def _index_files(path: str | None) -> list[Path]:
    if path is not None and (file := _index_file(path)).exists():
        return [file]
    files = sorted(state_folder("documents").glob("*.npz"))
    if not files:
        raise ToolError("No document is loaded. Call load_document first.")
    if path is not None:
        loaded = ", ".join(sorted(Index.read(file).source for file in files[:20]))
        raise ToolError(f"{path} is not loaded. Call load_document, or search one of: {loaded}")
    return files
