"""Structures from SMILES and files, their symmetry, and the small tools."""

import json
import subprocess
import sys

import ase.io
import numpy as np
import pytest
from ase.build import bulk, molecule
from conftest import PACK
from in_process import in_process  # noqa: F401

WATER = "3\nit's \"water\nO 0 0 0.119\nH 0 0.763 -0.477\nH 0 -0.763 -0.477\n"
ATOMS = {
    "numbers": [8, 1, 1],
    "positions": [[0, 0, 0.119], [0, 0.763, -0.477], [0, -0.763, -0.477]],
    "cell": [[0, 0, 0]] * 3,
    "pbc": [False] * 3,
}
ALLOY = """data_alloy
_cell_length_a 3
_cell_length_b 3
_cell_length_c 3
_cell_angle_alpha 90
_cell_angle_beta 90
_cell_angle_gamma 90
_symmetry_space_group_name_H-M 'P 1'
loop_
_atom_site_label
_atom_site_type_symbol
_atom_site_fract_x
_atom_site_fract_y
_atom_site_fract_z
_atom_site_occupancy
Cu1 Cu 0 0 0 0.5
Au1 Au 0 0 0 0.5
"""


def data(atoms):
    return {"numbers": atoms.numbers.tolist(), "positions": atoms.positions.tolist()}


def test_a_smiles_gives_the_same_structure_inline_and_as_a_file(tool):
    made = tool("smiles_to_coordinate_file", smiles="CCO", output_file="a/b.xyz")
    assert made == {"ok": True, "path": "a/b.xyz", "smiles": "CCO", "formula": "C2H6O", "natoms": 9}
    inline = tool("smiles_to_atomsdata", smiles="CCO")
    assert tool("file_to_atomsdata", fname="a/b.xyz") == inline
    assert tool("smiles_to_atomsdata", smiles="CCO", randomSeed=1) != inline


def test_an_ion_keeps_its_charge_or_is_not_saved(tool):
    ion = tool("smiles_to_atomsdata", smiles="[NH4+]")
    tool.text("save_atomsdata_to_file", atomsdata=ion)
    assert tool("file_to_atomsdata", fname="H4N.xyz")["charge"] == 1
    assert "would lose the structure's charge" in tool.error("save_atomsdata_to_file", atomsdata=ion, fname="a.pdb")


