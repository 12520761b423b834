"""The real binary with a scripted model, in a folder of its own."""

import json
import os
import re
import subprocess
import time
from pathlib import Path

import httpx

ROOT = Path(__file__).resolve().parents[3]
BINARY = os.environ.get("HOLDFAST_BIN", ROOT / "target/debug/holdfast")
PATIENCE = 60


def until(condition):
    """The first true value of `condition`."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return value


def call(name, /, **args):
    return {"name": name, "args": args}


def doing(*calls):
    """A script of one step, which then says "Done."."""
    return [{"replies": [{"calls": list(calls)}, {"text": "Done."}]}]


class Server:
    """Serves the agent `helper` at `url`, which has no slash at its end. `files` go beside its agent.yaml."""

    def __init__(self, folder, script=None, *, agent=None, files=None, env=None, flags=()):
        self.folder, self.flags, self.url, self._process = folder, flags, "", None
        self.env = {"PATH": os.environ["PATH"], "HOME": str(folder / "home"), **(env or {})}
        model = {"provider": "scripted", "script": "replies.json"}
        defaults = {
            "agent.yaml": json.dumps({"name": "helper", "model": model, **(agent or {})}),
            "replies.json": json.dumps(script or [{"replies": [{"text": "Hello."}]}]),
        }
        for name, text in (defaults | (files or {})).items():
            path = folder / "agent" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)

    def start(self):
        """After the first time, on the same port."""
        listen = self.url.removeprefix("http://") or "127.0.0.1:0"
        command = [BINARY, "serve", "--listen", listen, "--data-dir", self.folder / "data", *self.flags]
        with (self.folder / "log").open("w") as log:
            self._process = subprocess.Popen(command, cwd=self.folder / "agent", env=self.env, stderr=log)
        self.url = self.logged(r"the console is at (\S+)/\s")[1]
        return self

    def logged(self, pattern):
        """Waits for a match in the log."""

        def find():
            ended, log = self._process.poll() is not None, (self.folder / "log").read_text()
            found = re.search(pattern, log)
            assert found or not ended, f"the server stopped:\n{log}"
            return found

        return until(find)

    def terminate(self):
        """Begins a drain, or cuts short one that has begun."""
        self._process.terminate()

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def api(self, method, path, body=None, **options):
        """The JSON, or else the bytes, of a good answer from under /api/v1/."""
        answer = httpx.request(method, f"{self.url}/api/v1/{path}", json=body, timeout=2 * PATIENCE, **options)
        assert answer.is_success, f"{method} {path}: {answer.text}"
        return answer.json() if answer.headers.get("Content-Type") == "application/json" else answer.content
