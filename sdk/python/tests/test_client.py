"""The clients cover the API."""

import asyncio
import datetime
import inspect
import json
import keyword
import typing

import pytest
from harness import ADMIN_KEY, ROOT, SERVICE_KEY, TIMEOUT
from stand_in import call

import holdfast
from holdfast import AsyncClient, Client, models

DOCUMENT = json.loads((ROOT / "openapi/holdfast.json").read_text(encoding="utf-8"))
OPERATIONS = {each["operationId"]: each for methods in DOCUMENT["paths"].values() for each in methods.values()}
# `after` does the work of this header, and a folder's page is asked for with `list_files`.
COVERED_ELSEWHERE = {"watch_execution": {"last_event_id"}, "get_file": {"limit", "cursor"}}


def argument_names(method):
    names = set(inspect.signature(method).parameters)
    for parameter in inspect.signature(method).parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            (options,) = typing.get_args(typing.get_type_hints(method)[parameter.name])
            names |= options.__optional_keys__
    return names


@pytest.mark.parametrize("name", OPERATIONS)
def test_each_operation_has_a_method_with_all_its_parameters(name):
    operation = OPERATIONS[name]
    needed = [each["name"] for each in operation.get("parameters", []) if each["in"] != "path"]
    body = operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema", {})
    if "$ref" in body and name != "put_agent":
        needed += DOCUMENT["components"]["schemas"][body["$ref"].rpartition("/")[2]]["properties"]
    needed = {f"{each}_" if keyword.iskeyword(each) else each.lower().replace("-", "_") for each in needed}
    for client in (Client, AsyncClient):
        assert needed - argument_names(getattr(client, name)) == COVERED_ELSEWHERE.get(name, set())


@pytest.fixture
def admin(server):
    with Client(server.url, ADMIN_KEY) as client:
        yield client


@pytest.fixture
def client(server, unique):
    with Client(server.url, SERVICE_KEY) as client:
        yield client.as_user(unique)


def test_executions_and_their_threads(client, model):
    model.on("go", call("write_file", file_path="new.txt", content="new\n"))
    assert client.create_thread("t", agent="base", metadata={"a": 1, "b": 2}).status == "idle"
    assert client.patch_thread("t", metadata={"a": None}).metadata == {"b": 2}
    message = models.InputMessage(role="user", content=[models.TextInputBlock(text="go")])
    paused = client.start_execution([message], thread_id="t", limits={"max_seconds": 600}, wait=TIMEOUT)
    ended = client.resume_execution(paused.id, {paused.interrupts[0].id: True}, wait=TIMEOUT, include="state")
    assert [entry.path for entry in ended.state.files] == ["/workspace/new.txt"]
    assert [each.id for each in client.list_executions(status="completed").items] == [paused.id]
    assert len(client.list_model_calls(paused.id).items) == 2
    roles = [each.role for each in client.paginate(client.list_messages, "t", limit=1)]
    assert roles == ["user", "assistant", "tool", "assistant"]
    *_, next_to_last, last = [event for event in client.watch_execution(paused.id) if event.id]
    assert list(client.watch_execution(paused.id, after=next_to_last.id)) == [last]
    assert list(client.watch_execution(paused.id, after=last.id)) == []
    with pytest.raises(holdfast.ConflictError) as raised:
        client.retry_execution(paused.id)
    assert (raised.value.status, raised.value.code) == (409, "not_retryable")

    first = client.list_checkpoints("t").items[0].id
    assert [each.change for each in client.diff_checkpoints("t", from_=first).items] == ["added"]
    assert b"+new" in client.get_patch("t")
    assert client.fork_thread("t", id="fork").id == "fork"
    client.rewind_thread("t", first)
    assert (client.list_files("t").items, client.list_processes("t").items) == ([], [])
    assert client.put_archive("t", client.get_archive("fork")).files == 1
    client.put_file("t", "new.txt", "changed")
    assert client.get_file("t", "new.txt") == b"changed"
    client.delete_file("t", "new.txt")
    with pytest.raises(holdfast.NotFoundError):
        client.get_file("t", "new.txt")
    client.delete_thread("fork")
    assert [each.id for each in client.list_threads().items] == [client.get_thread("t").id]


