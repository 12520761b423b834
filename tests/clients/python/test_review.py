"""Changes to a staged folder, a command's hosts and standing approvals, through the LangGraph and gRPC clients."""

import pytest
from langgraph_sdk import get_sync_client
from support import call, doing
from test_grpc import WAIT, Client, Code, first, pb
from test_langgraph_runs import data, human, said

WRITES = [call("write_file", file_path=name, content=f"{name} is new\n") for name in "bc"]
ONE_BY_ONE = [{"replies": [*({"calls": [write]} for write in WRITES), {"text": "Done."}]}]
GRPC = ["--grpc-listen", "127.0.0.1:0"]


@pytest.fixture
def staged(serve):
    script = [{"when": "Too many", "replies": [{"text": "As you wish."}]}, *doing(*WRITES)]
    return serve(script, agent={"review": "effects", "workspace": "project"}, files={"project/a": "a\n"}, flags=GRPC)


def written(server):
    return sorted(path.name for path in (server.folder / "agent/project").iterdir())


def paused(server):
    """A LangGraph client, its thread, and the value of that thread's interrupt."""
    client = get_sync_client(url=f"{server.url}/langgraph", api_key=None)
    thread = client.threads.create()["thread_id"]
    (interrupt,) = client.runs.wait(thread, "helper", input=human("go"))["__interrupt__"]
    return client, thread, interrupt["value"]


def deciding(**decision):
    return {"resume": {"decisions": [decision]}}


def test_langgraph_shows_the_diff_and_takes_some_files(staged):
    client, thread, value = paused(staged)
    (request,) = value["action_requests"]
    assert (request["name"], request["args"]) == ("write_changes", {"paths": ["/workspace/b", "/workspace/c"]})
    assert request["description"].startswith("Write 2 changed files to the folder? +2 -0\n")
    assert "\n+c is new\n" in request["description"]
    assert value["review_configs"][0]["allowed_decisions"] == ["approve", "edit", "reject"]
    assert client.threads.get_state(thread)["tasks"][0]["interrupts"][0]["value"] == value

    command = deciding(type="edit", edited_action={"name": "write_changes", "args": {"paths": ["/workspace/c"]}})
    parts = list(client.runs.stream(thread, "helper", command=command, stream_mode=["custom"]))
    assert {"type": "changes_written", "paths": ["/workspace/c"], "files": 1} in data(parts, "custom")
    state = client.threads.get_state(thread)
    assert (state["next"], state["interrupts"], written(staged)) == ([], [], ["a", "c"])


def test_langgraph_rejects_changes(staged):
    client, thread, _ = paused(staged)
    values = client.runs.wait(thread, "helper", command=deciding(type="reject", message="Too many"))
    assert (said(values)[-1], written(staged)) == ("As you wish.", ["a"])


def test_langgraph_approves_a_tool_for_the_thread(serve):
    client, thread, value = paused(serve(ONE_BY_ONE))
    assert value["review_configs"][0]["scopes"] == ["call", "tool"]
    assert (
        said(client.runs.wait(thread, "helper", command=deciding(type="approve_always", scope="tool")))[-1] == "Done."
    )


def test_both_clients_are_told_a_commands_hosts(serve):
    other = serve()
    host = other.url.removeprefix("http://")
    agent = {"review": "effects", "sandbox": {"network": [host]}}
    server = serve(doing(call("execute", command=f"curl -s {other.url}/healthz")), agent=agent, flags=GRPC)
    (request,) = paused(server)[2]["action_requests"]
    assert (request["hosts"], request["description"].endswith(f"can reach: {host}")) == ([host], True)
    assert Client(server).call("Start", text="Go.", wait=WAIT).interrupts[0].hosts == [host]


def test_grpc_has_the_changes_and_what_came_of_them(staged):
    client = Client(staged)
    for is_in_the_way in (True, False):
        execution = client.call("Start", text="Go.", wait=WAIT)
        [interrupt] = execution.interrupts
        assert (interrupt.kind, interrupt.changes.files) == (pb.INTERRUPT_KIND_CHANGES, 2)
        assert interrupt.paths == ["/workspace/b", "/workspace/c"]
        if is_in_the_way:
            (staged.folder / "agent/project/b").write_text("mine\n")
        client.call("Resume", id=execution.id, decisions={interrupt.id: {"approve": {}}}, wait=WAIT)
        events = client.call("Watch", id=execution.id)
        if is_in_the_way:
            [conflict] = first(events, "changes_not_written").changes_not_written.conflicts
            assert conflict.path == "/workspace/b"
            (staged.folder / "agent/project/b").unlink()
        else:
            assert first(events, "changes_written").changes_written.files == 2
    assert written(staged) == ["a", "b", "c"]


def test_grpc_approves_a_tool_for_the_thread(serve):
    client = Client(serve(ONE_BY_ONE, flags=GRPC))
    execution = client.call("Start", text="Go.", wait=WAIT)
    [interrupt] = execution.interrupts
    assert interrupt.scopes == [pb.APPROVAL_SCOPE_CALL, pb.APPROVAL_SCOPE_TOOL]
    unscoped = {interrupt.id: {"approve_always": {}}}
    assert client.refusal("Resume", id=execution.id, decisions=unscoped) == (Code.INVALID_ARGUMENT, "invalid_request")
    decisions = {interrupt.id: {"approve_always": {"scope": pb.APPROVAL_SCOPE_TOOL}}}
    assert client.call("Resume", id=execution.id, decisions=decisions, wait=WAIT).output == "Done."
