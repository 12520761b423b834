"""Runs the function of one claimed call, and turns its outcome into the body of a result."""

from __future__ import annotations

import asyncio
import concurrent.futures
import inspect
import json
import logging
import re
import threading
from collections.abc import Awaitable, Iterator, Mapping
from typing import Any

from pydantic_core import to_json

from holdfast._api.server import segment
from holdfast._callers import Caller
from holdfast._context import Context
from holdfast._loops import application_loop
from holdfast._tools import Invoke
from holdfast.errors import ToolError

logger = logging.getLogger("holdfast")

LOOP_CHECK_INTERVAL = 1.0
"""Seconds between checks that an async function's loop has not been closed under it."""
_LONG_NUMBER = re.compile(rb"\d{19}")
"""An integer of this many digits may not fit in 64 bits."""


class Call:
    def __init__(self, claimed: Mapping[str, Any]) -> None:
        self.name: str = claimed["name"]
        self.route = f"/tool-calls/{segment(claimed['id'])}"
        self.lease_seconds: float = claimed["lease_seconds"]
        self._args = claimed["args"]
        self._is_tool = claimed["kind"] == "tool"
        self._cancellation = threading.Event()
        self._task: concurrent.futures.Future[object] | None = None
        self.context = Context(
            user=claimed.get("user"),
            thread_id=claimed["thread_id"],
            execution_id=claimed["execution_id"],
            call_id=claimed["id"],
            attempt=claimed["attempt"],
            subagent_name=claimed.get("subagent_name"),
            context=claimed["context"],
            _cancellation=self._cancellation,
        )

    def cancel(self) -> None:
        self._cancellation.set()
        if self._task is not None:
            self._task.cancel()

    def run(self, invoke: Invoke, caller: Caller) -> bytes | None:
        """Block until the function is done. Return `None` if it was cut short, so that its outcome is unknown."""
        if self._cancellation.is_set():
            return None
        variables = caller.variables.copy()
        try:
            value = variables.run(invoke, self._args, self.context)
            if inspect.isawaitable(value):
                value = variables.run(self._await_on, application_loop(caller.loop), value)
            if isinstance(value, Iterator):
                # A lazy result does its work only now, so its exception is a failure of the call.
                value = variables.run(list, value)
        except _CutShort:
            return None
        except ToolError as error:
            return error_body(_text_of(error) or "The tool failed.")
        except BaseException as error:
            cause = error.__cause__ if isinstance(error, _Exit) and error.__cause__ else error
            logger.warning("%s raised an exception, and the call has failed", self.name, exc_info=cause)
            return error_body(f"{type(cause).__name__}: {_text_of(cause)}".removesuffix(": "))
        return _content_body(value, is_for_model=self._is_tool)

    def _await_on(self, loop: asyncio.AbstractEventLoop, awaitable: Awaitable[object]) -> object:
        """Run the awaitable as a task, which gets a copy of this thread's context variables."""
        unwound = threading.Event()

        async def run() -> object:
            try:
                return await awaitable
            except SystemExit as error:
                # It would stop the whole loop.
                raise _Exit from error
            finally:
                unwound.set()

        task = self._task = asyncio.run_coroutine_threadsafe(run(), loop)
        if self._cancellation.is_set():
            task.cancel()
        finished = threading.Event()
        task.add_done_callback(lambda _: finished.set())
        while not finished.wait(LOOP_CHECK_INTERVAL):
            if loop.is_closed():
                raise _CutShort
        if task.cancelled():
            unwound.wait(LOOP_CHECK_INTERVAL)
            raise _CutShort
        return task.result()


class _CutShort(Exception):
    """An async function's task was cancelled, or its loop was closed."""


class _Exit(Exception):
    """Carries a `SystemExit` out of a task."""


def error_body(message: str) -> bytes:
    return json.dumps({"error": _encodable(message)}).encode()


def _content_body(value: object, *, is_for_model: bool) -> bytes:
    """Never fail, because the function has had its effects, and the model must not take it for undone."""
    try:
        content = to_json(value, inf_nan_mode="strings", fallback=_json_fallback)
        if is_for_model and _LONG_NUMBER.search(content) and _has_huge_integer(content):
            # The server would round such a number, and passes text on as it is.
            content = to_json(content.decode())
        return b'{"content":%s}' % content
    except Exception:
        return json.dumps({"content": _encodable(_text_of(value))}).encode()


def _has_huge_integer(content: bytes) -> bool:
    integers: list[str] = []
    json.loads(content, parse_int=integers.append)
    return any(_LONG_NUMBER.search(digits.encode()) for digits in integers)


def _text_of(value: object) -> str:
    """Never fail, because an exception here would end the worker for all the agent's users."""
    try:
        return str(value)
    except Exception:
        return object.__repr__(value)


def _json_fallback(value: Any) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    # NumPy's arrays and scalars have this method, and their `str()` leaves out the middle.
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _encodable(text: str) -> str:
    """Escape lone surrogates, such as those of a file name that is not UTF-8."""
    return text.encode(errors="backslashreplace").decode()
