"""Reads an execution's events across any number of connections, so that none is lost or doubled.

A stored event has an id, and a new connection asks for what follows the last id. Live text has none: a new connection
sends the text so far again, and nothing of a message that has been completed meanwhile. `LiveTexts` evens out both.
"""

from __future__ import annotations

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from typing import Any, Literal, TypeAlias, get_args

import httpx
from pydantic import ValidationError

from holdfast import models
from holdfast._api.server import Backoff
from holdfast._api.transport import Request, Transport
from holdfast._loops import submit
from holdfast._model import Model
from holdfast.errors import ApiError


class UnknownEvent(Model):
    """An event of a type that is newer than this package."""

    type: Literal["unknown"] = "unknown"
    id: int | None = None
    data: dict[str, Any]
    """The event's JSON, with its own `type`."""


Event: TypeAlias = models.Event | UnknownEvent

_CLASSES_BY_TYPE = {variant.model_fields["type"].default: variant for variant in get_args(models.Event.__value__)}
_LAST_TYPES = ("execution_completed", "execution_failed", "execution_cancelled")
_DELTA_TYPES = ("message_delta", "reasoning_delta", "tool_output_delta")

EventJson: TypeAlias = dict[str, Any]


class FrameParser:
    """Cuts a stream into events. It splits bytes, because text also breaks at characters that JSON leaves unescaped."""

    def __init__(self) -> None:
        self._unfinished_line = bytearray()
        self._data: list[bytes] = []
        self._id: int | None = None

    def feed(self, chunk: bytes) -> list[EventJson]:
        self._unfinished_line += chunk
        if b"\n" not in chunk:
            return []
        *lines, self._unfinished_line = self._unfinished_line.split(b"\n")
        events = []
        for line in lines:
            name, colon, value = bytes(line).rstrip(b"\r").partition(b":")
            if name == b"data":
                self._data.append(value)
            elif name == b"id":
                self._id = int(value)
            elif not name and not colon and self._data:
                events.append({**json.loads(b"\n".join(self._data)), "id": self._id})
                self._data = []
                self._id = None
        return events


class LiveTexts:
    """Remembers the live text that has been passed on, so that each part of it is passed on once."""

    def __init__(self) -> None:
        # The text by the agent's `task` call, and then by the delta's type and its message or call.
        self._sent: dict[str | None, dict[tuple[str, str], bytearray]] = {}

    def reconcile(self, event: EventJson) -> list[EventJson]:
        """Return the events to pass on in place of this one."""
        texts = self._sent.setdefault(event.get("parent_tool_call_id"), {})
        if event["type"] in _DELTA_TYPES:
            source = event["tool_call_id" if event["type"] == "tool_output_delta" else "message_id"]
            return _unsent_part(event, texts.setdefault((event["type"], source), bytearray()))
        if event["type"] == "message_completed":
            return [*_missed_deltas(event, texts), event]
        if event["type"] == "model_retry":
            texts.clear()
        elif event["type"] == "tool_call_completed":
            texts.pop(("tool_output_delta", event["tool_call_id"]), None)
        return [event]


def _unsent_part(delta: EventJson, sent: bytearray) -> list[EventJson]:
    text = delta["text"].encode()
    offset = delta["offset"]
    repeated = sent[offset : offset + len(text)]
    if not text.startswith(repeated):
        # The text has begun again, as when a command is run again after a crash.
        repeated.clear()
        del sent[offset:]
    unsent = text[len(repeated) :]
    # After a piece that the server dropped, the offsets must still hold.
    sent += bytes(max(0, offset - len(sent))) + unsent
    return [{**delta, "text": unsent.decode(), "offset": offset + len(repeated)}] if unsent else []


def _missed_deltas(completed: EventJson, texts: dict[tuple[str, str], bytearray]) -> list[EventJson]:
    """Return the ends of a completed message's reasoning and text, if no connection has brought them."""
    message = completed["message"]
    content = message["content"]
    text = content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
    origin = {name: completed.get(name) for name in ("execution_id", "subagent_name", "parent_tool_call_id")}
    missed = []
    for delta_type, whole in (("reasoning_delta", message.get("reasoning") or ""), ("message_delta", text)):
        sent = texts.pop((delta_type, message["id"]), bytearray())
        # A hook may have rewritten the message, so it need not begin with what was sent.
        if whole.encode().startswith(sent):
            delta = {**origin, "type": delta_type, "message_id": message["id"], "text": whole, "offset": 0}
            missed += _unsent_part(delta, sent)
    return missed


def to_event(event: EventJson) -> Event:
    if variant := _CLASSES_BY_TYPE.get(event["type"]):
        known: Event = variant.model_validate(event)
        return known
    return UnknownEvent(id=event.pop("id"), data=event)


class EventReader:
    """One subscriber's place in an execution's events. Apart from `events`, its methods run on the I/O loop."""

    def __init__(
        self, transport: Transport, first: Request, reconnect: Callable[[int | None], Request], after: int | None
    ) -> None:
        self._transport = transport
        self._first: Request | None = first
        self._reconnect = reconnect
        self._last_id = after
        # A request that cannot be repeated gives no place to go on from, until its first stored event has come.
        self._has_place = first.is_repeatable
        self._texts = LiveTexts()
        self._parser = FrameParser()
        self._response: httpx.Response | None = None
        self._chunks: AsyncIterator[bytes] | None = None
        self._has_ended = False

    async def events(self) -> AsyncGenerator[Event, None]:
        try:
            while batch := await self._transport.run(self._read_batch):
                for event in batch:
                    yield event
        finally:
            # Nothing is awaited here, because a generator may be closed by a loop that is shutting down.
            if self._response is not None:
                submit(self._disconnect())

    async def _read_batch(self) -> list[Event]:
        """Return at least one event, or none after the last."""
        backoff = Backoff()
        while not self._has_ended:
            if self._chunks is None:
                await self._connect()
                continue
            try:
                if batch := self._accept(await anext(self._chunks)):
                    return batch
                backoff = Backoff()
            except (StopAsyncIteration, httpx.RequestError) as cause:
                await self._disconnect()
                is_only_quiet = isinstance(cause, httpx.ReadTimeout)
                if not self._has_place or (backoff.elapsed > self._transport.retry_for and not is_only_quiet):
                    raise self._transport.endpoint.unreachable(ConnectionError("the stream broke off")) from cause
                await asyncio.sleep(backoff.next_delay())
        return []

    def _accept(self, chunk: bytes) -> list[Event]:
        batch = []
        try:
            for event in self._parser.feed(chunk):
                if event["id"] is not None:
                    self._last_id = event["id"]
                    self._has_place = True
                self._has_ended |= event["type"] in _LAST_TYPES
                batch += [to_event(reconciled) for reconciled in self._texts.reconcile(event)]
        except (ValidationError, ValueError, KeyError) as error:
            raise ApiError(f"the server sent an event that cannot be read: {error}", status=200) from error
        return batch

    async def _connect(self) -> None:
        request = self._first or self._reconnect(self._last_id)
        self._first = None
        self._response = await self._transport.exchange(request, stream=True)
        self._has_ended = self._response.status_code == 204
        self._chunks = self._response.aiter_bytes()
        self._parser = FrameParser()

    async def _disconnect(self) -> None:
        response = self._response
        self._response = None
        self._chunks = None
        if response is not None:
            await response.aclose()
