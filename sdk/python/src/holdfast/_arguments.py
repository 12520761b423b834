"""Derives a tool's JSON Schema from a function's parameters, and turns a call's JSON into the function's arguments."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from inspect import Parameter
from typing import Any, ClassVar, cast

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaWarningKind
from pydantic_core import to_json

from holdfast._context import Context
from holdfast._introspection import is_context, name_of, open_parameters, resolve_annotation
from holdfast._langchain import is_injected_by_langchain
from holdfast.errors import DefinitionError, ToolError


class _SchemaForModels(GenerateJsonSchema):
    """Leaves out the titles that only repeat a name, and cost tokens."""

    ignored_warning_kinds: ClassVar[set[JsonSchemaWarningKind]] = {"skipped-choice", "non-serializable-default"}  # type: ignore[misc]

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def json_schema(adapter: TypeAdapter[Any]) -> dict[str, Any]:
    return adapter.json_schema(schema_generator=_SchemaForModels)


def describe_errors(error: ValidationError) -> str:
    return "; ".join(f"{'.'.join(map(str, item['loc'])) or 'value'}: {item['msg']}" for item in error.errors())


class TypedFunction:
    """A function that can be called with the JSON arguments of a tool call."""

    def __init__(self, function: Callable[..., object], descriptions: Mapping[str, str]) -> None:
        self._function = function
        parameters = [_typed(function, parameter) for parameter in open_parameters(function)]
        self._context_names = [parameter.name for parameter in parameters if is_context(parameter.annotation)]
        self._positional_names = [each.name for each in parameters if each.kind is Parameter.POSITIONAL_ONLY]
        from_model = [parameter for parameter in parameters if parameter.name not in self._context_names]
        try:
            self._adapter = _adapter(from_model)
            self.schema = json_schema(self._adapter)
        except (PydanticUserError, TypeError, NameError) as error:
            raise _without_schema(function, from_model, error) from error
        for name, schema in self.schema["properties"].items():
            if descriptions.get(name):
                schema.setdefault("description", descriptions[name])

    def __call__(self, args: Mapping[str, Any], context: Context) -> object:
        try:
            # As JSON, a string is a valid date or enum even for a strict model.
            values = self._adapter.validate_json(to_json(args))
        except ValidationError as error:
            raise ToolError(f"The arguments are invalid. {describe_errors(error)}") from error
        values.update(dict.fromkeys(self._context_names, context))
        return self._function(*[values.pop(name) for name in self._positional_names], **values)


def _typed(function: Callable[..., object], parameter: Parameter) -> Parameter:
    if parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
        raise DefinitionError(f"{name_of(function)}: `{parameter}` has no schema; name each parameter")
    if parameter.annotation is Parameter.empty:
        raise DefinitionError(f"{name_of(function)}: `{parameter.name}` has no schema; annotate it with a type")
    annotation = resolve_annotation(function, parameter)
    if is_injected_by_langchain(annotation):
        raise DefinitionError(
            f"{name_of(function)}: only LangChain can hide `{parameter.name}` from the model; "
            "put LangChain's @tool directly on the function, or take a holdfast.Context instead"
        )
    return parameter.replace(annotation=annotation)


def _adapter(parameters: list[Parameter]) -> TypeAdapter[dict[str, Any]]:
    """Return an adapter that gives the validated arguments. Unlike a model's fields, they may have any names."""

    def collect(**values: Any) -> dict[str, Any]:
        return values

    collect.__signature__ = inspect.Signature([each.replace(kind=Parameter.KEYWORD_ONLY) for each in parameters])  # type: ignore[attr-defined]
    collect.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return TypeAdapter(cast(Any, collect))


def _without_schema(function: object, parameters: list[Parameter], error: Exception) -> DefinitionError:
    """Name the parameter that pydantic could not describe."""
    for parameter in parameters:
        try:
            json_schema(_adapter([parameter]))
        except (PydanticUserError, TypeError, NameError) as cause:
            if getattr(cause, "code", None) == "typed-dict-version":
                return DefinitionError(f"{name_of(function)}: `{parameter.name}`: {cause}")
            type_name = inspect.formatannotation(parameter.annotation)
            return DefinitionError(
                f"{name_of(function)}: `{parameter.name}` has the type {type_name}, which has no JSON Schema; "
                "give it a type that pydantic knows, or bind it with functools.partial"
            )
    return DefinitionError(f"{name_of(function)}: its parameters have no JSON Schema: {error}")
