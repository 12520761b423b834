"""The package's own event loops, and the bridge from blocking code to them.

All logic is written once, as coroutines. Requests are made on the I/O loop, so that one connection pool serves callers
on any thread and any loop. A blocking twin runs its coroutine on that loop too, so it never needs the caller's loop,
which may be running. The application's coroutines never run there: one that has no loop gets a spare loop.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import functools
import inspect
import os
import queue
import selectors
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from typing import Any, TypeVar

from holdfast.errors import HoldfastError

T = TypeVar("T")
A = TypeVar("A")

UNWIND_TIMEOUT = 5.0
"""Seconds that an interrupted coroutine gets to clean up, before Ctrl-C reaches the caller."""


class _Loops:
    """The loops of one process. A forked child has none of its parent's threads, so it begins afresh."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.io: asyncio.AbstractEventLoop | None = None
        self.spares: list[asyncio.AbstractEventLoop] = []
        # The thread of each of these loops is inside a blocking twin.
        self.blocked: list[asyncio.AbstractEventLoop] = []


_loops = _Loops()


def _begin_afresh() -> None:
    global _loops
    _loops = _Loops()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_begin_afresh)


def _run_forever(loop: asyncio.AbstractEventLoop, name: str) -> asyncio.AbstractEventLoop:
    threading.Thread(target=loop.run_forever, name=name, daemon=True).start()
    return loop


def io_loop() -> asyncio.AbstractEventLoop:
    with _loops.lock:
        if _loops.io is None:
            # A forked child would share an epoll object, and its garbage collector could unregister our sockets.
            selector = getattr(selectors, "PollSelector", selectors.SelectSelector)()
            _loops.io = _run_forever(asyncio.SelectorEventLoop(selector), "holdfast-io")
        return _loops.io


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def application_loop(preferred: asyncio.AbstractEventLoop | None) -> asyncio.AbstractEventLoop:
    """Return the loop for a coroutine of the application's: the preferred one if it can run it, and else a spare."""
    with _loops.lock:
        for loop in (preferred, *_loops.spares):
            if loop is None or loop is _loops.io or loop in _loops.blocked:
                continue
            if loop.is_running() or loop in _loops.spares:
                return loop
        _loops.spares.append(_run_forever(asyncio.new_event_loop(), "holdfast-functions"))
        return _loops.spares[-1]


def submit(coroutine: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
    """Start a coroutine on the I/O loop."""
    return asyncio.run_coroutine_threadsafe(coroutine, io_loop())


async def in_thread(function: Callable[[], T]) -> T:
    """Like `asyncio.to_thread`, but neither the loop nor the interpreter waits for the thread as it shuts down."""
    outcome: concurrent.futures.Future[T] = concurrent.futures.Future()
    outcome.set_running_or_notify_cancel()
    threading.Thread(target=_settle, args=(outcome, function), name="holdfast-session", daemon=True).start()
    return await asyncio.wrap_future(outcome)


def _settle(outcome: concurrent.futures.Future[T], function: Callable[[], T]) -> None:
    try:
        outcome.set_result(function())
    except Exception as error:
        outcome.set_exception(error)


@contextlib.contextmanager
def _blocking_own_loop() -> Iterator[None]:
    loop = running_loop()
    if loop is None:
        yield
        return
    blocked = _loops.blocked
    blocked.append(loop)
    try:
        yield
    finally:
        blocked.remove(loop)


class Waiter:
    """Blocks its thread until a coroutine is done, and meanwhile runs the callbacks that belong on that thread."""

    def __init__(self) -> None:
        self._inbox: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()

    def wait(self, awaitable: Awaitable[T], *, is_application_code: bool = False) -> T:
        """Return the awaitable's value. Ctrl-C cancels it, and is raised once it has cleaned up."""
        unwound = threading.Event()

        async def run() -> T:
            try:
                return await awaitable
            finally:
                unwound.set()

        with _blocking_own_loop():
            future = asyncio.run_coroutine_threadsafe(
                run(), application_loop(None) if is_application_code else io_loop()
            )
            future.add_done_callback(lambda _: self._inbox.put(None))
            try:
                while callback := self._inbox.get():
                    callback()
            except BaseException:
                future.cancel()
                unwound.wait(UNWIND_TIMEOUT)
                raise
        try:
            return future.result()
        except HoldfastError as error:
            # Its message names the cause, and a dozen frames of the package's own would only bury the caller's.
            raise error.with_traceback(None) from error.__cause__

    def iterate(self, items: AsyncIterator[T]) -> Iterator[T]:
        """Yield an async generator's items. If this is dropped early, the I/O loop's finalizer closes the generator."""
        while True:
            try:
                yield self.wait(anext(items))
            except StopAsyncIteration:
                return

    def on_own_thread(self, function: Callable[[A], T | Awaitable[T]]) -> Callable[[A], Awaitable[T]]:
        """Wrap a callback so that it runs on the waiting thread, where it may block, prompt and get Ctrl-C."""

        def call(argument: A) -> T:
            value = function(argument)
            return Waiter().wait(value, is_application_code=True) if inspect.isawaitable(value) else value

        async def ask(argument: A) -> T:
            outcome: concurrent.futures.Future[T] = concurrent.futures.Future()
            outcome.set_running_or_notify_cancel()
            self._inbox.put(functools.partial(_settle, outcome, functools.partial(call, argument)))
            return await asyncio.wrap_future(outcome)

        return ask


def block(awaitable: Awaitable[T]) -> T:
    """Run one of the package's coroutines from blocking code."""
    return Waiter().wait(awaitable)
