"""Derives a blocking method from an asynchronous one, with the same signature and docstring."""

from __future__ import annotations

import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, Concatenate, ParamSpec, TypeVar

from holdfast._loops import Waiter

P = ParamSpec("P")
S = TypeVar("S")
T = TypeVar("T")


def blocking(method: Callable[Concatenate[S, P], Awaitable[T]]) -> Callable[Concatenate[S, P], T]:
    @functools.wraps(method)
    def twin(self: S, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return _waiter_for(kwargs).wait(method(self, *args, **kwargs))

    return twin


def blocking_stream(method: Callable[Concatenate[S, P], AsyncIterator[T]]) -> Callable[Concatenate[S, P], Iterator[T]]:
    @functools.wraps(method)
    def twin(self: S, /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        return _waiter_for(kwargs).iterate(method(self, *args, **kwargs))

    return twin


def _waiter_for(kwargs: dict[str, Any]) -> Waiter:
    """Return a waiter, and make any `on_interrupt` among the arguments run on its thread."""
    waiter = Waiter()
    if callable(kwargs.get("on_interrupt")):
        kwargs["on_interrupt"] = waiter.on_own_thread(kwargs["on_interrupt"])
    return waiter
