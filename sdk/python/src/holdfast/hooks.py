"""The events that a hook function receives. Each is a plain dict, and these classes are only its type."""

from typing import Any, TypedDict


class HookEvent(TypedDict):
    """What every event has."""

    hook: str
    agent: str
    subagent_name: str | None
    user: str | None
    thread_id: str
    execution_id: str
    context: dict[str, Any]


class BeforeToolEvent(HookEvent):
    """The answer may have `decision`, which is `allow`, `ask` or `deny`, and `reason`."""

    name: str
    args: dict[str, Any]
    tool_call_id: str


class AfterToolEvent(HookEvent):
    """The answer may have `content` and `is_error`."""

    name: str
    args: dict[str, Any]
    tool_call_id: str
    content: str
    is_error: bool


class BeforeModelEvent(HookEvent):
    """The answer may have `system`, `messages` and a subset of `tools`; or `decision: deny`, and `reason`."""

    system: str
    messages: list[dict[str, Any]]
    tools: list[str]


class AfterModelEvent(HookEvent):
    """The answer may have `content` and `tool_calls`; or `decision: deny`, and `reason`."""

    content: str
    tool_calls: list[dict[str, Any]]


class BeforeStopEvent(HookEvent):
    """The answer may have `decision`, which is `allow` or `deny`. A denial sends its `reason` to the model."""

    output: str
