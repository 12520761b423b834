"""The water example through the HTTP API, and reports in a browser that has no network."""

import html
import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from executions import decide, results
from in_process import in_process  # noqa: F401
from simulations import refusal, run
from support import call


def opened(file, folder):
    """The page once its scripts have run."""
    browser = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert browser, "these tests need Chromium"
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server", "--disable-background-networking"]
    command = [browser, "--headless", "--no-sandbox", *offline, f"--user-data-dir={folder}/browser", "--dump-dom"]
    return subprocess.run([*command, file.as_uri()], capture_output=True, encoding="utf-8", check=True).stdout


def rows(page):
    return {html.unescape(key): html.unescape(value) for key, value in re.findall(r'"row">(.*?)</th><td>(.*?)<', page)}


def test_water_is_searched_for_loaded_approved_run_and_reported(serve, tmp_path):
    names = ["smiles_to_coordinate_file", "run_ase", "generate_html"]
    job = {"input_structure_file": "H2O.xyz", "driver": "thermo", "calculator": {"calculator_type": "emt"}}
    calls = [
        call("search_tools", query="smiles structure optimization energy report"),
        call("load_tools", names=names),
        call(names[0], smiles="O"),
        call(names[1], params=job),
        call(names[2], results_json_path="H2O_thermo.json"),
    ]
    script = [{"replies": [*({"calls": [one]} for one in calls), {"text": "Done."}]}]
    server = serve(script, env={"HOLDFAST_PYTHON": os.environ.get("HOLDFAST_PYTHON", sys.executable)})
    execution = server.api("POST", "executions?wait=120", {"input": "Optimise water with EMT.", "thread_id": "t"})
    for name in names:
        assert [interrupt["name"] for interrupt in execution["interrupts"]] == [name], results(server, execution)
        execution = decide(server, execution)
    assert execution["status"] == "completed"
    said = [
        message["content"] for message in server.api("GET", "threads/t/messages")["items"] if message["role"] == "tool"
    ]
    assert all(name in said[0] for name in names)
    assert json.loads(said[3])["potential_energy"] == pytest.approx(1.8791, abs=1e-3)

    report = tmp_path / "report.html"
    report.write_bytes(server.api("GET", "threads/t/files/workspace/H2O_thermo.html"))
    page = opened(report, tmp_path)
    expected = {
        "Potential energy": "1.8791 eV",
        "Enthalpy": "2.3523 eV",
        "Gibbs free energy": "1.7351 eV",
        "1": "237.5",
    }
    assert {label: rows(page)[label] for label in expected} == expected
    assert '<div id="drawing"><svg' in page and page.count("<circle") == 3


def test_text_stays_text_and_the_spectrum_shows_offline(tool, tmp_path):
    name = '<img src=x onerror="document.body.remove()">&amp;.json'
    run(tool, "H2O", "ir", "tblite", output_results_file=name)
    made = tool("generate_html", results_json_path=name, xyz_path="in.xyz", output_path="report.html")
    assert made == {"ok": True, "path": "report.html", "formula": "H2O", "results_json_path": name}
    page = opened(tool.workspace / "report.html", tmp_path)
    assert rows(page)["output_results_file"] == name and "<img" not in page
    assert 'aria-label="IR spectrum"' in page and "Intensity (km/mol)" in page
    # The page's own script passed its policy, and asked for the viewer.
    assert re.search(r' src="https://[^"]+/3dmol@\d+\.\d+\.\d+/', page)


def test_the_report_of_a_failed_run_says_so(tool):
    refusal(tool, "H2O", "opt", steps=1)
    tool("generate_html", results_json_path="H2O_opt.json")
    page = (tool.workspace / "H2O_opt.html").read_text(encoding="utf-8")
    assert "This run failed" in page and "Potential energy" not in page and rows(page)["Converged"] == "no"


@pytest.mark.parametrize("text", ["{}", "[]", '{"final_structure": {"numbers": [1], "positions": [[0, 0, 0]]}}'])
def test_other_json_makes_no_report(tool, text):
    (tool.workspace / "a.json").write_text(text)
    assert "not a results file" in tool.error("generate_html", results_json_path="a.json")
    assert not (tool.workspace / "a.html").exists()
