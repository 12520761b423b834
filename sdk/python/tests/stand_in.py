"""A model on loopback that speaks Anthropic's Messages API, and replies as a test has told it. It needs no library."""

import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def call(name, /, **args):
    return {"name": name, "args": args}


def task(subagent, description):
    return call("task", subagent_type=subagent, description=description)


def echo(request):
    """The reply that repeats the results of the turn's calls."""
    return "|".join(request.results)


class Refusal(Exception):
    """Raise it in a reply to answer with an error that is not retried."""


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _text(content):
    texts = [block["text"] for block in _blocks(content) if block["type"] == "text"]
    return "".join(text for text in texts if not text.startswith("<reminder>"))


class Request:
    def __init__(self, body):
        self.body = body
        self.system = _text(body.get("system", ""))
        self.tools = {tool["name"]: tool for tool in body.get("tools", [])}
        messages = body["messages"]
        start = max(
            at for at, message in enumerate(messages) if message["role"] == "user" and _text(message["content"])
        )
        self.prompt = _text(messages[start]["content"])
        turn = messages[start + 1 :]
        self.step = sum(message["role"] == "assistant" for message in turn)
        blocks = [block for message in turn for block in _blocks(message["content"])]
        self.result_blocks = [block for block in blocks if block["type"] == "tool_result"]
        self.results = [_text(block.get("content", "")) for block in self.result_blocks]


class LoopbackServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """The tests kill servers and cancel executions, so connections break."""


class StandInModel(LoopbackServer):
    def __init__(self):
        super().__init__(_Handler)
        self.env = {"ANTHROPIC_BASE_URL": self.url, "ANTHROPIC_API_KEY": "stand-in"}
        self.requests = []
        self.scripts = {}

    def on(self, words, *replies):
        """Set the replies to a prompt that has these words. After them, the model repeats the results, or says "done".

        A reply is text, a call, a list of calls, or a function of the request that returns one of those or yields text.
        """
        self.scripts[words] = replies

    def reply_to(self, request):
        self.requests.append(request)
        replies = next((replies for words, replies in self.scripts.items() if words in request.prompt), ())
        reply = replies[request.step] if request.step < len(replies) else echo(request) or "done"
        return reply(request) if callable(reply) else reply


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_POST(self):
        try:
            reply = self.server.reply_to(Request(json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
        except Refusal as refusal:
            self.begin(401, "application/json")
            error = {"type": "authentication_error", "message": str(refusal)}
            self.wfile.write(json.dumps({"type": "error", "error": error}).encode())
            return
        self.begin(200, "text/event-stream")
        self.event(
            "message_start", message={"role": "assistant", "usage": {"input_tokens": 50_000, "output_tokens": 1}}
        )
        reply = [reply] if isinstance(reply, dict) else reply
        if isinstance(reply, list):
            for index, each in enumerate(reply):
                block = {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex}", "name": each["name"], "input": {}}
                self.block(index, block, [{"type": "input_json_delta", "partial_json": json.dumps(each["args"])}])
        else:
            pieces = [reply] if isinstance(reply, str) else reply
            self.block(0, {"type": "text", "text": ""}, ({"type": "text_delta", "text": piece} for piece in pieces))
        stop_reason = "tool_use" if isinstance(reply, list) else "end_turn"
        self.event("message_delta", delta={"stop_reason": stop_reason}, usage={"output_tokens": 1})
        self.event("message_stop")

    def begin(self, status, content_type):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.end_headers()

    def block(self, index, block, deltas):
        self.event("content_block_start", index=index, content_block=block)
        for delta in deltas:
            self.event("content_block_delta", index=index, delta=delta)
        self.event("content_block_stop", index=index)

    def event(self, kind, **fields):
        self.wfile.write(f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode())

    def log_message(self, *_):
        pass
