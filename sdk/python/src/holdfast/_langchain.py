"""Runs LangChain's tools. LangChain is imported only once the program has passed one, so it is no dependency."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeGuard, get_args

from holdfast._context import Context
from holdfast._introspection import is_context
from holdfast.errors import DefinitionError, ToolError

if TYPE_CHECKING:
    from langchain_core.runnables import RunnableConfig
    from langchain_core.tools import BaseTool

_CONTEXT_ADVICE = 'take a RunnableConfig, and read config["configurable"]["holdfast"]'


def is_langchain_tool(value: object) -> TypeGuard[BaseTool]:
    module = sys.modules.get("langchain_core.tools.base")
    return module is not None and isinstance(value, module.BaseTool)


def is_injected_by_langchain(annotation: object) -> bool:
    """Whether LangChain would fill in a parameter with this annotation, and hide it from the model."""
    config = getattr(sys.modules.get("langchain_core.runnables.config"), "RunnableConfig", None)
    marker = getattr(sys.modules.get("langchain_core.tools.base"), "InjectedToolArg", None)
    if config is not None and annotation is config:
        return True
    if marker is not None and issubclass(annotation if inspect.isclass(annotation) else type(annotation), marker):
        return True
    return any(is_injected_by_langchain(member) for member in get_args(annotation))


class LangChainFunction:
    """A LangChain tool that can be called with the JSON arguments of a tool call."""

    def __init__(self, tool: BaseTool) -> None:
        from langchain_core.tools import BaseTool
        from langchain_core.utils.function_calling import convert_to_openai_tool

        self._tool = tool
        for name, annotation in _annotations(tool).items():
            if is_context(annotation):
                raise DefinitionError(f"{tool.name}: LangChain cannot fill in the Context `{name}`; {_CONTEXT_ADVICE}")
        try:
            self.schema: dict[str, Any] = convert_to_openai_tool(tool)["function"]["parameters"]
        except Exception as error:
            raise DefinitionError(f"{tool.name}: its parameters have no JSON Schema: {error}") from error
        _refuse_injected_arguments(tool, self.schema)
        self._hides_arguments = any(map(is_injected_by_langchain, _annotations(tool).values()))
        # A tool that is made from functions has a `coroutine` field, and any other overrides `_arun` if it is async.
        self._is_async = bool(getattr(tool, "coroutine", type(tool)._arun is not BaseTool._arun))

    def __call__(self, args: Mapping[str, Any], context: Context) -> object:
        if self._hides_arguments:
            # LangChain would take a hidden argument from the model, if the model guessed its name.
            args = {name: value for name, value in args.items() if name in self.schema.get("properties", {})}
        call = {"type": "tool_call", "name": self._tool.name, "args": dict(args), "id": context.call_id}
        config: RunnableConfig = {
            "configurable": {"thread_id": context.thread_id, "user_id": context.user, "holdfast": context}
        }
        if not self._is_async:
            return self._content(self._tool.invoke(call, config))

        async def invoke() -> object:
            return self._content(await self._tool.ainvoke(call, config))

        return invoke()

    def _content(self, output: object) -> object:
        from langchain_core.messages import ToolMessage

        if not isinstance(output, ToolMessage):
            raise TypeError(f"{self._tool.name} returned a {type(output).__name__}, which only LangGraph can carry out")
        if output.status == "error":
            raise ToolError(output.text)
        if isinstance(output.content, str) or not any(isinstance(block, dict) for block in output.content):
            return output.content
        return [_content_part(block) for block in output.content]


def _content_part(block: str | dict[str, Any]) -> object:
    if isinstance(block, str):
        return {"type": "text", "text": block}
    if block.get("type") == "text" and "text" in block:
        return {"type": "text", "text": block["text"]}
    if block.get("type") in ("image", "file") and "base64" in block:
        return {"type": block["type"], "data": block["base64"]}
    return block


def _annotations(tool: BaseTool) -> dict[str, Any]:
    from langchain_core.tools.base import get_all_basemodel_annotations

    return get_all_basemodel_annotations(tool.args_schema) if isinstance(tool.args_schema, type) else {}


def _refuse_injected_arguments(tool: BaseTool, schema: Mapping[str, Any]) -> None:
    """Refuse a tool that needs what only LangGraph supplies, so that it fails now and not at its first call."""
    from langchain_core.tools import InjectedToolCallId

    fields = getattr(tool.args_schema, "model_fields", {})
    for name, annotation in _annotations(tool).items():
        is_call_id = any(
            mark is InjectedToolCallId or isinstance(mark, InjectedToolCallId) for mark in get_args(annotation)
        )
        is_required = name in fields and fields[name].is_required()
        if is_required and not is_call_id and not {name, fields[name].alias} & schema.get("properties", {}).keys():
            raise DefinitionError(
                f"{tool.name}: `{name}` is injected by LangGraph, which does not run here; {_CONTEXT_ADVICE}"
            )
