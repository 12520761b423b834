"""Follows one execution for one caller: starts it, waits, has its interrupts decided, and cancels it on Ctrl-C."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import inspect
import logging
import uuid
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from typing import Any, TypeAlias

from pydantic import TypeAdapter
from typing_extensions import Self, TypedDict

from holdfast import models
from holdfast._api.events import Event
from holdfast._api.server import Backoff
from holdfast._api.user import User
from holdfast._api.values import Decision, Files, Input, invalid, require
from holdfast._callers import Caller
from holdfast._loops import submit
from holdfast._result import Result, checked_result, failure, to_result
from holdfast._session import Session
from holdfast.errors import ConflictError, HoldfastError, ThreadInterruptedError

logger = logging.getLogger("holdfast")

InterruptHandler: TypeAlias = Callable[[models.Interrupt], Decision | Awaitable[Decision]]

POLL_WAIT = 25
CANCEL_TIMEOUT = 3.0
UNEXPLAINED_BUSY_TIMEOUT = 3.0
"""Seconds for which a start is tried again if its thread is busy, and yet shows no unfinished execution."""

_UNDER_WAY = ("queued", "running")


class StartOptions(TypedDict, total=False):
    thread: str | None
    files: Files | None
    context: Mapping[str, Any] | None
    metadata: Mapping[str, Any] | None
    limits: models.Limits | Mapping[str, Any] | None
    webhook: str | None
    on_busy: models.OnBusy
    idempotency_key: str | None


class Follower:
    """Within `async with`, the execution's functions run with the caller's loop and context variables."""

    def __init__(
        self,
        session: Session,
        user: str | User | None,
        output: TypeAdapter[Any] | None,
        on_interrupt: InterruptHandler | None = None,
        *,
        owns_execution: bool = True,
    ) -> None:
        if on_interrupt is not None and not callable(on_interrupt):
            raise invalid("`on_interrupt` must be a function that takes an interrupt and returns a decision")
        self._session = session
        self._user = user
        self._client = session.client(user)
        self._output = output
        self._on_interrupt = on_interrupt
        self._owns_execution = owns_execution
        self._caller = Caller()
        self._start: concurrent.futures.Future[models.Execution] | None = None

    async def __aenter__(self) -> Self:
        self._session.callers.add(self._caller)
        return self

    async def __aexit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        try:
            if self._owns_execution and isinstance(error, asyncio.CancelledError | KeyboardInterrupt):
                # This runs on the I/O loop, so it goes on even if the task is cancelled again.
                await asyncio.shield(asyncio.wrap_future(submit(self._cancel_in_time())))
        finally:
            self._session.callers.remove(self._caller)

    async def start(self, input: Input, options: StartOptions) -> models.Execution:
        if unknown := sorted(options.keys() - StartOptions.__optional_keys__):
            known = ", ".join(sorted(StartOptions.__optional_keys__))
            raise invalid(f"`{unknown[0]}` is not an option of a run; they include {known}")
        fields: dict[str, Any] = {
            "on_busy": "join",
            **{key: value for key, value in options.items() if value is not None},
        }
        # After a crash, the caller's own key finds the execution again. Otherwise the prefix lets the server do so.
        prefix = "" if "idempotency_key" in fields else "unnamed-"
        key = fields.setdefault("idempotency_key", uuid.uuid4().hex)
        require("`idempotency_key`", key, str, "text")
        # A repeat of the key must name the same new thread.
        thread_id = fields.pop("thread", f"{prefix}{uuid.uuid5(uuid.NAMESPACE_URL, key)}")
        fields.update(agent=self._session.name, agent_version=self._session.version, thread_id=thread_id)
        backoff = Backoff()
        while True:
            try:
                return await self._begin(thread_id, lambda: self._client.start_execution(input, **fields))
            except ConflictError as error:
                if error.code != "thread_busy" or fields["on_busy"] != "join":
                    raise
                if await self._wait_for_earlier_execution(thread_id):
                    backoff = Backoff()
                elif backoff.elapsed > UNEXPLAINED_BUSY_TIMEOUT:
                    raise
                else:
                    await asyncio.sleep(backoff.next_delay())

    async def retry(self, failed_id: str) -> models.Execution:
        failed = await self._client.get_execution(failed_id)
        return await self._begin(failed.thread_id, lambda: self._client.retry_execution(failed_id))

    async def attach(self, execution_id: str) -> models.Execution:
        self._caller.execution_id = execution_id
        return await self._client.get_execution(execution_id)

    async def resume(self, execution_id: str, decisions: Mapping[str, Decision]) -> models.Execution:
        self._caller.execution_id = execution_id
        return await self._client.resume_execution(execution_id, decisions)

    async def finish(self, execution: models.Execution) -> Result[Any]:
        """Wait until the execution ends, or pauses with nobody here to decide."""
        while True:
            if execution.status in _UNDER_WAY:
                execution = await self._client.get_execution(execution.id, wait=POLL_WAIT)
            elif execution.status == "interrupted" and self._on_interrupt is not None and _own_interrupts(execution):
                execution = await self._decide(execution, self._on_interrupt)
            else:
                if execution.status == "cancelled":
                    self._session.worker.cancel_calls(execution.id)
                return checked_result(execution, self._user, self._output)

    async def decide_if_paused(self, execution_id: str) -> None:
        if self._on_interrupt is None:
            return
        execution = await self.attach(execution_id)
        if execution.status == "interrupted" and _own_interrupts(execution):
            await self._decide(execution, self._on_interrupt)

    def watch(self, execution_id: str, after: int | None = None) -> AsyncGenerator[Event, None]:
        self._caller.execution_id = execution_id
        return self._until_pause(execution_id, self._client.watch_execution(execution_id, after=after))

    def resume_and_watch(self, execution_id: str, decisions: Mapping[str, Decision]) -> AsyncGenerator[Event, None]:
        self._caller.execution_id = execution_id
        return self._until_pause(execution_id, self._client._resume_and_watch(execution_id, decisions))

    async def cancel(self, execution_id: str, wait: float | None = None) -> Result[Any]:
        execution = await self._client.cancel_execution(execution_id, wait=wait)
        self._session.worker.cancel_calls(execution_id)
        return to_result(execution, self._user)

    async def _until_pause(self, execution_id: str, events: AsyncGenerator[Event, None]) -> AsyncGenerator[Event, None]:
        async with contextlib.aclosing(events):
            async for event in events:
                paused = await self._pending_pause(event) if event.type == "execution_interrupted" else None
                yield event
                if paused is not None:
                    if self._on_interrupt is None or not _own_interrupts(paused):
                        return
                    await self._decide(paused, self._on_interrupt)
                elif event.type == "execution_failed":
                    raise failure(to_result(await self._client.get_execution(execution_id), self._user), event.error)

    async def _pending_pause(self, event: models.ExecutionInterruptedEvent) -> models.Execution | None:
        """Return the execution if it is still at this pause. A replay also has the pauses that were answered."""
        execution = await self._client.get_execution(event.execution_id)
        return execution if _interrupt_ids(execution) == _interrupt_ids(event) else None

    async def _begin(self, thread_id: str, request: Callable[[], Awaitable[models.Execution]]) -> models.Execution:
        """Send a request that makes an execution. It outlasts a cancel, which needs the id of that execution."""

        async def send() -> models.Execution:
            with self._session.callers.starting(self._caller, thread_id):
                execution = await request()
                self._caller.execution_id = execution.id
                return execution

        self._start = submit(send())
        return await asyncio.shield(asyncio.wrap_future(self._start))

    async def _wait_for_earlier_execution(self, thread_id: str) -> bool:
        """Wait for the execution that keeps the thread busy. Return whether there was one."""
        newest_first = (await self._client.list_executions(thread_id=thread_id)).items
        unfinished = [each for each in newest_first if each.status in (*_UNDER_WAY, "interrupted")]
        if not unfinished:
            return False
        earlier = await self._client.get_execution(unfinished[-1].id, wait=POLL_WAIT)
        if earlier.status == "interrupted":
            names = ", ".join(interrupt.name for interrupt in earlier.interrupts)
            message = (
                f"thread {thread_id} waits for a decision on {names}; resume or cancel this error's `result` first"
            )
            raise ThreadInterruptedError(message, result=to_result(earlier, self._user)) from None
        return True

    async def _decide(self, execution: models.Execution, on_interrupt: InterruptHandler) -> models.Execution:
        decisions = {}
        for interrupt in _own_interrupts(execution):
            decision = on_interrupt(interrupt)
            decisions[interrupt.id] = await decision if inspect.isawaitable(decision) else decision
        try:
            return await self._client.resume_execution(execution.id, decisions)
        except HoldfastError as error:
            if error.code not in ("not_interrupted", "invalid_decisions"):
                raise
            # The pause may have expired meanwhile, or somebody else may have answered it.
            current = await self._client.get_execution(execution.id)
            if _interrupt_ids(current) == _interrupt_ids(execution):
                raise
            return current

    async def _cancel_in_time(self) -> None:
        async def cancel() -> None:
            if self._start is not None:
                with contextlib.suppress(HoldfastError):
                    await asyncio.wrap_future(self._start)
            if self._caller.execution_id is not None:
                await self.cancel(self._caller.execution_id, wait=CANCEL_TIMEOUT / 2)

        try:
            await asyncio.wait_for(cancel(), CANCEL_TIMEOUT)
        except (HoldfastError, asyncio.TimeoutError) as error:
            if self._session.is_usable:
                logger.warning("the execution could not be cancelled, and may go on: %s", str(error) or "no answer")


def _own_interrupts(execution: models.Execution) -> list[models.Interrupt]:
    """Return those that the execution's user decides. Reviewers decide the others."""
    return [interrupt for interrupt in execution.interrupts if interrupt.reviewers is None]


def _interrupt_ids(pause: models.Execution | models.ExecutionInterruptedEvent) -> set[str]:
    return {interrupt.id for interrupt in pause.interrupts}
