"""Prints a PBS job's state. It changes nothing, so it runs without approval."""

from __future__ import annotations

import json
import subprocess
import sys
import time

SHOWN = ("Job_Name", "job_state", "queue", "comment", "Exit_status", "resources_used.walltime", "Output_Path")
# X is a finished member of an array, and M a job that another server now has.
ENDED = ("F", "X", "M")


def qstat(*words: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(["qstat", *words], capture_output=True, encoding="utf-8", errors="replace", timeout=120)


def status(job_id: str) -> dict[str, str]:
    # A server that keeps no history refuses -x, even for a running job.
    done = qstat("-f", job_id)
    if "Job has finished" in done.stderr:
        done = qstat("-x", "-f", job_id)
    if done.returncode != 0:
        sys.exit(f"{done.stderr.strip()}\nThe job may have ended and left no history: look for its output.")
    # A long value goes on after a line break and a tab.
    lines = (line.strip().partition(" = ") for line in done.stdout.replace("\n\t", "").splitlines())
    job = {key: value for key, _, value in lines if key in SHOWN}
    if "job_state" not in job:
        sys.exit(f"qstat gave no job_state:\n{done.stdout[:2000]}")
    return job


def main() -> None:
    arguments = json.load(sys.stdin)
    deadline = time.monotonic() + 60 * arguments.get("wait_minutes", 0)
    job = status(arguments["job_id"])
    while job["job_state"] not in ENDED and time.monotonic() < deadline:
        time.sleep(60)
        job = status(arguments["job_id"])
    print(json.dumps(job))


if __name__ == "__main__":
    main()
