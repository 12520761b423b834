"""A stdio MCP server of revision 2026-07-28 alone. Its tool gives its arguments back."""

import json
import sys
from typing import Any

SCHEMA = {"type": "object", "properties": {"$top": {"type": "integer"}, "a.b": {}}, "required": ["$top"]}
FRESH = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}


def answer(method: str, params: dict[str, Any]) -> dict[str, Any]:
    if params.get("_meta", {}).get("io.modelcontextprotocol/protocolVersion") != "2026-07-28":
        return {"error": {"code": -32601, "message": "Only 2026-07-28 is spoken"}}
    if method == "server/discover":
        return {"result": {**FRESH, "supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}}
    if method == "tools/list" and "cursor" in params:
        return {"error": {"code": -32602, "message": "Invalid cursor"}}
    if method == "tools/list":
        return {"result": {**FRESH, "tools": [{"name": "echo", "inputSchema": SCHEMA}], "nextCursor": ""}}
    return {"result": {"resultType": "complete", "content": [], "structuredContent": params["arguments"]}}


for line in sys.stdin:
    message = json.loads(line)
    reply = answer(message["method"], message.get("params") or {})
    print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)
