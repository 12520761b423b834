"""The operations on agents, and on their versions."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from holdfast import models
from holdfast._api.base import Operations
from holdfast._api.server import segment


class AgentOperations(Operations):
    async def list_agents(self, *, limit: int | None = None, cursor: str | None = None) -> models.AgentPage:
        """List the served agents, by name."""
        return await self._fetch(models.AgentPage, "GET", "/agents", query={"limit": limit, "cursor": cursor})

    async def get_agent(self, name: str) -> models.Agent:
        """Get an agent, with its `etag` if it was made over the API."""
        return await self._fetch(models.Agent, "GET", f"/agents/{segment(name)}")

    async def put_agent(
        self, name: str, definition: Mapping[str, Any], *, if_match: str | None = None, if_none_match: str | None = None
    ) -> models.Agent:
        """Make an agent, or a new version of it, from keys of `agent.yaml`. The same keys again make no version."""
        return await self._fetch(
            models.Agent,
            "PUT",
            f"/agents/{segment(name)}",
            headers={"If-Match": if_match, "If-None-Match": if_none_match},
            json=definition,
            is_repeatable=if_match is None and if_none_match is None,
        )

    async def delete_agent(self, name: str, *, if_match: str | None = None) -> None:
        """Delete an agent that was made over the API."""
        await self._send("DELETE", f"/agents/{segment(name)}", headers={"If-Match": if_match})

    async def list_agent_versions(
        self, name: str, *, limit: int | None = None, cursor: str | None = None
    ) -> models.AgentVersionPage:
        """List an agent's versions, newest first."""
        query = {"limit": limit, "cursor": cursor}
        return await self._fetch(models.AgentVersionPage, "GET", f"/agents/{segment(name)}/versions", query=query)

    async def list_tools(self, name: str, *, limit: int | None = None, cursor: str | None = None) -> models.ToolPage:
        """List an agent's tools, by name."""
        query = {"limit": limit, "cursor": cursor}
        return await self._fetch(models.ToolPage, "GET", f"/agents/{segment(name)}/tools", query=query)

    async def list_skills(self, name: str, *, limit: int | None = None, cursor: str | None = None) -> models.SkillList:
        """List the skills that an agent's next turn would find."""
        query = {"limit": limit, "cursor": cursor}
        return await self._fetch(models.SkillList, "GET", f"/agents/{segment(name)}/skills", query=query)
