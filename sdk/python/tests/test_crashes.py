"""Workers, programs and servers that die, and answers that are lost."""

import asyncio
import signal
import socket
import subprocess
import threading
import time

import pytest
from harness import MODEL, SERVICE_KEY, TIMEOUT, Server, lines, until
from stand_in import call

from holdfast import Client, Context, ServerUnavailableError

WORKER = '''
    def pay(ctx: Context) -> str:
        """Pay."""
        with open("ledger", "a") as ledger:
            print(ctx.call_id, ctx.attempt, file=ledger)
        while not os.path.exists("go-on"):
            time.sleep(0.01)
        return "paid"

    with Agent(tools=[tool(pay, idempotent=OPTIONS.pop("idempotent"))], **OPTIONS) as agent:
        print("ready")
        agent.serve_sync()
'''


@pytest.fixture
def client(server):
    with Client(server.url, SERVICE_KEY) as client:
        yield client


@pytest.mark.parametrize("idempotent", [False, True])
def test_a_worker_is_killed_in_mid_call(program, server, client, model, unique, tmp_path, idempotent):
    model.on("go", call("pay"))
    doomed = program(WORKER, name=unique, idempotent=idempotent, **server.options)
    assert doomed.stdout.readline() == "ready\n"
    execution = client.start_execution("go", agent=unique)
    call_id = until(lambda: lines(tmp_path / "ledger"))[0].split()[0]
    doomed.kill()
    doomed.wait()
    (tmp_path / "go-on").touch()
    assert program(WORKER, name=unique, idempotent=idempotent, **server.options).stdout.readline() == "ready\n"
    (result,) = [event for event in client.watch_execution(execution.id) if event.type == "tool_call_completed"]
    if idempotent:
        assert (result.content, lines(tmp_path / "ledger")) == ("paid", [f"{call_id} 1", f"{call_id} 2"])
    else:
        assert (result.error.code, lines(tmp_path / "ledger")) == ("outcome_unknown", [f"{call_id} 1"])


def test_a_worker_finishes_its_call_after_sigterm(program, server, client, model, unique, tmp_path):
    model.on("go", call("pay"))
    worker = program(WORKER, name=unique, idempotent=False, **server.options)
    assert worker.stdout.readline() == "ready\n"
    execution = client.start_execution("go", agent=unique)
    until(lambda: lines(tmp_path / "ledger"))
    worker.send_signal(signal.SIGTERM)
    with pytest.raises(subprocess.TimeoutExpired):
        worker.wait(0.3)
    (tmp_path / "go-on").touch()
    assert worker.output() == ""
    assert client.get_execution(execution.id, wait=TIMEOUT).output == "paid"


@pytest.mark.parametrize("thread", ["t", None])
def test_running_a_killed_program_again_goes_on_with_the_thread(program, model, tmp_path, thread):
    source = '''
        def pay(order: int) -> str:
            """Pay."""
            with open("ledger", "a") as ledger:
                print(order, file=ledger)
            if order == 2:
                os.kill(os.getpid(), 9)
            return f"paid {order}"

        thread = OPTIONS.pop("thread")
        print(Agent("shop", tools=[pay], **OPTIONS).run_sync("go", thread=thread).output)
    '''
    model.on("go", call("pay", order=1), call("pay", order=2), call("pay", order=3))
    assert program(source, model=MODEL, thread=thread).wait(TIMEOUT) == -signal.SIGKILL
    output = program(source, model=MODEL, thread=thread).output()
    assert output.startswith("paid 1|") and output.endswith("|paid 3\n") and "paid 2" not in output
    assert lines(tmp_path / "ledger") == ["1", "2", "3"]


def test_the_lease_is_renewed_while_a_function_blocks_its_loop(make_agent, model):
    async def hog() -> str:
        """Block the loop for longer than a lease."""
        time.sleep(3)
        return "kept"

    model.on("go", call("hog"))
    assert asyncio.run(make_agent(tools=[hog]).run("go")).output == "kept"


def test_lost_answers_start_nothing_twice(make_agent, model, relay, client, unique):
    calls = []

    def pay(ctx: Context) -> str:
        """Pay."""
        calls.append(ctx.attempt)
        return "paid"

    model.on("go", call("pay"))
    relay.answers_to_lose += [rb"PUT ", rb"POST \S+/executions ", rb"POST \S+/claim", rb"POST \S+/result"]
    assert make_agent(url=relay.url, tools=[pay]).run_sync("go", thread=unique, on_busy="enqueue").output == "paid"
    assert (calls, relay.answers_to_lose, len(client.list_executions(thread_id=unique).items)) == ([1], [], 1)


def test_a_result_and_a_stream_outlast_a_restart_of_the_server(make_agent, model, tmp_path):
    server = Server(tmp_path, model).start()
    restart = threading.Thread(target=server.start)

    def pay() -> str:
        """Pay."""
        server.kill()
        restart.start()
        return "paid"

    model.on("go", call("pay"))
    try:
        events = list(make_agent(url=server.url, tools=[pay]).stream_sync("go"))
    finally:
        restart.join()
        server.kill()
    assert [event.type for event in events].count("tool_call_started") == 1 and events[-1].output == "paid"


def test_a_server_that_is_away_is_named(make_agent):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(ServerUnavailableError, match=f"cannot reach the server at {url}: Connection refused"):
            make_agent(url=url, retry_for=0.2).run_sync("hi")
