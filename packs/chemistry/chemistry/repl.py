"""`python_repl`: runs code in a child process, on the variables that earlier calls left."""

import ast
import contextlib
import fcntl
import json
import os
import select
import signal
import sys
import tempfile
import time
import traceback
from types import FrameType, ModuleType
from typing import Any, NoReturn

from .storage import state_folder
from .tool import ToolError

CODE_SECONDS = 300
# For restoring and saving, and for code that no signal handler can interrupt.
GRACE_SECONDS = 60
OUTPUT_END_BYTES = 16_000
# Exit codes of a child that has saved its state. The code's own os._exit(0) must not pass for one.
SUCCEEDED, FAILED = 90, 91
_PACKAGE_FOLDER = os.path.dirname(__file__)
_START_CHILD = "import sys; sys.path.insert(0, sys.argv[1]); from chemistry.repl import be_child; be_child()"


class TimeLimit(BaseException):
    """Not an Exception, so that a loop which catches those still ends."""


class Output:
    """Both ends of a stream of any length."""

    def __init__(self) -> None:
        self._head, self._tail, self._length = b"", b"", 0

    def add(self, data: bytes) -> None:
        room = OUTPUT_END_BYTES - len(self._head)
        self._head += data[:room]
        self._tail = (self._tail + data[room:])[-OUTPUT_END_BYTES:]
        self._length += len(data)

    def __str__(self) -> str:
        dropped = self._length - len(self._head) - len(self._tail)
        gap = f"\n[{dropped} bytes of output are left out]\n" if dropped else ""
        return (self._head + gap.encode() + self._tail).decode(errors="replace").rstrip("\n")


def python_repl(code: str) -> str:
    # Calls take turns, since each rewrites the whole state. The lock ends with this process.
    lock = os.open(state_folder("python_repl"), os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    # A call that was killed as it saved leaves one.
    for draft in state_folder("python_repl").glob(".*.draft"):
        draft.unlink()
    reader, writer = os.pipe()
    child = os.fork()
    if child == 0:
        os.dup2(writer, 1)
        os.dup2(writer, 2)
        for descriptor in (lock, reader, writer):
            os.close(descriptor)
        _start_child(code)
    output, status = _watch(child, reader)
    if status == SUCCEEDED:
        return output or "[No output]"
    if status == FAILED:
        raise ToolError(output)
    if status is None:
        end = f"was stopped at the limit of {CODE_SECONDS} s"
    else:
        end = f"was killed by signal {-status}" if status < 0 else f"exited with code {status}"
    raise ToolError(f"{output}\n[Python {end}. The variables are as they were before this call.]".lstrip("\n"))


def _watch(child: int, reader: int) -> tuple[str, int | None]:
    """Its output and exit status, which is None if it ran out of time. What it started may keep the pipe open."""
    output, deadline = Output(), time.monotonic() + CODE_SECONDS + GRACE_SECONDS
    while time.monotonic() < deadline:
        ended, status = os.waitpid(child, os.WNOHANG)
        if select.select([reader], [], [], 0 if ended else 0.02)[0]:
            output.add(os.read(reader, 1 << 20))  # More than a pipe holds.
        if ended:
            return str(output), os.waitstatus_to_exitcode(status)
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
    return str(output), None


def _start_child(code: str) -> NoReturn:
    """Becomes a new Python, in which a string has the same hash in every call.

    Python reads PYTHONHASHSEED only as it starts, and not in isolated mode. So the new one is isolated by other means:
    it starts with no other PYTHON variable, and with neither the user's packages nor the workspace on its path.
    """
    try:
        with tempfile.TemporaryFile("w+") as request:
            json.dump({"code": code, "seconds": CODE_SECONDS, "environment": dict(os.environ)}, request)
            request.seek(0)
            os.dup2(request.fileno(), 0)
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
        command = [sys.executable, "-s", "-P", "-B", "-c", _START_CHILD, os.path.dirname(_PACKAGE_FOLDER)]
        os.execve(sys.executable, command, environment | {"PYTHONHASHSEED": "0"})
    except BaseException:
        traceback.print_exc(file=sys.__stderr__)
    finally:
        os._exit(1)


def be_child() -> NoReturn:
    status = 1
    try:
        request = json.load(sys.stdin)
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
        os.environ.clear()
        os.environ.update(request["environment"])
        with open(1, "w", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False) as out:
            sys.stdout = sys.stderr = out
            status = SUCCEEDED if _call(request["code"], request["seconds"]) else FAILED
    except BaseException:
        traceback.print_exc(file=sys.__stderr__)
    finally:
        os._exit(status)


def _call(code: str, seconds: int) -> bool:
    # Only the child pays for this import.
    from .repl_state import State

    out = sys.stdout
    main = sys.modules["__main__"] = ModuleType("__main__")
    sys.argv = [""]
    state = State(state_folder("python_repl") / "state", vars(main))
    for note in state.restore(code):
        print(f"[{note}]")
    succeeded = _run(code, state.add_source(code), vars(main), seconds)
    sys.stdout = sys.stderr = out
    for note in state.save(code):
        print(f"[{note}]")
    return succeeded


def _run(code: str, filename: str, namespace: dict[str, Any], seconds: int) -> bool:
    def expire(_signal: int, _frame: FrameType | None) -> None:
        raise TimeLimit(f"the code ran for {seconds} s")

    out = sys.stdout
    signal.signal(signal.SIGALRM, expire)
    signal.alarm(seconds)
    try:
        tree = compile(code, filename, "exec", ast.PyCF_ONLY_AST)
        assert isinstance(tree, ast.Module)
        last = tree.body[-1] if tree.body else None
        expression = None
        if isinstance(last, ast.Expr):
            tree.body.pop()
            expression = compile(ast.Expression(last.value), filename, "eval")
        exec(compile(tree, filename, "exec"), namespace)
        if expression and (value := eval(expression, namespace)) is not None:
            print(repr(value), file=out)
    except BaseException as error:
        if isinstance(error, SystemExit) and error.code in (None, 0):
            return True
        report = traceback.TracebackException.from_exception(error)
        report.stack[:] = [frame for frame in report.stack if os.path.dirname(frame.filename) != _PACKAGE_FOLDER]
        out.writelines(report.format())
        return False
    finally:
        signal.alarm(0)
        with contextlib.suppress(Exception):
            sys.stdout.flush()
    return True
