"""The workers, through the HTTP API, with a scripted model and the real tools."""

import base64
import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import yaml
from executions import decide, results
from samples import CIF, PAGES, QUESTION, pdf, peptide
from support import BINARY, ROOT, call

WATER_EV, NITROGEN_EV = 1.8791, 0.2628
ADD = call("calculator", expression="6 * 7")


def turn(when, *steps, answer="Done."):
    """A script in which each step is a call, or a list of them."""
    replies = [{"calls": step if isinstance(step, list) else [step]} for step in steps]
    return {"when": when, "replies": [*replies, {"text": answer}]}


def task(description, subagent="general-purpose"):
    return call("task", description=description, subagent_type=subagent)


def optimise(smiles, folder):
    params = {
        "input_structure_file": f"{folder}/start.xyz",
        "output_results_file": f"{folder}/opt.json",
        "driver": "opt",
        "calculator": {"calculator_type": "emt"},
    }
    build = call("smiles_to_coordinate_file", smiles=smiles, output_file=f"{folder}/start.xyz")
    return [build, call("run_ase", params=params)]


def energies(done):
    return sorted(json.loads(it["content"])["potential_energy"] for it in done if it["name"] == "run_ase")


@pytest.fixture
def start(serve):
    """Serves a worker, alone or under main_agent, and gives it the task "Work"."""

    def start(worker, script, supervised=False, env=None, files=None, **options):
        agent = {"use": worker, "options": options}
        if supervised:
            agent = {"use": "main_agent", "options": {"workers": [{**agent, "name": "worker"}]}}
            script = [turn("Delegate", task("Work", "worker")), *script]
        server = serve(script, agent=agent, env={"HOLDFAST_PYTHON": sys.executable, **(env or {})})
        body = {"input": "Delegate" if supervised else "Work", "thread_id": "t", "files": files or {}}
        return server, server.api("POST", "executions?wait=110", body)

    return start


@pytest.fixture(params=[False, True], ids=["alone", "supervised"])
def supervised(request):
    return request.param


def completed(server, execution):
    """The results of its calls, which have all succeeded."""
    assert execution["status"] == "completed", execution
    done = results(server, execution)
    assert [it["content"] for it in done if it.get("error")] == []
    return done


def test_single_agent_does_the_water_example_unattended(start, supervised):
    script = yaml.safe_load((ROOT / "examples/water.yaml").read_text())
    server, execution = start("single_agent", script, supervised)
    assert energies(completed(server, execution)) == pytest.approx([WATER_EV], abs=0.001)


def test_single_agent_asks_where_it_is_told_to(start):
    _, execution = start("single_agent", [turn("Work", *optimise("O", "water"))], interrupt_on={"run_ase": True})
    assert [interrupt["name"] for interrupt in execution["interrupts"]] == ["run_ase"]


def test_single_agent_can_write_a_report_and_answer_in_json(start):
    answer = {"scalar_answer": {"value": WATER_EV, "property": "energy", "unit": "eV"}, "files": ["water.html"]}
    report = call("generate_html", results_json_path="water/opt.json", output_path="water.html")
    script = turn("Work", *optimise("O", "water"), report, answer=json.dumps(answer))
    server, execution = start("single_agent", [script], structured_output=True, generate_report=True)
    completed(server, execution)
    assert execution["structured_output"] == answer
    assert b"1.879" in server.api("GET", "threads/t/files/workspace/water.html")


def test_a_worker_hands_a_file_back(serve):
    build, _ = optimise("O", "water")
    script = [
        turn("Delegate", task("Work", "single_agent"), call("read_file", file_path="water/start.xyz")),
        turn("Work", build, call("download_files", paths=["water/start.xyz"])),
    ]
    agent = {"use": "main_agent", "options": {"workers": ["single_agent"]}}
    server = serve(script, agent=agent, env={"HOLDFAST_PYTHON": sys.executable})
    read = completed(server, server.api("POST", "executions?wait=110", {"input": "Delegate"}))[-1]
    assert read["name"] == "read_file" and read["content"].startswith("1\t3\n")


def test_multi_agent_has_executors_run_the_calculations(start, supervised):
    script = [
        turn("Work", [task("Water"), call("task", description="Nitrogen")], ADD),
        turn("Water", *optimise("O", "water")),
        turn("Nitrogen", *optimise("N#N", "nitrogen")),
    ]
    done = completed(*start("multi_agent", script, supervised))
    assert energies(done) == pytest.approx([NITROGEN_EV, WATER_EV], abs=0.001)


