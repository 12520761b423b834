"""What a run returns."""

from __future__ import annotations

from typing import Any, Generic

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json
from typing_extensions import TypeVar

from holdfast import models
from holdfast._api.user import User
from holdfast._arguments import describe_errors
from holdfast.errors import ExecutionFailedError, InvalidOutputError

OutputT = TypeVar("OutputT", default=Any)


class Result(models.Execution, Generic[OutputT]):
    """An execution, with its structured output as the type of the agent's `response_format`."""

    structured_output: OutputT | None = None
    user: str | None = None
    """The user whom the agent acted for. `resume`, `retry`, `wait` and `cancel` act for the same one.

    It is only the name, so that a stored result cannot bring back groups that the user has left.
    """


def to_result(execution: models.Execution, user: str | User | None) -> Result[Any]:
    return Result.model_construct(**{**dict(execution), "user": user.name if isinstance(user, User) else user})


def failure(result: Result[Any], error: models.ExecutionError) -> ExecutionFailedError:
    message = f"the execution failed with {error.code}: {error.message}"
    return ExecutionFailedError(message, code=error.code, retryable=error.retryable, result=result)


def checked_result(
    execution: models.Execution, user: str | User | None, output: TypeAdapter[Any] | None
) -> Result[Any]:
    """Raise if the execution has failed, and else validate its structured output."""
    result = to_result(execution, user)
    if result.status == "failed" and result.error is not None:
        raise failure(result, result.error)
    if output is not None and result.structured_output is not None:
        try:
            result.structured_output = output.validate_json(to_json(result.structured_output))
        except ValidationError as invalid:
            message = f"the answer does not fit response_format: {describe_errors(invalid)}"
            raise InvalidOutputError(message, result=result) from invalid
    return result
