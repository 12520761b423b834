"""Schemathesis against openapi/holdfast.json: no 5xx, and no status, content type or body outside the document.

Generated requests seldom name anything that exists, so most of their names are replaced with real ones. The only URL
that the server is given to call is a port that this file holds. `FUZZ_SEED` and `FUZZ_EXAMPLES` make another run.
"""

import base64
import gzip
import os
import random
import socket
import sys
import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import hypothesis
import pytest
import requests
import schemathesis
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks
from support import PATIENCE, ROOT, Server, call, until

CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
]
SEED = int(os.environ.get("FUZZ_SEED", "1"))
GENERATION = {"max-examples": int(os.environ.get("FUZZ_EXAMPLES", "20")), "database": "none"}

hypothesis.configuration.set_hypothesis_home_dir(Path(sys.prefix) / "hypothesis")
schema = schemathesis.openapi.from_path(
    ROOT / "openapi/holdfast.json",
    config=schemathesis.Config.from_dict(
        {"seed": SEED, "suppress-health-check": ["all"], "generation": GENERATION | {"with-security-parameters": False}}
    ),
)

WRITE = call("write_file", file_path="notes/a.txt", content="é\n")
STAGED_WRITE = call("write_file", file_path="/project/b.txt", content="é\n")
PLAN = call("write_todos", todos=[{"content": "Write", "status": "in_progress"}])
DELEGATE = call("task", description="Help.", subagent_type="general-purpose")
SCRIPT = [
    {
        "when": "Work at length.",
        "replies": [
            {"calls": [PLAN, call("read_file", file_path="none"), DELEGATE]},
            {"calls": [WRITE]},
            {"text": "Done."},
        ],
    },
    {"when": "Pause for me.", "replies": [{"calls": [WRITE]}, {"text": "Done."}]},
    {"when": "Offer a change.", "replies": [{"calls": [STAGED_WRITE]}, {"text": "Done."}]},
    {"when": "Fail for me.", "replies": [{"calls": [PLAN]}]},
    {"when": "Call a worker.", "replies": [{"calls": [call("stamp")]}, {"text": "Done."}]},
    {"replies": [{"text": "Hello."}]},
]
AGENT = {
    "skills": ["skills"],
    "tools": [{"name": "stamp", "description": "Stamps.", "worker": True}],
    "review": "effects",
    "interrupt_on": {"write_file": True},
    "mounts": {"/project": {"dir": "project", "writable": True}},
}
ABSENT = object()
# These succeed only after a sign-in at an authorization server. The tests of MCP sign-ins have one, and cover both.
NEED_A_SIGN_IN = {"GET /api/v1/sign-ins/callback", "DELETE /api/v1/sign-ins/{id}"}


