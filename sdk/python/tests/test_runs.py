"""Running, approving, retrying and cancelling."""

import asyncio
import io
import threading

import pytest
from harness import TIMEOUT, USER_KEY, until
from pydantic import BaseModel, field_validator
from stand_in import Refusal, call

import holdfast
from holdfast import Context, models, tool


@tool(approval=True)
def refund(cents: int) -> str:
    """Pay a customer back."""
    return f"paid {cents}"


@pytest.mark.parametrize("private", [False, True])
def test_a_call_waits_for_its_decision(make_agent, model, private):
    async def main():
        async with make_agent(private=private, tools=[refund]) as agent:
            paused = await agent.run("go", user="ann")
            assert (paused.status, [each.args for each in paused.interrupts]) == ("interrupted", [{"cents": 5}])
            with pytest.raises(holdfast.NotFoundError):
                await agent.resume(paused.id, {paused.interrupts[0].id: True}, user="bob")
            return await agent.resume(paused, {paused.interrupts[0].id: models.EditDecision(args={"cents": 3})})

    model.on("go", call("refund", cents=5))
    assert "paid 3" in asyncio.run(main()).output


def test_on_interrupt_decides_every_pause_on_the_calling_thread(make_agent, model):
    threads = set()

    def decide(interrupt):
        threads.add(threading.current_thread())
        return {1: "approve", 2: False, 3: {"type": "respond", "message": "by hand"}}[interrupt.args["cents"]]

    async def decide_later(interrupt):
        return decide(interrupt)

    model.on("go", [call("refund", cents=1), call("refund", cents=2)], call("refund", cents=3))
    agent = make_agent(tools=[refund])
    output = agent.run_sync("go", on_interrupt=decide).output
    assert output.startswith("paid 1|") and output.endswith("by hand") and "paid 2" not in output
    assert threads == {threading.current_thread()}
    assert agent.run_sync("go", on_interrupt=decide_later).output == output
    assert asyncio.run(agent.run("go", on_interrupt=decide_later)).output == output


def test_a_handler_that_decides_nothing_approves_nothing(make_agent, model, unique):
    model.on("go", call("refund", cents=5))
    agent = make_agent(tools=[refund])
    with pytest.raises(holdfast.InvalidRequestError, match="None is not a decision"):
        agent.run_sync("go", thread=unique, on_interrupt=lambda _: None)
    assert agent.run_sync("go", thread=unique).status == "interrupted"


def test_new_input_for_a_paused_thread_raises_with_the_pause(make_agent, model, unique):
    model.on("go", call("refund", cents=5))
    agent = make_agent(tools=[refund])
    paused = agent.run_sync("go", thread=unique, user="ann")
    with pytest.raises(holdfast.ThreadInterruptedError, match="refund") as raised:
        agent.run_sync("hello", thread=unique, user="ann")
    assert raised.value.result.id == paused.id
    assert agent.cancel_sync(raised.value.result).status == "cancelled"
    assert agent.run_sync("hello", thread=unique, user="ann").output == "done"


def test_runs_on_one_thread_take_turns(make_agent, model, unique):
    async def main():
        results = await asyncio.gather(*(agent.run(f"say {word}", thread=unique) for word in "abc"))
        return [result.output for result in results]

    model.on("say", lambda request: request.prompt)
    agent = make_agent()
    assert asyncio.run(main()) == ["say a", "say b", "say c"]


def test_an_idempotency_key_gives_the_same_execution(make_agent, unique):
    agent = make_agent()
    assert agent.run_sync("hi", idempotency_key=unique).id == agent.run_sync("hi", idempotency_key=unique).id
    with pytest.raises(holdfast.InvalidRequestError, match="Idempotency-Key"):
        agent.run_sync("hi", idempotency_key="é")


