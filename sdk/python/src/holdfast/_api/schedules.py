"""The operations on schedules."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from typing_extensions import TypedDict, Unpack

from holdfast import models
from holdfast._api.base import Operations
from holdfast._api.server import segment
from holdfast._api.values import Input


class ScheduleOptions(TypedDict, total=False):
    timezone: str
    enabled: bool
    ends_at: datetime | str | None
    agent: str
    agent_version: int | None
    thread_id: str | None
    context: Mapping[str, Any] | None
    metadata: Mapping[str, Any]
    on_busy: models.OnBusy
    webhook: str | None


class ScheduleChanges(ScheduleOptions, total=False):
    cron: str
    input: Input


class ScheduleOperations(Operations):
    async def create_schedule(self, cron: str, input: Input, **options: Unpack[ScheduleOptions]) -> models.Schedule:
        """Start an execution with this input at the times of a cron pattern."""
        return await self._fetch(models.Schedule, "POST", "/schedules", json={"cron": cron, "input": input, **options})

    async def get_schedule(self, id: str) -> models.Schedule:
        """Get a schedule."""
        return await self._fetch(models.Schedule, "GET", f"/schedules/{segment(id)}")

    async def list_schedules(self, *, limit: int | None = None, cursor: str | None = None) -> models.SchedulePage:
        """List schedules, newest first."""
        return await self._fetch(models.SchedulePage, "GET", "/schedules", query={"limit": limit, "cursor": cursor})

    async def patch_schedule(self, id: str, **changes: Unpack[ScheduleChanges]) -> models.Schedule:
        """Replace the given fields of a schedule. `None` clears one."""
        return await self._fetch(
            models.Schedule, "PATCH", f"/schedules/{segment(id)}", json=changes, is_repeatable=True
        )

    async def delete_schedule(self, id: str) -> None:
        """Delete a schedule. What it has started goes on."""
        await self._send("DELETE", f"/schedules/{segment(id)}")

    async def disable_schedules(self, user: str) -> models.Disabled:
        """Disable all of a user's schedules. This is for admins."""
        return await self._fetch(models.Disabled, "POST", "/schedules/disable", json={"user": user})
