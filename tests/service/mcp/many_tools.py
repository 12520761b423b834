"""A stdio MCP server with as many tools as its argument says, and with instructions."""

import json
import sys

TOOLS = [{"name": f"t{number:03}", "inputSchema": {"type": "object"}} for number in range(int(sys.argv[1]))]
GREETING = {
    "protocolVersion": "2025-11-25",
    "capabilities": {"tools": {}},
    "serverInfo": {"name": "test", "version": "1"},
    "instructions": f"There are {len(TOOLS)} tools.",
}
ANSWERS = {"initialize": GREETING, "tools/list": {"tools": TOOLS}, "tools/call": {"content": []}}

for line in sys.stdin:
    message = json.loads(line)
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": ANSWERS[message["method"]]}), flush=True)
