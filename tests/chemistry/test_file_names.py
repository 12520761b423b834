"""No tool replaces a file, and no two calls get the same name."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import Tools
from in_process import in_process  # noqa: F401
from simulations import job, refusal, run

HELIUM = {"numbers": [2], "positions": [[0, 0, 0]]}


def contents(tool):
    return {file: file.read_bytes() for file in tool.workspace.rglob("*") if file.is_file()}


def test_calls_that_overlap_with_default_names_each_get_their_own_molecule(tmp_path_factory):
    tool = Tools(tmp_path_factory.mktemp("processes"))

    def build_and_run(smiles):
        built = tool("smiles_to_coordinate_file", smiles=smiles)
        return built, run(tool, built["path"], "opt")

    molecules = [("O", "H2O", 1.8791), ("N#N", "N2", 0.2628)] * 2
    with ThreadPoolExecutor(4) as pool:
        outcomes = list(pool.map(build_and_run, [smiles for smiles, _, _ in molecules]))
    for (_, formula, energy), (built, done) in zip(molecules, outcomes, strict=True):
        for result in (done, tool("extract_output_json", json_file=done["results_file"])):
            assert (result["formula"], result["input_structure_file"]) == (formula, built["path"])
            assert result["potential_energy"] == pytest.approx(energy, abs=1e-3)
    names = sorted(done["results_file"] for _, done in outcomes)
    assert names == ["H2O_opt.json", "H2O_opt_2.json", "N2_opt.json", "N2_opt_2.json"]


def test_isomers_get_different_files_and_a_repeated_call_the_same(tool):
    paths = [tool("smiles_to_coordinate_file", smiles=smiles)["path"] for smiles in ("CCO", "COC", "CCO")]
    assert paths == ["C2H6O.xyz", "C2H6O_2.xyz", "C2H6O.xyz"]


def test_default_names_pass_over_the_files_of_the_user(tool):
    arguments = job(tool, "H2O", "vib")
    for name in ("He.xyz", "H2O_vib.json", "H2O_vib_2_final.xyz", "H2O_vib_3_modes/mode_1.traj", "H2O_vib_4.html"):
        (tool.workspace / name).parent.mkdir(exist_ok=True)
        (tool.workspace / name).write_text("mine")
    before = contents(tool)
    assert tool.text("save_atomsdata_to_file", atomsdata=HELIUM) == "Saved He to He_2.xyz"
    assert tool("run_ase", params=arguments)["results_file"] == "H2O_vib_4.json"
    assert tool("generate_html", results_json_path="H2O_vib_4.json")["path"] == "H2O_vib_4_2.html"
    assert contents(tool).items() > before.items()


def test_a_given_name_that_is_taken_is_refused(tool):
    results = run(tool, "H2O", "energy")["results_file"]
    for name in ("mine.xyz", "mine.html", "mine.json", "other_final.xyz"):
        (tool.workspace / name).write_text("mine")
    (tool.workspace / "link.xyz").symlink_to("nowhere.xyz")
    before = contents(tool)
    messages = {
        "mine.xyz": tool.error("smiles_to_coordinate_file", smiles="O", output_file="mine.xyz"),
        "link.xyz": tool.error("save_atomsdata_to_file", atomsdata=HELIUM, fname="link.xyz"),
        "mine.html": tool.error("generate_html", results_json_path=results, output_path="mine.html"),
        "mine.json": refusal(tool, "in.xyz", "opt", output_results_file="mine.json"),
        "other_final.xyz": refusal(tool, "in.xyz", "opt", output_results_file="other.json"),
    }
    assert [name for name, message in messages.items() if not message.startswith(f"{name} exists")] == []
    assert contents(tool) == before


def test_a_run_that_fails_at_once_leaves_its_name_free(tool):
    refusal(tool, "H2O", "opt", "tblite", {"max_iterations": 1}, output_results_file="a.json")
    assert run(tool, "H2O", "opt", "tblite", output_results_file="a.json")["results_file"] == "a.json"


def test_a_report_does_not_show_one_molecule_with_the_numbers_of_another(tool):
    results = run(tool, "H2O", "energy")["results_file"]
    other = tool("smiles_to_coordinate_file", smiles="N#N")["path"]
    assert "holds N2" in tool.error("generate_html", results_json_path=results, xyz_path=other)
