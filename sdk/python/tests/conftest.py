import os
import uuid

import pytest
from harness import MODEL, ROOT, Program, Relay, Server
from stand_in import StandInModel

from holdfast import Agent

KEPT_VARIABLES = ("HOLDFAST_BIN", "HOLDFAST_PYTHON", "HOLDFAST_TEST_NO_SKIP")


@pytest.fixture(scope="session")
def shared_model():
    with StandInModel() as model:
        yield model


@pytest.fixture
def model(shared_model):
    shared_model.scripts.clear()
    shared_model.requests.clear()
    return shared_model


@pytest.fixture(autouse=True)
def environment(model, tmp_path, monkeypatch):
    """Keep each test, and the programs that it starts, in a folder of its own."""
    for name in list(os.environ):
        if name.startswith(("HOLDFAST_", "LANGSMITH_", "LANGCHAIN_")) and name not in KEPT_VARIABLES:
            monkeypatch.delenv(name)
    home = tmp_path / "home"
    home.mkdir()
    variables = {
        "HOME": home,
        "XDG_DATA_HOME": home,
        "PYTHONPATH": ROOT / "sdk/python/src",
        "HOLDFAST_LEASE_SECONDS": 2,
    }
    for name, value in {**variables, **model.env}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def server(shared_model, tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("server"), shared_model).start()
    yield server
    server.kill()


@pytest.fixture
def relay(server):
    with Relay(server.url) as relay:
        yield relay
        relay.shutdown()
        relay.cut()


@pytest.fixture
def unique():
    """A name for an agent or a thread, which no other test has used on the shared server."""
    return f"t{uuid.uuid4().hex[:12]}"


@pytest.fixture
def make_agent(server, unique):
    """Makes agents on the shared server, or with `private=True` on their own, and closes them after the test."""
    agents = []

    def make(*, private=False, **keys):
        place = {"model": MODEL} if private else server.options
        agents.append(Agent(**{"name": unique, **place, **keys}))
        return agents[-1]

    yield make
    for agent in agents:
        agent.close()


@pytest.fixture
def program():
    programs = []

    def start(source, **options):
        programs.append(Program(source, **options))
        return programs[-1]

    yield start
    for each in programs:
        with each:
            each.kill()
