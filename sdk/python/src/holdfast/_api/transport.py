"""Sends requests on the I/O loop, and repeats those that are safe to repeat through an outage."""

from __future__ import annotations

import asyncio
import copy
import ssl
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import httpx

from holdfast._api.server import TRANSIENT_STATUSES, Backoff, Endpoint
from holdfast._loops import io_loop, running_loop, submit
from holdfast.errors import DefinitionError, HoldfastError

T = TypeVar("T")

DEFAULT_RETRY_SECONDS = 60.0
FIRST_CONTACT_RETRY_SECONDS = 2.0
"""An address that has never answered is probably wrong, so it is not tried for long."""
CONNECT_TIMEOUT = 10.0
READ_TIMEOUT = 60.0


def checked_seconds(name: str, seconds: float) -> float:
    """Refuse a bad setting now, and not in the outage or the shutdown that first reads it."""
    if not (isinstance(seconds, int | float) and seconds >= 0):
        raise DefinitionError(f"`{name}` must be a number of seconds, and not {seconds!r}")
    return seconds


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: Mapping[str, Any] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes | None = None
    is_repeatable: bool = True
    """Whether it may be sent again when nobody knows if it took effect."""


class Transport:
    """One server's connections. Any thread and any loop may use it."""

    def __init__(self, endpoint: Endpoint, retry_for: float) -> None:
        self.endpoint = endpoint
        self.retry_for = retry_for
        self.closed_by: HoldfastError | None = None
        self._has_answered = False
        self._pools: dict[asyncio.AbstractEventLoop, httpx.AsyncClient] = {}
        self._tasks: set[asyncio.Task[Any]] = set()

    async def send(self, request: Request) -> httpx.Response:
        """Return a successful response with its body, or raise."""
        return await self.run(lambda: self.exchange(request, stream=False))

    async def run(self, work: Callable[[], Awaitable[T]]) -> T:
        """Await the work on the I/O loop. If the transport is closed meanwhile, raise the reason for that."""

        async def guarded() -> T:
            task = asyncio.current_task()
            assert task is not None
            self._tasks.add(task)
            try:
                if self.closed_by is None:
                    return await work()
            except (asyncio.CancelledError, httpx.HTTPError):
                if self.closed_by is None:
                    raise
            finally:
                self._tasks.discard(task)
            raise copy.copy(self.closed_by)

        if running_loop() is io_loop():
            return await asyncio.create_task(guarded())
        return await asyncio.wrap_future(submit(guarded()))

    async def close(self, reason: HoldfastError) -> None:
        """Fail the requests under way, and all later ones, with this error. Only the first reason counts."""

        async def close_pool() -> None:
            self.closed_by = self.closed_by or reason
            loop = asyncio.get_running_loop()
            tasks = [task for task in self._tasks if task.get_loop() is loop]
            for task in tasks:
                task.cancel()
            if tasks:
                await asyncio.wait(tasks)
            if pool := self._pools.pop(loop, None):
                await pool.aclose()

        await asyncio.wrap_future(submit(close_pool()))

    async def exchange(self, request: Request, *, stream: bool) -> httpx.Response:
        """Send a request from the I/O loop until it is answered. With `stream`, the caller must close the response."""
        pool = self._pool()
        prepared = pool.build_request(
            request.method,
            self.endpoint.url + request.path,
            params=request.query,
            headers=request.headers,
            content=request.body,
            timeout=httpx.Timeout(READ_TIMEOUT + max(0, request.query.get("wait", 0)), connect=CONNECT_TIMEOUT),
        )
        backoff = Backoff()
        while True:
            asked_delay = 0
            try:
                response = await pool.send(prepared, stream=stream)
                self._has_answered = True
                if response.is_success:
                    return response
                error = self.endpoint.refusal(response.status_code, await response.aread())
                may_retry = response.status_code in (TRANSIENT_STATUSES if request.is_repeatable else {429})
                if (retry_after := response.headers.get("Retry-After", "")).isdecimal():
                    asked_delay = int(retry_after)
            except httpx.RequestError as cause:
                error = self.endpoint.unreachable(cause)
                error.__cause__ = cause
                may_retry = request.is_repeatable or isinstance(cause, httpx.ConnectError | httpx.ConnectTimeout)
            delay = max(backoff.next_delay(), asked_delay)
            allowed = self.retry_for if self._has_answered else min(self.retry_for, FIRST_CONTACT_RETRY_SECONDS)
            if not may_retry or backoff.elapsed + delay > allowed:
                raise error
            await asyncio.sleep(delay)

    def _pool(self) -> httpx.AsyncClient:
        # A forked child has a loop of its own, and must not use its parent's connections.
        loop = asyncio.get_running_loop()
        if loop not in self._pools:
            is_plain = self.endpoint.url.startswith("http:")
            self._pools[loop] = httpx.AsyncClient(
                headers=self.endpoint.headers,
                # Loading the trusted roots is slow, and plain HTTP needs none.
                verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if is_plain else httpx.create_ssl_context(),
                trust_env=not self.endpoint.is_loopback,
                # Each waiting caller holds a connection, so a bound would make the others wait for its execution.
                limits=httpx.Limits(max_connections=None, max_keepalive_connections=20),
            )
        return self._pools[loop]
