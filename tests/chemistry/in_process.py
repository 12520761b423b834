"""The `tool` fixture without a process for each call, which would spend a second on importing ASE."""

import importlib
import json
from subprocess import CompletedProcess

import jsonschema
import pytest
from conftest import PACK, Tools


class InProcess(Tools):
    def _run(self, name, args):
        from chemistry.tool import ToolError

        definition = self.definitions[name]
        jsonschema.validate(args, definition["parameters"])
        module, function = definition["command"][-1].split(":")
        try:
            result = getattr(importlib.import_module(f"chemistry.{module}"), function)(**json.loads(json.dumps(args)))
        except (ToolError, OSError) as error:
            return CompletedProcess(name, 1, str(error), "")
        return CompletedProcess(name, 0, result if isinstance(result, str) else json.dumps(result, allow_nan=False), "")


@pytest.fixture(name="tool")
def in_process(tmp_path, monkeypatch):
    tools = InProcess(tmp_path)
    monkeypatch.syspath_prepend(PACK)
    monkeypatch.chdir(tools.workspace)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.delenv("ORCA_DIR", raising=False)
    return tools