def test_executors_that_name_no_files_do_not_get_each_others_molecule(start):
    def steps(smiles, formula):
        params = {"input_structure_file": f"{formula}.xyz", "driver": "opt", "calculator": {"calculator_type": "emt"}}
        return call("smiles_to_coordinate_file", smiles=smiles), call("run_ase", params=params)

    script = [
        turn("Work", [task("Water"), task("Nitrogen")]),
        turn("Water", *steps("O", "H2O")),
        turn("Nitrogen", *steps("N#N", "N2")),
    ]
    runs = [json.loads(it["content"]) for it in completed(*start("multi_agent", script)) if it["name"] == "run_ase"]
    found = {run["formula"]: run["potential_energy"] for run in runs}
    assert found == pytest.approx({"H2O": WATER_EV, "N2": NITROGEN_EV}, abs=0.001)


def shell_tool(name, script):
    return {"name": name, "description": "A test's.", "command": ["sh", "-c", script], "timeout": 60}


def test_the_executors_overlap(start):
    # Neither call can end until the other has begun.
    meet = shell_tool("meet", 'mktemp here.XXXXXX; until [ "$(ls here.* | wc -l)" = 2 ]; do sleep 0.05; done')
    script = [turn("Work", [task("Meet"), task("Meet")]), turn("Meet", call("meet"))]
    done = completed(*start("multi_agent", script, executor_tools=[meet]))
    assert sorted(it["name"] for it in done) == ["meet", "meet", "task", "task"]


def test_graspa_mcp_gives_executors_and_the_analyst_their_own_tools(start, supervised):
    script = [
        turn("Work", [task("Simulate"), task("Simulate")], task("Rank", "analyst")),
        turn("Simulate", call("simulate")),
        turn("Rank", call("rank"), call("simulate")),
    ]
    tools = {
        "executor_tools": [shell_tool("simulate", "mktemp run.XXXXXX")],
        "analysis_tools": [shell_tool("rank", "ls run.* | wc -l")],
    }
    server, execution = start("graspa_mcp", script, supervised, **tools)
    assert execution["status"] == "completed"
    ranked, refused = (it for it in results(server, execution) if (it["subagent_name"] or "").endswith("analyst"))
    assert (ranked["content"].strip(), refused["error"]["code"]) == ("2", "unknown_tool")


def test_mock_agent_answers_with_its_calls_and_runs_none(start, supervised):
    calls = [call("save_atomsdata_to_file", atomsdata={"numbers": [1], "positions": [[0, 0, 0]]}), ADD]
    server, execution = start("mock_agent", [{"when": "Work", "replies": [{"calls": calls}]}], supervised)
    assert execution["status"] == "completed", execution
    answer = results(server, execution)[-1]["content"] if supervised else execution["output"]
    assert [json.loads(line) for line in answer.splitlines()] == calls
    assert server.api("GET", "threads/t/files/workspace")["items"] == []


@pytest.mark.parametrize("name", ["python_relp", "python_repl"])
def test_python_runs_only_after_review(start, supervised, name):
    server, paused = start(name, [turn("Work", ADD, call("python_repl", code="print(2 ** 10)"))], supervised)
    assert [interrupt["name"] for interrupt in paused["interrupts"]] == ["python_repl"]
    added, printed = completed(server, decide(server, paused))[:2]
    assert "42" in added["content"] and "1024" in printed["content"]


def test_rag_agent_finds_the_page(start, supervised):
    steps = call("load_document", file_path="paper.pdf"), call("query_knowledge_base", query=QUESTION)
    files = {"paper.pdf": {"base64": base64.b64encode(pdf()).decode()}}
    found = completed(*start("rag_agent", [turn("Work", *steps)], supervised, files=files))[1]
    best = json.loads(found["content"])["results"][0]
    assert (best["content"], best["metadata"]["page"]) == (PAGES[1], 2)


def test_molecular_docking_gives_poses(start, supervised):
    dock = call("run_docking", docking_input={"candidate": "CCO", "receptor": "peptide.pdb", "exhaustiveness": 1})
    done = completed(*start("molecular_docking", [turn("Work", dock)], supervised, files={"peptide.pdb": peptide()}))
    assert json.loads(done[0]["content"])["best_affinity_kcal_mol"] < 0


