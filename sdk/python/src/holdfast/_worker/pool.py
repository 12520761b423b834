"""The threads that claim calls and answer them.

They take turns at claiming. The thread that gets a call passes the turn on and runs the call itself, so nothing is
handed between threads on the way from a claim to its result. No more calls are claimed than can run at once.
"""

from __future__ import annotations

import collections
import contextlib
import json
import logging
import secrets
import threading
from collections.abc import Callable, Mapping

from pydantic_core import to_json

from holdfast._api.server import Backoff, Endpoint
from holdfast._callers import Caller
from holdfast._tools import Invoke
from holdfast._worker.call import Call, error_body
from holdfast._worker.connections import Connections
from holdfast.errors import ApiError, HoldfastError, InvalidRequestError

logger = logging.getLogger("holdfast")

CLAIM_WAIT = 25
MAX_CLAIM = 100
REQUEST_TIMEOUT = 30.0
MAX_HEARTBEAT_INTERVAL = 1.0
"""A heartbeat also tells of a cancel, so it is sent more often than a long lease needs."""
STOP_TIMEOUT = 1.0
"""Seconds that stopping gives to a request, and to functions that have been cancelled."""
MAX_RESULT_BYTES = 32 << 20
"""The most that a request to the server holds."""
QUIET_OUTAGE_SECONDS = 2.0
"""A shorter outage, such as a restart, is not logged."""


