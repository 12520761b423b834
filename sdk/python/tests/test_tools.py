"""Functions as tools and hooks, on a real server."""

import asyncio
import contextvars
import dataclasses
import datetime
import enum
import json
import sys
import threading
from typing import Annotated

import pytest
from harness import TIMEOUT
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import InjectedToolArg, InjectedToolCallId, ToolException
from langchain_core.tools import tool as langchain_tool
from pydantic import BaseModel, field_validator
from stand_in import call, task

from holdfast import Agent, Context, DefinitionError, ToolError, tool

request_id = contextvars.ContextVar("request_id", default="none")
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


def completed_calls(agent, prompt, **options):
    return [event for event in agent.stream_sync(prompt, **options) if event.type == "tool_call_completed"]


def test_arguments_arrive_as_their_types_with_the_context(make_agent, model, unique):
    class Speed(enum.Enum):
        FAST = "fast"

    class Box(BaseModel):
        kilos: float

    seen = []

    def ship(day: datetime.date, /, boxes: list[Box], ctx: Context, speed: Speed, note: str = "none"):
        """Ship boxes."""
        seen.append((day, boxes, speed, note, ctx))

    model.on("go", call("ship", day="2030-01-02", boxes=[{"kilos": 2}], speed="fast"))
    agent = make_agent(tools=[ship], context_schema={"tenant": {"type": "string"}})
    result = agent.run_sync("go", thread=unique, user="Åsa B", context={"tenant": "acme"})
    ((*arguments, ctx),) = seen
    assert arguments == [datetime.date(2030, 1, 2), [Box(kilos=2)], Speed.FAST, "none"]
    assert (ctx.user, ctx.thread_id, ctx.execution_id, ctx.context["tenant"]) == ("Åsa B", unique, result.id, "acme")
    assert ctx.call_id and ctx.attempt == 1


def test_a_huge_integer_keeps_its_digits(make_agent, model):
    def power() -> dict[str, int]:
        """Give a large number."""
        return {"value": 10**30 + 1}

    model.on("go", call("power"))
    assert str(10**30 + 1) in completed_calls(make_agent(tools=[power]), "go")[0].content


def test_any_value_can_be_a_result(make_agent, model):
    @dataclasses.dataclass
    class Point:
        x: float

    class Opaque:
        def __str__(self):
            return "opaque"

    circular = []
    circular.append(circular)
    values = ["text", None, Point(1.5), {"day": datetime.date(2030, 1, 2)}, Opaque(), float("nan"), "a\udcff", circular]

    def give(index: int):
        """Give a value."""
        return values[index]

    model.on("go", [call("give", index=index) for index in range(len(values))])
    contents = [event.content.replace(" ", "") for event in completed_calls(make_agent(tools=[give]), "go")]
    assert contents == ["text", "null", '{"x":1.5}', '{"day":"2030-01-02"}', "opaque", "NaN", "a\\udcff", "[[...]]"]


def test_an_image_reaches_the_model(make_agent, model):
    def photo():
        """Take a photo."""
        return [{"type": "text", "text": "here"}, {"type": "image", "data": PIXEL}]

    model.on("go", call("photo"))
    make_agent(tools=[photo]).run_sync("go")
    assert [part["type"] for part in model.requests[-1].result_blocks[0]["content"]] == ["text", "image"]


def test_a_failure_goes_to_the_model_and_only_a_bug_is_logged(make_agent, model, caplog):
    class Order(BaseModel):
        id: int

        @field_validator("id")
        @classmethod
        def exists(cls, _):
            raise ValueError("no such order")

    def buggy():
        """Fail."""
        return {}["key"]

    async def exiting():
        """Fail."""
        sys.exit(3)

    def refusing():
        """Fail."""
        raise ToolError("Try tomorrow.")

    def checked(order: Order):
        """Never run."""

    def huge():
        """Return too much."""
        return "x" * (33 << 20)

    model.on("go", [call("buggy"), call("exiting"), call("refusing"), call("checked", order={"id": 1}), call("huge")])
    events = completed_calls(make_agent(tools=[buggy, exiting, refusing, checked, huge]), "go")
    causes = [
        "KeyError: 'key'",
        "SystemExit: 3",
        "Try tomorrow.",
        "order.id: Value error, no such order",
        "ran to its end",
    ]
    for event, cause in zip(events, causes, strict=True):
        assert event.error.code == "tool_failed" and cause in event.content
    assert [record.exc_info[0] for record in caplog.records if record.name == "holdfast"] == [KeyError, SystemExit]


