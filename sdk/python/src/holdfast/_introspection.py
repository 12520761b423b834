"""Reads a callable's name, docstring and parameters, through any partials, bound methods and decorators."""

from __future__ import annotations

import functools
import inspect
import types
import typing
from collections.abc import Callable, Iterator
from typing import Annotated, Any

from holdfast._context import Context
from holdfast.errors import DefinitionError


def layers(function: object) -> Iterator[Any]:
    """Yield a callable, and then each callable that it wraps."""
    while function is not None:
        yield function
        if isinstance(function, functools.partial):
            function = function.func
        elif inspect.ismethod(function):
            function = function.__func__
        else:
            function = getattr(function, "__wrapped__", None)


def _named_layer(function: object) -> Any:
    def is_bare_partial(layer: object) -> bool:
        return isinstance(layer, functools.partial) and not hasattr(layer, "__name__")

    return next(layer for layer in layers(function) if not is_bare_partial(layer))


def name_of(function: object) -> str:
    layer = _named_layer(function)
    return str(getattr(layer, "__name__", type(layer).__name__))


def docstring_of(function: object) -> str:
    layer = _named_layer(function)
    if hasattr(layer, "__name__"):
        return inspect.getdoc(layer) or ""
    return type(layer).__call__.__doc__ or type(layer).__doc__ or ""


def open_parameters(function: Callable[..., object]) -> list[inspect.Parameter]:
    """Return the parameters that no partial has bound. A signature still lists those that are bound by keyword."""
    bound = {name for layer in layers(function) if isinstance(layer, functools.partial) for name in layer.keywords}
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError, NameError) as error:
        raise DefinitionError(f"{name_of(function)}: its signature cannot be read: {error}") from error
    return [parameter for parameter in signature.parameters.values() if parameter.name not in bound]


def resolve_annotation(function: object, parameter: inspect.Parameter) -> Any:
    """Evaluate any strings in a parameter's annotation, in the scope in which the function was defined."""
    *_, innermost = layers(function)
    defined = innermost if inspect.isroutine(innermost) else type(innermost).__call__
    holder = types.SimpleNamespace(__annotations__={parameter.name: parameter.annotation})
    scope = getattr(defined, "__globals__", {})
    try:
        return typing.get_type_hints(holder, scope, _enclosing_locals(defined), include_extras=True)[parameter.name]
    except Exception as error:
        message = f"{name_of(function)}: the annotation of `{parameter.name}` cannot be resolved: {error}"
        raise DefinitionError(message) from error


def _enclosing_locals(defined: object) -> dict[str, Any]:
    """Return the variables of the function that defined this one, if it is still running."""
    code = getattr(defined, "__code__", None)
    frame = inspect.currentframe()
    while code is not None and frame is not None:
        if any(constant is code for constant in frame.f_code.co_consts):
            return dict(frame.f_locals)
        frame = frame.f_back
    return {}


def is_context(annotation: Any) -> bool:
    """Whether an annotation is `Context`, also within `Annotated` or beside `None`."""
    origin = typing.get_origin(annotation)
    if origin is Annotated:
        return is_context(typing.get_args(annotation)[0])
    if origin in (typing.Union, types.UnionType):
        return any(is_context(member) for member in typing.get_args(annotation))
    return annotation is Context