@pytest.mark.parametrize(
    ("name", "variable", "tool", "argument"),
    [
        ("graspa", "GRASPA_EXE", "run_graspa", "graspa_input"),
        ("graspa_agent", "GRASPA_EXE", "run_graspa", "graspa_input"),
        ("single_agent_xanes", "FDMNES_EXE", "run_xanes", "params"),
    ],
)
def test_a_worker_runs_the_program_that_the_server_names(start, supervised, tmp_path, name, variable, tool, argument):
    program = tmp_path / "program"
    program.write_text("#!/bin/sh\necho The stand-in ran.\nexit 3\n")
    program.chmod(0o755)
    files = {"framework.cif": CIF}
    script = [turn("Work", call(tool, **{argument: {"input_structure_file": "framework.cif"}}))]
    server, execution = start(name, script, supervised, {variable: str(program)}, files)
    assert execution["status"] == "completed"
    assert "The stand-in ran." in results(server, execution)[0]["content"]


@pytest.fixture
def facility():
    """The variables that lead to a stand-in for the IRI API, and the methods of the requests that it got."""
    methods = []

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            methods.append(self.command)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"name": "Stand-in"}')

        do_GET = do_DELETE = answer

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        url = f"http://127.0.0.1:{server.server_port}"
        yield {"ALCF_IRI_URL": url, "ALCF_API_TOKEN": "test-token", "ALCF_IRI_ALLOW_UNSAFE": "1"}, methods
        server.shutdown()


@pytest.mark.parametrize("name", ["single_agent_iri", "iri"])
def test_the_iri_worker_reads_freely_and_asks_before_a_change(start, supervised, facility, name):
    env, methods = facility
    script = [turn("Work", call("alcf_facility_get"), call("alcf_task_cancel", task_id="7"))]
    server, paused = start(name, script, supervised, env)
    assert methods == ["GET"]
    assert "Stand-in" in completed(server, decide(server, paused))[0]["content"]
    assert methods == ["GET", "DELETE"]


def test_the_iri_worker_reads_where_changes_are_not_allowed(start, facility):
    env, methods = facility
    del env["ALCF_IRI_ALLOW_UNSAFE"]
    completed(*start("iri", [turn("Work", call("alcf_account_list_projects"))], env=env))
    assert methods == ["GET"]


def test_the_iri_worker_asks_for_every_tool_that_would_ask_on_demand(tool):
    worker = yaml.safe_load((ROOT / "packs/chemistry/agents/single_agent_iri.yaml").read_text())
    asking = {name: True for name, it in tool.definitions.items() if "iri" in it["tags"] and it.get("approval")}
    assert worker["settings"]["interrupt_on"] == asking


def test_the_skill_has_a_batch_script_that_works(tool):
    page = (ROOT / "skills/chemgraph/references/ase-batch.md").read_text()
    tool("smiles_to_coordinate_file", smiles="O", output_file="water.xyz")
    script = page.split("```python\n")[1].split("```")[0]
    subprocess.run([sys.executable, "-c", script, "water.xyz", "0", "1"], cwd=tool.workspace, check=True)
    result = json.loads((tool.workspace / "water_result.json").read_text())
    assert result["energy_eV"] == pytest.approx(-137.977, abs=0.01)


def test_the_agent_in_the_docs_starts(serve):
    agent = yaml.safe_load((ROOT / "docs/chemistry.md").read_text().split("```yaml\n")[1].split("```")[0])
    server = serve(agent=agent, files={"data/notes.txt": ""}, flags=["--model", "scripted:replies.json"])
    assert server.api("POST", "executions?wait=60", {"input": "Hi"})["output"] == "Hello."


def test_a_worker_is_available_without_its_optional_tools(tmp_path):
    def available(**variables):
        env = {"PATH": "/usr/bin:/bin", "HOME": tmp_path, "HOLDFAST_PYTHON": sys.executable, **variables}
        listing = json.loads(subprocess.check_output([BINARY, "agents", "list", "--json"], env=env))
        return {agent["name"] for agent in listing["items"] if agent["available"]}

    gained = available(ALCF_API_TOKEN="token", FDMNES_EXE="/bin/true") - available()
    assert gained == {"single_agent_iri", "single_agent_xanes"}
