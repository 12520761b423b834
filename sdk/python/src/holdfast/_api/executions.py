"""The operations on executions."""

from __future__ import annotations

import uuid
from collections.abc import AsyncGenerator, Mapping
from typing import Any, Literal

from holdfast import models
from holdfast._api.base import Operations
from holdfast._api.events import Event, EventReader
from holdfast._api.server import segment
from holdfast._api.transport import Request
from holdfast._api.values import Decision, Files, Input, decision_json, files_json, input_json, present, require


class ExecutionOperations(Operations):
    async def start_execution(
        self,
        input: Input,
        *,
        agent: str | None = None,
        agent_version: int | None = None,
        thread_id: str | None = None,
        files: Files | None = None,
        context: Mapping[str, Any] | None = None,
        metadata: Mapping[str, Any] | None = None,
        limits: models.Limits | Mapping[str, Any] | None = None,
        webhook: str | None = None,
        on_busy: models.OnBusy | None = None,
        idempotency_key: str | None = None,
        wait: float | None = None,
        include: Literal["state"] | None = None,
    ) -> models.Execution:
        """Start an execution. With `wait`, hold the answer for up to that many seconds, until it pauses or ends.

        Without an `idempotency_key`, a new one is sent, so that a retry cannot start a second execution.
        """
        body = present(
            input=input_json(input),
            agent=agent,
            agent_version=agent_version,
            thread_id=thread_id,
            files=files_json(files) if files else None,
            context=context,
            metadata=metadata,
            limits=limits,
            webhook=webhook,
            on_busy=on_busy,
        )
        headers = {"Idempotency-Key": uuid.uuid4().hex if idempotency_key is None else idempotency_key}
        query = {"wait": wait, "include": include}
        return await self._fetch(models.Execution, "POST", "/executions", query=query, headers=headers, json=body)

    async def get_execution(
        self, id: str, *, wait: float | None = None, include: Literal["state"] | None = None
    ) -> models.Execution:
        """Get an execution. `include="state"` adds its messages, plan and files."""
        query = {"wait": wait, "include": include}
        return await self._fetch(models.Execution, "GET", f"/executions/{segment(id)}", query=query)

    async def list_executions(
        self,
        *,
        status: models.ExecutionStatus | None = None,
        thread_id: str | None = None,
        all: bool | None = None,
        user: str | None = None,
        limit: int | None = None,
        cursor: str | None = None,
    ) -> models.ExecutionPage:
        """List executions, newest first. With `all`, an admin gets every user's, or one `user`'s, with no content."""
        query = {"status": status, "thread_id": thread_id, "all": all, "user": user, "limit": limit, "cursor": cursor}
        return await self._fetch(models.ExecutionPage, "GET", "/executions", query=query)

    async def resume_execution(
        self,
        id: str,
        decisions: Mapping[str, Decision],
        *,
        wait: float | None = None,
        include: Literal["state"] | None = None,
    ) -> models.Execution:
        """Answer the interrupts that the caller may decide, with one decision for each one's id."""
        query = {"wait": wait, "include": include}
        path = f"/executions/{segment(id)}/resume"
        return await self._fetch(models.Execution, "POST", path, query=query, json=_resume_body(decisions))

    async def cancel_execution(
        self, id: str, *, wait: float | None = None, include: Literal["state"] | None = None
    ) -> models.Execution:
        """Cancel an execution. One that has ended stays as it is."""
        query = {"wait": wait, "include": include}
        path = f"/executions/{segment(id)}/cancel"
        return await self._fetch(models.Execution, "POST", path, query=query, is_repeatable=True)

    async def retry_execution(
        self, id: str, *, wait: float | None = None, include: Literal["state"] | None = None
    ) -> models.Execution:
        """Start a new execution that goes on from where a failed one stopped."""
        query = {"wait": wait, "include": include}
        return await self._fetch(models.Execution, "POST", f"/executions/{segment(id)}/retry", query=query)

    async def list_model_calls(
        self, id: str, *, limit: int | None = None, cursor: str | None = None
    ) -> models.ModelCallReportPage:
        """List an execution's requests to models, oldest first."""
        query = {"limit": limit, "cursor": cursor}
        return await self._fetch(
            models.ModelCallReportPage, "GET", f"/executions/{segment(id)}/model-calls", query=query
        )

    async def list_changes(
        self, id: str, *, path: str | None = None, limit: int | None = None, cursor: str | None = None
    ) -> models.OfferedFilePage:
        """List the files of an execution's pending `changes` interrupt. With `path`, give that one's whole patch."""
        query = {"path": path, "limit": limit, "cursor": cursor}
        return await self._fetch(models.OfferedFilePage, "GET", f"/executions/{segment(id)}/changes", query=query)

    async def list_interrupts(
        self, *, limit: int | None = None, cursor: str | None = None
    ) -> models.InboxInterruptPage:
        """List all interrupts that the caller may decide, oldest pause first."""
        query = {"limit": limit, "cursor": cursor}
        return await self._fetch(models.InboxInterruptPage, "GET", "/interrupts", query=query)

    async def list_usage(
        self,
        *,
        group_by: str | None = None,
        from_: str | None = None,
        to: str | None = None,
        limit: int | None = None,
        cursor: str | None = None,
    ) -> models.UsageGroupPage:
        """Report tokens and cost by `user`, `agent`, `model`, `day` or `metadata.KEY`: all users' for an admin.

        `from_` is the first day that counts, such as `2027-01-01`, and `to` is the first that does not.
        """
        query = {"group_by": group_by, "from": from_, "to": to, "limit": limit, "cursor": cursor}
        return await self._fetch(models.UsageGroupPage, "GET", "/usage", query=query)

    def watch_execution(self, id: str, *, after: int | None = None) -> AsyncGenerator[Event, None]:
        """Yield an execution's events, from its start or after an event's `id`, through its pauses to its end.

        It reconnects by itself, with no event lost or doubled.
        """
        return self._read_events(id, self._watch_request(id, after), after)

    def _resume_and_watch(self, id: str, decisions: Mapping[str, Decision]) -> AsyncGenerator[Event, None]:
        """Resume an execution, and yield its events from `execution_resumed` on."""
        path = f"/executions/{segment(id)}/resume"
        request = self._request("POST", path, headers={"Accept": "text/event-stream"}, json=_resume_body(decisions))
        return self._read_events(id, request, None)

    def _read_events(self, id: str, first: Request, after: int | None) -> AsyncGenerator[Event, None]:
        return EventReader(self._transport, first, lambda last_id: self._watch_request(id, last_id), after).events()

    def _watch_request(self, id: str, after: int | None) -> Request:
        path = f"/executions/{segment(id)}/events"
        return self._request("GET", path, query={"after": after}, headers={"Accept": "text/event-stream"})


def _resume_body(decisions: Mapping[str, Decision]) -> object:
    require("`decisions`", decisions, Mapping, "a dict with a decision for each interrupt's id")
    return {"decisions": {interrupt_id: decision_json(decision) for interrupt_id, decision in decisions.items()}}
