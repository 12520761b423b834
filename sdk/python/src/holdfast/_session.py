"""An open agent: its server, its connections and its worker. Opening and closing block."""

from __future__ import annotations

import atexit
import concurrent.futures
import os
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from holdfast._api.async_client import AsyncClient
from holdfast._api.server import Endpoint
from holdfast._api.transport import Transport
from holdfast._api.user import User
from holdfast._callers import Caller, Callers
from holdfast._definition import Definition
from holdfast._loops import block
from holdfast._private_server import PrivateServer
from holdfast._worker.call import Call
from holdfast._worker.pool import Worker
from holdfast.errors import DefinitionError, HoldfastError, ServerUnavailableError


@dataclass(frozen=True, kw_only=True)
class SessionSettings:
    name: str
    definition: Definition
    endpoint: Endpoint | None
    """The server to register on, or `None` for a private one."""
    working_directory: str
    data_dir: str | None
    database: str | None = field(repr=False)
    max_concurrency: int
    shutdown_timeout: float
    retry_for: float

    @property
    def queue(self) -> Hashable:
        """Agents for which this is equal take each other's calls."""
        place = self.endpoint.url if self.endpoint else self.database or self.data_dir or self.working_directory
        return (place, self.name)


class Session:
    def __init__(self, settings: SessionSettings, default_caller: Callable[[], Caller]) -> None:
        self.name = settings.name
        self.version: int | None = None
        self.callers = Callers()
        self._settings = settings
        self._default_caller = default_caller
        self._process_id = os.getpid()
        self.ended: concurrent.futures.Future[HoldfastError | None] = concurrent.futures.Future()
        """Its value is the failure that ended the session, or `None` if it was closed."""
        self.ended.set_running_or_notify_cancel()
        self._end_lock = threading.Lock()
        self._server: PrivateServer | None = None
        endpoint = settings.endpoint
        if endpoint is None:
            self._server = PrivateServer(
                settings.definition.keys,
                folder=settings.working_directory,
                data_dir=settings.data_dir,
                database=settings.database,
            )
            endpoint = self._server.endpoint
        self._transport = Transport(endpoint, settings.retry_for)
        self.worker = Worker(
            endpoint,
            settings.name,
            settings.definition.functions,
            max_concurrency=settings.max_concurrency,
            find_caller=self._find_caller,
            on_failure=self._end,
        )
        if self._server is None:
            self._register()
        else:
            self._server.watch(self._end)
        self.worker.start()

    @property
    def is_ours(self) -> bool:
        """A forked child has a copy of its parent's session, but none of its threads."""
        return self._process_id == os.getpid()

    @property
    def is_usable(self) -> bool:
        return self.is_ours and not self.ended.done()

    @property
    def is_busy(self) -> bool:
        return self.is_usable and (bool(self.callers) or self.worker.is_busy)

    def client(self, user: str | User | None) -> AsyncClient:
        return AsyncClient._sharing(self._transport, user)

    def close(self) -> None:
        timeout = self._settings.shutdown_timeout if self.is_usable else 0
        try:
            self.worker.stop(timeout)
            self._end(None)
        except BaseException:
            timeout = 0
            raise
        finally:
            if self._server is not None:
                self._server.stop(timeout)

    def _register(self) -> None:
        keys = {key: value for key, value in self._settings.definition.keys.items() if key != "name"}
        try:
            self.version = block(self.client(None).put_agent(self.name, keys)).version
        except HoldfastError as error:
            self._end(error)
            raise

    def _find_caller(self, call: Call) -> Caller:
        return self.callers.find(call.context.execution_id, call.context.thread_id) or self._default_caller()

    def _end(self, failure: HoldfastError | None) -> None:
        """Fail whatever waits for this session. Only the first call counts."""
        with self._end_lock:
            if self.ended.done():
                return
            self.ended.set_result(failure)
        self.worker.abandon()
        block(self._transport.close(failure or ServerUnavailableError(f"the agent {self.name} has been closed")))


class _Registry:
    """The open agents of one process."""

    def __init__(self) -> None:
        self.slots: set[SessionSlot] = set()
        self.locks: dict[Hashable, threading.Lock] = {}


_registry = _Registry()


def _forget_all() -> None:
    global _registry
    _registry = _Registry()


@atexit.register
def _close_all() -> None:
    for slot in list(_registry.slots):
        slot.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_all)


class SessionSlot:
    """Holds an agent's session. It opens one on demand, and a new one if that has ended."""

    def __init__(self, settings: SessionSettings) -> None:
        self._settings = settings
        self._session: Session | None = None
        self._maker = Caller()
        self.entered: list[Caller] = []
        """One for each `with` block that the agent is in."""

    @property
    def current(self) -> Session | None:
        session = self._session
        return session if session is not None and session.is_usable else None

    def open(self) -> Session:
        with self._lock():
            if session := self.current:
                return session
            self._close()
            self._displace_others()
            session = self._session = Session(self._settings, lambda: next(iter(self.entered), self._maker))
            _registry.slots.add(self)
            return session

    def close(self) -> None:
        with self._lock():
            self._close()

    def close_unless_entered(self) -> None:
        with self._lock():
            if not self.entered:
                self._close()

    def close_in_background(self) -> None:
        """For the garbage collector, which may run on any thread, and must not wait there."""
        if self in _registry.slots:
            threading.Thread(target=self.close, name="holdfast-session", daemon=True).start()

    def _lock(self) -> threading.Lock:
        return _registry.locks.setdefault(self._settings.queue, threading.Lock())

    def _close(self) -> None:
        try:
            if self._session is not None and self._session.is_ours:
                self._session.close()
        finally:
            self._session = None
            _registry.slots.discard(self)

    def _displace_others(self) -> None:
        """Keep an older agent of this name, such as that of a notebook's earlier run, from getting this one's calls."""
        for other in list(_registry.slots):
            if other._settings.queue != self._settings.queue:
                continue
            if not other.entered and not (other._session and other._session.is_busy):
                other._close()
            elif self._settings.endpoint is None:
                raise DefinitionError(
                    f"an agent named {self._settings.name} is already open on this data; "
                    "share that agent, or give this one another `name` or `data_dir`"
                )
