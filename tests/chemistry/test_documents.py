import json
import random
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
from samples import PAGES, QUESTION, pdf

KEY = "sk-test-0123456789"


def load(tool, name, data, **args):
    (tool.workspace / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return tool("load_document", file_path=name, **args)


def best(tool, query=QUESTION, **args):
    return tool("query_knowledge_base", query=query, **args)["results"][0]


def test_a_question_finds_its_page_by_meaning(tool):
    assert not set(QUESTION.lower().strip("?").split()) & set(PAGES[1].lower().strip(".").split())
    loaded = load(tool, "Paper.PDF", pdf([*PAGES, ""], user_password="", owner_password="no printing"))
    assert (loaded["num_chunks"], loaded["num_pages"], loaded["pages_without_text"]) == (3, 4, [4])
    load(tool, "menu.txt", "The canteen serves soup on Mondays.")
    found = best(tool)
    assert (found["content"], found["metadata"]) == (PAGES[1], {"source": "Paper.PDF", "page": 2})
    assert best(tool, file_path="./menu.txt")["metadata"] == {"source": "menu.txt", "line": 1}
    assert "Paper.PDF, menu.txt" in tool.error("query_knowledge_base", query="x", file_path="other.txt")


def test_a_changed_file_is_flagged_and_loading_replaces_it(tool):
    load(tool, "a.txt", "Old words.")
    (tool.workspace / "a.txt").write_text("New words.")
    assert "a.txt" in tool("query_knowledge_base", query="words")["warning"]
    tool("load_document", file_path=str(tool.workspace / "a.txt"))
    answer = tool("query_knowledge_base", query="words")
    assert [hit["content"] for hit in answer["results"]] == ["New words."] and "warning" not in answer


def test_the_end_of_a_passage_past_the_token_limit_counts(tool):
    filler = f"{PAGES[0]} " * 60
    load(tool, "a.txt", filler + f"{PAGES[2]} " * 10, chunk_size=8000)
    load(tool, "b.txt", filler + f"{PAGES[1]} " * 10, chunk_size=8000)
    first, second = tool("query_knowledge_base", query=QUESTION)["results"]
    assert first["metadata"]["source"] == "b.txt" and first["score"] > second["score"] + 0.1


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_text_reads_alike_however_it_was_saved(tool, encoding):
    load(tool, "a.txt", "\r\nA bond of 1.5 Å\r\nat 20 °C.\r\n".encode(encoding))
    found = best(tool)
    assert (found["content"], found["metadata"]["line"]) == ("A bond of 1.5 Å\nat 20 °C.", 2)


@pytest.mark.parametrize(("size", "overlap"), [(100, 0), (100, 99), (300, 60)])
def test_passages_fit_and_leave_nothing_out(monkeypatch, size, overlap):
    from conftest import PACK

    monkeypatch.syspath_prepend(PACK)
    from chemistry.passages import read_passages

    pick = random.Random(1).choice
    text = "".join(f"w{n}x" + pick([" ", " ", ". ", "\n", "\n\n", " " * 150]) for n in range(500))
    passages, _ = read_passages("a.txt", text.encode(), size, overlap)
    assert all(0 < len(passage["content"]) <= size for passage in passages)
    assert {word for passage in passages for word in passage["content"].split()} >= set(text.split())
    assert all(passage["content"].split()[0] in text.split("\n")[passage["line"] - 1] for passage in passages)


@pytest.mark.parametrize(
    ("name", "data", "args", "said"),
    [
        ("a.pdf", pdf(["", ""]), {}, "OCR"),
        ("a.pdf", pdf(user_password="secret"), {}, "password"),
        ("a.pdf", pdf()[:300], {}, "corrupt"),
        ("a.pdf", b"<html>Sign in</html>", {}, "not a PDF"),
        ("a.pdf", b"", {}, "empty"),
        ("a.txt", b" \n", {}, "no text"),
        ("a.docx", b"PK\3\4\0\0", {}, "neither a PDF nor text"),
        ("a.txt", None, {}, "missing"),
        ("a.txt", b"x", {"chunk_size": 100}, "chunk_overlap"),
        ("a.txt", b"x" * 20_000, {"chunk_size": 100, "chunk_overlap": 99}, "over 10000 passages"),
        ("a.txt", b"x", {"embedding_provider": "openai"}, "no OPENAI_API_KEY"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_document_is_refused_and_not_indexed(tool, name, data, args, said):
    if data is not None:
        (tool.workspace / name).write_bytes(data)
    assert said in tool.error("load_document", file_path=name, **args)
    assert "No document is loaded" in tool.error("query_knowledge_base", query="x")


def test_an_index_with_a_pickle_is_refused(tool):
    load(tool, "a.txt", "Words.")
    [index] = Path(tool.env["TMPDIR"], ".chemistry/documents").iterdir()
    arrays = dict(np.load(index))
    np.savez(index, **arrays | {"vectors": arrays["vectors"].astype(object)})
    assert "damaged" in tool.error("query_knowledge_base", query="x")
    assert "blank" in tool.error("query_knowledge_base", query=" ")


class OpenAI(BaseHTTPRequestHandler):
    """Counts a byte as a token, the worst case. A text's vector tells whether it has the word "sulfur"."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.bodies.append(body)
        sizes = [len(text.encode()) for text in body["input"]]
        if self.server.answers:
            status, answer = self.server.answers.pop(0)
        elif self.path != "/v1/embeddings" or self.headers["Authorization"] != f"Bearer {KEY}":
            status, answer = 401, {"error": {"message": "Incorrect API key provided: sk-wr***ng."}}
        elif len(sizes) > 2048 or sum(sizes) > 300_000 or not all(0 < size <= 8192 for size in sizes):
            status, answer = 400, {"error": {"message": "Too many tokens."}}
        else:
            data = [{"index": n, "embedding": [1, 5 * ("sulfur" in text)]} for n, text in enumerate(body["input"])]
            status, answer = 200, {"data": data[::-1]}
        self.send_response(status)
        self.send_header("Retry-After", "0")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())


@pytest.fixture
def openai(tool):
    with HTTPServer(("127.0.0.1", 0), OpenAI) as server:
        server.bodies, server.answers = [], []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        tool.env |= {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": f"http://127.0.0.1:{server.server_port}/v1"}
        yield server
        server.shutdown()


def test_openai_is_used_only_when_asked_and_within_its_limits(tool, openai):
    load(tool, "local.txt", PAGES[1])
    assert not openai.bodies
    openai.answers.append((429, {"error": {"message": "Slow down.", "code": "rate_limit_exceeded"}}))
    load(tool, "a.txt", "硫" * 120_000 + "\n\nsulfur", chunk_size=8000, embedding_provider="openai")
    assert len(openai.bodies) == 3
    tool.env["OPENAI_EMBEDDING_MODEL"] = "another"
    results = tool("query_knowledge_base", query="sulfur", top_k=2)["results"]
    assert {hit["metadata"]["source"] for hit in results} == {"a.txt", "local.txt"}
    assert all("sulfur" in hit["content"] for hit in results)
    assert openai.bodies[-1]["model"] == "text-embedding-3-large"


@pytest.mark.parametrize(
    ("answers", "said"),
    [
        ([(401, {"error": {"message": "Incorrect API key provided: sk-te***89."}})], "does not accept"),
        ([(429, {"error": {"code": "insufficient_quota"}})] * 3, "out of credit"),
        ([(404, {"error": {"message": f"No such model for {KEY}."}})], "No such model"),
        ([(200, {"data": []})], "one embedding for each"),
        ([(200, {"data": [{"index": 0, "embedding": [None]}]})], "one embedding for each"),
    ],
)
def test_the_errors_of_openai_are_told_without_the_key(tool, openai, answers, said):
    openai.answers += answers
    (tool.workspace / "a.txt").write_text("Words.")
    message = tool.error("load_document", file_path="a.txt", embedding_provider="openai")
    assert said in message and "sk-" not in message
