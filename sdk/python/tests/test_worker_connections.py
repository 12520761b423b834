"""The worker's HTTP, as a proxy in front of the server may speak it."""

import json
from http.server import BaseHTTPRequestHandler

import pytest
from stand_in import LoopbackServer

from holdfast import ServerUnavailableError
from holdfast._api.server import Endpoint
from holdfast._worker.connections import Connections

ANSWERS = {
    "plain": b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}",
    "chunked": b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n{\r\n1\r\n}\r\n0\r\n\r\n",
    "closing": b"HTTP/1.0 200 OK\r\n\r\n{}",
    "cut": b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{",
    "gateway": b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 4\r\n\r\ndown",
}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        form = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append((self.path, self.headers["Host"], self.headers["Proxy-Authorization"]))
        self.wfile.write(ANSWERS[form])
        self.close_connection = form in ("closing", "cut")


@pytest.fixture
def front():
    with LoopbackServer(Handler) as front:
        front.seen = []
        yield front


def post(connections, form):
    return connections.post("/route", json.dumps(form).encode(), timeout=30)


def test_every_form_of_answer_is_read(front):
    connections = Connections(Endpoint(f"{front.url}/agents", None))
    forms = ["plain", "chunked", "plain", "closing", "chunked", "chunked"]
    assert [post(connections, form) for form in forms] == [b"{}"] * len(forms)
    assert [path for path, _, _ in front.seen] == ["/agents/api/v1/route"] * len(forms)
    for form, cause in (("gateway", "502"), ("cut", "broke off")):
        with pytest.raises(ServerUnavailableError, match=cause):
            post(connections, form)
    connections.close()


def test_a_server_that_is_not_on_loopback_is_reached_through_the_proxy(front, monkeypatch):
    monkeypatch.setenv("http_proxy", front.url.replace("//", "//ann:pass@"))
    monkeypatch.setenv("no_proxy", "")
    connections = Connections(Endpoint("http://agents.invalid", None))
    assert post(connections, "plain") == b"{}"
    assert front.seen == [("http://agents.invalid/api/v1/route", "agents.invalid", "Basic YW5uOnBhc3M=")]
    connections.close()
