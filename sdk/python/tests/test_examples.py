"""The examples run unchanged, against stand-ins for the model and for the search service."""

import json
import os
import runpy
import subprocess
import sys
from http.server import BaseHTTPRequestHandler

import nbclient
import nbformat
import pytest
from fastapi.testclient import TestClient
from harness import ROOT, SERVICE_KEY, TIMEOUT
from readme_example import check_example
from stand_in import LoopbackServer, call, task

EXAMPLES = ROOT / "examples"


@pytest.mark.parametrize("readme", ["README.md", "sdk/python/README.md"])
def test_the_readme(readme, tmp_path):
    check_example(ROOT / readme, tmp_path)


@pytest.mark.parametrize("private", [False, True])
def test_the_back_end_keeps_its_users_apart(model, server, monkeypatch, private):
    def request(user, path, body=None):
        headers = {"Authorization": f"Bearer token-of-{user}"}
        return client.request("GET" if body is None else "POST", path, json=body, headers=headers)

    def last_event(user, execution_id, after=0):
        stream = request(user, f"/executions/{execution_id}/events?after={after}").text
        return json.loads(stream.strip().split("\n")[-1].removeprefix("data:"))

    def say(user, text):
        return last_event(user, request(user, "/threads/t/messages", {"text": text}).json()["execution_id"])

    monkeypatch.setenv("SHOP_TOKENS", "ann:token-of-ann,bob:token-of-bob")
    if not private:
        monkeypatch.setenv("HOLDFAST_URL", server.url)
        monkeypatch.setenv("HOLDFAST_API_KEY", SERVICE_KEY)
    model.on("List", call("list_orders"))
    model.on("Cancel", call("cancel_order", order_id=1))
    with TestClient(runpy.run_path(str(EXAMPLES / "back_end.py"))["app"]) as client:
        assert request("eve", "/threads/t/messages", {"text": "List"}).status_code == 401
        assert request("ann", "/threads/no spaces/messages", {"text": "List"}).status_code == 422
        listed = [json.loads(say(user, "List")["output"]) for user in ("ann", "bob")]
        assert [[order["id"] for order in orders] for orders in listed] == [[1, 2], [3]]

        for user, stranger, outcome in (("bob", "ann", "no open order 1"), ("ann", "bob", "cancelled")):
            pause = say(user, "Cancel")
            path = f"/executions/{pause['execution_id']}"
            decisions = {pause["interrupts"][0]["id"]: True}
            assert request(user, "/threads/t/messages", {"text": "List"}).status_code == 409
            assert request(stranger, f"{path}/events").status_code == 404
            assert request(stranger, f"{path}/decisions", decisions).status_code == 404
            assert request(user, f"{path}/decisions", decisions).status_code == 204
            assert outcome in last_event(user, pause["execution_id"], after=pause["id"])["output"]


class SearchService(BaseHTTPRequestHandler):
    def do_POST(self):
        query = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["query"]
        page = {"title": "Tides", "url": "https://example.com/tides", "content": f"On {query}: the Moon.", "score": 1}
        self.send_response(200 if self.headers["Authorization"] == "Bearer search-key" else 401)
        self.end_headers()
        self.wfile.write(json.dumps({"results": [page]}).encode())


def test_the_research_agent_searches_and_writes_a_report(model):
    def write_report(request):
        return call("write_file", file_path="report.md", content=request.results[0])

    model.on("Why are there tides?", task("researcher", "Find the cause."), write_report, task("critic", "Judge it."))
    model.on("Find the cause.", call("search_web", query="tides"))
    model.on("Judge it.", call("read_file", file_path="report.md"))
    with LoopbackServer(SearchService) as search:
        env = {**os.environ, "TAVILY_URL": search.url, "TAVILY_API_KEY": "search-key", "NO_PROXY": "127.0.0.1"}
        command = [sys.executable, EXAMPLES / "research.py", "Why are there tides?"]
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=TIMEOUT)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == [
        {"title": "Tides", "url": "https://example.com/tides", "content": "On tides: the Moon."}
    ]
    assert "researcher: search_web" in done.stderr and "critic: read_file" in done.stderr


def test_the_notebook_gets_the_energy_of_water(model):
    if not os.path.exists(os.environ.get("HOLDFAST_PYTHON", "")):
        assert "HOLDFAST_TEST_NO_SKIP" not in os.environ, "run tests/chemistry/run first"
        pytest.skip("the chemistry libraries are not installed; tests/chemistry/run installs them")

    def answer(request):
        found.update(smiles="O", energy_ev=json.loads(request.results[-1])["potential_energy"])
        return repeat_answer(request)

    def repeat_answer(_):
        return json.dumps({**found, "structure_file": "water.xyz"})

    found = {}
    params = {"input_structure_file": "water.xyz", "driver": "opt", "calculator": {"calculator_type": "emt"}}
    build = call("smiles_to_coordinate_file", smiles="O", output_file="water.xyz")
    model.on("Build water", build, call("run_ase", params=params), answer)
    model.on("Record", lambda _: call("record", **found), repeat_answer)
    notebook = nbformat.read(EXAMPLES / "water.ipynb", as_version=4)
    nbclient.NotebookClient(notebook, timeout=TIMEOUT).execute()
    shown = json.dumps([cell.get("outputs") for cell in notebook.cells])
    assert "O: 1.8791 eV" in shown and "{'O': 1.879" in shown
