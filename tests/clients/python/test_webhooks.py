"""Webhooks, verified by the reference library of Standard Webhooks."""

import base64
import queue
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from standardwebhooks import Webhook, WebhookVerificationError
from support import PATIENCE, call, doing

OLD, NEW, OTHER = ("whsec_" + base64.b64encode(bytes([n] * size)).decode() for n, size in [(1, 24), (2, 32), (3, 64)])


@pytest.fixture
def receiver():
    """Has `url`, and the `posts` as (body, headers). It answers with its `statuses`, and then with 204."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.posts.put((self.rfile.read(int(self.headers["Content-Length"])), dict(self.headers)))
            self.send_response(server.statuses.pop(0) if server.statuses else 204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.posts, server.statuses = f"http://127.0.0.1:{server.server_port}/in", queue.Queue(), []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def sending_to(receiver, secrets, more=""):
    """Arguments for `serve`."""
    toml = f'[[webhooks]]\nname = "ci"\nurl = "{receiver.url}"\nsecret_env = "SECRETS"\nretry_seconds = [0]\n{more}'
    return {"files": {"holdfast.toml": toml}, "env": {"SECRETS": secrets}}


def test_a_pause_and_an_end_are_signed(serve, receiver):
    server = serve(doing(call("write_file", file_path="a.txt", content="é 😀")), **sending_to(receiver, NEW))
    server.api("POST", "executions", {"input": "Write."})

    body, headers = receiver.posts.get(timeout=PATIENCE)
    paused = Webhook(NEW).verify(body, headers)
    [interrupt] = paused["data"]["interrupts"]
    assert (paused["type"], interrupt["args"]["content"]) == ("execution.interrupted", "é 😀")
    with pytest.raises(WebhookVerificationError):
        Webhook(NEW).verify(body.replace(b"a.txt", b"b.txt"), headers)

    decisions = {interrupt["id"]: {"type": "approve"}}
    server.api("POST", f"executions/{paused['data']['id']}/resume", {"decisions": decisions})
    ended = Webhook(NEW).verify(*receiver.posts.get(timeout=PATIENCE))
    assert (ended["type"], ended["data"]["output"]) == ("execution.completed", "Done.")


def test_during_a_rotation_either_secret_verifies_each_attempt(serve, receiver):
    receiver.statuses.append(500)
    serve(**sending_to(receiver, f"{NEW} {OLD}")).api("POST", "executions", {"input": "Go."})

    attempts = [receiver.posts.get(timeout=PATIENCE) for _ in range(2)]
    assert len({(body, headers["webhook-id"]) for body, headers in attempts}) == 1
    for attempt in attempts:
        assert [Webhook(secret).verify(*attempt)["data"]["output"] for secret in (OLD, NEW)] == ["Hello."] * 2
        with pytest.raises(WebhookVerificationError):
            Webhook(OTHER).verify(*attempt)
