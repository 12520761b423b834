"""Runs a simulation program that the server's environment names."""

import os
import subprocess
from pathlib import Path

from .tool import ToolError

TAIL_BYTES = 1500


def program_from(variable: str) -> str:
    program = os.environ.get(variable, "")
    if not (os.path.isabs(program) and os.path.isfile(program) and os.access(program, os.X_OK)):
        raise ToolError(f"The server's {variable} is not the absolute path of a program.")
    return program


def run_program(name: str, program: str, log: Path) -> None:
    """In the folder of `log`, which gets all that it prints. The sandbox ends it at the tool's time-out."""
    with log.open("xb") as out:
        done = subprocess.run([program], cwd=log.parent, stdin=subprocess.DEVNULL, stdout=out, stderr=subprocess.STDOUT)
    if code := done.returncode:
        raise failure(f"{name} " + (f"exited with code {code}" if code > 0 else f"was killed by signal {-code}"), log)


def failure(what: str, log: Path) -> ToolError:
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - TAIL_BYTES, 0))
        return ToolError(f"{what}. The end of {log}:\n{file.read().decode(errors='replace').strip()}")
