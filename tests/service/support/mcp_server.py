"""A stdio MCP server. A call adds a line to `calls` and `meta` in its folder, and is answered once `go` is there."""

import json
import sys
import time
from pathlib import Path
from typing import Any

TOOLS = [{"name": "hold", "inputSchema": {"type": "object"}}, {"name": "odd", "inputSchema": {"type": "string"}}]


def answer(method: str, params: dict[str, Any]) -> dict[str, Any]:
    if method == "initialize":
        info = {"name": "test", "version": "1"}
        return {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info}
    if method == "tools/list":
        return {"tools": TOOLS}
    with open("meta", "a") as meta:
        print(json.dumps(params.get("_meta"), sort_keys=True), file=meta)
    with open("calls", "a") as calls:
        print("called", file=calls)
    while not Path("go").exists():
        time.sleep(0.02)
    return {"content": [{"type": "text", "text": "No luck."}], "structuredContent": {"why": 7}, "isError": True}


for line in sys.stdin:
    message = json.loads(line)
    if "id" in message:
        result = answer(message["method"], message.get("params", {}))
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
