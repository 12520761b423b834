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
    for change in (lambda: assistants.update("helper", name="x"), lambda: assistants.delete("helper")):
        with pytest.raises(ConflictError):
            change()


def test_an_assistant_from_creation_to_deletion(serve):
    agent = {"context_schema": {"team": {"type": "string"}}, "mounts": {"/team": {"store": ["{context.team}"]}}}
    server = serve(doing(call("write_file", file_path="/team/a.txt", content="x")), agent=agent)
    client = connect(server)
    assistants = client.assistants
    config = {"configurable": {"system_prompt": "Rhyme."}}
    made = assistants.create("helper", config, context={"team": "red"}, metadata={"a": 1}, name="My poet")
    poet = made["assistant_id"]
    assert (made["graph_id"], made["name"], made["config"], made["version"]) == ("helper", "My poet", config, 1)
    assert assistants.get(poet) == assistants.create("helper", assistant_id=poet, if_exists="do_nothing") == made
    with pytest.raises(ConflictError):
        assistants.create("helper", assistant_id=poet)
    with pytest.raises(NotFoundError, match="there is no graph `other`"):
        assistants.create("other")
    with pytest.raises(UnprocessableEntityError, match="temperature"):
        assistants.update(poet, context={"temperature": 1})

    second = assistants.update(poet, config={}, context={"team": "blue"}, metadata={"b": 2}, description="Sings.")
    assert (second["version"], second["name"], second["metadata"]) == (2, "My poet", {"a": 1, "b": 2})
    definitions = [version["definition"] for version in server.api("GET", f"agents/{poet}/versions")["items"]]
    assert definitions == [{"use": "helper", "description": "Sings."}, {"use": "helper", "system_prompt": "Rhyme."}]
    assert [version["context"]["team"] for version in assistants.get_versions(poet)] == ["blue", "red"]
    assert [version["version"] for version in assistants.get_versions(poet, metadata={"b": 2})] == [2]
    assert assistants.search(metadata={"b": 2}) == assistants.search(name="POET") == [second]
    assert [found["name"] for found in assistants.search(graph_id="helper")] == ["helper", "My poet"]
    assert assistants.count() == 2

    # The run has the version that is set, with its context, and can be resumed after the assistant is gone.
    assert assistants.set_latest(poet, 1)["config"] == config
    with pytest.raises(NotFoundError, match="no version 9"):
        assistants.set_latest(poet, 9)
    client.threads.create(thread_id="t")
    assert client.runs.wait("t", poet, input=GO, config=config)["__interrupt__"]
    assert client.threads.get("t")["metadata"] == {"graph_id": "helper", "assistant_id": poet}
    assert assistants.update(poet, name="Third")["version"] == 3
    assistants.delete(poet)
    for gone in (lambda: assistants.get(poet), lambda: client.runs.create(None, poet, input=GO)):
        with pytest.raises(NotFoundError):
            gone()
    done = client.runs.wait("t", poet, command={"resume": {"decisions": [{"type": "approve"}]}})
    assert done["messages"][-1]["content"] == "Done."
    assert [item["namespace"] for item in client.store.search_items([])["items"]] == [["red"]]
    assert {run["assistant_id"] for run in client.runs.list("t")} == {poet}


def test_an_agent_that_was_put_is_an_assistant_that_a_user_can_only_run(serve):
    app, ann = "key-of-app-0123456789", "key-of-ann-0123456789"
    server = serve(env={"HOLDFAST_API_KEYS": f"app:{app}:service,ann:{ann}"})
    as_app = {"headers": {"Authorization": f"Bearer {app}"}}
    server.api("PUT", "agents/poet", {"system_prompt": "Rhyme."}, **as_app)
    (poet,) = connect(server, app).assistants.search(name="poet")
    connect(server, app).assistants.update(poet["assistant_id"], context={"plan": "gold"})
    assert server.api("GET", "agents/poet/versions", **as_app)["items"][0]["definition"]["system_prompt"] == "Rhyme."

    client = connect(server, ann)
    assert client.assistants.get(poet["assistant_id"])["context"] == {}
    assert client.runs.wait(None, poet["assistant_id"], input=GO)["messages"][-1]["content"] == "Hello."
    for change in (lambda: client.assistants.create("helper"), lambda: client.assistants.set_latest("poet", 1)):
        with pytest.raises(PermissionDeniedError):
            change()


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
