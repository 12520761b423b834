"""A stdio MCP server whose tools ask the user. It notes each call in the file `calls`.

With the argument `stateless`, it speaks only revision 2026-07-28, and asks by ending a round of the call.
"""

import json
import sys
from pathlib import Path
from typing import Any

IS_STATELESS = "stateless" in sys.argv
FIELDS = {"city": {"type": "string"}, "seats": {"type": "integer", "default": 2}}
FORM = {"message": "Where to?", "requestedSchema": {"type": "object", "properties": FIELDS, "required": ["city"]}}
PAGE = {"mode": "url", "message": "Pay here.", "url": "https://pay.example/1", "elicitationId": "1"}
TOOLS = [{"name": name, "inputSchema": {"type": "object"}} for name in ("book", "pay", "order")]
FRESH = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}


def send(**message: Any) -> None:
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def ask(params: dict[str, Any]) -> Any:
    send(id="question", method="elicitation/create", params=params)
    return next(reply for reply in map(json.loads, sys.stdin) if reply.get("id") == "question")["result"]


def result(answers: Any) -> dict[str, Any]:
    return {"result": {"resultType": "complete", "content": [{"type": "text", "text": json.dumps(answers)}]}}


def call(params: dict[str, Any]) -> dict[str, Any]:
    is_first = not Path("calls").exists()
    with Path("calls").open("a") as calls:
        calls.write(params.get("requestState", "new") + "\n")
    refusal = {"code": -32042, "message": "Pay first.", "data": {"elicitations": [PAGE]}}
    if params["name"] == "order":
        begun = {"resultType": "input_required", "requestState": "continued"}
        return {"error": refusal} if "requestState" in params else {"result": begun}
    if params["name"] == "pay":
        return {"error": refusal} if is_first else result("paid")
    if not IS_STATELESS:
        return result([ask(FORM), ask(PAGE)])
    if "inputResponses" in params:
        return result([params["inputResponses"][key] for key in "ab"])
    requests = {key: {"method": "elicitation/create", "params": it} for key, it in (("a", FORM), ("b", PAGE))}
    return {"result": {"resultType": "input_required", "requestState": "continued", "inputRequests": requests}}


def answer(method: str, params: dict[str, Any]) -> dict[str, Any]:
    if method == "initialize" and IS_STATELESS:
        return {"error": {"code": -32601, "message": "Only 2026-07-28 is spoken"}}
    if method == "initialize":
        info = {"name": "trips", "version": "1"}
        return {"result": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info}}
    if method == "server/discover":
        return {"result": {**FRESH, "supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}}
    return {"result": {**FRESH, "tools": TOOLS}} if method == "tools/list" else call(params)


for line in sys.stdin:
    message = json.loads(line)
    if "id" in message and "method" in message:
        send(id=message["id"], **answer(message["method"], message.get("params") or {}))
