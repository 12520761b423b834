"""Records what a release stores, for `tests/service/releases.rs` to open in every later one.

Usage: HOLDFAST_BIN=... python record.py NAME URL_OF_AN_EMPTY_POSTGRES_DATABASE

It writes NAME.tar.gz, with three folders for each database: one of a server without keys, one of a team's server, and
one of review by effect. Each has the agent, the data directory as `kill -9` left it, a dump where the database is
PostgreSQL, and what the API answered. An archive that has been released never changes.
"""

import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import httpx

sys.path.insert(0, str(Path(__file__).parents[1] / "clients/python"))
import review
import team
from support import Server, call

AGENT = {
    "mounts": {"/notes": {"store": ["notes"]}},
    "setup": "echo seeded > seeded",
    "interrupt_on": {"write_file": False, "execute": False},
    "subagents": [{"name": "editor", "description": "Edits."}],
    "tools": [{"name": "stamp", "description": "Stamps.", "worker": True}],
    "hooks": {"before_stop": [{"command": ["sh", "-c", "test -e checked || { touch checked; echo Again.; exit 1; }"]}]},
}
# Its call is still open at the kill, and times out before any later release opens the archive.
STORED_AGENT = {
    "tools": [{"name": "rhyme", "description": "Rhymes.", "worker": True, "timeout": 2}],
    "skills": [{"name": "verse", "files": {"SKILL.md": "---\nname: verse\ndescription: Verse.\n---\nUploaded.\n"}}],
}
AS_ANN = {"X-Holdfast-User": "ann"}
PREPARE = [
    call("stamp"),
    call("execute", command="echo short", background=True),
    call("process", id=1, wait=60),
    call("write_todos", todos=[{"content": "Plan", "status": "completed"}]),
    call("write_file", file_path="plan.txt", content="draft \u0000 \U0001f9ea"),
    call("write_file", file_path="/notes/a", content="noted"),
    call("execute", command="mkdir d; seq 20000 > d/long; chmod 755 d/long; ln -s d/long link; ln d/long hard"),
    # These store a root with packs and a long list of pieces, extents of an update in place, and rows for packed files.
    call("execute", command="mkdir many; seq 3000 | split -l 10 - many/; yes $(seq -s, 5000) | head -c 9000000 > big"),
    call("execute", command="printf changed | dd of=d/long bs=1 seek=50000 conv=notrunc; seq 5 | split -l 1 - few"),
    call("execute", command="printf new | dd of=big bs=1 seek=4000000 conv=notrunc; cksum big d/* f* many/* > sums"),
]
EDIT = call("edit_file", file_path="/notes/a", old_string="noted", new_string="edited")
READ_LINKS = "test hard -ef d/long && cksum big d/* f* many/* | cmp - sums && tail -1 link"
SCRIPT = [
    {"when": "Prepare", "replies": [{"calls": PREPARE}, {"text": "Prepared."}]},
    {"when": "Delegate", "replies": [{"calls": [call("task", description="Edit", subagent_type="editor")]}]},
    {"when": "Edit", "replies": [{"calls": [call("read_file", file_path="/notes/a"), EDIT]}, {"text": "Edited."}]},
]
SCRIPT[1]["replies"] += [{"calls": [call("execute", command=READ_LINKS)]}, {"text": "Done."}]
READ_SKILL = call("read_file", file_path="/holdfast/skills/uploaded/verse/SKILL.md")
SCRIPT += [
    {"when": "Again", "replies": [{"text": "Checked."}]},
    {"when": "Rhyme", "replies": [{"calls": [call("rhyme"), READ_SKILL]}, {"text": "Rhymed."}]},
]


def fill(server):
    """Leaves the thread `main` paused in a subagent. Gives the paths that show what is stored."""
    first = server.api("POST", "executions", {"input": "Prepare", "thread_id": "main", "metadata": {"n": 2**60}})
    (claimed,) = server.api("POST", "tool-calls/claim?wait=60", {"agent": "helper", "tools": ["stamp"]})["items"]
    server.api("POST", f"tool-calls/{claimed['id']}/result", {"content": "Stamped."})
    assert server.api("GET", f"executions/{first['id']}?wait=60")["output"] == "Checked."
    checkpoints = server.api("GET", "threads/main/checkpoints")["items"]
    fork = server.api("POST", "threads/main/fork", {"checkpoint_id": checkpoints[-1]["id"]})["id"]
    server.api("POST", f"threads/{fork}/rewind", {"checkpoint_id": checkpoints[2]["id"]})
    paused = server.api("POST", "executions?wait=60", {"input": "Delegate", "thread_id": "main"})
    assert paused["status"] == "interrupted", paused
    paths = ["executions", f"executions/{paused['id']}?include=state", "threads", "store/items?namespace=notes&key=/a"]
    paths += [
        f"threads/{id}/{part}"
        for id in ("main", fork)
        for part in ("messages", "checkpoints", "files/workspace", "processes")
    ]
    if httpx.get(f"{server.url}/api/v1/schedules").is_success:
        server.api(
            "POST", "schedules", {"cron": "0 9 * * *", "timezone": "Asia/Tokyo", "input": "Go", "enabled": False}
        )
        paths.append("schedules")
    for prompt in ("First.", "Second."):
        server.api("PUT", "agents/poet", STORED_AGENT | {"system_prompt": prompt})
    return [*paths, "agents/poet/versions"]


def leave_call_open(server):
    """Has an earlier version of the stored agent wait for a worker, for a user whom no recorded list shows."""
    server.api("POST", "executions?wait=1", {"input": "Rhyme", "agent": "poet", "agent_version": 1}, headers=AS_ANN)


def record_keyless(folder, env):
    server = Server(folder, SCRIPT, agent=AGENT, env=env).start()
    try:
        answers = {path: server.api("GET", path) for path in fill(server)}
        leave_call_open(server)
        return answers
    finally:
        server.kill()


def record(folder, database, scenario):
    answers = scenario(folder, {"HOLDFAST_DATABASE": database} if database else {})
    (folder / "answers.json").write_text(json.dumps(answers))
    (folder / "log").unlink()
    # These are copies of the recording machine's TLS roots, and each server makes its own.
    shutil.rmtree(folder / "data/tls", ignore_errors=True)
    if database:
        subprocess.run(["pg_dump", "--no-owner", "--file", folder / "dump.sql", database], check=True)
        subprocess.run(["psql", "--command", "DROP SCHEMA public CASCADE; CREATE SCHEMA public", database], check=True)


def main(name, postgres):
    with (
        tempfile.TemporaryDirectory() as scratch,
        tarfile.open(Path(__file__).parent / f"{name}.tar.gz", "x:gz") as tar,
    ):
        for kind, database in {"sqlite": None, "postgres": postgres}.items():
            scenarios = {kind: record_keyless, f"{kind}-team": team.record, f"{kind}-review": review.record}
            for folder, scenario in scenarios.items():
                record(Path(scratch, folder), database, scenario)
                tar.add(Path(scratch, folder), folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