@pytest.mark.parametrize(
    ("smiles", "cause"),
    [
        ("water", "molecule_name_to_smiles"),
        ("C(C)(C)(C)(C)C", "valence"),
        ("C O", "no spaces"),
        ("Cé", "ASCII"),
        ("*C", "wildcard"),
        ("[Na+]~[Cl-]", "bond of no order"),
        ("[2H]O", "isotope"),
        ("[Na+].[Cl-]", "several molecules"),
        ("C" * 400, "at most 1000"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_smiles_makes_no_file(tool, smiles, cause):
    assert cause in tool.error("smiles_to_coordinate_file", smiles=smiles)
    assert not list(tool.workspace.iterdir())


@pytest.mark.parametrize(
    ("smiles", "warning"),
    [
        ("CC=CC", "stereochemistry"),
        ("CC(N)C(=O)O", "stereochemistry"),
        ("CC1CCC(C)CC1", "stereochemistry"),
        ("FP(F)(F)(F)F", "rough"),
        ("C/C=C/[C@H](C)O", None),
        ("C1=CCCCC1", None),
        ("NC(N)=N", None),
        ("C1C2CC3CC1CC(C2)C3", None),
    ],
)
def test_a_structure_that_the_smiles_does_not_settle_comes_with_a_warning(tool, smiles, warning):
    warnings = tool("smiles_to_coordinate_file", smiles=smiles).get("warnings", [])
    assert [warning in text for text in warnings] == ([True] if warning else [])


def test_a_path_with_nul_is_refused(tool):
    assert "NUL" in tool.error("smiles_to_coordinate_file", smiles="O", output_file="a\0.xyz")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("mysql@1.xyz", WATER.encode()),
        ("WATER.XYZ", ("\ufeff" + WATER.replace("\n", "\r\n") + "\r\n").encode()),
        ("numbers.xyz", WATER.replace("O ", "8 ").replace("H ", "1 ").encode()),
        ("wide.xyz", WATER.encode("utf-16")),
        ("frames.xyz", b"1\n\nHe 0 0 0\n\n" + WATER.encode()),
        ("atoms.json", json.dumps(ATOMS).encode()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_as_people_save_them_read_alike(tool, name, content):
    (tool.workspace / name).write_bytes(content)
    assert tool("file_to_atomsdata", fname=name) == ATOMS


@pytest.mark.parametrize("name", ["a.cif", "POSCAR", "a.pdb", "a.traj", "a.json", "a.xsf", "a.gen"])
def test_a_crystal_survives_each_format(tool, name):
    salt = bulk("NaCl", "rocksalt", a=5.6, cubic=True)
    saved = data(salt) | {"cell": salt.cell.tolist(), "pbc": [True] * 3}
    assert tool.text("save_atomsdata_to_file", atomsdata=saved, fname=name) == f"Saved Cl4Na4 to {name}"
    read = tool("file_to_atomsdata", fname=name)
    for key, value in saved.items():
        np.testing.assert_allclose(read[key], value, atol=1e-3)


@pytest.mark.parametrize("name", ["a.mol", "a.sdf", "a.pdb"])
def test_molecules_that_rdkit_wrote(tool, name):
    from rdkit import Chem

    water = Chem.MolFromXYZBlock(WATER)
    cube = "CRYST1    1.000    1.000    1.000  90.00  90.00  90.00 P 1           1\n"
    (tool.workspace / name).write_text(cube + Chem.MolToPDBBlock(water) if "pdb" in name else Chem.MolToMolBlock(water))
    assert tool("file_to_atomsdata", fname=name) == ATOMS


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.xyz", None, "is missing"),
        ("a.xyz", "", "cannot be read"),
        ("a.xyz", WATER.replace("3", "4", 1), "announces 4 atoms and has 3"),
        ("a.xyz", WATER.replace("3", "2", 1), "expected a count"),
        ("a.xyz", WATER.replace("0.119", "nan"), "not a number"),
        ("a.xyz", WATER.replace("O ", "X "), "no element"),
        ("a.xyz", WATER.replace("O ", "Ow "), "expected an element"),
        ("a.cif", "nonsense", "cannot be read"),
        ("a.cif", ALLOY, "partly occupied"),
        ("a.pdb", "nonsense", "0 atoms"),
        ("a.traj", "nonsense", "cannot be read"),
        ("a.docx", WATER, "no known structure format"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_bad_file_is_refused(tool, name, text, cause):
    if text is not None:
        (tool.workspace / name).write_text(text)
    assert cause in tool.error("file_to_atomsdata", fname=name)


@pytest.mark.parametrize(
    ("change", "name", "cause"),
    [
        ({"numbers": [8, 1]}, "a.xyz", "2 numbers but 3 positions"),
        ({"pbc": [True] * 3}, "a.xyz", "cell is missing"),
        ({}, "POSCAR", "needs a cell"),
    ],
)
def test_bad_atoms_leave_the_file_as_it_was(tool, change, name, cause):
    (tool.workspace / name).write_text("old")
    assert cause in tool.error("save_atomsdata_to_file", atomsdata=ATOMS | change, fname=name)
    assert (tool.workspace / name).read_text() == "old"


@pytest.mark.parametrize(
    ("name", "number", "linear"),
    [("H", 1, False), ("CO2", 2, True), ("HCN", 1, True), ("NH3", 3, False), ("C6H6", 12, False)],
)
def test_symmetry(tool, name, number, linear):
    atoms = molecule(name)
    atoms.rotate(37, (1, 2, 3))
    assert tool("get_symmetry_number", atomsdata=data(atoms)) == number
    assert tool("is_linear_molecule", atomsdata=data(atoms)) is linear


def test_symmetry_is_that_of_one_real_molecule(tool):
    crystal = ATOMS | {"cell": (3 * np.eye(3)).tolist(), "pbc": [True] * 3}
    assert "periodic" in tool.error("get_symmetry_number", atomsdata=crystal)
    doubled = {"numbers": [1, 1], "positions": [[0, 0, 0]] * 2}
    assert "atoms 0 and 1" in tool.error("is_linear_molecule", atomsdata=doubled)


def test_a_saved_file_is_one_that_ase_reads(tool):
    tool.text("save_atomsdata_to_file", atomsdata=ATOMS)
    assert data(ase.io.read(tool.workspace / "H2O.xyz")) == {key: ATOMS[key] for key in ("numbers", "positions")}


def test_json_is_given_back_or_refused(tool):
    file = tool.workspace / "a.json"
    file.write_text('\ufeff{"é": [1, 2.5]}\r\n', encoding="utf-8")
    assert tool("extract_output_json", json_file="a.json") == {"é": [1, 2.5]}
    for text in ["{", "[NaN]", "[1e999]", "[" * 100_000]:
        file.write_text(text)
        assert "not valid JSON" in tool.error("extract_output_json", json_file="a.json")


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("0.1 + 0.2", "0.3"),
        (" 2**-1 *\n sqrt(16) + cos(pi) + log(e)", "2"),
        ("3000000000 * 4000000000", "1.2e+19"),
        ("1.602e-19 * 2", "3.204e-19"),
        ("-7 % 3 + 7 // 2", "5"),
    ],
)
def test_arithmetic(tool, expression, value):
    assert tool.text("calculator", expression=expression) == value


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("1/0", "no finite real value"),
        ("sqrt(-1)", "no finite real value"),
        ("(-8)**0.5", "no finite real value"),
        ("9**9**9", "no finite real value"),
        ("2^3", "**"),
        ("2 +", "not an expression"),
        ("1,5", "not allowed"),
        ("pi.real", "not allowed"),
        ("print(1)", "not allowed"),
        ("log(8, 2)", "takes 1 argument"),
        ("-" * 1900 + "1", "nested too deeply"),
    ],
    ids=lambda value: value[:12],
)
def test_bad_arithmetic(tool, expression, cause):
    assert cause in tool.error("calculator", expression=expression)


def test_running_out_of_memory_is_a_message():
    fail = "import chemistry.jsonfile as it; it.read_json = lambda path: bytes(1 << 60)"
    code = f"import sys, run; sys.argv[1:] = ['jsonfile:extract_output_json']; {fail}; sys.exit(run.main())"
    command = [sys.executable, "-B", "-c", code]
    done = subprocess.run(command, input='{"json_file": "a"}', capture_output=True, text=True, cwd=PACK)
    assert (done.returncode, done.stderr) == (1, "") and "sandbox.memory_mb" in done.stdout
