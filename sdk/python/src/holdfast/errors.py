"""The errors that the package raises. Each is a `HoldfastError`, whose message names the cause."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from holdfast._result import Result


class HoldfastError(Exception):
    """The base of all the package's errors."""

    code: str | None
    """The server's stable code for the cause, if there is one."""

    def __init__(self, message: str, *, code: str | None = None) -> None:
        super().__init__(message)
        self.code = code

    def __reduce__(self) -> tuple[Any, ...]:
        # By default, unpickling calls `__init__` without its keyword arguments. Process pools pickle their errors.
        return Exception.__new__, (type(self), *self.args), self.__dict__


class DefinitionError(HoldfastError, ValueError):
    """A function cannot be a tool or a hook, or a key of the agent cannot be sent."""


class ServerStartError(HoldfastError):
    """The binary is missing, or it refused to start."""


class ServerUnavailableError(HoldfastError):
    """The server cannot be reached, or has ended."""


class ToolError(HoldfastError):
    """A tool failed. Raise it in a tool to give the model this message alone, with nothing logged."""


class ExecutionFailedError(HoldfastError):
    """An execution failed. `Agent.retry` goes on from its `result`."""

    def __init__(self, message: str, *, code: str, retryable: bool, result: Result[Any]) -> None:
        super().__init__(message, code=code)
        self.retryable = retryable
        self.result = result


class InvalidOutputError(HoldfastError):
    """The answer fits the JSON Schema of `response_format`, but the type's own validators refuse it."""

    def __init__(self, message: str, *, result: Result[Any]) -> None:
        super().__init__(message, code="invalid_output")
        self.result = result


class ApiError(HoldfastError):
    """The server refused a request."""

    def __init__(self, message: str, *, status: int, code: str | None = None) -> None:
        super().__init__(message, code=code)
        self.status = status


class InvalidRequestError(ApiError):
    """The request is malformed, too large, or has a bad value."""


class AuthenticationError(ApiError):
    """The key is missing or unknown."""


class PermissionDeniedError(ApiError):
    """The key may not do this."""


class NotFoundError(ApiError):
    """There is no such thing, or it is another user's."""


class ConflictError(ApiError):
    """The request does not fit the present state, as when a thread is busy or a revert meets a conflict."""


class ThreadInterruptedError(ConflictError):
    """The thread waits for decisions, so it takes no new input. Resume or cancel the `result` first."""

    def __init__(self, message: str, *, result: Result[Any]) -> None:
        super().__init__(message, status=409, code="thread_busy")
        self.result = result


class PreconditionFailedError(ApiError):
    """The thing has changed since its ETag was read."""


class RateLimitError(ApiError):
    """The user's rate limit, or the queue, stayed full for as long as the request was retried."""
