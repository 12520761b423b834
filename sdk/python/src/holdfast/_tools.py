"""The `tool` decorator, and the definition that the server gets for a function."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar, overload

from typing_extensions import TypedDict, Unpack

from holdfast._arguments import TypedFunction
from holdfast._context import Context
from holdfast._docstring import parse_docstring
from holdfast._introspection import docstring_of, layers, name_of, open_parameters
from holdfast._langchain import LangChainFunction, is_langchain_tool
from holdfast.errors import DefinitionError

T = TypeVar("T")

Invoke: TypeAlias = Callable[[Mapping[str, Any], Context], object]
"""Runs a call with its JSON arguments. It returns the result, or an awaitable of it."""

_OPTIONS_ATTRIBUTE = "__holdfast_tool__"
_VALID_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class ToolOptions(TypedDict, total=False):
    name: str
    description: str
    approval: bool
    idempotent: bool
    timeout: float
    return_direct: bool
    tags: Sequence[str]


@dataclass(frozen=True)
class WorkerTool:
    definition: dict[str, Any]
    """The tool's entry in `agent.yaml`."""
    invoke: Invoke


@overload
def tool(function: T, /, **options: Unpack[ToolOptions]) -> T: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[T], T]: ...
def tool(function: Any = None, /, **options: Unpack[ToolOptions]) -> Any:
    """Give options to a function or a LangChain tool, which can still be called as before.

    A function needs no decorator to be a tool. It needs a docstring, and an annotation for each parameter.

    Args:
        name: The tool's name. The default is the function's.
        description: What the model is told. The default is the docstring.
        approval: Whether a call waits for a person.
        idempotent: Whether a call that a crash cut is run again, with the same `call_id`.
        timeout: Seconds after which a call is cancelled.
        return_direct: Whether the result is the agent's answer.
        tags: For selecting and listing tools.

    Raises:
        DefinitionError: The function cannot be a tool.
    """
    if unknown := sorted(options.keys() - ToolOptions.__optional_keys__):
        known = ", ".join(sorted(ToolOptions.__optional_keys__))
        raise DefinitionError(f"`{unknown[0]}` is not an option of a tool; they are {known}")
    if function is None:
        return functools.partial(tool, **options)
    if not is_tool(function):
        raise DefinitionError(f"{function!r} is not a function; to name a tool, write @tool(name=...)")
    # The options go on a copy, so that one function can be several tools.
    copy = function.model_copy() if is_langchain_tool(function) else _wrap(function)
    vars(copy)[_OPTIONS_ATTRIBUTE] = {**_options_of(function), **options}
    if not _is_unbound_method(function):
        worker_tool(copy)
    return copy


def is_tool(value: object) -> bool:
    return callable(value) or is_langchain_tool(value)


def worker_tool(function: Any) -> WorkerTool:
    """Describe a function or a LangChain tool, or raise `DefinitionError`."""
    invoke: TypedFunction | LangChainFunction
    if is_langchain_tool(function):
        invoke = LangChainFunction(function)
        derived: dict[str, Any] = {"name": function.name, "description": function.description}
        if function.return_direct:
            derived["return_direct"] = True
    else:
        _refuse_unfit(function)
        docstring = parse_docstring(docstring_of(function))
        invoke = TypedFunction(function, docstring.parameters)
        derived = {"name": name_of(function), "description": docstring.description}
    definition = {**derived, **_options_of(function), "parameters": invoke.schema, "worker": True}
    if not _VALID_NAME.fullmatch(str(definition["name"])):
        raise DefinitionError(
            f"{definition['name']!r} cannot name a tool; give up to 64 of A-Za-z0-9_- in tool(..., name=...)"
        )
    if not definition["description"]:
        raise DefinitionError(f"{definition['name']}: the model needs a description; give the function a docstring")
    return WorkerTool(definition, invoke)


def _refuse_unfit(function: object) -> None:
    *_, innermost = layers(function)
    if inspect.isclass(innermost):
        raise DefinitionError(
            f"{name_of(function)} is a class; a tool is a function, or an instance that can be called"
        )
    if inspect.isgeneratorfunction(innermost) or inspect.isasyncgenfunction(innermost):
        raise DefinitionError(f"{name_of(function)} is a generator; a tool returns one result")
    if _is_unbound_method(function):
        raise DefinitionError(f"{name_of(function)} is not bound; give the method of an instance")


def _is_unbound_method(function: Any) -> bool:
    if not inspect.isfunction(function):
        return False
    return [parameter.name for parameter in open_parameters(function)[:1]] in (["self"], ["cls"])


def _options_of(function: object) -> dict[str, Any]:
    found = (getattr(layer, "__dict__", {}).get(_OPTIONS_ATTRIBUTE) for layer in layers(function))
    options: dict[str, Any] = next((options for options in found if options is not None), {})
    if is_langchain_tool(function):
        # The options are on its function if LangChain's decorator is the outer one.
        for field in ("func", "coroutine"):
            options = {**_options_of(getattr(function, field, None)), **options}
    return options


def _wrap(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        return await function(*args, **kwargs)

    wrapper = functools.wraps(function)(call_async if inspect.iscoroutinefunction(function) else call)
    # A partial or an instance has neither of these for `wraps` to copy.
    wrapper.__name__ = name_of(function)
    wrapper.__doc__ = docstring_of(function)
    return wrapper
