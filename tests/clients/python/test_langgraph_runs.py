"""Runs, streams and states, through the official LangGraph client."""

import asyncio

import httpx
import pytest
from langgraph_sdk import get_client, get_sync_client
from support import call, doing, until

WRITE = call("write_file", file_path="a.txt", content="one")
APPROVE = {"resume": {"decisions": [{"type": "approve"}]}}
# It outlasts any test, so it stands for a run that is under way.
SLOW = {"when": "slow", "replies": [{"text": "never said", "delay_ms": 60_000}]}
HELLO = {"replies": [{"text": "Hello."}]}


@pytest.fixture
def connect(serve):
    def start(script=None, **agent):
        client = get_sync_client(url=f"{serve(script, agent=agent).url}/langgraph", api_key=None)
        return client, client.threads.create()["thread_id"]

    return start


def human(text, **more):
    return {"messages": [{"role": "user", "content": text, **more}]}


def said(values):
    return [message["content"] for message in values["messages"]]


def data(parts, event):
    return [part.data for part in parts if part.event == event]


def statuses(client, thread):
    return [run["status"] for run in client.runs.list(thread)]


def test_a_run_pauses_and_a_second_resumes_it(connect):
    plan = [{"content": "Write", "status": "in_progress"}]
    client, thread = connect(doing(call("write_todos", todos=plan), WRITE))
    created = []
    modes = ["values", "updates", "unheard-of"]
    parts = list(
        client.runs.stream(thread, "helper", input=human("go"), stream_mode=modes, on_run_created=created.append)
    )
    assert (parts[0].event, created) == ("metadata", [{"run_id": parts[0].data["run_id"], "thread_id": thread}])
    (interrupt,) = data(parts, "updates")[-1]["__interrupt__"]
    *_, plain, paused = data(parts, "values")
    assert paused == {**plain, "__interrupt__": [interrupt]}
    assert [(it["name"], it["args"]) for it in interrupt["value"]["action_requests"]] == [("write_file", WRITE["args"])]
    state = client.threads.get_state(thread)
    assert (state["next"], state["interrupts"], state["tasks"][0]["interrupts"]) == (
        ["tools"],
        [interrupt],
        [interrupt],
    )

    # The run has ended, so this must leave its pause alone.
    client.runs.cancel(thread, created[0]["run_id"], wait=True)
    edit = {"type": "edit", "edited_action": {"name": "write_file", "args": {"file_path": "a.txt", "content": "two"}}}
    command = {"resume": {interrupt["id"]: {"decisions": [edit]}}}
    modes = ["messages-tuple", "updates", "tools", "messages"]
    parts = list(client.runs.stream(thread, "helper", command=command, stream_mode=modes, metadata={"by": "ann"}))
    files = {"/workspace/a.txt": {"content": "two", "encoding": "utf-8"}}
    assert [update["tools"]["files"] for update in data(parts, "updates") if "files" in update.get("tools", {})] == [
        files
    ]
    assert "".join(it["content"] for it, _ in data(parts, "messages") if it["type"] == "AIMessageChunk") == "Done."
    assert [it["event"] for it in data(parts, "tools") if it["name"] == "write_file"] == [
        "on_tool_start",
        "on_tool_end",
    ]

    state = client.threads.get_state(thread)
    assert (state["next"], state["tasks"], state["values"]["todos"], state["values"]["files"]) == ([], [], plan, files)
    assert [it for (it,) in data(parts, "messages/complete")][-2:] == state["values"]["messages"][-2:]
    assert [it.get("name") for it in state["values"]["messages"]] == [None, None, "write_todos", "write_file", None]
    runs = client.runs.list(thread)
    assert [(run["status"], run["metadata"]) for run in runs] == [("success", {"by": "ann"}), ("success", {})]
    assert runs[0]["run_id"] == parts[0].data["run_id"] != runs[1]["run_id"]
    assert client.runs.list(thread, offset=1, select=["run_id"]) == [{"run_id": created[0]["run_id"]}]
    client.runs.delete(thread, created[0]["run_id"])
    assert client.runs.list(thread) == runs[:1]


def test_a_question_is_answered(connect):
    client, thread = connect(doing(call("ask_human", question="Which?")), human_supervised=True)
    (interrupt,) = client.runs.wait(thread, "helper", input=human("go"))["__interrupt__"]
    assert interrupt["value"]["review_configs"][0]["allowed_decisions"].count("respond") == 1
    assert said(client.runs.wait(thread, "helper", command={"resume": "That."}))[-2:] == ["That.", "Done."]


