"""examples/pbs as it is shipped, with a scripted model and stand-ins for PBS's commands."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
from executions import decide, results
from support import ROOT, call, until

EXAMPLE = ROOT / "examples/pbs"
TEMPLATE = "pbs-hpc/assets/job.pbs.template"
FACTS = {
    "JOB_NAME": "water-7f3a",
    "ACCOUNT": "chem",
    "QUEUE": "debug",
    "SELECT": "1:ncpus=4",
    "WALLTIME": "00:10:00",
    "SITE_RESOURCES": "filesystems=home",
    "ENVIRONMENT_SETUP": "",
    "COMMAND": "echo done",
}
JOB = re.sub(r"\{\{(\w+)\}\}", lambda match: FACTS[match[1]], (ROOT / "skills" / TEMPLATE).read_text())

# While the file `hang` exists, the job is queued but its id is never printed.
QSUB = """#!/bin/sh
cd "$(dirname "$0")"
echo "$*" >>queue
if [ -e hang ]; then echo $$ >pid; exec sleep 600; fi
echo 41.pbs
"""
QSTAT = r"""#!/bin/sh
cd "$(dirname "$0")"
case "$*" in
"-f 41.pbs")
    [ -e finished ] && { echo "qstat: 41.pbs Job has finished, use -x or -H" >&2; exit 35; }
    printf 'Job Id: 41.pbs\n    job_state = Q\n    comment = Not Running: Insuffi\n\tcient nodes\n    Priority = 0\n';;
"-x -f 41.pbs") printf 'Job Id: 41.pbs\n    job_state = F\n    Exit_status = 0\n';;
*) echo "qstat: Unknown Job Id $2" >&2; exit 153;;
esac
"""


class Cluster:
    def __init__(self, serve, folder):
        self.pbs = folder
        for name, text in {"qsub": QSUB, "qstat": QSTAT}.items():
            (folder / name).write_text(text)
            (folder / name).chmod(0o755)
        write = call("write_file", file_path="water/job.pbs", content=JOB)
        # A model gets the skill's folder from its prompt.
        submit = call("execute", command="sh ../../data/bundled/*/pbs-hpc/scripts/submit.sh water/job.pbs -f")
        turns = {
            "Prepare": [call("read_file", file_path=f"/holdfast/skills/bundled/{TEMPLATE}"), write],
            "Submit": [submit],
            "Watch": [call("watch_job", job_id="41.pbs")],
            "Wait": [call("watch_job", job_id="41.pbs", wait_minutes=50)],
            "Stranger": [call("watch_job", job_id="7.pbs")],
            "Option": [call("watch_job", job_id="-Q")],
        }
        script = [
            {"when": when, "replies": [*({"calls": [step]} for step in steps), {"text": "Done."}]}
            for when, steps in turns.items()
        ]
        self.server = serve(
            script,
            files={name: (EXAMPLE / name).read_text() for name in ["agent.yaml", "watch_job.py", "jobs/.gitignore"]},
            env={"PATH": f"{folder}:{os.environ['PATH']}", "HOLDFAST_LEASE_SECONDS": "2"},
            flags=["--model", "scripted:replies.json"],
        )
        assert self.decide(self.say("Prepare"))["status"] == "completed"

    def say(self, text):
        return self.server.api("POST", "executions?wait=60", {"input": text, "thread_id": "t"})

    def decide(self, execution, decision="approve", wait=60):
        return decide(self.server, execution, decision, wait)

    def result(self, execution):
        """The last result of a call, once the execution has completed."""
        assert self.server.api("GET", f"executions/{execution['id']}?wait=60")["status"] == "completed"
        return results(self.server, execution)[-1]

    def queue(self):
        return (self.pbs / "queue").read_text().splitlines() if (self.pbs / "queue").exists() else []

    def crash(self, lose_cache):
        self.server.kill()
        if lose_cache:
            shutil.rmtree(self.server.folder / "data/workspaces")
        self.server.start()


@pytest.fixture
def cluster(serve, tmp_path):
    return Cluster(serve, tmp_path)


def test_a_job_is_submitted_after_approval_and_watched_without(cluster):
    assert (cluster.server.folder / "agent/jobs/water/job.pbs").read_text() == JOB
    cluster.result(cluster.decide(cluster.say("Submit"), "reject"))
    paused = cluster.say("Submit")
    cluster.crash(lose_cache=False)
    assert cluster.queue() == []
    assert "41.pbs" in cluster.result(cluster.decide(paused))["content"]
    assert cluster.queue() == ["-f ./job.pbs"]

    queued = json.loads(cluster.result(cluster.say("Watch"))["content"])
    assert queued == {"job_state": "Q", "comment": "Not Running: Insufficient nodes"}
    (cluster.pbs / "finished").touch()
    assert json.loads(cluster.result(cluster.say("Wait"))["content"]) == {"job_state": "F", "Exit_status": "0"}
    assert "Unknown Job Id 7.pbs" in cluster.result(cluster.say("Stranger"))["content"]
    assert cluster.result(cluster.say("Option"))["error"]["code"] == "invalid_arguments"

    cluster.crash(lose_cache=True)
    assert "Submitted before, as 41.pbs" in cluster.result(cluster.decide(cluster.say("Submit")))["content"]
    assert len(cluster.queue()) == 1


@pytest.mark.parametrize("lose_cache", [False, True])
def test_a_crash_in_the_middle_of_qsub_submits_nothing_twice(cluster, lose_cache):
    hang, pid = cluster.pbs / "hang", cluster.pbs / "pid"
    hang.touch()
    execution = cluster.decide(cluster.say("Submit"), wait=0)
    qsub = Path("/proc", until(lambda: pid.exists() and pid.read_text().strip()))
    hang.unlink()
    cluster.crash(lose_cache)
    until(lambda: not qsub.exists())
    assert cluster.result(execution)["error"]["code"] == "outcome_unknown"

    # The model tries again, and a person lets it.
    assert "a job may exist" in cluster.result(cluster.decide(cluster.say("Submit")))["content"]
    assert cluster.queue() == ["-f ./job.pbs"]
