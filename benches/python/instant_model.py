"""A Chat Completions server that answers at once. It prints its port, and ends when its standard input closes.

The prompt is `count to N`. The model calls `add_one` until the conversation has N results, and then repeats the last.
It searches the request's bytes and parses nothing, so that a long conversation costs it almost no time.
"""

import asyncio
import json
import re
import sys
import uuid


def reply(request: bytes) -> bytes:
    steps = int(re.search(rb"count to (\d+)", request)[1])
    results = re.findall(rb"now at (\d+)", request)
    count = int(results[-1]) if results else 0
    reply_id = uuid.uuid4().hex
    if len(results) < steps:
        function = {"name": "add_one", "arguments": json.dumps({"number": count})}
        delta = {"tool_calls": [{"index": 0, "id": f"call_{reply_id}", "type": "function", "function": function}]}
    else:
        delta = {"content": f"reached {count}"}
    usage = {"prompt_tokens": len(request) // 4, "completion_tokens": 1, "total_tokens": len(request) // 4 + 1}
    finish_reason = "stop" if "content" in delta else "tool_calls"
    choice = {"index": 0, "delta": {"role": "assistant", **delta}, "finish_reason": finish_reason}
    chunk = {"id": reply_id, "object": "chat.completion.chunk", "created": 1, "choices": [choice], "usage": usage}
    body = f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode()
    return b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)


class Connection(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport = transport
        self.received = b""

    def data_received(self, data):
        self.received += data
        head, separator, body = self.received.partition(b"\r\n\r\n")
        if separator and len(body) == int(re.search(rb"(?i)content-length: *(\d+)", head)[1]):
            self.received = b""
            self.transport.write(reply(body))


async def main():
    server = await asyncio.get_running_loop().create_server(Connection, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(main())