def test_a_failed_execution_raises_and_can_be_retried(make_agent, model):
    def refuse(_):
        raise Refusal("The key has expired.")

    model.on("go", refuse)
    agent = make_agent()
    with pytest.raises(holdfast.ExecutionFailedError, match="The key has expired") as raised:
        agent.run_sync("go", user="ann")
    assert raised.value.code == "model_error"
    types = []
    with pytest.raises(holdfast.ExecutionFailedError):
        types.extend(event.type for event in agent.stream_sync("go"))
    assert types[-1] == "execution_failed"
    model.on("go", "mended")
    assert agent.retry_sync(raised.value.result).output == "mended"


def test_structured_output_is_validated_into_its_type(make_agent, model):
    class Energy(BaseModel):
        electronvolts: float

        @field_validator("electronvolts")
        @classmethod
        def is_known(cls, value):
            assert value != 0, "zero is a placeholder"
            return value

    model.on("good", '{"electronvolts": 1.5}')
    model.on("bad", '{"electronvolts": 0}')
    agent = make_agent(response_format=Energy)
    result = agent.run_sync("good")
    assert result.structured_output == Energy(electronvolts=1.5)
    assert result.model_dump(mode="json")["structured_output"] == {"electronvolts": 1.5}
    with pytest.raises(holdfast.InvalidOutputError, match="zero is a placeholder"):
        agent.run_sync("bad")


def test_files_go_in_and_come_out(make_agent, tmp_path):
    (tmp_path / "local").write_bytes(b"\xff\x00")
    agent = make_agent()
    files = {"a #1?.txt": "é", "/workspace/sub/b": b"\x00", "c": tmp_path / "local"}
    thread = agent.run_sync("hi", files=files).thread_id
    assert [agent.read_file_sync(thread, path) for path in files] == ["é".encode(), b"\x00", b"\xff\x00"]
    assert [entry.path for entry in agent.list_files_sync(thread, "sub")] == ["/workspace/sub/b"]
    with pytest.raises(holdfast.InvalidRequestError, match="is a folder"):
        agent.read_file_sync(thread, "sub")
    with pytest.raises(holdfast.InvalidRequestError, match="is a file"):
        agent.list_files_sync(thread, "c")


def test_a_path_cannot_lead_to_another_thread(make_agent):
    agent = make_agent()
    other = agent.run_sync("hi", files={"secret": "theirs"}).thread_id
    own = agent.run_sync("hi").thread_id
    with pytest.raises(holdfast.ApiError):
        agent.read_file_sync(own, f"../../../{other}/files/workspace/secret")


def test_cancelling_the_task_cancels_the_execution_and_its_function(make_agent, model):
    async def main():
        began = asyncio.Future()
        unwound = asyncio.Event()

        async def slow(ctx: Context):
            """Take long."""
            began.set_result(ctx.execution_id)
            try:
                await asyncio.Event().wait()
            finally:
                unwound.set()

        async with make_agent(tools=[slow]) as agent:
            run = asyncio.create_task(agent.run("go"))
            execution_id = await began
            run.cancel()
            await unwound.wait()
            return (await agent.wait(execution_id)).status

    model.on("go", call("slow"))
    assert asyncio.run(main()) == "cancelled"


def test_cancelling_a_wait_leaves_the_execution_running(make_agent, model):
    release = threading.Event()

    async def main():
        started = await agent.start("go")
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(agent.wait(started), 0.05)
        release.set()
        return await agent.wait(started)

    model.on("go", lambda _: release.wait(TIMEOUT) and "finished")
    agent = make_agent()
    assert asyncio.run(main()).output == "finished"


def test_a_function_learns_of_a_cancel_from_elsewhere(make_agent, model):
    contexts = []
    woken = []

    def slow(ctx: Context):
        """Take long."""
        contexts.append(ctx)
        woken.append(ctx.wait_cancelled(TIMEOUT))

    model.on("go", call("slow"))
    agent = make_agent(tools=[slow])
    started = agent.start_sync("go")
    assert not until(lambda: contexts)[0].cancelled
    agent.client_sync().cancel_execution(started.id)
    assert until(lambda: woken) == [True]