class Worker:
    def __init__(
        self,
        endpoint: Endpoint,
        agent: str,
        functions: Mapping[str, Invoke],
        *,
        max_concurrency: int,
        find_caller: Callable[[Call], Caller],
        on_failure: Callable[[HoldfastError], None],
    ) -> None:
        self._connections = Connections(endpoint)
        self._agent = agent
        self._functions = functions
        self._max_threads = max_concurrency
        self._find_caller = find_caller
        self._on_failure = on_failure
        self._turn_to_claim = threading.Lock()
        # The further calls of a claim, for the threads whose turns come next.
        self._unassigned: collections.deque[Call] = collections.deque()
        self._stopping = threading.Event()
        self._stopped = threading.Event()
        self._has_calls = threading.Event()
        # This guards the two fields below, and is notified when they shrink.
        self._state = threading.Condition()
        self._threads = 0
        self._calls: set[Call] = set()

    @property
    def is_busy(self) -> bool:
        return bool(self._calls)

    def start(self) -> None:
        if self._functions:
            with self._state:
                self._add_thread()
            threading.Thread(target=self._renew_leases, name="holdfast-heartbeat", daemon=True).start()

    def cancel_calls(self, execution_id: str | None = None) -> None:
        """Tell the running functions, or those of one execution, that their results are not wanted."""
        with self._state:
            for call in self._calls:
                if execution_id in (None, call.context.execution_id):
                    call.cancel()
            self._state.notify_all()

    def stop(self, timeout: float) -> None:
        """Claim no more, and wait for the running functions. Those that outlast the timeout are cancelled."""
        self._stopping.set()
        self._connections.end_polls()
        try:
            with self._state:
                self._state.wait_for(lambda: all(call.context.cancelled for call in self._calls), timeout)
                self.cancel_calls()
                self._state.wait_for(lambda: self._threads == 0, STOP_TIMEOUT)
        finally:
            self.abandon()

    def abandon(self) -> None:
        """Stop at once. The leases of any running calls then run out, as after a crash."""
        self._stopping.set()
        self._stopped.set()
        self._has_calls.set()
        self._connections.end_polls()
        self._connections.close()
        self.cancel_calls()

    def _add_thread(self) -> None:
        threading.Thread(target=self._work, name="holdfast-worker", daemon=True).start()
        self._threads += 1

    def _work(self) -> None:
        try:
            while call := self._take_call():
                try:
                    if result := call.run(self._functions[call.name], self._find_caller(call)):
                        self._send_result(call, result)
                finally:
                    with self._state:
                        self._calls.remove(call)
                        self._state.notify_all()
        except Exception as error:
            # No calls would be answered from now on, so those who wait for them must hear of it.
            self._stopping.set()
            logger.error("the agent's functions are no longer served: %s", error)
            self._on_failure(
                error if isinstance(error, HoldfastError) else HoldfastError(f"the worker failed: {error!r}")
            )
        finally:
            with self._state:
                self._threads -= 1
                self._state.notify_all()

    def _take_call(self) -> Call | None:
        """Wait for a call, or return `None` once the worker is stopping."""
        with self._turn_to_claim:
            while not self._unassigned and not self._stopping.is_set():
                calls = self._claim()
                if calls and not self._admit(calls):
                    self._release(calls)
            return self._unassigned.popleft() if self._unassigned else None

    def _admit(self, calls: list[Call]) -> bool:
        """Provide a thread for each call, and one for the next claim. Return `False` if the worker is stopping."""
        with self._state:
            if self._stopping.is_set():
                return False
            self._calls.update(calls)
            self._unassigned.extend(calls)
            # If the system has no further thread to give, a call only waits for one of the present ones.
            with contextlib.suppress(RuntimeError):
                while self._threads < min(len(self._calls) + 1, self._max_threads):
                    self._add_thread()
        if not self._has_calls.is_set():
            self._has_calls.set()
        return True

    def _release(self, calls: list[Call]) -> None:
        for call in calls:
            with contextlib.suppress(HoldfastError):
                body = json.dumps({"attempt": call.context.attempt}).encode()
                self._connections.post(f"{call.route}/release", body, timeout=STOP_TIMEOUT)

    def _claim(self) -> list[Call]:
        limit = min(self._max_threads - len(self._calls), MAX_CLAIM)
        body = to_json({"agent": self._agent, "tools": list(self._functions), "limit": limit})
        # If an answer is lost, the same key gets the same calls again.
        key = secrets.token_hex(16)

        def claim(wait: int, timeout: float) -> bytes:
            route = f"/tool-calls/claim?wait={wait}"
            return self._connections.post(route, body, timeout=timeout, idempotency_key=key, is_poll=wait > 0)

        answer = _through_outages(lambda: claim(CLAIM_WAIT, CLAIM_WAIT + REQUEST_TIMEOUT), until=self._stopping)
        if answer is None:
            # The poll was broken off, perhaps just as it got a call, which must then go to another worker.
            with contextlib.suppress(HoldfastError):
                answer = claim(0, STOP_TIMEOUT)
        return [Call(item) for item in json.loads(answer)["items"]] if answer else []

    def _send_result(self, call: Call, body: bytes) -> None:
        def send(body: bytes) -> None:
            route = f"{call.route}/result"
            _through_outages(lambda: self._connections.post(route, body, timeout=REQUEST_TIMEOUT), until=self._stopped)

        unusable = "The function ran to its end, but its result cannot be used"
        try:
            try:
                send(body if len(body) <= MAX_RESULT_BYTES else error_body(f"{unusable}: it has {len(body)} bytes."))
            except InvalidRequestError as error:
                send(error_body(f"{unusable}: {error}"))
        except ApiError as error:
            if not call.context.cancelled:
                logger.warning("the server did not take the result of %s: %s", call.name, error)

    def _renew_leases(self) -> None:
        """Send the heartbeats. A thread of their own keeps them going while a function blocks its loop."""
        while self._has_calls.wait() and not self._stopped.is_set():
            with self._state:
                leases = [call.lease_seconds for call in self._calls]
                if not leases:
                    self._has_calls.clear()
                    continue
            if self._stopped.wait(min(min(leases) / 3, MAX_HEARTBEAT_INTERVAL)):
                return
            with self._state:
                calls = [call for call in self._calls if not call.context.cancelled]
            for call in calls:
                if self._has_ended(call):
                    with self._state:
                        call.cancel()
                        self._state.notify_all()

    def _has_ended(self, call: Call) -> bool:
        """Renew a call's lease. After a failure, the next round tries again."""
        try:
            answer = self._connections.post(f"{call.route}/heartbeat", b"", timeout=call.lease_seconds / 3)
            return bool(json.loads(answer)["cancelled"])
        except HoldfastError as error:
            return error.code == "not_found"
        except (ValueError, KeyError):
            return False


def _through_outages(send: Callable[[], bytes], *, until: threading.Event) -> bytes | None:
    """Repeat a request until it is answered or refused. Return `None` if the event is set first."""
    backoff = Backoff()
    has_warned = False
    while True:
        try:
            return send()
        except HoldfastError as error:
            if isinstance(error, ApiError) and error.status < 500 and error.status not in (408, 429):
                raise
            if backoff.elapsed > QUIET_OUTAGE_SECONDS and not has_warned:
                logger.warning("%s; the agent's functions wait for the server", error)
                has_warned = True
        if until.wait(backoff.next_delay()):
            return None
