"""Crons, and the `webhook` of a run, through `langgraph-sdk`."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import httpx
import pytest
from langgraph_sdk import get_sync_client
from standardwebhooks import Webhook
from support import PATIENCE, call, doing, until
from test_webhooks import NEW, receiver, sending_to  # noqa: F401

INPUT = {"messages": [{"role": "user", "content": "Report."}]}
EACH_SECOND = "* * * * * *"
OFTEN = {"HOLDFAST_SCHEDULE_MIN_SECONDS": "1"}


def connect(server):
    return get_sync_client(url=f"{server.url}/langgraph", api_key=None)


def refusal(request, *args, **kwargs):
    with pytest.raises(httpx.HTTPStatusError) as raised:
        request(*args, **kwargs)
    return raised.value.response.status_code, raised.value.response.json()["detail"]


def test_crons_are_made_found_changed_and_deleted(serve):
    server = serve()
    client = connect(server)
    thread = client.threads.create()["thread_id"]
    end = datetime.now(UTC).replace(microsecond=0) + timedelta(days=800)
    first = client.crons.create(
        "helper", schedule="30 9 1 1 *", timezone=ZoneInfo("Asia/Kolkata"), input=INPUT, metadata={"a": 1}, end_time=end
    )
    second = client.crons.create_for_thread(thread, "helper", schedule="@yearly", input=INPUT, enabled=False)
    assert first["next_run_date"].endswith("-01-01T04:00:00.000Z")
    assert (datetime.fromisoformat(first["end_time"]), first["payload"]["input"]) == (end, INPUT)
    assert (first["on_run_completed"], second["thread_id"], second["next_run_date"]) == ("delete", thread, None)

    def found(**query):
        return [cron["cron_id"] for cron in client.crons.search(**query)]

    one, two = first["cron_id"], second["cron_id"]
    assert found() == found(assistant_id="helper") == found(assistant_id=first["assistant_id"]) == [two, one]
    assert found(sort_by="created_at", sort_order="asc") == [one, two]
    assert found(thread_id=thread) == found(enabled=False) == found(limit=1) == [two]
    assert found(metadata={"a": 1}) == found(offset=1) == [one]
    assert client.crons.search(select=["schedule"], limit=1) == [{"schedule": "@yearly"}]
    assert [client.crons.count(), client.crons.count(thread_id=thread), client.crons.count(assistant_id="x")] == [
        2,
        1,
        0,
    ]

    changed = client.crons.update(one, schedule="0 8 1 1 *", end_time=None, on_run_completed="keep")
    assert (changed["end_time"], changed["on_run_completed"], changed["metadata"]) == (None, "keep", {"a": 1})
    assert changed["next_run_date"].endswith("-01-01T02:30:00.000Z")

    # It is a schedule like any other.
    server.api("PATCH", f"schedules/{one}", {"input": "Other."})
    again = client.crons.update(one, metadata={"b": 2})
    assert again["payload"]["input"] == {"messages": [{"role": "user", "content": "Other."}]}
    assert (again["on_run_completed"], again["metadata"]) == ("keep", {"b": 2})

    client.crons.delete(one)
    client.threads.delete(thread)
    assert (client.crons.count(), refusal(client.crons.delete, one)[0]) == (0, 404)


def test_a_firing_is_a_run_of_its_thread(serve):
    client = connect(serve(env=OFTEN))
    thread = client.threads.create()["thread_id"]
    cron = client.crons.create_for_thread(thread, "helper", schedule=EACH_SECOND, input=INPUT, metadata={"a": 1})
    until(lambda: len(client.runs.list(thread, status="success")) >= 2)
    client.crons.update(cron["cron_id"], enabled=False)

    run = client.runs.list(thread)[0]
    assert (run["assistant_id"], run["metadata"]) == (cron["assistant_id"], {"a": 1, "schedule_id": cron["cron_id"]})
    messages = client.runs.join(thread, run["run_id"])["messages"]
    assert [message["content"] for message in messages[:4]] == ["Report.", "Hello."] * 2
    assert client.threads.get(thread)["metadata"]["graph_id"] == "helper"


def test_a_cron_without_a_thread_tells_its_webhook(serve, receiver):  # noqa: F811
    setup = sending_to(receiver, NEW, "on_request = true")
    client = connect(serve(files=setup["files"], env=setup["env"] | OFTEN))
    cron = client.crons.create("helper", schedule=EACH_SECOND, input=INPUT, webhook=receiver.url)

    told = [Webhook(NEW).verify(*receiver.posts.get(timeout=PATIENCE))["data"] for _ in range(2)]
    assert [it["metadata"] for it in told] == [{"schedule_id": cron["cron_id"]}] * 2
    assert told[0]["thread_id"] != told[1]["thread_id"]


def test_the_webhook_of_a_run_outlasts_a_thread_that_is_deleted_after_it(serve, receiver):  # noqa: F811
    receiver.statuses.append(500)
    client = connect(serve(**sending_to(receiver, NEW, "on_request = true")))
    client.runs.wait(None, "helper", input=INPUT, webhook=receiver.url)
    for _ in range(2):
        assert Webhook(NEW).verify(*receiver.posts.get(timeout=PATIENCE))["data"]["output"] == "Hello."


def test_a_resume_can_name_a_webhook(serve, receiver):  # noqa: F811
    script = doing(call("write_file", file_path="a", content="b"))
    client = connect(serve(script, **sending_to(receiver, NEW, "on_request = true")))
    thread = client.threads.create()["thread_id"]
    client.runs.wait(thread, "helper", input=INPUT)
    resume = {"resume": {"decisions": [{"type": "approve"}]}}
    assert refusal(client.runs.create, thread, "helper", command=resume, webhook=receiver.url + "/mine")[0] == 422

    client.runs.create(thread, "helper", command=resume, webhook="ci")
    assert Webhook(NEW).verify(*receiver.posts.get(timeout=PATIENCE))["type"] == "execution.completed"


def test_what_cannot_be_done_is_refused(serve, receiver):  # noqa: F811
    client = connect(serve())
    cases = [
        ({"schedule": EACH_SECOND}, "the least is 60 s"),
        ({"webhook": receiver.url}, "Holdfast calls no other"),
        ({"interrupt_before": ["tools"]}, "does not support `interrupt_before`"),
        ({"multitask_strategy": "rollback"}, "does not support `rollback` in a cron"),
        ({"input": INPUT | {"files": {"/a": "b"}}}, "does not support `files` in a cron"),
        ({"input": None}, "input"),
    ]
    for fields, wanted in cases:
        status, detail = refusal(client.crons.create, "helper", **{"schedule": "@daily", "input": INPUT} | fields)
        assert (status, wanted in detail) == (422, True), detail
    status, detail = refusal(client.runs.create, None, "helper", input=INPUT, webhook=receiver.url)
    assert (status, "Holdfast calls no other" in detail) == (422, True)
    assert refusal(client.crons.create_for_thread, "none", "helper", schedule="@daily", input=INPUT)[0] == 404
    assert (client.crons.count(), receiver.posts.empty()) == (0, True)


def test_a_firing_keeps_to_its_recursion_limit(serve):
    client = connect(serve(doing(call("ls", path="/workspace")), env=OFTEN))
    thread = client.threads.create()["thread_id"]
    client.crons.create_for_thread(thread, "helper", schedule=EACH_SECOND, input=INPUT, config={"recursion_limit": 2})
    assert until(lambda: client.runs.list(thread, status="error"))[0]["error"]["error"] == "step_limit"