def test_an_agent_keeps_its_version_and_uploads_its_skills(make_agent, model, tmp_path):
    skill = tmp_path / "skills/office/pdf"
    skill.mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\nname: pdf\ndescription: Reads portable documents.\n---\nRead them.")
    (skill / "logo.png").write_bytes(b"\x89PNG\xff")
    with (
        make_agent(system_prompt="FIRST", skills=[tmp_path / "skills"]) as old,
        make_agent(system_prompt="SECOND") as new,
    ):
        assert [agent.run_sync("hi").agent_version for agent in (old, new)] == [1, 2]
    assert [request.system.split()[0] for request in model.requests] == ["FIRST", "SECOND"]
    assert ["Reads portable documents." in request.system for request in model.requests] == [True, False]


@pytest.mark.parametrize(
    ("keys", "error", "cause"),
    [
        ({"api_key": "a-key-that-is-unknown"}, holdfast.AuthenticationError, "key"),
        ({"api_key": USER_KEY}, holdfast.PermissionDeniedError, "service"),
        ({"workspace": "/srv"}, holdfast.InvalidRequestError, "workspace"),
        ({"private": True, "sistem_prompt": "x"}, holdfast.ServerStartError, "did you mean `system_prompt`"),
    ],
)
def test_the_server_refuses_an_agent_with_the_cause(make_agent, keys, error, cause):
    with pytest.raises(error, match=cause):
        make_agent(**keys).run_sync("hi")


def test_an_empty_user_does_not_act_as_the_service(make_agent):
    with pytest.raises(holdfast.InvalidRequestError, match="`user` must be a name"):
        make_agent().run_sync("hi", user="")


@pytest.mark.parametrize(
    ("use", "cause"),
    [
        (lambda agent: agent.run_sync({"messages": []}), "`input` must be text, or a list of messages"),
        (lambda agent: agent.run_sync([("user", "go")]), "each message of `input` must be a dict"),
        (lambda agent: agent.run_sync("go", thread_id="t"), "`thread_id` is not an option of a run; .* thread,"),
        (lambda agent: agent.run_sync("go", files=["a"]), "`files` must be a dict"),
        (lambda agent: agent.run_sync("go", files={5: "a"}), "each key of `files` must be a path"),
        (lambda agent: agent.run_sync("go", files={"a": io.StringIO("a")}), "must be text, bytes or a Path"),
        (lambda agent: agent.run_sync("go", idempotency_key=5), "`idempotency_key` must be text"),
        (lambda agent: agent.run_sync("go", on_interrupt="approve"), "`on_interrupt` must be a function"),
        (lambda agent: agent.resume_sync("id", [{"type": "approve"}]), "`decisions` must be a dict"),
        (lambda agent: agent.wait_sync(None), "`execution` must be a result or its id"),
        (lambda agent: agent.read_file_sync(5, "a"), "an id or a name must be text"),
        (lambda agent: agent.read_file_sync("t", None), "`path` must be a path"),
        (lambda agent: agent.client_sync().put_file("t", "a", {}), "`content` must be text or bytes"),
        (lambda agent: agent.client_sync().get_execution("id", wait="5"), "`wait` must be a number"),
        (lambda _: holdfast.call_tool(refund), "`name` must be the name of a tool"),
    ],
)
def test_an_argument_of_the_wrong_type_is_named_before_anything_runs(make_agent, model, use, cause):
    with pytest.raises(holdfast.InvalidRequestError, match=cause):
        use(make_agent())
    assert model.requests == []


def test_watching_from_after_a_pause_has_it_decided(make_agent, model):
    model.on("go", call("refund", cents=5))
    agent = make_agent(tools=[refund])
    *_, pause = agent.stream_sync("go")
    events = list(agent.watch_sync(pause.execution_id, after=pause.id, on_interrupt=lambda _: True))
    assert (events[0].type, events[-1].output) == ("execution_resumed", "paid 5")