def test_a_pause_is_dropped_by_input_or_by_going_to_the_end(connect):
    client, thread = connect([{"when": "write", **doing(WRITE)[0]}, HELLO])
    client.runs.wait(thread, "helper", input=human("write"))
    invented = {"id": "do-not-render-1", "type": "tool", "tool_call_id": "x", "content": "Handled."}
    given = {"messages": [invented, {"type": "human", "content": [{"type": "text", "text": "hi"}]}]}
    values = client.runs.wait(thread, "helper", input=given, multitask_strategy="reject")
    assert (values["messages"][2]["status"], said(values)[3:], values["files"]) == ("error", ["hi", "Hello."], {})

    client.runs.wait(thread, "helper", input=human("write"))
    assert "__interrupt__" not in client.runs.wait(thread, "helper", command={"goto": "__end__"})
    assert statuses(client, thread) == ["interrupted", "success", "success", "success"]
    assert client.threads.get_state(thread)["next"] == []


def test_history_is_a_tree_that_edits_and_regenerations_add_to(connect):
    client, thread = connect()
    assert client.threads.get_history(thread) == []
    first = client.runs.wait(thread, "helper", input=human("one", id="m1"))
    answered, asked, empty = client.threads.get_history(thread)
    assert (answered["values"], said(asked["values"]), empty["parent_checkpoint"]) == (first, ["one"], None)

    for _ in range(2):
        again = client.runs.wait(thread, "helper", checkpoint=asked["checkpoint"])
        assert said(again) == ["one", "Hello."] and again != first
    edited = client.runs.wait(thread, "helper", input=human("two", id="m1"), checkpoint=empty["checkpoint"])
    assert said(edited) == ["two", "Hello."]
    history = client.threads.get_history(thread)
    parents = [history[1]["checkpoint"], empty["checkpoint"], *[asked["checkpoint"]] * 3, empty["checkpoint"], None]
    assert [state["parent_checkpoint"] for state in history] == parents
    assert client.threads.get_history(thread, before=history[1]["checkpoint"], limit=2) == history[2:4]
    assert client.threads.get_history(thread, metadata={"source": "input"}) == [history[1], asked, empty]
    assert client.threads.get_state(thread, checkpoint=answered["checkpoint"]) == answered
    assert client.threads.get_state(thread, checkpoint_id=asked["checkpoint"]["checkpoint_id"]) == asked
    assert client.threads.get_state(thread, select=["values.todos", "next"]) == {"values": {"todos": []}, "next": []}

    # The head is no rewind, and what the thread has is not added again.
    resent = {"messages": [*edited["messages"], "three"]}
    values = client.runs.wait(thread, "helper", input=resent, checkpoint=history[0]["checkpoint"])
    assert said(values) == ["two", "Hello.", "three", "Hello."]


def test_files_come_in_and_are_edited_as_a_whole_map(connect):
    client, thread = connect()
    given = {"a": "one", "b": {"content": "/w==", "encoding": "base64"}, "big": "x" * 200_000, "gone": ""}
    files = client.runs.wait(thread, "helper", input={**human("hi"), "files": given})["files"]
    assert (files["/workspace/b"], files["/workspace/big"]["omitted"]) == (given["b"], True)
    moved = client.threads.update_state(thread, {"files": {**files, "/workspace/a": "two", "/workspace/gone": None}})
    now, _, before = client.threads.get_history(thread, limit=3)
    assert (now["checkpoint"], before["values"]["files"]) == (moved["checkpoint"], files)
    del files["/workspace/gone"]
    assert now["values"]["files"] == {**files, "/workspace/a": {"content": "two", "encoding": "utf-8"}}


def test_a_busy_thread_rejects_enqueues_or_is_interrupted(connect):
    client, thread = connect([SLOW, HELLO])
    slow = client.runs.create(thread, "helper", input=human("slow"))["run_id"]
    until(lambda: client.runs.get(thread, slow)["status"] == "running")
    with pytest.raises(httpx.HTTPStatusError) as busy:
        client.runs.create(thread, "helper", input=human("no"), multitask_strategy="reject")
    assert busy.value.response.status_code == 409
    dropped = client.runs.create(thread, "helper", input=human("later"))
    assert client.runs.list(thread, status="pending") == [dropped]
    client.runs.cancel_many(thread_id=thread, status="pending")
    client.runs.join(thread, dropped["run_id"])
    assert (statuses(client, thread), client.threads.get_state(thread)["next"]) == (
        ["interrupted", "running"],
        ["model"],
    )
    values = client.runs.wait(thread, "helper", input=human("now"), multitask_strategy="interrupt")
    assert (said(values), statuses(client, thread)) == (["slow", "now", "Hello."], ["success", *["interrupted"] * 2])


