"""`Agent`, the package's main class. Each method is a coroutine, with a blocking twin that runs that coroutine."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import os
import weakref
from collections.abc import AsyncGenerator, Iterable, Mapping
from typing import Any, Generic, TypeAlias

from typing_extensions import Self, Unpack

from holdfast import models
from holdfast._api.async_client import API_KEY_VARIABLE, AsyncClient
from holdfast._api.events import Event
from holdfast._api.files import WORKSPACE
from holdfast._api.server import Endpoint
from holdfast._api.sync_client import Client
from holdfast._api.transport import DEFAULT_RETRY_SECONDS, checked_seconds
from holdfast._api.user import User
from holdfast._api.values import Decision, Input, require
from holdfast._callers import Caller
from holdfast._definition import build_definition, output_adapter
from holdfast._follower import Follower, InterruptHandler, StartOptions
from holdfast._loops import block, in_thread
from holdfast._result import OutputT, Result, to_result
from holdfast._session import Session, SessionSettings, SessionSlot
from holdfast._signals import stop_on_sigterm
from holdfast._twins import blocking, blocking_stream
from holdfast.errors import DefinitionError

ExecutionOrId: TypeAlias = models.Execution | str


class Agent(Generic[OutputT]):
    """A durable agent whose tools may be this program's functions.

    `with` or `async with` opens it and closes it. Without either, it opens on first use, and closes when it is garbage
    collected or the program ends. One agent serves any number of threads, tasks and event loops at once.

    Args:
        name: With the working directory, it also says where a private server keeps the threads. An agent of the
            registry needs none.
        model: Such as `"anthropic:claude-sonnet-5-6"`, or a dict of the model's keys.
        tools: Functions, LangChain tools, names from the registry, and definitions.
        response_format: A type that pydantic knows, or a JSON Schema, for the result's `structured_output`.
        url: The server to register on. Without it, the agent starts a private server.
        api_key: A key for `url`, with the role `service` or `admin`. The default is the variable `HOLDFAST_API_KEY`.
        use: With `url`, the server's agent that is the template. Without it, an agent of the registry.
        data_dir: Where a private server keeps its database and files.
        database: A `sqlite://` or `postgres://` URL for a private server.
        max_concurrency: How many functions run at once.
        shutdown_timeout: Seconds for which closing waits for running functions, and then for a private server.
        retry_for: Seconds for which an outage of the server is waited out.
        **keys: Any other key of `agent.yaml`, such as `subagents`, `skills`, `hooks`, `interrupt_on` or `review`.

    Raises:
        DefinitionError: A function cannot be a tool, or a value cannot be sent.
    """

    def __init__(
        self,
        name: str | None = None,
        *,
        model: str | Mapping[str, Any] | None = None,
        system_prompt: str | None = None,
        tools: Iterable[object] | None = None,
        response_format: type[OutputT] | Mapping[str, Any] | None = None,
        url: str | None = None,
        api_key: str | None = None,
        use: str | None = None,
        data_dir: str | os.PathLike[str] | None = None,
        database: str | None = None,
        max_concurrency: int = 64,
        shutdown_timeout: float = 10,
        retry_for: float = DEFAULT_RETRY_SECONDS,
        **keys: Any,
    ) -> None:
        name = name or (use if url is None else None)
        if not name:
            raise DefinitionError("an agent needs a `name`")
        if not isinstance(max_concurrency, int) or max_concurrency < 1:
            raise DefinitionError("`max_concurrency` must be a whole number, and at least 1")
        if not isinstance(data_dir, str | os.PathLike | None):
            raise DefinitionError(f"`data_dir` must be a path, and not {type(data_dir).__name__}")
        if not isinstance(database, str | None):
            raise DefinitionError(f"`database` must be a URL as text, and not {type(database).__name__}")
        keys.update(
            name=name, use=use, model=model, system_prompt=system_prompt, tools=tools, response_format=response_format
        )
        api_key = os.environ.get(API_KEY_VARIABLE) if api_key is None else api_key
        settings = SessionSettings(
            name=name,
            definition=build_definition(keys, uploads_skills=url is not None),
            endpoint=None if url is None else Endpoint.checked(url, api_key),
            working_directory=os.getcwd(),
            data_dir=None if data_dir is None else os.path.realpath(os.path.expanduser(data_dir)),
            database=database,
            max_concurrency=max_concurrency,
            shutdown_timeout=checked_seconds("shutdown_timeout", shutdown_timeout),
            retry_for=checked_seconds("retry_for", retry_for),
        )
        self.name = name
        self._output = output_adapter(response_format)
        self._slot = SessionSlot(settings)
        weakref.finalize(self, self._slot.close_in_background).atexit = False

    async def run(
        self,
        input: Input,
        *,
        user: str | User | None = None,
        on_interrupt: InterruptHandler | None = None,
        **options: Unpack[StartOptions],
    ) -> Result[OutputT]:
        """Start an execution, and wait until it pauses or ends. Ctrl-C, or cancelling the task, cancels it.

        Args:
            input: Text, or a list of messages.
            user: The user to act for: a name, or a `User` with groups and trusted context. Each has their own threads.
            on_interrupt: Returns the decision for an interrupt, so that the run goes on. It is not asked about one
                that has `reviewers`, and a pause that waits only for them is returned.
            thread: The conversation. The default is a new one. If it has an unfinished execution with the same input,
                as after a crash, that execution is returned. Any other is waited for.
            files: Paths, each with text, bytes, or a `Path` to read.
            context: Values for `{context.NAME}` and for `Context.context`.

        Raises:
            ExecutionFailedError: The execution failed.
            ThreadInterruptedError: An earlier execution of the thread waits for decisions.
        """
        async with await self._follower(user, on_interrupt) as follower:
            return await follower.finish(await follower.start(input, options))

    async def resume(
        self,
        execution: ExecutionOrId,
        decisions: Mapping[str, Decision],
        *,
        user: str | User | None = None,
        on_interrupt: InterruptHandler | None = None,
    ) -> Result[OutputT]:
        """Answer each interrupt without `reviewers`, by its id, and wait until the execution pauses again or ends."""
        async with await self._follower(_user_of(execution, user), on_interrupt) as follower:
            return await follower.finish(await follower.resume(_id_of(execution), decisions))

    async def retry(
        self, execution: ExecutionOrId, *, user: str | User | None = None, on_interrupt: InterruptHandler | None = None
    ) -> Result[OutputT]:
        """Go on from where a failed execution stopped, with no call run again, and wait as `run` does."""
        async with await self._follower(_user_of(execution, user), on_interrupt) as follower:
            return await follower.finish(await follower.retry(_id_of(execution)))

    async def stream(
        self,
        input: Input,
        *,
        user: str | User | None = None,
        on_interrupt: InterruptHandler | None = None,
        **options: Unpack[StartOptions],
    ) -> AsyncGenerator[Event, None]:
        """Do as `run` does, and yield the execution's events. Leaving the loop early does not cancel it."""
        async with await self._follower(user, on_interrupt) as follower:
            execution = await follower.start(input, options)
            async with contextlib.aclosing(follower.watch(execution.id)) as events:
                async for event in events:
                    yield event

    async def stream_resume(
        self,
        execution: ExecutionOrId,
        decisions: Mapping[str, Decision],
        *,
        user: str | User | None = None,
        on_interrupt: InterruptHandler | None = None,
    ) -> AsyncGenerator[Event, None]:
        """Do as `resume` does, and yield the events from there on."""
        async with (
            await self._follower(_user_of(execution, user), on_interrupt) as follower,
            contextlib.aclosing(follower.resume_and_watch(_id_of(execution), decisions)) as events,
        ):
            async for event in events:
                yield event

    async def start(
        self, input: Input, *, user: str | User | None = None, **options: Unpack[StartOptions]
    ) -> Result[OutputT]:
        """Start an execution, and return at once. It goes on for as long as some process serves its functions."""
        async with await self._follower(user) as follower:
            return to_result(await follower.start(input, options), user)

    async def wait(
        self, execution: ExecutionOrId, *, user: str | User | None = None, on_interrupt: InterruptHandler | None = None
    ) -> Result[OutputT]:
        """Wait until an execution pauses or ends. Cancelling the wait leaves the execution running."""
        async with await self._follower(_user_of(execution, user), on_interrupt, owns_execution=False) as follower:
            return await follower.finish(await follower.attach(_id_of(execution)))

    async def watch(
        self,
        execution: ExecutionOrId,
        *,
        after: int | None = None,
        user: str | User | None = None,
        on_interrupt: InterruptHandler | None = None,
    ) -> AsyncGenerator[Event, None]:
        """Do as `wait` does, and yield the execution's events: all of them, or those after an event's `id`."""
        async with await self._follower(_user_of(execution, user), on_interrupt, owns_execution=False) as follower:
            if after is not None:
                # The event of a pause may lie before `after`, and then nothing else would have it decided.
                await follower.decide_if_paused(_id_of(execution))
            async with contextlib.aclosing(follower.watch(_id_of(execution), after)) as events:
                async for event in events:
                    yield event

    async def cancel(self, execution: ExecutionOrId, *, user: str | User | None = None) -> Result[OutputT]:
        """Cancel an execution, and tell its running functions. The thread stays usable."""
        follower = await self._follower(_user_of(execution, user))
        return await follower.cancel(_id_of(execution))

    async def read_file(self, thread: str, path: str, *, user: str | User | None = None) -> bytes:
        """Read a file of a thread. A relative path starts at `/workspace`."""
        return await (await self.client(user=user)).get_file(thread, path)

    async def list_files(
        self, thread: str, path: str = WORKSPACE, *, user: str | User | None = None
    ) -> list[models.FileInfo]:
        """List the entries of a thread's folder."""
        client = await self.client(user=user)
        return [entry async for entry in client.paginate(client.list_files, thread, path)]

    async def client(self, *, user: str | User | None = None) -> AsyncClient:
        """Return a client of the agent's server, for the rest of the API. It works until the agent closes."""
        return (await self._session()).client(user)

    async def serve(self) -> None:
        """Run the agent's functions for whoever starts executions, until SIGTERM or the task's cancellation."""
        async with self:
            with stop_on_sigterm() as terminated:
                await self._serve(terminated)

    async def aclose(self) -> None:
        """Let the running functions finish, and stop any private server. The next use opens the agent again."""
        await in_thread(self._slot.close)

    run_sync = blocking(run)
    resume_sync = blocking(resume)
    retry_sync = blocking(retry)
    stream_sync = blocking_stream(stream)
    stream_resume_sync = blocking_stream(stream_resume)
    start_sync = blocking(start)
    wait_sync = blocking(wait)
    watch_sync = blocking_stream(watch)
    cancel_sync = blocking(cancel)
    read_file_sync = blocking(read_file)
    list_files_sync = blocking(list_files)

    def client_sync(self, *, user: str | User | None = None) -> Client:
        """Return a blocking client of the agent's server. It works until the agent closes."""
        return Client._around(block(self.client(user=user)))

    def serve_sync(self) -> None:
        """Run the agent's functions for whoever starts executions, until Ctrl-C or SIGTERM."""
        with self, stop_on_sigterm() as terminated, contextlib.suppress(KeyboardInterrupt):
            block(self._serve(terminated))

    def close(self) -> None:
        """Let the running functions finish, and stop any private server. The next use opens the agent again."""
        self._slot.close()

    async def __aenter__(self) -> Self:
        self._slot.entered.append(Caller())
        try:
            await in_thread(self._slot.open)
        except BaseException:
            self._slot.entered.pop()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self._slot.entered.pop()
        await in_thread(self._slot.close_unless_entered)

    def __enter__(self) -> Self:
        self._slot.entered.append(Caller())
        try:
            self._slot.open()
        except BaseException:
            self._slot.entered.pop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._slot.entered.pop()
        self._slot.close_unless_entered()

    def __repr__(self) -> str:
        return f"Agent(name={self.name!r})"

    async def _session(self) -> Session:
        return self._slot.current or await in_thread(self._slot.open)

    async def _serve(self, terminated: concurrent.futures.Future[None]) -> None:
        session = await self._session()
        ended = asyncio.wrap_future(session.ended)
        stops: list[asyncio.Future[Any]] = [ended, asyncio.wrap_future(terminated)]
        await asyncio.wait(stops, return_when=asyncio.FIRST_COMPLETED)
        if ended.done() and (failure := ended.result()):
            raise failure

    async def _follower(
        self, user: str | User | None, on_interrupt: InterruptHandler | None = None, *, owns_execution: bool = True
    ) -> Follower:
        return Follower(await self._session(), user, self._output, on_interrupt, owns_execution=owns_execution)


def _id_of(execution: ExecutionOrId) -> str:
    require("`execution`", execution, str | models.Execution, "a result or its id")
    return execution if isinstance(execution, str) else execution.id


def _user_of(execution: ExecutionOrId, user: str | User | None) -> str | User | None:
    return execution.user if user is None and isinstance(execution, Result) else user