def test_functions_work_in_subagents_and_in_the_catalog(make_agent, model):
    def whoami(ctx: Context) -> str:
        """Tell who calls."""
        return f"I am {ctx.subagent_name}"

    def rare() -> str:
        """Do something rare."""
        return "rare result"

    model.on("delegate", task("helper", "identify"))
    model.on("identify", call("whoami"))
    model.on("load", call("load_tools", names=["rare"]), call("rare"))
    agent = make_agent(catalog=[rare], subagents=[{"name": "helper", "description": "Helps.", "tools": [whoami]}])
    assert agent.run_sync("delegate").output == "I am helper"
    assert agent.run_sync("load").output.endswith("|rare result")


def test_each_call_runs_with_the_loop_and_the_variables_of_its_own_caller(make_agent, model, unique):
    async def main():
        loop = asyncio.get_running_loop()

        async def on_loop() -> str:
            """Tell where it runs."""
            return f"{request_id.get()} {asyncio.get_running_loop() is loop}"

        def on_thread() -> str:
            """Tell where it runs."""
            return request_id.get()

        async def ask(user):
            request_id.set(user)
            return (await agent.run("go", thread=unique, user=user)).output

        async with make_agent(tools=[on_loop, on_thread]) as agent:
            return await asyncio.gather(*map(ask, users))

    users = ["ann", "bob", "cy", "di"]
    model.on("go", [call("on_loop"), call("on_thread")])
    assert asyncio.run(main()) == [f"{user} True|{user}" for user in users]


def test_blocking_twins_work_inside_a_running_loop_and_inside_tools(make_agent, model):
    async def outer() -> str:
        """Ask the agent again."""
        return agent.run_sync("inner").output

    async def inner() -> str:
        """Answer."""
        await asyncio.sleep(0)
        return request_id.get()

    async def cell():
        request_id.set("cell")
        with agent:
            return agent.run_sync("outer").output, (await agent.run("outer")).output

    model.on("outer", call("outer"))
    model.on("inner", call("inner"))
    agent = make_agent(tools=[outer, inner])
    assert asyncio.run(cell()) == ("cell", "cell")


def test_an_agent_outlasts_the_loops_that_use_it(make_agent, model):
    async def ping() -> str:
        """Answer."""
        return "pong"

    model.on("go", call("ping"))
    agent = make_agent(tools=[ping])
    assert [asyncio.run(agent.run("go")).output for _ in range(2)] == ["pong", "pong"]


def test_calls_run_side_by_side_within_the_bound(make_agent, model):
    three_at_once = threading.Barrier(3, timeout=TIMEOUT)
    threads = set()

    def meet() -> str:
        """Wait for two others."""
        threads.add(threading.current_thread())
        three_at_once.wait()
        return "met"

    async def main():
        return [result.output for result in await asyncio.gather(*(agent.run("go") for _ in range(6)))]

    model.on("go", call("meet"))
    agent = make_agent(tools=[meet], max_concurrency=3)
    assert asyncio.run(main()) == ["met"] * 6 and len(threads) == 3


def test_langchain_tools_work_as_they_are(make_agent, model, unique):
    @langchain_tool
    def where(city: str, config: RunnableConfig, call_id: Annotated[str, InjectedToolCallId]) -> dict:
        """Tell the thread."""
        configurable = config["configurable"]
        return {"city": city, "thread": configurable["thread_id"], "same": call_id == configurable["holdfast"].call_id}

    @langchain_tool
    async def double(number: int) -> int:
        """Double a number."""
        return 2 * number

    @langchain_tool
    def broken() -> str:
        """Fail."""
        raise ToolException("Out of order.")

    broken.handle_tool_error = True
    model.on("go", [call("where", city="Oslo"), call("double", number=4), call("broken")])
    asked = []
    agent = make_agent(tools=[where, tool(double, approval=True), broken])
    events = completed_calls(agent, "go", thread=unique, on_interrupt=lambda each: asked.append(each.name) or True)
    assert json.loads(events[0].content) == {"city": "Oslo", "thread": unique, "same": True}
    assert (events[1].content, events[2].status, asked) == ("8", "error", ["double"])
    assert list(model.requests[0].tools["where"]["input_schema"]["properties"]) == ["city"]


