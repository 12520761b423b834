"""The operations of a worker, for a program that runs calls by itself. An `Agent` needs none of them."""

from __future__ import annotations

import uuid
from typing import Any

from holdfast import models
from holdfast._api.base import Operations
from holdfast._api.server import segment
from holdfast._api.values import present


class ToolCallOperations(Operations):
    async def claim_tool_calls(
        self,
        agent: str,
        tools: list[str],
        *,
        limit: int | None = None,
        wait: float | None = None,
        idempotency_key: str | None = None,
    ) -> models.ClaimedToolCalls:
        """Claim calls of these tools and hooks. Each needs a heartbeat or its result within its `lease_seconds`."""
        return await self._fetch(
            models.ClaimedToolCalls,
            "POST",
            "/tool-calls/claim",
            query={"wait": wait},
            headers={"Idempotency-Key": uuid.uuid4().hex if idempotency_key is None else idempotency_key},
            json=present(agent=agent, tools=tools, limit=limit),
        )

    async def renew_tool_call(self, id: str) -> models.ToolCallHeartbeat:
        """Renew the claim on a call, and learn whether the call has ended."""
        path = f"/tool-calls/{segment(id)}/heartbeat"
        return await self._fetch(models.ToolCallHeartbeat, "POST", path, is_repeatable=True)

    async def answer_tool_call(self, id: str, content: Any = None, *, error: str | None = None) -> None:
        """Send a call's result, or else why it failed."""
        body = {"content": content} if error is None else present(content=content, error=error)
        await self._send("POST", f"/tool-calls/{segment(id)}/result", json=body, is_repeatable=True)

    async def release_tool_call(self, id: str, *, attempt: int | None = None) -> None:
        """Give back a call that was never begun, so that it is given out again."""
        await self._send(
            "POST", f"/tool-calls/{segment(id)}/release", json=present(attempt=attempt), is_repeatable=True
        )
