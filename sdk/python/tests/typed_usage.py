"""What a type checker must infer for a user. Only mypy reads this file, and it fails on a needless `ignore`."""

from typing import Any

from pydantic import BaseModel
from typing_extensions import assert_type

from holdfast import Agent, AsyncClient, Client, Context, Result, models, tool


class Energy(BaseModel):
    electronvolts: float


@tool(approval=True)
def refund(cents: int, ctx: Context) -> str:
    """Pay a customer back."""
    return "paid"


def tools_keep_their_signatures() -> None:
    assert_type(refund(5, Context()), str)
    refund("5", Context())  # type: ignore[arg-type]
    tool(aproval=True)  # type: ignore[call-overload]


async def results_follow_the_response_format() -> None:
    agent = Agent("chemist", response_format=Energy)
    assert_type((await agent.run("go")).structured_output, Energy | None)
    assert_type(agent.run_sync("go", thread="t", on_interrupt=lambda _: "approve").structured_output, Energy | None)
    assert_type(await Agent("plain").run("go"), Result[Any])
    agent.run_sync("go", thread_id="t")  # type: ignore[call-arg]


async def events_narrow_by_type(agent: Agent) -> None:
    async for event in agent.stream("go"):
        if event.type == "message_delta":
            assert_type(event, models.MessageDeltaEvent)
    for event in agent.stream_sync("go"):
        if event.type == "execution_interrupted":
            assert_type(event.interrupts, list[models.Interrupt])


async def both_clients_are_typed(client: Client, async_client: AsyncClient) -> None:
    assert_type(client.get_thread("t"), models.Thread)
    assert_type(await async_client.get_thread("t"), models.Thread)
    assert_type(list(client.paginate(client.list_messages, "t")), list[models.Message])
    client.get_thread(5)  # type: ignore[arg-type]
