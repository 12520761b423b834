"""A stdio MCP server for tests. It appends each call and cancel to `log` in its folder.

Its arguments are its instructions.
"""

import json
import os
import sys

names = ["die", "env", "grow", "hang", "reply", "dotted.name"]


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def log(line):
    with open("log", "a") as file:
        print(line, file=file)


def text(words):
    return {"content": [{"type": "text", "text": words}]}


print('Starting...\n{"level": "info"}', flush=True)
for line in sys.stdin:
    message = json.loads(line)
    method, params, id = message.get("method"), message.get("params") or {}, message.get("id")
    if method == "initialize":
        info = {"name": "test", "version": "1"}
        greeting = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}
        send(id=id, result={**greeting, "instructions": " ".join(sys.argv[1:])})
    elif method == "tools/list" and "cursor" not in params:
        send(id=id, result={"tools": [{"name": name, "inputSchema": {}} for name in names], "nextCursor": "2"})
    elif method == "tools/list":
        either = {"name": "either", "inputSchema": {"oneOf": [{}]}, "annotations": {"readOnlyHint": True}}
        send(id=id, result={"tools": [either, {"name": "odd", "inputSchema": 7}], "nextCursor": "2"})
    elif method == "notifications/cancelled":
        log("cancelled")
    elif method == "tools/call":
        name = params["name"]
        log(name)
        if name == "die":
            os._exit(1)
        elif name == "env":
            send(id=id, result=text(" ".join(os.environ.get(key, "-") for key in ["GIVEN", "OPENAI_API_KEY"])))
        elif name == "reply":
            send(id=id, **params["arguments"])
        elif name == "grow":
            names.append("grown")
            send(method="notifications/tools/list_changed")
            send(id=id, result=text(name))
        elif name != "hang":
            send(id=id, result=text(name))
