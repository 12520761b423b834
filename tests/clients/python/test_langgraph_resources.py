"""Assistants, threads, the store and `threads.stream()`, through `langgraph-sdk`."""

import pytest
from langgraph_sdk import get_sync_client
from langgraph_sdk.errors import ConflictError, NotFoundError, PermissionDeniedError, UnprocessableEntityError
from support import call, doing

GO = {"messages": [{"role": "user", "content": "Go."}]}
WRITE = doing(call("write_file", file_path="a.txt", content="x"))


def connect(server, key=None):
    return get_sync_client(url=f"{server.url}/langgraph", api_key=key)


def test_an_agent_is_an_assistant(serve):
    schema = {"team": {"type": "string", "required": True}}
    assistants = connect(serve(agent={"description": "Helps.", "context_schema": schema})).assistants
    (helper,) = assistants.search(graph_id="helper", metadata={"created_by": "system"})
    assert (helper["name"], helper["description"]) == ("helper", "Helps.")
    assert assistants.get(helper["assistant_id"]) == assistants.get("helper") == helper
    assert assistants.get_versions("helper") == [helper]
    assert assistants.search(name="ELP", select=["name"], response_format="object") == {
        "assistants": [{"name": "helper"}],
        "next": None,
    }
    assert (assistants.count(), assistants.count(graph_id="other")) == (1, 0)
    assert assistants.get_schemas("helper")["context_schema"]["required"] == ["team"]
    assert [node["id"] for node in assistants.get_graph("helper")["nodes"]] == [
        "__start__",
        "model",
        "tools",
        "__end__",
    ]
    assert assistants.get_subgraphs("helper") == {}
    with pytest.raises(NotFoundError, match="there is no agent `other`"):
        assistants.get("other")
    with pytest.raises(UnprocessableEntityError, match=r"write an agent\.yaml"):
        assistants.create("helper")


def test_a_thread_from_creation_to_deletion(serve):
    client = connect(serve(WRITE))
    threads = client.threads
    made = threads.create(thread_id="t", metadata={"a": 1})
    assert (made["status"], made["values"], made["interrupts"]) == ("idle", None, {})
    assert threads.create(thread_id="t", metadata={"a": 2}, if_exists="do_nothing") == made
    with pytest.raises(ConflictError):
        threads.create(thread_id="t")
    assert threads.update("t", metadata={"b": 2})["metadata"] == {"a": 1, "b": 2}
    assert threads.update("t", metadata={"b": 3}, return_minimal=True) is None

    client.runs.wait("t", "helper", input=GO)
    (task,) = threads.get_state("t")["tasks"]
    (paused,) = threads.search(status="interrupted", metadata={"b": 3})
    assert paused["interrupts"] == {task["id"]: task["interrupts"]}
    values = client.runs.wait("t", "helper", command={"resume": {"decisions": [{"type": "approve"}]}})
    copy = threads.copy("t")
    assert copy["values"] == threads.get("t")["values"] == values

    threads.delete("t")
    assert threads.search(select=["thread_id"]) == [{"thread_id": copy["thread_id"]}]
    assert threads.prune(["t", copy["thread_id"]]) == {"pruned_count": 1}
    assert threads.count() == 0


def test_a_thread_whose_last_run_failed_is_in_error(serve):
    client = connect(serve(doing(call("ls", path="/")), agent={"limits": {"max_steps": 1}}))
    thread = client.threads.create()["thread_id"]
    client.runs.join(thread, client.runs.create(thread, "helper", input=GO)["run_id"])
    assert [(it["thread_id"], it["status"]) for it in client.threads.search(status="error")] == [(thread, "error")]
    assert client.threads.count(status="idle") == 0


def test_the_store(serve):
    server = serve()
    store = connect(server).store
    for number in range(5):
        store.put_item(["notes", f"n{number}", "drafts" if number % 2 else "final"], "k", {"odd": number % 2})
    found = store.search_items(["notes"], filter={"odd": 0}, offset=1, limit=5)["items"]
    assert [item["namespace"][1] for item in found] == ["n2", "n4"]
    assert store.list_namespaces(suffix=["drafts"], max_depth=2)["namespaces"] == [["notes", "n1"], ["notes", "n3"]]
    assert store.list_namespaces(["notes"], offset=4)["namespaces"] == [["notes", "n4", "final"]]

    store.put_item(["brief"], "k", {"a": 1}, ttl=5)
    assert store.get_item(["brief"], "k")["value"] == {"a": 1}
    assert server.api("POST", "store/search", {"namespace_prefix": ["brief"]})["items"][0]["expires_at"]
    store.delete_item(["brief"], "k")
    assert store.get_item(["brief"], "k") is None


def test_a_user_with_a_dot_reaches_their_own_items(serve):
    key = "key-of-ann-0123456789"
    server = serve(env={"HOLDFAST_API_KEYS": f"ann.lee:{key}"})
    store, own = connect(server, key).store, ["users", "ann%2Elee"]
    store.put_item(own, "k", {})
    assert store.get_item(own, "k")["namespace"] == own
    native = server.api("POST", "store/search", {"namespace_prefix": ["users", "ann.lee"]}, headers={"X-Api-Key": key})
    assert [item["key"] for item in native["items"]] == ["k"]
    with pytest.raises(PermissionDeniedError):
        store.put_item(["users", "ann"], "k", {})


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_v2_stream(serve):
    with connect(serve([{"replies": [{"text": "One two three."}]}])).threads.stream(assistant_id="helper") as thread:
        thread.run.start(input=GO)
        assert [str(message.text) for message in thread.messages] == ["One two three."]
        assert [message["content"] for message in thread.output["messages"]] == ["Go.", "One two three."]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_v2_stream_has_calls(serve):
    with connect(serve(doing(call("ls", path="/")))).threads.stream(assistant_id="helper") as thread:
        thread.run.start(input=GO)
        assert [(it.name, it.input) for it in thread.tool_calls] == [("ls", {"path": "/"})]
