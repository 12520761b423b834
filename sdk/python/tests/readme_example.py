"""Runs the Python example of a README against the stand-in model. As a program, it takes a folder to run it in."""

import os
import re
import subprocess
import sys
from pathlib import Path

from stand_in import StandInModel, call

ROOT = Path(__file__).resolve().parents[3]


def check_example(readme, folder):
    program = folder / "example.py"
    program.write_text(re.search(r"```python\n(.*?)```", readme.read_text(), re.DOTALL)[1])
    with StandInModel() as model:
        model.on("bolts", call("stock", item="bolt"), lambda request: f"There are {request.results[0]}.")
        env = {**os.environ, **model.env, "HOLDFAST_DATA_DIR": str(folder / "data")}
        env.pop("HOLDFAST_MODEL", None)
        done = subprocess.run(
            [sys.executable, program], cwd=folder, env=env, capture_output=True, text=True, timeout=60
        )
    assert (done.returncode, done.stdout) == (0, "There are 120.\n"), done


if __name__ == "__main__":
    check_example(ROOT / "README.md", Path(sys.argv[1]))
