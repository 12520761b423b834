"""Finds the code in this process that waits for a call's execution, so that the function can run as a part of it."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field

from holdfast._loops import running_loop

START_TIMEOUT = 5.0
"""Seconds for which a call waits to learn whether a start on its thread is that of its own execution."""


@dataclass(eq=False)
class Caller:
    """The event loop and the context variables of the code that made this object."""

    loop: asyncio.AbstractEventLoop | None = field(default_factory=running_loop)
    variables: contextvars.Context = field(default_factory=contextvars.copy_context)
    execution_id: str | None = None
    starting_thread_id: str | None = None
    """The thread on which it is starting an execution, whose id it does not know yet."""


class Callers:
    def __init__(self) -> None:
        self._waiting: list[Caller] = []
        self._changed = threading.Condition()

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def add(self, caller: Caller) -> None:
        with self._changed:
            self._waiting.append(caller)

    def remove(self, caller: Caller) -> None:
        with self._changed:
            self._waiting.remove(caller)
            self._changed.notify_all()

    @contextlib.contextmanager
    def starting(self, caller: Caller, thread_id: str) -> Iterator[None]:
        """Hold back the thread's calls until the caller has learnt the id of its execution."""
        caller.starting_thread_id = thread_id
        try:
            yield
        finally:
            with self._changed:
                caller.starting_thread_id = None
                self._changed.notify_all()

    def find(self, execution_id: str, thread_id: str) -> Caller | None:
        """Match by the execution alone, because two users may have threads with the same id."""

        def match() -> Caller | None:
            return next((caller for caller in self._waiting if caller.execution_id == execution_id), None)

        def is_settled() -> bool:
            return match() is not None or all(caller.starting_thread_id != thread_id for caller in self._waiting)

        with self._changed:
            self._changed.wait_for(is_settled, START_TIMEOUT)
            return match()
