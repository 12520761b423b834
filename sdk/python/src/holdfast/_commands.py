"""Lists the registries and calls a tool, by running the binary. None of this needs a model or a server."""

from __future__ import annotations

import json
import os
import subprocess
from collections.abc import Iterable, Mapping
from typing import Any

from holdfast._api.values import encode, require
from holdfast._binary import find_binary
from holdfast._model import Model
from holdfast.errors import HoldfastError, ServerStartError, ToolError


class RegistryAgent(Model):
    """An agent that `use` can name."""

    name: str
    aliases: list[str]
    description: str
    options: list[str]
    available: bool
    lacks: list[str]
    """What this machine lacks for it, each with its remedy."""


class RegistryTool(Model):
    """A tool that an agent has, either attached or in its catalog."""

    name: str
    description: str
    place: str
    tags: list[str]
    available: bool
    lacks: list[str]
    """What this machine lacks for it, each with its remedy."""


def list_agents() -> list[RegistryAgent]:
    """List the agent registry."""
    return [RegistryAgent.model_validate(item) for item in _run("agents", "list", "--json")["items"]]


def list_tools(*, tags: Iterable[str] = (), agent: str | os.PathLike[str] | None = None) -> list[RegistryTool]:
    """List the tools that have all these tags.

    Args:
        agent: An `agent.yaml`, its folder, or a name from `list_agents`. The default has the registry as its catalog.
    """
    tag_flags = [f"--tag={tag}" for tag in ([tags] if isinstance(tags, str) else tags)]
    listing = _run("tools", "list", "--json", *tag_flags, *_flag("agent", agent))
    return [RegistryTool.model_validate(item) for listed in listing["agents"] for item in listed["tools"]]


def call_tool(
    name: str,
    args: Mapping[str, Any] | None = None,
    *,
    workspace: str | os.PathLike[str] | None = None,
    agent: str | os.PathLike[str] | None = None,
) -> str:
    """Run one built-in, bundled or declared tool in the sandbox, and return its result.

    Args:
        workspace: The folder that the tool sees at `/workspace`.
        agent: The agent whose tool it is, as for `list_tools`.

    Raises:
        ToolError: The tool failed. The error's `code` says how.
    """
    require("`name`", name, str, "the name of a tool")
    flags = ["--json", *_flag("workspace", workspace), *_flag("agent", agent)]
    outcome = _run("tools", "call", *flags, "--", name, "-", stdin=encode(args or {}))
    if outcome["error"] is not None:
        raise ToolError(outcome["content"], code=outcome["error"]["code"])
    return str(outcome["content"])


def _flag(name: str, value: str | os.PathLike[str] | None) -> list[str]:
    return [] if value is None else [f"--{name}={os.fspath(value)}"]


def _run(*words: str, stdin: bytes = b"") -> Any:
    binary = find_binary()
    try:
        done = subprocess.run([binary, *words], input=stdin, capture_output=True, check=False)
    except OSError as error:
        raise ServerStartError(f"cannot run {binary}: {error}") from error
    try:
        return json.loads(done.stdout)
    except ValueError:
        cause = done.stderr.decode(errors="replace").strip() or f"it exited with {done.returncode}"
        raise HoldfastError(f"`holdfast {words[0]} {words[1]}` failed: {cause}") from None
