import json
import os
import subprocess
import sys

import jsonschema
import pytest
import yaml
from fixtures import serve  # noqa: F401
from stand_ins import service  # noqa: F401
from support import ROOT

PACK = ROOT / "packs/chemistry"
DEFINITIONS = {tool["name"]: tool for file in PACK.glob("tools/*.yaml") for tool in yaml.safe_load(file.read_text())}


class Tools:
    """Runs the pack's tools from their definitions, with no server or sandbox."""

    def __init__(self, folder):
        self.workspace = folder / "workspace"
        self.workspace.mkdir()
        self.env = {"PATH": os.environ["PATH"], "HOME": str(folder / "home"), "TMPDIR": str(folder)}
        self.definitions = DEFINITIONS

    def __call__(self, name, /, **args):
        """The JSON of a call that succeeds."""
        return json.loads(self.text(name, **args))

    def text(self, name, /, **args):
        done = self._run(name, args)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def error(self, name, /, **args):
        """The message of a call that fails as a tool should."""
        done = self._run(name, args)
        assert done.returncode != 0, done.stdout
        assert done.stdout and "Traceback" not in done.stderr, done.stderr
        return done.stdout

    def _run(self, name, args):
        definition = self.definitions[name]
        jsonschema.validate(args, definition["parameters"])
        words = {"python3": sys.executable, "run.py": PACK / "run.py"}
        command = [words.get(word, word) for word in definition["command"]]
        return subprocess.run(
            command, input=json.dumps(args), capture_output=True, encoding="utf-8", cwd=self.workspace, env=self.env
        )


@pytest.fixture
def tool(tmp_path):
    return Tools(tmp_path)
