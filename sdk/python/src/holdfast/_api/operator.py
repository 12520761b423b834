"""The operations on the server itself: its health, its metrics and its webhooks."""

from __future__ import annotations

from holdfast import models
from holdfast._api.base import Operations
from holdfast._api.server import segment


class OperatorOperations(Operations):
    async def get_me(self) -> models.Me:
        """Tell who the key or the token stands for."""
        return await self._fetch(models.Me, "GET", "/me")

    async def check_health(self) -> models.Health:
        """Check that the process is alive."""
        return await self._fetch(models.Health, "GET", "/healthz", prefix="", is_repeatable=False)

    async def check_readiness(self) -> models.Health:
        """Check that the server takes work, and else raise `ServerUnavailableError`."""
        return await self._fetch(models.Health, "GET", "/readyz", prefix="", is_repeatable=False)

    async def get_metrics(self) -> str:
        """Get this node's metrics, in the text format of OpenMetrics."""
        return (await self._send("GET", "/metrics", prefix="")).text

    async def list_webhooks(self, *, limit: int | None = None, cursor: str | None = None) -> models.WebhookPage:
        """List the destinations of webhooks."""
        return await self._fetch(models.WebhookPage, "GET", "/webhooks", query={"limit": limit, "cursor": cursor})

    async def list_deliveries(
        self,
        *,
        destination: str | None = None,
        status: models.DeliveryStatus | None = None,
        limit: int | None = None,
        cursor: str | None = None,
    ) -> models.DeliveryPage:
        """List the deliveries of webhooks, newest first."""
        query = {"destination": destination, "status": status, "limit": limit, "cursor": cursor}
        return await self._fetch(models.DeliveryPage, "GET", "/webhooks/deliveries", query=query)

    async def redeliver(self, webhook_id: str) -> models.Delivery:
        """Send one delivery again."""
        return await self._fetch(models.Delivery, "POST", f"/webhooks/deliveries/{segment(webhook_id)}/redeliver")

    async def redeliver_failed(self, name: str) -> models.Redelivered:
        """Send a destination's failed deliveries again."""
        return await self._fetch(models.Redelivered, "POST", f"/webhooks/{segment(name)}/redeliver")
