"""What an execution did, by the HTTP API."""

import json


def decide(server, execution, decision="approve", wait=120):
    [interrupt] = execution["interrupts"]
    body = {"decisions": {interrupt["id"]: {"type": decision}}}
    return server.api("POST", f"executions/{execution['id']}/resume?wait={wait}", body)


def events(server, execution):
    """Those of an execution that has ended."""
    lines = server.api("GET", f"executions/{execution['id']}/events").splitlines()
    return [json.loads(line.removeprefix(b"data:")) for line in lines if line.startswith(b"data:")]


def results(server, execution):
    """Subagents' too."""
    return [event for event in events(server, execution) if event["type"] == "tool_call_completed"]
