"""A shop's support agent behind FastAPI. Its tools act for whoever is signed in. docs/back-end.md walks through it.

pip install fastapi uvicorn
export ANTHROPIC_API_KEY=... SHOP_TOKENS=ann:TOKEN,bob:TOKEN
uvicorn back_end:app --app-dir examples

With HOLDFAST_URL and HOLDFAST_API_KEY, the agent runs on that server, within its template `base`.
"""

import contextlib
import os
import secrets
from collections.abc import AsyncIterator
from typing import Annotated, Literal

from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse, StreamingResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel

from holdfast import Agent, ApiError, Context, ExecutionFailedError, ToolError, tool


class Order(BaseModel):
    id: int
    item: str
    status: Literal["open", "shipped", "cancelled"]


# These two stand for your database and your sign-in.
ORDERS = {
    "ann": [Order(id=1, item="kettle", status="open"), Order(id=2, item="teapot", status="shipped")],
    "bob": [Order(id=3, item="toaster", status="open")],
}
TOKENS = dict(entry.split(":", 1) for entry in os.environ["SHOP_TOKENS"].split(","))


def list_orders(ctx: Context) -> list[Order]:
    """List the customer's orders."""
    return ORDERS.get(ctx.user or "", [])


@tool(approval=True)
def cancel_order(order_id: int, ctx: Context) -> Order:
    """Cancel an order that has not been shipped. The customer is asked to confirm."""
    # The model chooses the id, so it is looked up only among this user's orders.
    for order in list_orders(ctx):
        if order.id == order_id and order.status == "open":
            order.status = "cancelled"
            return order
    raise ToolError(f"The customer has no open order {order_id}.")


url = os.environ.get("HOLDFAST_URL")
agent = Agent(
    name="support",
    model="anthropic:claude-sonnet-5-6",
    system_prompt="You help a shop's customers with their orders. Be brief.",
    tools=[list_orders, cancel_order],
    features={"deep_agent": False},
    url=url,
    use="base" if url else None,
)


@contextlib.asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    async with agent:
        yield


app = FastAPI(lifespan=lifespan)


def signed_in_user(bearer: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> str:
    for user, token in TOKENS.items():
        if secrets.compare_digest(token.encode(), bearer.credentials.encode()):
            return user
    raise HTTPException(401)


User = Annotated[str, Depends(signed_in_user)]


class Message(BaseModel):
    text: str


@app.post("/threads/{thread}/messages")
async def send_message(thread: str, message: Message, user: User) -> dict[str, str]:
    execution = await agent.start(message.text, thread=thread, user=user)
    return {"execution_id": execution.id}


@app.get("/executions/{execution_id}/events")
async def watch(execution_id: str, user: User, after: int | None = None) -> StreamingResponse:
    # A refusal must come now, while the response can still have its status.
    await (await agent.client(user=user)).get_execution(execution_id)

    async def frames() -> AsyncIterator[str]:
        # The browser has had `execution_failed` by the time that this is raised.
        with contextlib.suppress(ExecutionFailedError):
            async for event in agent.watch(execution_id, after=after, user=user):
                yield f"data: {event.model_dump_json()}\n\n"

    return StreamingResponse(frames(), media_type="text/event-stream")


@app.post("/executions/{execution_id}/decisions", status_code=204)
async def decide(execution_id: str, decisions: dict[str, bool], user: User) -> None:
    await (await agent.client(user=user)).resume_execution(execution_id, decisions)


@app.exception_handler(ApiError)
def report_refusal(_: Request, error: ApiError) -> JSONResponse:
    return JSONResponse({"code": error.code}, error.status)