class World:
    """A server with something of every kind. What a request would use up is made afresh for it."""

    def __init__(self, server: Server) -> None:
        self.server, self.api, self.session = server, server.api, requests.Session()
        self.session.trust_env = False
        self.reached: dict[str, bool] = {}
        done = self.approve_always(self.run("Work at length.", thread_id="main"))
        cancelled = self.api("POST", f"executions/{self.run('Pause for me.')['id']}/cancel?wait={PATIENCE}")
        self.ended = [done, cancelled, self.run("Fail for me.")]
        assert [it["status"] for it in self.ended] == ["completed", "cancelled", "failed"]
        self.paused = self.run("Pause for me.", webhook="ci")
        self.offering = self.approve_always(self.run("Offer a change."))
        assert [it["kind"] for it in self.offering["interrupts"]] == ["changes"]
        checkpoints = self.api("GET", "threads/main/checkpoints")["items"]
        self.checkpoints = [it["id"] for it in checkpoints]
        self.steps = [it["id"] for it in checkpoints if it["changed_files"]]
        self.delivery = until(lambda: self.api("GET", "webhooks/deliveries?status=failed")["items"])[0]["id"]
        self.api("PUT", "store/items", {"namespace": ["notes", "a"], "key": "k", "value": {"n": 1}})
        self.schedule()

    def run(self, text: str, **fields: str) -> dict[str, Any]:
        return self.api("POST", f"executions?wait={PATIENCE}", {"input": text, **fields})

    def approve_always(self, paused: dict[str, Any]) -> dict[str, Any]:
        decisions = {paused["interrupts"][0]["id"]: {"type": "approve_always", "scope": "call"}}
        return self.api("POST", f"executions/{paused['id']}/resume?wait={PATIENCE}", {"decisions": decisions})

    def fork(self) -> str:
        return self.api("POST", "threads/main/fork", {})["id"]

    def schedule(self) -> str:
        return self.api("POST", "schedules", {"cron": "@yearly", "input": "Go."})["id"]

    def stored_agent(self) -> str:
        return self.api("PUT", "agents/poet", {"use": "helper", "system_prompt": "Rhyme."})["name"]

    def secret(self) -> str:
        self.api("PUT", "secrets/TOKEN", {"value": "0123456789"})
        return "TOKEN"

    def claimed_call(self) -> str:
        self.api("POST", "executions", {"input": "Call a worker."})
        claim = {"agent": "helper", "tools": ["stamp"]}
        return self.api("POST", f"tool-calls/claim?wait={PATIENCE}", claim)["items"][0]["id"]

    def ground(self, case: schemathesis.Case, dice: random.Random) -> None:
        """Puts real values in the place of most of those that would stop the request early."""
        reads, kind, last = (
            case.method == "GET",
            case.path.removeprefix("/api/v1/").split("/")[0],
            case.path.split("/")[-1],
        )
        real: dict[str, Callable[[], object]] = {
            "name": lambda: "ci" if kind == "webhooks" else "helper",
            "agent": lambda: "helper",
            "webhook_id": lambda: self.delivery,
            "path": lambda: dice.choice(["/workspace/notes", "/workspace/notes/a.txt"])[last != "archive" :],
            "cron": lambda: dice.choice(["@yearly", "0 0 29 2 *", "0 0 30 2 *"]),
            "timezone": lambda: "Europe/Paris",
            "namespace": lambda: ["notes", "a" if reads else "b"],
            "key": lambda: "k",
            "input": lambda: "Go.",
            # Those at the edge are well formed, and name nothing.
            "cursor": lambda: dice.choice([ABSENT] * 6 + ["1", "1.0", str(2**63 - 1), f"{2**63 - 1}.{2**64 - 1}"]),
        }
        checkpoints = [*self.checkpoints, f"{0:016x}", f"{2**63 - 1:016x}"]
        real |= dict.fromkeys(["checkpoint", "checkpoint_id", "from", "to"], lambda: dice.choice(checkpoints))
        real |= dict.fromkeys(["webhook", "destination"], lambda: "ci")
        real |= dict.fromkeys(["If-Match", "If-None-Match", "context", "agent_version"], lambda: ABSENT)

        identities: dict[str, Callable[[], object]] = {}
        if last == "{approval_id}":
            paused = self.run("Pause for me.")
            self.approve_always(paused)
            identities |= {"id": lambda: paused["thread_id"], "approval_id": lambda: paused["interrupts"][0]["id"]}
        elif last == "revert":
            identities["id"] = self.fork
            real["checkpoint_id"] = lambda: dice.choice(dice.choice([self.steps, checkpoints]))
        elif kind == "threads":
            identities["id"] = lambda: "main" if reads or last == "fork" else self.fork()
        elif kind == "schedules":
            identities["id"] = self.schedule
        elif kind == "agents":
            identities["name"] = lambda: dice.choice([self.stored_agent()] + ["helper"] * reads)
        elif kind == "secrets":
            identities["name"] = self.secret
            real["value"] = lambda: "9876543210"
        elif kind == "usage":
            real["group_by"] = lambda: dice.choice(["user", "agent", "model", "day", "metadata.customer"])
            real |= {"from": lambda: "2020-01-01", "to": lambda: "2999-01-01T00:00:00Z"}
        elif kind == "tool-calls":
            identities["id"] = self.claimed_call
            real |= {"attempt": lambda: 1, "tools": lambda: ["other"], "error": lambda: ABSENT}
            # A claim that finds nothing waits for as long as it is told to.
            case.query = {name: value for name, value in (case.query or {}).items() if name != "wait"}
        elif last in ("resume", "cancel"):
            paused = self.run("Pause for me.")
            identities["id"] = lambda: paused["id"]
            given = case.body.get("decisions") if isinstance(case.body, dict) else None
            decision = next(iter(given.values())) if given and isinstance(given, dict) else {"type": "approve"}
            real["decisions"] = lambda: {paused["interrupts"][0]["id"]: decision}
        elif last == "changes":
            identities["id"] = lambda: dice.choice([self.offering] * 3 + [self.paused])["id"]
            real["path"] = lambda: dice.choice([ABSENT, "/project/b.txt"])
        elif kind == "executions":
            # The events of one that is paused have no end.
            identities["id"] = lambda: dice.choice(self.ended + [self.paused] * (last != "events"))["id"]

        if case.operation.label == "POST /api/v1/schedules" and isinstance(case.body, dict):
            case.body = {"cron": None, "input": "Go."} | case.body
        if case.method == "PUT" and last == "archive" and dice.random() < 0.7:
            case.body = gzip.compress(tarfile.TarInfo("empty.txt").tobuf() + bytes(1024))
        for part, values in [
            (case.path_parameters, real | identities),
            *((it, real) for it in (case.query, case.headers, case.body)),
        ]:
            for name, value in values.items():
                if (
                    hasattr(part, "keys")
                    and name in part
                    and dice.random() < (0.5 if name in ("input", "key") else 0.85)
                ):
                    part[name] = value()
                    if part[name] is ABSENT:
                        del part[name]
        if case.method == "POST" and kind == "executions" and dice.random() < 0.3:
            case.headers["Accept"] = "text/event-stream"


