"""Local stand-ins for the outside services and programs."""

import json
import sys
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

import pytest

HANG_UP = (0, None)


@dataclass
class Request:
    method: str
    path: str
    query: dict
    body: dict | None
    headers: dict


class Service(ThreadingHTTPServer):
    """Gives its `answers` in turn, and then repeats the last. One is JSON data, or `(status, data[, headers])`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.answers, self.requests = [], []

    def seen(self):
        return [(request.method, request.path, request.query, request.body) for request in self.requests]


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        path, _, query = self.path.partition("?")
        text = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        body = json.loads(text) if self.headers.get("Content-Type") == "application/json" else dict(parse_qsl(text))
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.requests.append(Request(self.command, path, dict(parse_qsl(query)), body or None, headers))
        answers = self.server.answers
        answer = answers.pop(0) if len(answers) > 1 else answers[0]
        if answer == HANG_UP:
            return
        status, data, *extra = answer if isinstance(answer, tuple) else (200, answer)
        data = data if isinstance(data, bytes) else json.dumps(data).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(data), "Retry-After": 0, **dict(*extra)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PUT = do_DELETE = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def service():
    with Service() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def program(file, code):
    file.write_text(f"#!{sys.executable}\nimport sys\nfrom pathlib import Path\n{code}\n")
    file.chmod(0o755)
    return str(file)
