"""What a function is told about its call."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Context:
    """Annotate a parameter of a tool or a hook with this class to receive it. The model never sees that parameter.

    Every field has a default, so that a unit test can pass `Context(user="ann")`.
    """

    user: str | None = None
    """The name of the thread's owner, or `None` for the nameless user."""
    thread_id: str = ""
    execution_id: str = ""
    call_id: str = ""
    """It is unique, and the same after a crash, so it serves as an idempotency key."""
    attempt: int = 1
    """How often the call has been claimed. Only an idempotent tool is ever run twice for one call."""
    subagent_name: str | None = None
    context: Mapping[str, Any] = field(default_factory=dict)
    """The `context` of the request."""
    _cancellation: threading.Event = field(default_factory=threading.Event, repr=False, compare=False)

    @property
    def cancelled(self) -> bool:
        """Whether the result is no longer wanted, because the execution was cancelled or the call timed out."""
        return self._cancellation.is_set()

    def wait_cancelled(self, seconds: float | None = None) -> bool:
        """Sleep until the call is cancelled, or for this many seconds. Return whether it was cancelled.

        This blocks, so it is for a `def` function. An `async def` function gets `asyncio.CancelledError`.
        """
        return self._cancellation.wait(seconds)
