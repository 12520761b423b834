"""The asynchronous client."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import ParamSpec, Protocol, TypeVar

from typing_extensions import Self

from holdfast._api.agents import AgentOperations
from holdfast._api.credentials import CredentialOperations
from holdfast._api.executions import ExecutionOperations
from holdfast._api.files import FileOperations
from holdfast._api.operator import OperatorOperations
from holdfast._api.schedules import ScheduleOperations
from holdfast._api.server import Endpoint
from holdfast._api.store import StoreOperations
from holdfast._api.threads import ThreadOperations
from holdfast._api.tool_calls import ToolCallOperations
from holdfast._api.transport import DEFAULT_RETRY_SECONDS, Transport, checked_seconds
from holdfast._api.user import User, user_headers
from holdfast.errors import ServerUnavailableError

P = ParamSpec("P")
T_co = TypeVar("T_co", covariant=True)

API_KEY_VARIABLE = "HOLDFAST_API_KEY"


class Page(Protocol[T_co]):
    @property
    def items(self) -> Sequence[T_co]: ...

    @property
    def next(self) -> str | None: ...


class AsyncClient(
    AgentOperations,
    CredentialOperations,
    ExecutionOperations,
    FileOperations,
    OperatorOperations,
    ScheduleOperations,
    StoreOperations,
    ThreadOperations,
    ToolCallOperations,
):
    """A client of a Holdfast server, with a method for each operation of its API. It works on any asyncio loop.

    Args:
        url: The server, such as `http://localhost:8080`.
        api_key: A key or a token. The default is the variable `HOLDFAST_API_KEY`.
        retry_for: Seconds for which a request that is safe to repeat is tried again in an outage.
    """

    def __init__(self, url: str, api_key: str | None = None, *, retry_for: float = DEFAULT_RETRY_SECONDS) -> None:
        endpoint = Endpoint.checked(url, os.environ.get(API_KEY_VARIABLE) if api_key is None else api_key)
        self._transport = Transport(endpoint, checked_seconds("retry_for", retry_for))
        self._user_headers = {}
        self._owns_transport = True

    @classmethod
    def _sharing(cls, transport: Transport, user: str | User | None = None) -> Self:
        """Return a client that uses another's connections, and leaves them open when it is closed."""
        client = cls.__new__(cls)
        client._transport = transport
        client._user_headers = user_headers(user)
        client._owns_transport = False
        return client

    @property
    def url(self) -> str:
        return self._transport.endpoint.url

    def as_user(self, user: str | User) -> Self:
        """Return a client that acts for this user, on the same connections. The key needs the role `service`."""
        # A missing name must not fall back to the rights of the key itself.
        return self._sharing(self._transport, user or "")

    @staticmethod
    async def paginate(
        list_page: Callable[P, Awaitable[Page[T_co]]], /, *args: P.args, **kwargs: P.kwargs
    ) -> AsyncIterator[T_co]:
        """Yield the items of all pages, as in `client.paginate(client.list_messages, "t")`."""
        while True:
            page = await list_page(*args, **kwargs)
            for item in page.items:
                yield item
            if page.next is None:
                return
            kwargs["cursor"] = page.next

    async def aclose(self) -> None:
        """Close the connections."""
        if self._owns_transport:
            await self._transport.close(ServerUnavailableError("the client has been closed"))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.url!r})"
