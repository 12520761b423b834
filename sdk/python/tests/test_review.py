"""Staged folders, isolated subagents, standing approvals, reverts and recordings."""

import pytest
from stand_in import call, task

from holdfast import ConflictError, models


def write(path, content):
    return call("write_file", file_path=path, content=content)


def test_a_staged_folder_gets_only_the_approved_files(make_agent, model, tmp_path):
    checkout = tmp_path / "checkout"
    checkout.mkdir()
    model.on("go", [write("a.txt", "a\n"), task("fixer", "fix")])
    model.on("fix", write("b.txt", "b\n"))
    fixer = {"name": "fixer", "description": "Fixes.", "isolated": True}
    agent = make_agent(private=True, workspace=checkout, review="effects", subagents=[fixer])

    paused = agent.run_sync("go")
    (offer,) = paused.interrupts
    assert (offer.kind, offer.changes.files, offer.paths) == ("changes", 2, ["/workspace/a.txt", "/workspace/b.txt"])
    client = agent.client_sync()
    assert [file.path for file in client.paginate(client.list_changes, paused.id, limit=1)] == offer.paths
    (file,) = client.list_changes(paused.id, path="/workspace/b.txt").items
    assert file.patch.endswith("+b\n")
    assert list(checkout.iterdir()) == []

    events = list(agent.stream_resume_sync(paused, {offer.id: {"type": "edit", "args": {"paths": [file.path]}}}))
    assert [event.paths for event in events if event.type == "changes_written"] == [[file.path]]
    assert {path.name: path.read_text() for path in checkout.iterdir()} == {"b.txt": "b\n"}


def test_a_standing_approval_covers_later_calls_until_it_is_ended(make_agent, model, unique):
    model.on("go", write("a.txt", "a"), write("b.txt", "b"))
    model.on("more", write("c.txt", "c"))
    agent = make_agent()
    paused = agent.run_sync("go", thread=unique)
    (asked,) = paused.interrupts
    assert asked.scopes == ["call", "tool"]
    assert agent.resume_sync(paused, {asked.id: models.ApproveAlwaysDecision(scope="tool")}).status == "completed"

    client = agent.client_sync()
    (approval,) = client.list_approvals(unique).items
    assert (approval.tool, approval.scope) == ("write_file", "tool")
    client.delete_approval(unique, approval.id)
    assert agent.run_sync("more", thread=unique).status == "interrupted"


def test_a_revert_and_a_recording(make_agent, model, unique):
    model.on("go", write("a.txt", "a"), write("b.txt", "b"))
    agent = make_agent()
    agent.run_sync("go", thread=unique, on_interrupt=lambda _: True)
    client = agent.client_sync()
    assert [turn["input"] for turn in client.get_recording(unique).test["turns"]] == ["go"]

    first, second = [each.id for each in client.list_checkpoints(unique).items if each.changed_files]
    assert client.revert_step(unique, first).paths == ["/workspace/a.txt"]
    client.put_file(unique, "b.txt", "changed")
    with pytest.raises(ConflictError, match=r"b\.txt") as raised:
        client.revert_step(unique, second)
    assert raised.value.code == "conflict"
