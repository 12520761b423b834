"""The Python, document and docking tools through the HTTP API, in the sandbox."""

import base64
import json
import os
import shutil

import pytest
from executions import decide, results
from samples import PAGES, QUESTION, pdf, peptide
from support import call


@pytest.fixture
def start(serve):
    """Each keyword is an input, with the calls of each step that follows it."""

    def start(agent=None, **turns):
        script = [
            {"when": when, "replies": [*({"calls": calls} for calls in steps), {"text": "Done."}]}
            for when, steps in turns.items()
        ]
        return serve(script, agent=agent, env={"HOLDFAST_PYTHON": os.environ["HOLDFAST_PYTHON"]})

    return start


def using(name, **args):
    return [[call("load_tools", names=[name])], [call(name, **args)]]


def last_result(server, text, *, asks, thread="t", **body):
    execution = server.api("POST", "executions?wait=110", {"input": text, "thread_id": thread, **body})
    if asks:
        execution = decide(server, execution)
    assert execution["status"] == "completed", execution
    return results(server, execution)[-1]["content"]


def crash_and_lose_the_disk(server):
    server.kill()
    shutil.rmtree(server.folder / "data/workspaces")
    server.start()


def test_docking_gives_poses_and_scores(start):
    docking_input = {"candidate": "Oc1ccccc1", "receptor": "peptide.pdb", "exhaustiveness": 1}
    server = start(Dock=using("run_docking", docking_input=docking_input))
    result = json.loads(last_result(server, "Dock", asks=True, files={"peptide.pdb": peptide()}))
    assert result["best_affinity_kcal_mol"] == result["poses"][0]["affinity_kcal_mol"] < 0
    poses = server.api("GET", f"threads/t/files/workspace/{result['poses_file']}")
    assert poses.count(b"VINA RESULT") == len(result["poses"]) > 1


def test_a_question_finds_its_passage_before_and_after_a_crash(start):
    server = start(Load=using("load_document", file_path="a.pdf"), Ask=using("query_knowledge_base", query=QUESTION))
    files = {"a.pdf": {"base64": base64.b64encode(pdf()).decode()}}
    assert json.loads(last_result(server, "Load", asks=True, files=files))["num_chunks"] == 3
    answer = json.loads(last_result(server, "Ask", asks=True))
    found = answer["results"][0]
    assert (found["content"], found["metadata"]) == (PAGES[1], {"source": "a.pdf", "page": 2})
    crash_and_lose_the_disk(server)
    assert json.loads(last_result(server, "Ask", asks=True)) == answer
    assert "No document is loaded" in last_result(server, "Ask", asks=True, thread="other")


def test_documents_need_no_network(start):
    agent = {"sandbox": {"isolation": "landlock"}}
    server = start(agent, Load=using("load_document", file_path="a.txt"))
    assert json.loads(last_result(server, "Load", asks=True, files={"a.txt": PAGES[1]}))["num_chunks"] == 1


def test_variables_outlast_a_crash_and_stay_in_their_thread(start):
    define = "import math\nradius = 2\ndef area(): return math.pi * radius**2"
    server = start(Define=using("python_repl", code=define), Use=using("python_repl", code="round(area(), 2)"))
    last_result(server, "Define", asks=True)
    crash_and_lose_the_disk(server)
    assert last_result(server, "Use", asks=True) == "12.57"
    assert "NameError" in last_result(server, "Use", asks=True, thread="other")


def test_parallel_subagents_lose_no_variable(start):
    tasks = [call("task", description=f"Part{n}") for n in range(4)]
    parts = {f"Part{n}": using("python_repl", code=f"v{n} = {10**n}") for n in range(4)}
    total = using("python_repl", code="v0 + v1 + v2 + v3")
    server = start({"interrupt_on": {"execute": False}}, Split=[tasks], Total=total, **parts)
    last_result(server, "Split", asks=False)
    crash_and_lose_the_disk(server)
    assert last_result(server, "Total", asks=False) == "1111"
