import ase.io
import pytest
from samples import CIF
from stand_ins import program

RUN = "my.mof--H2O-298.15-1000"


def printing(*blocks, error="3.00000"):
    def component(number, name, values, error):
        lines = [f"BLOCK [0], Blocksize: 20, Average: {value:.5f}, ErrorBar: 0.00000\n" for value in values]
        overall = f"Overall: Average: {sum(values) / len(values):.5f}, ErrorBar: {error}\n"
        return f"COMPONENT [{number}] ({name})\n{''.join(lines)}{overall}"

    text = f"== BLOCK AVERAGES (HEAT OF ADSORPTION: kJ/mol) ==\n{component(1, 'H2O', [44], error)}"
    text += f"== BLOCK AVERAGES (LOADING: # MOLECULES)==\n{component(0, 'framework.cif', [1], '0.00000')}"
    text += f"{component(1, 'H2O', blocks, error)}== BLOCK AVERAGES (LOADING: g/L)==\n{component(1, 'H2O', [9], error)}"
    return f"print({text!r})"


def given(**changes):
    return {"graspa_input": {"input_structure_file": "my.mof.CIF", "adsorbate": "H2O", "pressure": 1000, **changes}}


@pytest.fixture
def graspa(tool, tmp_path):
    (tool.workspace / "my.mof.CIF").write_text("\ufeff" + CIF, newline="\r\n")
    tool.env["GRASPA_EXE"] = program(tmp_path / "graspa", printing(31, 29, 30))
    return tmp_path / "graspa"


def test_the_uptake_is_that_of_water_in_the_whole_box(tool, graspa):
    assert tool("run_graspa", **given()) == {
        "status": "success",
        "formula": "O2Si",
        "uptake_in_mol_kg": pytest.approx(30 / (16 * 0.060083), rel=1e-4),
        "error_in_mol_kg": 3.1,
        "adsorbate": "H2O",
        "temperature_in_K": 298.15,
        "pressure_in_Pa": 1000,
        "unit_cells": [4, 4, 1],
        "force_field": "UFF, TIP4P-Ew",
        "cif_path": "my.mof.CIF",
        "log_file": f"{RUN}/raspa.log",
    }


def test_the_inputs_are_laid_out_as_graspa_reads_them(tool, graspa):
    tool("run_graspa", **given(n_cycles=500))
    rows = {file.name: [*map(str.split, file.read_text().splitlines())] for file in (tool.workspace / RUN).iterdir()}
    settings = {row[0]: " ".join(row[1:]) for row in rows["simulation.input"] if row}
    expected = {"NumberOfProductionCycles": "500", "UnitCells": "0 4 4 1", "Temperature": "298.15", "Pressure": "1000"}
    assert settings.items() >= expected.items()
    sites = [(row[0], float(row[1]), float(row[4])) for row in rows["framework.cif"][-3:]]
    assert sites == [("Si1", 0, 1.5), ("O2", 0.2, -0.75), ("O3", 0.8, -0.75)]
    assert ase.io.read(tool.workspace / RUN / "framework.cif").cell.cellpar() == pytest.approx([9, 9, 26, 90, 90, 120])

    mixing, pseudo, water = rows["force_field_mixing_rules.def"], rows["pseudo_atoms.def"], rows["H2O.def"]
    assert mixing[5] == pseudo[1] == ["5"]
    assert [row[0] for row in mixing[7:12]] == [row[0] for row in pseudo[3:]] == ["Ow", "Hw", "Mw", "O", "Si"]
    assert [float(word) for word in mixing[10][2:]] == pytest.approx([30.19, 3.118], abs=0.005)
    assert (water[5], water[9]) == (["4"], ["rigid"])
    charges = {row[0]: float(row[6]) for row in pseudo[3:]}
    assert sum(charges[row[1]] for row in water[13:17]) == 0


def test_a_second_run_has_a_folder_of_its_own(tool, graspa):
    logs = [tool("run_graspa", **given(n_cycles=cycles))["log_file"] for cycles in (100, 200)]
    assert logs == [f"{RUN}/raspa.log", f"{RUN}_2/raspa.log"]


def test_equal_blocks_have_no_error_bar(tool, graspa):
    program(graspa, printing(30, 30, 30, error="-nan"))
    assert tool("run_graspa", **given())["error_in_mol_kg"] is None


def test_an_uptake_that_would_be_wrong_is_not_given(tool, graspa):
    (tool.workspace / "bare.cif").write_text(CIF.replace("_atom_site_charge", "_atom_site_other"))
    (tool.workspace / "ion.cif").write_text(CIF.replace("1.5", "2.5"))
    assert "no partial charges" in tool.error("run_graspa", **given(input_structure_file="bare.cif"))
    assert "net charge of 1.00" in tool.error("run_graspa", **given(input_structure_file="ion.cif"))
    program(graspa, printing(10, 20, 30))
    assert "not at equilibrium" in tool.error("run_graspa", **given())


@pytest.mark.parametrize(
    ("code", "message"),
    [("sys.exit('no CUDA device')", "no CUDA device"), ("pass", "no average"), (printing(float("nan")), "no average")],
    ids=["exit", "silent", "nan"],
)
def test_a_failed_run_gives_no_number(tool, graspa, code, message):
    program(graspa, code)
    assert message in tool.error("run_graspa", **given())


def test_bad_input_is_refused(tool, graspa):
    (tool.workspace / "he.xyz").write_text("1\n\nHe 0 0 0\n")
    (tool.workspace / "unknown.cif").write_text(CIF.replace("-0.75", "?"))
    assert "not periodic" in tool.error("run_graspa", **given(input_structure_file="he.xyz"))
    assert "not a number" in tool.error("run_graspa", **given(input_structure_file="unknown.cif"))
    assert "one of gRASPA's inputs" in tool.error("run_graspa", **given(output_result_file="H2O.def"))
    tool.env["GRASPA_EXE"] = "graspa"
    assert "not the absolute path" in tool.error("run_graspa", **given())
