"""Times a step whose tool is a Python function, in Holdfast and in deepagents, against one model that answers at once.

    python3 -m venv /tmp/bench && /tmp/bench/bin/pip install -r benches/python/requirements.txt
    cargo build --release && /tmp/bench/bin/python benches/python/step.py

A step is a model call and the tool call that it asks for. Both sides stream from the model, commit each step to SQLite
before they go on, and are timed from the request to the answer. Each runs in a process of its own, and they take turns,
so that a change in the machine's speed meets both. The exit status is 1 if Holdfast is less than 3 times as fast.
"""

import argparse
import asyncio
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
TARGET_RATIO = 3
CONTEXT_WINDOW = 1_000_000  # Neither side summarises.
WARM_UP_RUNS = 2


def add_one(number: int) -> str:
    """Add one to a number."""
    return f"now at {number + 1}"


@contextlib.asynccontextmanager
async def holdfast_agent(model_url, folder):
    sys.path.insert(0, str(ROOT / "sdk/python/src"))
    from holdfast import Agent

    model = {"provider": "openai", "name": "instant", "base_url": model_url, "context_window": CONTEXT_WINDOW}
    async with Agent("bench", model=model, system_prompt="Count.", tools=[add_one], data_dir=folder / "data") as agent:

        async def run(prompt):
            return (await agent.run(prompt)).output

        yield run


@contextlib.asynccontextmanager
async def deepagents_agent(model_url, folder):
    from deepagents import create_deep_agent
    from langchain_openai import ChatOpenAI
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    profile = {"max_input_tokens": CONTEXT_WINDOW}
    model = ChatOpenAI(model="instant", base_url=model_url, api_key="none", streaming=True, profile=profile)
    async with AsyncSqliteSaver.from_conn_string(str(folder / "checkpoints.db")) as saver:
        agent = create_deep_agent(model, tools=[add_one], system_prompt="Count.", checkpointer=saver)

        async def run(prompt):
            config = {"configurable": {"thread_id": uuid.uuid4().hex}}
            state = await agent.ainvoke({"messages": [("user", prompt)]}, config, durability="sync")
            return state["messages"][-1].content

        yield run


SIDES = {"deepagents": deepagents_agent, "holdfast": holdfast_agent}


async def serve_side(name, model_url):
    """For each line with a number of steps, make a run of that length, and print the milliseconds of a step."""
    async with SIDES[name](model_url, Path.cwd()) as run:
        while line := await asyncio.to_thread(sys.stdin.readline):
            steps = int(line)
            began = time.perf_counter()
            answer = await run(f"count to {steps}")
            seconds = time.perf_counter() - began
            # The model can only give this answer if every call ran, in order, and its result came back.
            assert answer == f"reached {steps}", answer
            print(1000 * seconds / steps, flush=True)


def measure(side, steps):
    print(steps, file=side.stdin, flush=True)
    return float(side.stdout.readline() or sys.exit("a side has failed"))


def compare(lengths, runs, scratch):
    binary = Path(os.environ.get("HOLDFAST_BIN", ROOT / "target/release/holdfast")).resolve()
    with tempfile.TemporaryDirectory(dir=scratch) as folder, contextlib.ExitStack() as processes:
        env = {"PATH": os.environ["PATH"], "HOME": folder, "HOLDFAST_BIN": str(binary)}

        def start(*words):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            return processes.enter_context(subprocess.Popen([sys.executable, *words], cwd=folder, env=env, **pipes))

        model_url = f"http://127.0.0.1:{int(start(HERE / 'instant_model.py').stdout.readline())}/v1"
        sides = [start(HERE / "step.py", "--side", name, model_url) for name in SIDES]
        for side in sides * WARM_UP_RUNS:
            measure(side, lengths[0])
        print("| Steps in a run | deepagents | Holdfast | Times ahead |\n|---|---|---|---|")
        ratios = []
        for steps in lengths:
            rounds = [[measure(side, steps) for side in sides] for _ in range(runs)]
            theirs, ours = map(statistics.median, zip(*rounds, strict=True))
            ratios.append(theirs / ours)
            print(f"| {steps} | {theirs:.1f} ms | {ours:.1f} ms | {ratios[-1]:.1f} |", flush=True)
    return min(ratios) >= TARGET_RATIO


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, nargs="+", default=[20, 200], help="the lengths of the runs")
    parser.add_argument("--runs", type=int, default=7, help="of each length; the median counts")
    parser.add_argument("--scratch", default="/var/tmp", help="a folder on a real disk, for the databases")
    parser.add_argument("--side", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.side:
        asyncio.run(serve_side(*options.side))
    else:
        sys.exit(0 if compare(options.steps, options.runs, options.scratch) else 1)