@pytest.fixture(scope="module")
def world(tmp_path_factory: pytest.TempPathFactory) -> Iterator[World]:
    # It never listens, so each delivery fails.
    with socket.socket() as receiver:
        receiver.bind(("127.0.0.1", 0))
        toml = f"""
            max_schedules = 1000
            [[webhooks]]
            name = "ci"
            url = "http://127.0.0.1:{receiver.getsockname()[1]}/"
            secret_env = "SECRET"
            on_request = true
            retry_seconds = []
        """
        files = {"holdfast.toml": toml, "skills/a/SKILL.md": "---\nname: b\ndescription: Misnamed.\n---\n"}
        files["project/a.txt"] = "a\n"
        env = {"SECRET": "whsec_" + base64.b64encode(bytes(32)).decode(), "HOLDFAST_SECRET_KEY": "5e" * 32}
        env |= {"HOLDFAST_DATABASE": url} if (url := os.environ.get("FUZZ_DATABASE")) else {}
        server = Server(tmp_path_factory.mktemp("server"), SCRIPT, agent=AGENT, files=files, env=env)
        try:
            yield (world := World(server.start()))
            unreached = {label for label, reached in world.reached.items() if not reached}
            assert unreached - NEED_A_SIGN_IN == set(), "these never succeeded"
            log = (server.folder / "log").read_text().splitlines()
            assert [line for line in log if "panicked" in line or "internal error" in line] == []
        finally:
            server.kill()


@schema.parametrize()
def test_every_answer_is_in_the_document(world: World, case: schemathesis.Case) -> None:
    world.ground(case, random.Random(repr((SEED, case.path_parameters, case.query, case.headers, case.body))))
    response = case.call(base_url=world.server.url, session=world.session, allow_redirects=False, timeout=PATIENCE)
    world.reached[case.operation.label] = world.reached.get(case.operation.label) or response.status_code < 300
    case.validate_response(response, checks=CHECKS)
