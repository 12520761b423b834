"""What review by effect stores: a staged folder, a standing approval, a revert, and an isolated subagent's fork."""

import json

from support import Server, call

AGENT = {
    "interrupt_on": {"write_file": False},
    "tools": [{"name": "stamp", "description": "Stamps.", "command": ["echo", "Stamped."], "approval": True}],
    "subagents": [{"name": "fixer", "description": "Fixes.", "isolated": True}],
}
# The opener changes this folder's path in the journal. A standing approval is tied to a digest of its agent's mounts,
# so the folder belongs to another agent.
STAGER = {"name": "stager", "model": "scripted:../replies.json", "review": "effects", "workspace": "checkout"}
FILES = {"stager/agent.yaml": json.dumps(STAGER), "stager/checkout/lines": "one\ntwo\nthree\nfour\nfive\n"}


def write(path, content):
    return call("write_file", file_path=path, content=content)


def turn(when, *calls):
    return {"when": when, "replies": [*({"calls": [each]} for each in calls), {"text": "Done."}]}


SCRIPT = [
    turn("Prepare", write("junk", "junk\n"), write("kept", "kept\n"), call("stamp"), call("stamp")),
    turn("Delegate", call("task", description="Fix", subagent_type="fixer"), call("stamp")),
    turn("Fix", write("fixed", "fixed\n"), call("execute", command="cat kept fixed > joined")),
    turn("Add", write("added", "added\n")),
    turn("Edit", call("execute", command="sed -i s/one/ONE/ lines")),
]


def fill(server):
    """Leaves the thread `main` paused in a fork, and `staged` at its second offer. Gives the paths that show that."""

    def pause(text, agent, thread):
        paused = server.api("POST", "executions?wait=60", {"input": text, "agent": agent, "thread_id": thread})
        assert paused["status"] == "interrupted", paused
        return paused

    def finish(paused, decision):
        decisions = {paused["interrupts"][0]["id"]: decision}
        ended = server.api("POST", f"executions/{paused['id']}/resume?wait=60", {"decisions": decisions})
        assert ended["status"] == "completed", ended

    finish(pause("Prepare", "helper", "main"), {"type": "approve_always", "scope": "tool"})
    first_step = next(it for it in server.api("GET", "threads/main/checkpoints")["items"] if it["changed_files"])
    server.api("POST", "threads/main/revert", {"checkpoint_id": first_step["id"]})
    pause("Delegate", "helper", "main")
    finish(pause("Add", "stager", "staged"), {"type": "approve"})
    offering = pause("Edit", "stager", "staged")
    parts = ("messages", "checkpoints", "approvals", "files/workspace")
    paths = [f"threads/{id}/{part}" for id in ("main", "staged") for part in parts]
    return ["executions", f"executions/{offering['id']}/changes", *paths]


def record(folder, env):
    """Returns what the API answers, by path."""
    files = FILES | {"stager/recorded-path": str((folder / "agent/stager/checkout").resolve())}
    flags = ["--agent", ".", "--agent", "stager"]
    server = Server(folder, SCRIPT, agent=AGENT, files=files, env=env, flags=flags).start()
    try:
        return {path: server.api("GET", path) for path in fill(server)}
    finally:
        server.kill()
