"""The life of a private server, and Ctrl-C."""

import gc
import os
import signal
import threading
from pathlib import Path

import pytest
from harness import MODEL, TIMEOUT, is_alive, lines, private_servers, until
from stand_in import LoopbackServer, call

import holdfast
from holdfast import Agent, Client, tool


@pytest.mark.parametrize("ending", ["pass", "raise RuntimeError", "os._exit(0)", "os.kill(os.getpid(), 9)"])
def test_the_server_ends_with_the_program_even_if_a_fork_lives_on(program, tmp_path, ending):
    source = f"""
        import warnings
        warnings.filterwarnings("ignore", "This process .* is multi-threaded")
        agent = Agent("a", **OPTIONS)
        agent.run_sync("hi")
        if os.fork() == 0:
            sys.stdin.read()
            os._exit(0)
        print("ready")
        while not os.path.exists("end"):
            time.sleep(0.01)
        {ending}
    """
    running = program(source, model=MODEL)
    assert running.stdout.readline() == "ready\n"
    (server,) = private_servers(tmp_path)
    (tmp_path / "end").touch()
    until(lambda: not is_alive(server))


def test_a_forked_child_leaves_the_parents_server_alone(program):
    source = """
        import warnings
        warnings.filterwarnings("ignore", "This process .* is multi-threaded")
        with Agent("a", **OPTIONS) as agent:
            url = agent.client_sync().url
            agent.run_sync("hi")
            if (child := os.fork()) == 0:
                print(Agent("b", **OPTIONS).run_sync("hi").output)
                try:
                    agent.run_sync("hi")
                except ServerStartError as error:
                    print("another program" in str(error))
                sys.exit()
            print(os.waitpid(child, 0)[1], agent.run_sync("hi").output, agent.client_sync().url == url)
    """
    assert program(source, model=MODEL).output() == "done\nTrue\n0 done True\n"


@pytest.mark.parametrize("run", ['agent.run_sync("go", thread="t")', 'asyncio.run(agent.run("go", thread="t"))'])
def test_ctrl_c_cancels_the_execution_and_the_agent_stays_usable(program, model, tmp_path, run):
    source = f'''
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)

        def slow():
            """Never look at the context."""
            print("began")
            time.sleep(600)

        with Agent("a", tools=[slow], shutdown_timeout=600, **OPTIONS) as agent:
            try:
                {run}
            except KeyboardInterrupt:
                print(agent.run_sync("hi", thread="t").output)
                print(*[each.status for each in agent.client_sync().list_executions().items])
    '''
    model.on("go", call("slow"))
    running = program(source, model=MODEL)
    assert running.stdout.readline() == "began\n"
    running.send_signal(signal.SIGINT)
    assert running.output() == "done\ncompleted cancelled\n"
    assert private_servers(tmp_path) == []


def test_only_the_program_has_the_key_and_threads_outlast_the_server(make_agent, model, tmp_path):
    agent = make_agent(private=True)
    with agent:
        agent.run_sync("first", thread="t")
        with Client(agent.client_sync().url) as stranger, pytest.raises(holdfast.AuthenticationError):
            stranger.list_threads()
    assert private_servers(tmp_path) == []
    agent.run_sync("second", thread="t")
    assert "first" in str(model.requests[-1].body["messages"])


def test_proxy_variables_do_not_apply_to_loopback(make_agent, model, monkeypatch):
    connections = []
    with LoopbackServer(lambda *connection: connections.append(connection)) as proxy:
        for name in ("http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"):
            monkeypatch.setenv(name, proxy.url)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        model.on("go", call("ping"))
        agent = make_agent(private=True, tools=[tool(lambda: "pong", name="ping", description="Answer.")])
        assert (agent.run_sync("go").output, connections) == ("pong", [])


def test_a_server_that_dies_fails_the_run_and_is_started_again(make_agent, model, tmp_path):
    has_killed = threading.Event()

    def kill_once(_):
        if not has_killed.is_set():
            has_killed.set()
            os.kill(*private_servers(tmp_path), signal.SIGKILL)
        return "survived"

    model.on("go", kill_once)
    agent = make_agent(private=True, retry_for=10 * TIMEOUT)
    with pytest.raises(holdfast.ServerUnavailableError, match="killed by signal 9"):
        agent.run_sync("go", thread="t")
    assert agent.run_sync("go", thread="t").output == "survived"
    assert len(agent.client_sync().list_executions().items) == 1


def test_a_newer_agent_of_the_same_name_gets_the_calls(make_agent, model, tmp_path):
    def cell(answer):
        return make_agent(private=True, tools=[tool(lambda: answer, name="ping", description="Answer.")])

    model.on("go", call("ping"))
    assert cell("old").run_sync("go").output == "old"
    with cell("new") as agent:
        assert (agent.run_sync("go").output, len(private_servers(tmp_path))) == ("new", 1)
        with pytest.raises(holdfast.DefinitionError, match="already open"):
            cell("third").run_sync("go")


def test_a_forgotten_agent_stops_its_server(tmp_path):
    agent = Agent("a", model=MODEL)
    agent.run_sync("hi")
    (server,) = private_servers(tmp_path)
    del agent
    gc.collect()
    until(lambda: not is_alive(server))


def test_the_database_is_not_on_the_command_line(make_agent, tmp_path):
    make_agent(private=True, database=f"sqlite://{tmp_path}/chosen.db").run_sync("hi")
    (server,) = private_servers(tmp_path)
    assert (tmp_path / "chosen.db").exists() and "chosen" not in Path(f"/proc/{server}/cmdline").read_text()


def test_a_missing_binary_is_named(monkeypatch):
    monkeypatch.setenv("HOLDFAST_BIN", "/absent/holdfast")
    with pytest.raises(holdfast.ServerStartError, match="HOLDFAST_BIN is /absent/holdfast"):
        Agent("a", model=MODEL).run_sync("hi")


def test_the_registries_are_listed_and_a_tool_is_called_with_no_model(tmp_path):
    assert "deepagent" in {agent.name: agent for agent in holdfast.list_agents()}["deep_agent"].aliases
    assert [each.name for each in holdfast.list_tools(tags=["docking"])] == ["run_docking"]
    (tmp_path / "project").mkdir()
    holdfast.call_tool("write_file", {"file_path": "f", "content": "é"}, workspace=tmp_path / "project")
    assert lines(tmp_path / "project/f") == ["é"]
    with pytest.raises(holdfast.ToolError, match="absent") as raised:
        holdfast.call_tool("read_file", {"file_path": "absent"}, workspace="project")
    assert raised.value.code == "not_found"
    with pytest.raises(holdfast.HoldfastError, match="no_such_agent"):
        holdfast.list_tools(agent="no_such_agent")
