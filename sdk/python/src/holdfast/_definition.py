"""Turns the keys given to `Agent` into the JSON of an `agent.yaml`, and a table of the functions that it names."""

from __future__ import annotations

import contextlib
import inspect
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import PydanticUserError, TypeAdapter

from holdfast._arguments import json_schema
from holdfast._context import Context
from holdfast._introspection import is_context, name_of, open_parameters, resolve_annotation
from holdfast._skills import uploaded_skills
from holdfast._tools import Invoke, is_tool, worker_tool
from holdfast.errors import DefinitionError

# The registry's agents take tools and further agents in `options`.
_TOOL_LISTS = ("tools", "catalog", "executor_tools", "analysis_tools")
_AGENT_LISTS = ("subagents", "workers")
_AGENT_TABLES = ("options", "deepagent")


@dataclass(frozen=True)
class Definition:
    keys: dict[str, Any]
    functions: dict[str, Invoke]
    """The tools and hooks that this process runs, by the names that it claims."""


def build_definition(keys: Mapping[str, Any], *, uploads_skills: bool) -> Definition:
    builder = _Builder(uploads_skills)
    return Definition(_to_json(builder.agent(keys), ""), builder.functions)


def output_adapter(response_format: Any) -> TypeAdapter[Any] | None:
    """Return the validator of a `response_format` that is a type, and not a JSON Schema."""
    if response_format is None or isinstance(response_format, Mapping):
        return None
    try:
        adapter: TypeAdapter[Any] = TypeAdapter(response_format)
        json_schema(adapter)
    except (PydanticUserError, TypeError, NameError, SyntaxError) as error:
        raise DefinitionError(f"response_format: {response_format!r} has no JSON Schema: {error}") from error
    return adapter


class _Builder:
    def __init__(self, uploads_skills: bool) -> None:
        self.functions: dict[str, Invoke] = {}
        self._sources: dict[str, object] = {}
        self._uploads_skills = uploads_skills

    def agent(self, keys: object) -> object:
        """Convert the keys of an agent or a subagent. What is not understood here is left for the server to judge."""
        if not isinstance(keys, Mapping):
            return keys
        return {key: self._value(key, value) for key, value in keys.items() if value is not None}

    def _value(self, key: str, value: Any) -> object:
        if key in _TOOL_LISTS:
            return [self._tool(entry) if is_tool(entry) else entry for entry in _as_list(value)]
        if key in _AGENT_LISTS:
            return [self.agent(entry) for entry in _as_list(value)]
        if key in _AGENT_TABLES:
            return self.agent(value)
        if key == "hooks" and isinstance(value, Mapping):
            return {point: [self._hook(point, entry) for entry in _as_list(hooks)] for point, hooks in value.items()}
        if key == "response_format" and (adapter := output_adapter(value)):
            return json_schema(adapter)
        if key == "skills":
            return uploaded_skills(_as_list(value)) if self._uploads_skills else _as_list(value)
        return value

    def _tool(self, function: object) -> object:
        described = worker_tool(function)
        name = described.definition["name"]
        if self._sources.setdefault(name, function) != function:
            raise DefinitionError(f"two different functions are named {name}; rename one with tool(..., name=...)")
        self.functions[name] = described.invoke
        return described.definition

    def _hook(self, point: str, entry: Any) -> object:
        if callable(entry):
            entry = {"worker": entry}
        if not (isinstance(entry, Mapping) and callable(entry.get("worker"))):
            return entry
        function = entry["worker"]
        # Every copy of the program must arrive at the same name, so it follows from the definition alone.
        stem = re.sub(r"[^A-Za-z0-9_-]", "", f"{point}-{name_of(function)}")[:60]
        name = stem
        number = 1
        while self._sources.setdefault(name, function) != function:
            number += 1
            name = f"{stem}-{number}"
        self.functions[name] = _hook_invoker(function)
        if "tools" in entry:
            names = [
                worker_tool(each).definition["name"] if is_tool(each) else each for each in _as_list(entry["tools"])
            ]
            entry = {**entry, "tools": names}
        return {**entry, "worker": name}


def _as_list(value: Any) -> list[Any]:
    is_one = isinstance(value, str | Mapping) or is_tool(value) or not isinstance(value, Iterable)
    return [value] if is_one else list(value)


def _hook_invoker(function: Callable[..., object]) -> Invoke:
    parameters = open_parameters(function)
    context_names = []
    for parameter in parameters[1:]:
        # Only `Context` matters here, so another annotation need not exist at run time.
        with contextlib.suppress(DefinitionError):
            if is_context(resolve_annotation(function, parameter)):
                context_names.append(parameter.name)
    try:
        inspect.signature(function).bind({}, **dict.fromkeys(context_names))
    except TypeError as error:
        raise DefinitionError(
            f"{name_of(function)}: a hook takes the event, and optionally a Context: {error}"
        ) from error

    def invoke(event: Mapping[str, Any], context: Context) -> object:
        return function(event, **dict.fromkeys(context_names, context))

    return invoke


def _to_json(value: object, key_path: str) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _to_json(item, f"{key_path}.{key}".lstrip(".")) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json(item, f"{key_path}[{index}]") for index, item in enumerate(value)]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, float) and not math.isfinite(value):
        raise DefinitionError(f"{key_path}: {value} cannot be sent, because JSON has no such number")
    if value is None or isinstance(value, str | int | float):
        return value
    raise DefinitionError(
        f"{key_path}: a value of the type {type(value).__name__} cannot be sent; write it as in agent.yaml"
    )
