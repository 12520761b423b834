"""The operations on threads, and on their past."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from holdfast import models
from holdfast._api.base import Operations
from holdfast._api.server import segment
from holdfast._api.values import present


class ThreadOperations(Operations):
    async def create_thread(
        self, id: str | None = None, *, agent: str | None = None, metadata: Mapping[str, Any] | None = None
    ) -> models.Thread:
        """Make a thread ahead of its first execution."""
        return await self._fetch(models.Thread, "POST", "/threads", json=present(id=id, agent=agent, metadata=metadata))

    async def get_thread(self, id: str) -> models.Thread:
        """Get a thread."""
        return await self._fetch(models.Thread, "GET", f"/threads/{segment(id)}")

    async def list_threads(self, *, limit: int | None = None, cursor: str | None = None) -> models.ThreadPage:
        """List threads, newest first."""
        return await self._fetch(models.ThreadPage, "GET", "/threads", query={"limit": limit, "cursor": cursor})

    async def patch_thread(self, id: str, *, metadata: Mapping[str, Any]) -> models.Thread:
        """Merge keys into a thread's metadata. `None` removes a key."""
        body = {"metadata": metadata}
        return await self._fetch(models.Thread, "PATCH", f"/threads/{segment(id)}", json=body, is_repeatable=True)

    async def delete_thread(self, id: str) -> None:
        """Stop a thread's work, and remove its data, files and schedules."""
        await self._send("DELETE", f"/threads/{segment(id)}")

    async def list_messages(
        self,
        id: str,
        *,
        from_: str | None = None,
        checkpoint: str | None = None,
        limit: int | None = None,
        cursor: str | None = None,
    ) -> models.MessagePage:
        """List a thread's messages, oldest first: those since the checkpoint `from_`, as they were at `checkpoint`."""
        query = {"from": from_, "checkpoint": checkpoint, "limit": limit, "cursor": cursor}
        return await self._fetch(models.MessagePage, "GET", f"/threads/{segment(id)}/messages", query=query)

    async def list_processes(
        self, id: str, *, limit: int | None = None, cursor: str | None = None
    ) -> models.ThreadProcessPage:
        """List a thread's background processes, oldest first."""
        query = {"limit": limit, "cursor": cursor}
        return await self._fetch(models.ThreadProcessPage, "GET", f"/threads/{segment(id)}/processes", query=query)

    async def list_approvals(
        self, id: str, *, limit: int | None = None, cursor: str | None = None
    ) -> models.StandingApprovalPage:
        """List a thread's standing approvals, each of which an `approve_always` decision made."""
        query = {"limit": limit, "cursor": cursor}
        return await self._fetch(models.StandingApprovalPage, "GET", f"/threads/{segment(id)}/approvals", query=query)

    async def delete_approval(self, id: str, approval_id: str) -> None:
        """End a standing approval, so that the calls which it covered ask again."""
        await self._send("DELETE", f"/threads/{segment(id)}/approvals/{segment(approval_id)}")

    async def list_checkpoints(
        self, id: str, *, limit: int | None = None, cursor: str | None = None
    ) -> models.CheckpointPage:
        """List a thread's checkpoints, oldest first."""
        query = {"limit": limit, "cursor": cursor}
        return await self._fetch(models.CheckpointPage, "GET", f"/threads/{segment(id)}/checkpoints", query=query)

    async def diff_checkpoints(
        self,
        id: str,
        *,
        from_: str | None = None,
        to: str | None = None,
        path: str | None = None,
        ignored: bool | None = None,
        limit: int | None = None,
        cursor: str | None = None,
    ) -> models.Diff:
        """Compare a thread's own files at two checkpoints."""
        query = {"from": from_, "to": to, "path": path, "ignored": ignored, "limit": limit, "cursor": cursor}
        return await self._fetch(models.Diff, "GET", f"/threads/{segment(id)}/diff", query=query)

    async def fork_thread(
        self,
        source_id: str,
        *,
        checkpoint_id: str | None = None,
        id: str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> models.Branched:
        """Make a new thread, with this `id`, from a checkpoint. The default is the latest."""
        body = present(checkpoint_id=checkpoint_id, id=id, metadata=metadata)
        return await self._fetch(models.Branched, "POST", f"/threads/{segment(source_id)}/fork", json=body)

    async def rewind_thread(self, id: str, checkpoint_id: str) -> models.Branched:
        """Take a thread's messages and files back to a checkpoint."""
        body = {"checkpoint_id": checkpoint_id}
        return await self._fetch(models.Branched, "POST", f"/threads/{segment(id)}/rewind", json=body)

    async def revert_step(self, id: str, checkpoint_id: str) -> models.RevertOutcome:
        """Take back one step's changes to files, and keep the later ones.

        Raises:
            ConflictError: With the code `conflict`, a later step changed the same place. Nothing was taken back.
        """
        body = {"checkpoint_id": checkpoint_id}
        return await self._fetch(models.RevertOutcome, "POST", f"/threads/{segment(id)}/revert", json=body)

    async def get_recording(self, id: str) -> models.ThreadRecording:
        """Get a thread as a test for `holdfast test`, without its secrets."""
        return await self._fetch(models.ThreadRecording, "GET", f"/threads/{segment(id)}/recording")