def test_an_ended_run_can_be_joined_from_any_event(connect):
    client, thread = connect()
    run = client.runs.create(thread, "helper", input=human("hi"), stream_mode=["updates", "values"])["run_id"]
    final = client.runs.join(thread, run)
    parts = list(client.runs.join_stream(thread, run, last_event_id="-1"))
    assert ([part.event for part in parts], parts[-1].data) == (["metadata", "values", "updates", "values"], final)
    assert list(client.runs.join_stream(thread, run, last_event_id=parts[1].id)) == parts[2:]
    assert list(client.runs.join_stream(thread, run, last_event_id=parts[-1].id)) == []
    assert [part.event for part in client.runs.join_stream(thread, run, stream_mode="updates")] == [
        "metadata",
        "updates",
    ]


def test_subagents_stream_under_their_calls_and_pause_together(connect):
    tasks = [call("task", subagent_type="writer", description=f"child {n}") for n in (1, 2)]
    script = [{"when": "child", **doing(WRITE)[0]}, *doing(*tasks)]
    client, thread = connect(script, subagents=[{"name": "writer", "description": "Writes."}])
    parts = list(client.runs.stream(thread, "helper", input=human("go"), stream_subgraphs=True))
    spaces = [f"tools:{it['id']}" for it in parts[-1].data["messages"][1]["tool_calls"]]
    assert [said(data(parts, f"values|{space}")[0]) for space in spaces] == [["child 1"], ["child 2"]]
    (interrupt,) = parts[-1].data["__interrupt__"]
    assert len(interrupt["value"]["action_requests"]) == 2

    command = {"resume": {"decisions": [{"type": "approve"}, {"type": "reject", "message": "No."}]}}
    parts = list(client.runs.stream(thread, "helper", command=command, stream_mode=["values", "messages-tuple"]))
    assert {part.event for part in parts} == {"metadata", "values", "messages"}
    states = [client.threads.get_history(thread, checkpoint={"checkpoint_ns": it}, limit=1)[0] for it in spaces]
    assert {state["values"]["messages"][2]["status"] for state in states} == {"success", "error"}


def test_a_failure_is_an_error_event_and_stays_in_the_state(connect):
    client, thread = connect(doing(call("ls", path="/workspace")), limits={"max_steps": 1})
    last = list(client.runs.stream(thread, "helper", input=human("go")))[-1]
    assert (last.event, last.data["error"], statuses(client, thread)) == ("error", "step_limit", ["error"])
    assert "step_limit" in client.threads.get_state(thread)["tasks"][0]["error"]
    with pytest.raises(Exception, match="step_limit"):
        client.runs.wait(None, "helper", input=human("go"))
    assert said(client.runs.wait(thread, "helper"))[-1] == "Done."


def test_context_comes_from_configurable_too(connect):
    mounts = {"/notes": {"store": ["teams", "{context.team}"]}}
    script = doing(call("write_file", file_path="/notes/a", content="x"))
    client, thread = connect(script, context_schema={"team": {"type": "string", "required": True}}, mounts=mounts)
    config = {"recursion_limit": 100, "configurable": {"team": "red", "meant_for_others": 1}}
    client.runs.wait(thread, "helper", input=human("go"), config=config)
    with pytest.raises(httpx.HTTPStatusError, match="cannot change"):
        client.runs.wait(thread, "helper", command=APPROVE, context={"team": "blue"})
    client.runs.wait(thread, "helper", command=APPROVE, config=config)
    assert client.store.get_item(["teams", "red"], "/a")["key"] == "/a"


def test_stateless_runs_leave_no_thread_unless_asked(serve):
    server = serve()

    async def main():
        client = get_client(url=f"{server.url}/langgraph", api_key=None)
        parts = [part async for part in client.runs.stream(None, "helper", input=human("hi"), version="v2")]
        assert [said(part["data"]) for part in parts if part["type"] == "values"] == [["hi"], ["hi", "Hello."]]
        assert said(await client.runs.wait(None, "helper", input=human("hi"))) == ["hi", "Hello."]
        assert server.api("GET", "threads")["items"] == []
        await client.runs.wait(None, "helper", input=human("hi"), on_completion="keep")
        runs = await client.runs.create_batch([{"assistant_id": "helper", "input": human(text)} for text in "ab"])
        assert [said(await client.runs.join(run["thread_id"], run["run_id"]))[0] for run in runs] == ["a", "b"]
        assert [thread["metadata"]["graph_id"] for thread in server.api("GET", "threads")["items"]] == ["helper"]

    asyncio.run(main())
