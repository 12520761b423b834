"""The forms in which callers give input, files and decisions, and their JSON."""

from __future__ import annotations

import base64
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import UnionType
from typing import Any, Literal, TypeAlias

from pydantic_core import PydanticSerializationError, to_json

from holdfast import models
from holdfast._model import Model
from holdfast.errors import InvalidRequestError

Input: TypeAlias = str | Sequence[models.InputMessage | Mapping[str, Any]]
Files: TypeAlias = Mapping[str, str | bytes | os.PathLike[str]]
Decision: TypeAlias = (
    bool
    | Literal["approve", "reject"]
    | models.ApproveDecision
    | models.ApproveAlwaysDecision
    | models.EditDecision
    | models.RejectDecision
    | models.RespondDecision
    | Mapping[str, Any]
)


def invalid(message: str) -> InvalidRequestError:
    """Return the error for a request that is refused before it is sent."""
    return InvalidRequestError(message, status=422, code="invalid_request")


def require(name: str, value: object, kind: type | UnionType, expected: str) -> None:
    """Refuse an argument of the wrong type that the package reads itself. The server judges the others."""
    if not isinstance(value, kind):
        raise invalid(f"{name} must be {expected}, and not {type(value).__name__}")


def present(**values: Any) -> dict[str, Any]:
    """Leave out the values that are `None`."""
    return {name: value for name, value in values.items() if value is not None}


def encode(body: object) -> bytes:
    try:
        return to_json(_plain(body), by_alias=True)
    except (PydanticSerializationError, ValueError, RecursionError) as error:
        raise invalid(f"the request cannot be sent as JSON: {error}") from error


def _plain(value: object) -> object:
    """Turn any mapping into a dict, and leave out the fields of the API's models that have no value."""
    if isinstance(value, Model):
        return value.model_dump(mode="json", by_alias=True, exclude_none=True)
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value


def binary_json(content: bytes) -> dict[str, str]:
    return {"base64": base64.b64encode(content).decode()}


def input_json(input: Input) -> Input:
    expected = 'text, or a list of messages such as {"role": "user", "content": "Hello"}'
    require("`input`", input, Sequence, expected)
    for message in () if isinstance(input, str) else input:
        require("each message of `input`", message, Mapping | Model, "a dict with `role` and `content`")
    return input


def files_json(files: Files) -> dict[str, object]:
    def content_json(path: object, content: str | bytes | os.PathLike[str]) -> object:
        name = f"`files[{path!r}]`"
        require(name, content, str | bytes | bytearray | os.PathLike | Mapping | Model, "text, bytes or a Path")
        if isinstance(content, os.PathLike):
            try:
                content = Path(content).read_bytes()
            except OSError as error:
                raise invalid(f"cannot read one of `files`: {error}") from error
        return binary_json(content) if isinstance(content, bytes | bytearray) else content

    require("`files`", files, Mapping, "a dict of paths and contents")
    return {_file_key(path): content_json(path, content) for path, content in files.items()}


def _file_key(path: str) -> str:
    require("each key of `files`", path, str | os.PathLike, "a path")
    return os.fspath(path)


def decision_json(decision: Decision) -> object:
    if isinstance(decision, bool):
        return {"type": "approve" if decision else "reject"}
    if isinstance(decision, str):
        return {"type": decision}
    if isinstance(decision, Model | Mapping):
        return decision
    raise invalid(f'{decision!r} is not a decision; give "approve", "reject", a boolean or a dict with a `type`')
