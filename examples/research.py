"""A research agent in the shape of deepagents' own: a lead that plans, researchers that search, and a critic.

    export ANTHROPIC_API_KEY=... TAVILY_API_KEY=...
    python examples/research.py "Why are there two tides a day?" > report.md

To port such an agent, `create_deep_agent` becomes `Agent`, `ainvoke` becomes `run`, and the checkpointer goes. Tools
and subagents keep their form. If this program is killed, the same command goes on from the last step.
"""

import asyncio
import hashlib
import os
import sys
from typing import Annotated, Literal

import httpx
from pydantic import BaseModel, Field

from holdfast import Agent, tool

LEAD_PROMPT = """\
You answer a question with a report that a careful reader could check.

1. Split the question into a few parts that do not overlap, and note them with write_todos.
2. Give each part to a researcher. Start them in one reply, so that they work side by side.
3. Write report.md: the answer first, then the evidence, then what is still uncertain. Number the sources, and cite one
   for every claim.
4. Have the critic read it once. Mend what is wrong, with more research if that is needed."""

RESEARCHER_PROMPT = """\
Research the one question that you are given. Begin with a broad search, and stop when two independent sources agree or
after five searches. Only your last message is passed on, so put every finding in it, each with its URL."""

CRITIC_PROMPT = """\
Read report.md, and change nothing. List the claims that have no source, the parts of the question that it leaves
open, and the passages that a newcomer would not understand."""


class Page(BaseModel):
    title: str
    url: str
    content: str


# A search changes nothing, so one that a crash cut may be run again.
@tool(idempotent=True, timeout=90)
async def search_web(
    query: str, topic: Literal["general", "news"] = "general", max_results: Annotated[int, Field(ge=1, le=10)] = 5
) -> list[Page]:
    """Search the web, and give an excerpt of each page that is found.

    Args:
        query: A few specific words.
        topic: With `news`, recent reports come first.
    """
    async with httpx.AsyncClient(base_url=os.environ.get("TAVILY_URL", "https://api.tavily.com"), timeout=60) as client:
        response = await client.post(
            "/search",
            headers={"Authorization": f"Bearer {os.environ['TAVILY_API_KEY']}"},
            json={"query": query, "topic": topic, "max_results": max_results},
        )
    return [Page.model_validate(found) for found in response.raise_for_status().json()["results"]]


agent = Agent(
    name="research",
    model="anthropic:claude-sonnet-5-6",
    system_prompt=LEAD_PROMPT,
    subagents=[
        {
            "name": "researcher",
            "description": "Researches one narrow question on the web.",
            "system_prompt": RESEARCHER_PROMPT,
            "tools": [search_web],
        },
        {"name": "critic", "description": "Finds the faults of report.md.", "system_prompt": CRITIC_PROMPT},
    ],
    # With no shell and no catalog, the agents can change only the thread's own files, so nothing needs approval.
    sandbox={"shell": False},
    catalog=[],
    auto_approve=True,
)


async def research(question: str) -> str:
    thread = hashlib.sha256(question.encode()).hexdigest()
    async with agent:
        async for event in agent.stream(question, thread=thread):
            if event.type == "tool_call_started":
                print(f"{event.subagent_name or 'lead'}: {event.name}", file=sys.stderr)
        return (await agent.read_file(thread, "report.md")).decode()


if __name__ == "__main__":
    if len(sys.argv) != 2 or "TAVILY_API_KEY" not in os.environ:
        sys.exit(__doc__)
    print(asyncio.run(research(sys.argv[1])))
