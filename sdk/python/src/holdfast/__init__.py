"""Durable, sandboxed deep agents whose tools are your own functions.

An `Agent` runs in a Holdfast server, which it starts itself unless it is given a `url`. Its functions run here:

    def weather(city: str) -> str:
        "Look up today's weather."
        return forecasts.today(city)

    with Agent(name="guide", model="anthropic:claude-sonnet-5-6", tools=[weather]) as agent:
        print(agent.run_sync("Do I need a coat in Oslo?").output)

`Client` and `AsyncClient` cover the server's whole API, whose types are in `holdfast.models`.
"""

import importlib
from typing import TYPE_CHECKING

from holdfast._context import Context
from holdfast.errors import (
    ApiError,
    AuthenticationError,
    ConflictError,
    DefinitionError,
    ExecutionFailedError,
    HoldfastError,
    InvalidOutputError,
    InvalidRequestError,
    NotFoundError,
    PermissionDeniedError,
    PreconditionFailedError,
    RateLimitError,
    ServerStartError,
    ServerUnavailableError,
    ThreadInterruptedError,
    ToolError,
)

if TYPE_CHECKING:
    from holdfast._agent import Agent
    from holdfast._api.async_client import AsyncClient
    from holdfast._api.events import Event, UnknownEvent
    from holdfast._api.sync_client import Client
    from holdfast._api.user import User
    from holdfast._api.values import Decision
    from holdfast._commands import RegistryAgent, RegistryTool, call_tool, list_agents, list_tools
    from holdfast._result import Result
    from holdfast._tools import tool
    from holdfast.models import Interrupt

__all__ = [
    "Agent",
    "ApiError",
    "AsyncClient",
    "AuthenticationError",
    "Client",
    "ConflictError",
    "Context",
    "Decision",
    "DefinitionError",
    "Event",
    "ExecutionFailedError",
    "HoldfastError",
    "Interrupt",
    "InvalidOutputError",
    "InvalidRequestError",
    "NotFoundError",
    "PermissionDeniedError",
    "PreconditionFailedError",
    "RateLimitError",
    "RegistryAgent",
    "RegistryTool",
    "Result",
    "ServerStartError",
    "ServerUnavailableError",
    "ThreadInterruptedError",
    "ToolError",
    "UnknownEvent",
    "User",
    "call_tool",
    "list_agents",
    "list_tools",
    "tool",
]

# These names need httpx or pydantic, which are slow to import, so each is imported when it is first used.
_LAZY_MODULES = {
    "Agent": "_agent",
    "AsyncClient": "_api.async_client",
    "Client": "_api.sync_client",
    "Decision": "_api.values",
    "Event": "_api.events",
    "Interrupt": "models",
    "RegistryAgent": "_commands",
    "RegistryTool": "_commands",
    "Result": "_result",
    "UnknownEvent": "_api.events",
    "User": "_api.user",
    "call_tool": "_commands",
    "list_agents": "_commands",
    "list_tools": "_commands",
    "tool": "_tools",
}

if not TYPE_CHECKING:  # A type checker would take any misspelt name for one that this function supplies.

    def __getattr__(name):
        if name not in _LAZY_MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{_LAZY_MODULES[name]}"), name)
        return value

    def __dir__():
        return __all__
