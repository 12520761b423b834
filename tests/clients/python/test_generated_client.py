"""openapi-python-client on openapi/holdfast.json: nothing is left out, and the client runs and type-checks."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from support import ROOT, call, doing


def test_a_generated_client_starts_approves_and_type_checks(serve, tmp_path):
    def run(*command):
        env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    options = ["--meta=none", "--output-path=holdfast_client", "--fail-on-warning"]
    run("openapi-python-client", "generate", "--path", ROOT / "openapi/holdfast.json", *options)
    shutil.copy(Path(__file__).with_name("generated_program.py"), tmp_path)
    # The generator's own client.py does not pass, whatever the document.
    (tmp_path / "mypy.ini").write_text("[mypy]\nstrict = true\n[mypy-holdfast_client.client]\nignore_errors = true\n")
    run("mypy", "generated_program.py", "holdfast_client")

    server = serve(doing(*(call("write_file", file_path=name, content="old") for name in "ab")))
    assert run("python", "generated_program.py", server.url) == "completed 7 Done. 2\n"
    (thread,) = server.api("GET", "threads")["items"]
    assert [server.api("GET", f"threads/{thread['id']}/files/workspace/{name}") for name in "ab"] == [b"old", b"new"]
