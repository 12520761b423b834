"""The blocking client, whose methods are derived from those of `AsyncClient`."""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable, Iterator
from typing import Concatenate, ParamSpec, TypeVar

from typing_extensions import Self

from holdfast._api.async_client import AsyncClient, Page
from holdfast._api.events import Event
from holdfast._api.transport import DEFAULT_RETRY_SECONDS
from holdfast._api.user import User
from holdfast._loops import Waiter, block

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(method: Callable[Concatenate[AsyncClient, P], Awaitable[T]]) -> Callable[Concatenate[Client, P], T]:
    @functools.wraps(method)
    def twin(self: Client, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return block(method(self._client, *args, **kwargs))

    return twin


class Client:
    """A client of a Holdfast server, with a method for each operation of its API. It works on any thread.

    Args:
        url: The server, such as `http://localhost:8080`.
        api_key: A key or a token. The default is the variable `HOLDFAST_API_KEY`.
        retry_for: Seconds for which a request that is safe to repeat is tried again in an outage.
    """

    def __init__(self, url: str, api_key: str | None = None, *, retry_for: float = DEFAULT_RETRY_SECONDS) -> None:
        self._client = AsyncClient(url, api_key, retry_for=retry_for)

    @classmethod
    def _around(cls, async_client: AsyncClient) -> Self:
        client = cls.__new__(cls)
        client._client = async_client
        return client

    @property
    def url(self) -> str:
        return self._client.url

    def as_user(self, user: str | User) -> Self:
        """Return a client that acts for this user, on the same connections. The key needs the role `service`."""
        return self._around(self._client.as_user(user))

    @staticmethod
    def paginate(list_page: Callable[P, Page[T]], /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        """Yield the items of all pages, as in `client.paginate(client.list_messages, "t")`."""
        while True:
            page = list_page(*args, **kwargs)
            yield from page.items
            if page.next is None:
                return
            kwargs["cursor"] = page.next

    def watch_execution(self, id: str, *, after: int | None = None) -> Iterator[Event]:
        """Yield an execution's events, from its start or after an event's `id`, through its pauses to its end.

        It reconnects by itself, with no event lost or doubled.
        """
        return Waiter().iterate(self._client.watch_execution(id, after=after))

    def close(self) -> None:
        """Close the connections."""
        block(self._client.aclose())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.url!r})"

    list_agents = _blocking(AsyncClient.list_agents)
    get_agent = _blocking(AsyncClient.get_agent)
    put_agent = _blocking(AsyncClient.put_agent)
    delete_agent = _blocking(AsyncClient.delete_agent)
    list_agent_versions = _blocking(AsyncClient.list_agent_versions)
    list_tools = _blocking(AsyncClient.list_tools)
    list_skills = _blocking(AsyncClient.list_skills)

    start_execution = _blocking(AsyncClient.start_execution)
    get_execution = _blocking(AsyncClient.get_execution)
    list_executions = _blocking(AsyncClient.list_executions)
    resume_execution = _blocking(AsyncClient.resume_execution)
    cancel_execution = _blocking(AsyncClient.cancel_execution)
    retry_execution = _blocking(AsyncClient.retry_execution)
    list_model_calls = _blocking(AsyncClient.list_model_calls)
    list_changes = _blocking(AsyncClient.list_changes)
    list_interrupts = _blocking(AsyncClient.list_interrupts)
    list_usage = _blocking(AsyncClient.list_usage)

    list_secrets = _blocking(AsyncClient.list_secrets)
    put_secret = _blocking(AsyncClient.put_secret)
    delete_secret = _blocking(AsyncClient.delete_secret)
    list_sign_ins = _blocking(AsyncClient.list_sign_ins)
    delete_sign_in = _blocking(AsyncClient.delete_sign_in)
    finish_sign_in = _blocking(AsyncClient.finish_sign_in)

    create_thread = _blocking(AsyncClient.create_thread)
    get_thread = _blocking(AsyncClient.get_thread)
    list_threads = _blocking(AsyncClient.list_threads)
    patch_thread = _blocking(AsyncClient.patch_thread)
    delete_thread = _blocking(AsyncClient.delete_thread)
    list_messages = _blocking(AsyncClient.list_messages)
    list_processes = _blocking(AsyncClient.list_processes)
    list_approvals = _blocking(AsyncClient.list_approvals)
    delete_approval = _blocking(AsyncClient.delete_approval)
    list_checkpoints = _blocking(AsyncClient.list_checkpoints)
    diff_checkpoints = _blocking(AsyncClient.diff_checkpoints)
    fork_thread = _blocking(AsyncClient.fork_thread)
    rewind_thread = _blocking(AsyncClient.rewind_thread)
    revert_step = _blocking(AsyncClient.revert_step)
    get_recording = _blocking(AsyncClient.get_recording)

    get_file = _blocking(AsyncClient.get_file)
    list_files = _blocking(AsyncClient.list_files)
    put_file = _blocking(AsyncClient.put_file)
    delete_file = _blocking(AsyncClient.delete_file)
    get_archive = _blocking(AsyncClient.get_archive)
    put_archive = _blocking(AsyncClient.put_archive)
    get_patch = _blocking(AsyncClient.get_patch)

    get_store_item = _blocking(AsyncClient.get_store_item)
    put_store_item = _blocking(AsyncClient.put_store_item)
    delete_store_item = _blocking(AsyncClient.delete_store_item)
    search_store = _blocking(AsyncClient.search_store)
    list_namespaces = _blocking(AsyncClient.list_namespaces)
    search_namespaces = _blocking(AsyncClient.search_namespaces)

    create_schedule = _blocking(AsyncClient.create_schedule)
    get_schedule = _blocking(AsyncClient.get_schedule)
    list_schedules = _blocking(AsyncClient.list_schedules)
    patch_schedule = _blocking(AsyncClient.patch_schedule)
    delete_schedule = _blocking(AsyncClient.delete_schedule)
    disable_schedules = _blocking(AsyncClient.disable_schedules)

    claim_tool_calls = _blocking(AsyncClient.claim_tool_calls)
    renew_tool_call = _blocking(AsyncClient.renew_tool_call)
    answer_tool_call = _blocking(AsyncClient.answer_tool_call)
    release_tool_call = _blocking(AsyncClient.release_tool_call)

    get_me = _blocking(AsyncClient.get_me)
    check_health = _blocking(AsyncClient.check_health)
    check_readiness = _blocking(AsyncClient.check_readiness)
    get_metrics = _blocking(AsyncClient.get_metrics)
    list_webhooks = _blocking(AsyncClient.list_webhooks)
    list_deliveries = _blocking(AsyncClient.list_deliveries)
    redeliver = _blocking(AsyncClient.redeliver)
    redeliver_failed = _blocking(AsyncClient.redeliver_failed)
