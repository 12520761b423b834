"""The operations on the caller's own secrets and sign-ins."""

from __future__ import annotations

from holdfast import models
from holdfast._api.base import Operations
from holdfast._api.server import segment


class CredentialOperations(Operations):
    async def list_secrets(self, *, limit: int | None = None, cursor: str | None = None) -> models.SecretPage:
        """List the names of the caller's secrets. A value can never be read."""
        return await self._fetch(models.SecretPage, "GET", "/secrets", query={"limit": limit, "cursor": cursor})

    async def put_secret(self, name: str, value: str) -> None:
        """Set a secret, in place of any earlier value."""
        await self._send("PUT", f"/secrets/{segment(name)}", json={"value": value}, is_repeatable=True)

    async def delete_secret(self, name: str) -> None:
        """Delete a secret. A running execution keeps the value that it has."""
        await self._send("DELETE", f"/secrets/{segment(name)}")

    async def list_sign_ins(self, *, limit: int | None = None, cursor: str | None = None) -> models.SignInPage:
        """List the caller's sign-ins to MCP servers."""
        return await self._fetch(models.SignInPage, "GET", "/sign-ins", query={"limit": limit, "cursor": cursor})

    async def delete_sign_in(self, id: str) -> None:
        """Delete a sign-in's tokens, and revoke them where that is offered."""
        await self._send("DELETE", f"/sign-ins/{segment(id)}")

    async def finish_sign_in(
        self, *, state: str | None = None, code: str | None = None, error: str | None = None, iss: str | None = None
    ) -> str:
        """Pass on the query with which a browser came back from a sign-in, and return the text to show."""
        query = {"state": state, "code": code, "error": error, "iss": iss}
        return (await self._send("GET", "/sign-ins/callback", query=query, is_repeatable=False)).text
