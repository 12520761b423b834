"""The tools that call out, through the HTTP API, the sandbox and its proxy."""

import json
import sys

import pytest
from executions import decide, results
from stand_ins import program
from support import call

ID = "55c1c993-1124-47f9-b823-514ba3849a9a"
JOB = {"executable": "/bin/true"}
TOKEN = "token-of-the-server"


@pytest.fixture
def start(serve):
    """Loads the tool of the last call, and makes each call in a reply of its own."""

    def start(*calls, **env):
        steps = [call("load_tools", names=[calls[-1]["name"]]), *calls]
        script = [{"replies": [*({"calls": [step]} for step in steps), {"text": "Done."}]}]
        agent = {"interrupt_on": {"write_file": False}}
        server = serve(script, agent=agent, env={"HOLDFAST_PYTHON": sys.executable, **env})
        if server.api("GET", "agents/helper")["sandbox"]["isolation"] != "bubblewrap":
            pytest.skip("only bubblewrap holds a list of hosts")
        return server, server.api("POST", "executions?wait=120", {"input": "Go."})

    return start


def last_text(server, execution):
    assert execution["status"] == "completed", execution
    messages = server.api("GET", f"threads/{execution['thread_id']}/messages")["items"]
    content = [message for message in messages if message["role"] == "tool"][-1]["content"]
    return content if isinstance(content, str) else content[0]["text"]


def test_a_name_is_looked_up_only_after_approval(start, service):
    service.answers = [{"PropertyTable": {"Properties": [{"CID": 962, "SMILES": "O"}]}}]
    server, paused = start(call("molecule_name_to_smiles", name="water"), PUBCHEM_URL=service.url)
    assert (paused["status"], service.requests) == ("interrupted", [])
    assert json.loads(last_text(server, decide(server, paused))) == {"name": "water", "smiles": "O", "cid": 962}


def test_a_job_is_submitted_once_and_only_after_approval(start, service):
    service.answers = [{"id": "7.polaris", "status": {"message": f"accepted {TOKEN}"}}]
    env = {"ALCF_IRI_URL": service.url, "ALCF_API_TOKEN": TOKEN, "ALCF_IRI_ALLOW_UNSAFE": "1"}
    server, paused = start(call("alcf_compute_submit_job", machine=ID, jobspec=JOB), **env)
    assert (paused["status"], service.requests) == ("interrupted", [])
    done = decide(server, paused)
    assert json.loads(last_text(server, done)) == {"id": "7.polaris", "status": {"message": "accepted [key]"}}
    assert service.seen() == [("POST", f"/compute/job/{ID}", {}, JOB)]
    assert service.requests[0].headers["authorization"] == f"Bearer {TOKEN}"


def test_a_write_cannot_be_loaded_until_the_operator_allows_it(start, service):
    submit = call("alcf_compute_submit_job", machine=ID, jobspec=JOB)
    server, done = start(submit, ALCF_IRI_URL=service.url, ALCF_API_TOKEN=TOKEN)
    assert "ALCF_IRI_ALLOW_UNSAFE=1" in json.dumps(results(server, done)[0])
    assert service.requests == []


def test_a_program_outside_the_sandbox_runs_in_it(start, tmp_path):
    fdmnes = program(tmp_path / "fdmnes", "Path('xanes_conv.txt').write_text('Energy <xanes>\\n0 1\\n1 3\\n2 2')")
    write = call("write_file", file_path="ne.xyz", content="1\n\nNe 0 0 0\n")
    server, paused = start(write, call("run_xanes", params={"input_structure_file": "ne.xyz"}), FDMNES_EXE=fdmnes)
    assert json.loads(last_text(server, decide(server, paused)))["maximum_eV_from_edge"] == 1
