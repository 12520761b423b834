"""The operations on a thread's files. A path is as the agent sees it, and a relative one starts at `/workspace`."""

from __future__ import annotations

import os
import posixpath

from holdfast import models
from holdfast._api.base import Operations, is_download
from holdfast._api.server import segment
from holdfast._api.values import invalid, require

WORKSPACE = "/workspace"


class FileOperations(Operations):
    async def get_file(self, id: str, path: str, *, checkpoint: str | None = None) -> bytes:
        """Download a file of a thread, as it is now or as it was at a checkpoint."""
        response = await self._send("GET", _file_route(id, path), query={"checkpoint": checkpoint})
        if not is_download(response):
            raise invalid(f"{path} is a folder; `list_files` gives its entries")
        return response.content

    async def list_files(
        self,
        id: str,
        path: str = WORKSPACE,
        *,
        checkpoint: str | None = None,
        limit: int | None = None,
        cursor: str | None = None,
    ) -> models.FileInfoPage:
        """List the entries of a thread's folder."""
        query = {"checkpoint": checkpoint, "limit": limit, "cursor": cursor}
        return await self._fetch(models.FileInfoPage, "GET", _file_route(id, path), query=query)

    async def put_file(self, id: str, path: str, content: str | bytes) -> None:
        """Upload a file, and make its folders. Text is written as UTF-8."""
        require("`content`", content, str | bytes, "text or bytes")
        content = content.encode() if isinstance(content, str) else content
        await self._send("PUT", _file_route(id, path), content=content, is_repeatable=True)

    async def delete_file(self, id: str, path: str) -> None:
        """Delete a file, or a folder with all in it."""
        await self._send("DELETE", _file_route(id, path))

    async def get_archive(self, id: str, *, path: str = WORKSPACE, checkpoint: str | None = None) -> bytes:
        """Download a folder as a `.tar.gz`."""
        query = {"path": posixpath.join(WORKSPACE, path), "checkpoint": checkpoint}
        return (await self._send("GET", f"/threads/{segment(id)}/archive", query=query)).content

    async def put_archive(
        self, id: str, content: bytes, *, path: str = WORKSPACE, strip_components: int | None = None
    ) -> models.UnpackedArchive:
        """Unpack a `.tar.gz`, a `.tar` or a `.zip` in a folder: all of it, or nothing."""
        query = {"path": posixpath.join(WORKSPACE, path), "strip_components": strip_components}
        route = f"/threads/{segment(id)}/archive"
        return await self._fetch(models.UnpackedArchive, "PUT", route, query=query, content=content)

    async def get_patch(
        self, id: str, *, from_: str | None = None, to: str | None = None, ignored: bool | None = None
    ) -> bytes:
        """Download the changes to the workspace, for `git apply`."""
        query = {"from": from_, "to": to, "ignored": ignored}
        return (await self._send("GET", f"/threads/{segment(id)}/patch", query=query)).content


def _file_route(thread_id: str, path: str) -> str:
    require("`path`", path, str | os.PathLike, "a path")
    names = [segment(name) for name in posixpath.join(WORKSPACE, path).split("/") if name not in ("", ".")]
    return f"/threads/{segment(thread_id)}/files/{'/'.join(names)}"