def test_a_langchain_tool_that_needs_langgraph_is_refused():
    @langchain_tool
    def peek(state: Annotated[dict, InjectedToolArg]) -> str:
        """Read the graph's state."""

    with pytest.raises(DefinitionError, match="peek: `state` is injected"):
        Agent("a", tools=[peek])


@pytest.mark.parametrize("private", [False, True])
def test_hooks_may_be_functions(make_agent, model, private):
    def pay(cents: int) -> str:
        """Pay."""
        return "paid with card 4242"

    def cap(event, ctx: Context):
        if event["args"]["cents"] > 100:
            return {"decision": "deny", "reason": f"Too much for {ctx.user}."}

    async def mask(event):
        return {"content": event["content"].replace("4242", "****")}

    def insist(event):
        return None if event["output"] == "Finished." else {"decision": "deny", "reason": "Say that it is finished."}

    model.on("go", [call("pay", cents=5), call("pay", cents=500)])
    model.on("Say that", "Finished.")
    hooks = {"before_tool": [{"worker": cap, "tools": [pay]}], "after_tool": [mask], "before_stop": insist}
    assert make_agent(private=private, tools=[pay], hooks=hooks).run_sync("go", user="ann").output == "Finished."
    paid, denied = model.requests[1].results
    assert paid == "paid with card ****" and "Too much for ann." in denied


def test_options_hold_beneath_langchains_decorator(make_agent, model):
    @langchain_tool
    @tool(approval=True)
    def pay() -> str:
        """Pay."""

    @langchain_tool
    @tool(approval=True)
    async def pay_later() -> str:
        """Pay."""

    model.on("go", [call("pay"), call("pay_later")])
    paused = make_agent(tools=[pay, tool(pay_later, timeout=5)]).run_sync("go")
    assert [interrupt.name for interrupt in paused.interrupts] == ["pay", "pay_later"]


def test_the_model_cannot_set_an_argument_that_langchain_hides(make_agent, model):
    @langchain_tool
    def balance(currency: str, account: Annotated[str, InjectedToolArg] = "own") -> str:
        """Give the balance."""
        return f"{account} {currency}"

    model.on("go", call("balance", currency="EUR", account="another"))
    assert make_agent(tools=[balance]).run_sync("go").output == "own EUR"


@pytest.mark.parametrize(
    "annotation",
    [Annotated[str, InjectedToolArg], Annotated[str, InjectedToolCallId()], RunnableConfig, RunnableConfig | None],
)
def test_a_plain_function_with_an_argument_for_langchain_is_refused(annotation):
    def peek(hidden: annotation = None):
        """Peek."""

    with pytest.raises(DefinitionError, match="peek: only LangChain can hide `hidden`"):
        tool(peek)


def test_a_langchain_tool_is_told_how_to_get_the_context():
    @langchain_tool
    def who(ctx: Context):
        """Say who asks."""

    with pytest.raises(DefinitionError, match="the Context `ctx`; take a RunnableConfig"):
        tool(who)


def test_an_exception_with_no_text_or_from_a_lazy_result_fails_only_its_call(make_agent, model):
    class Unprintable(Exception):
        def __str__(self):
            return self.absent

    def unprintable():
        """Fail."""
        raise Unprintable

    def lazy():
        """Fail while the result is read."""
        return (1 / divisor for divisor in (1, 0))

    model.on("go", call("unprintable"), call("lazy"))
    make_agent(tools=[unprintable, lazy]).run_sync("go")
    request = model.requests[-1]
    assert [block["is_error"] for block in request.result_blocks] == [True, True]
    assert "Unprintable" in request.results[0] and "ZeroDivisionError" in request.results[1]