def test_the_store(client, unique):
    namespace = ["users", unique, "a/b"]
    etag = client.put_store_item(namespace, "k", {"n": 1, "empty": None}, if_none_match="*")
    item = client.get_store_item(namespace, "k")
    assert (item.value, item.etag) == ({"n": 1, "empty": None}, etag)
    client.put_store_item(namespace, "k", {"n": 2}, if_match=etag)
    with pytest.raises(holdfast.PreconditionFailedError):
        client.delete_store_item(namespace, "k", if_match=etag)
    assert [each.key for each in client.search_store(namespace[:2], filter={"n": 2}).items] == ["k"]
    assert client.list_namespaces(namespace[:2]).items == client.search_namespaces(namespace[:2]).items == [namespace]
    client.delete_store_item(namespace, "k")
    assert client.search_store(namespace).items == []


def test_schedules(client, admin, unique):
    end = datetime.datetime(2099, 1, 1, tzinfo=datetime.timezone.utc)
    schedule = client.create_schedule("@yearly", "hi", agent="base", ends_at=end)
    assert client.patch_schedule(schedule.id, timezone="Europe/Oslo").ends_at == end
    assert client.patch_schedule(schedule.id, ends_at=None).ends_at is None
    assert admin.disable_schedules(unique).count == 1 and not client.get_schedule(schedule.id).enabled
    client.delete_schedule(schedule.id)
    assert client.list_schedules().items == []


def test_agents_and_a_worker_of_ones_own(admin, model, unique):
    definition = {"use": "base", "tools": [{"name": "pay", "description": "Pay.", "worker": True}]}
    first = admin.put_agent(unique, {"use": "base"})
    assert admin.put_agent(unique, definition, if_match=admin.get_agent(unique).etag).version == 2
    with pytest.raises(holdfast.PreconditionFailedError):
        admin.put_agent(unique, {"use": "base"}, if_match=first.etag)
    assert [each.version for each in admin.list_agent_versions(unique).items] == [2, 1]
    assert "pay" in [each.name for each in admin.paginate(admin.list_tools, unique)]
    assert admin.list_skills(unique).warnings == []

    model.on("go", call("pay"))
    execution = admin.start_execution("go", agent=unique)
    (claimed,) = admin.claim_tool_calls(unique, ["pay"], wait=TIMEOUT).items
    admin.release_tool_call(claimed.id, attempt=claimed.attempt)
    (claimed,) = admin.claim_tool_calls(unique, ["pay"], wait=TIMEOUT).items
    assert not admin.renew_tool_call(claimed.id).cancelled
    admin.answer_tool_call(claimed.id, "paid")
    assert admin.get_execution(execution.id, wait=TIMEOUT).output == "paid"
    admin.delete_agent(unique)
    assert unique not in [each.name for each in admin.paginate(admin.list_agents)]


def test_the_operators_routes_from_async_code(server):
    async def main():
        async with AsyncClient(f"{server.url}/", ADMIN_KEY) as admin:
            assert (await admin.get_me()).user == "root"
            assert await admin.check_health() and await admin.check_readiness()
            assert (await admin.get_metrics()).endswith("# EOF\n")
            assert (
                [each async for each in admin.paginate(admin.list_webhooks)]
                == (await admin.list_deliveries()).items
                == []
            )
            for redeliver in (admin.redeliver, admin.redeliver_failed):
                with pytest.raises(holdfast.NotFoundError, match="absent"):
                    await redeliver("absent")
        with pytest.raises(holdfast.ServerUnavailableError, match="closed"):
            await admin.get_me()

    asyncio.run(main())
