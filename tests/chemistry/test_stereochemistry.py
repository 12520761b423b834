"""The isomer that is named is the one that is built."""

import pytest
from ase import Atoms
from in_process import in_process  # noqa: F401
from rdkit import Chem
from rdkit.Chem import rdDetermineBonds

FUMARIC = "C(=C/C(=O)O)\\C(=O)O"
MALEIC = "C(=C\\C(=O)O)\\C(=O)O"
ALANINE = "C[C@@H](C(=O)O)N"
GLUCOSE = "C([C@@H]1[C@H]([C@@H]([C@H]([C@H](O1)O)O)O)O)O"
CAMPHOR = "C[C@@]12CC[C@@H](C1(C)C)CC2=O"


def inchi_in(file):
    """From the coordinates alone."""
    count, _, *rows = file.read_text().splitlines()
    molecule = Chem.MolFromXYZBlock("\n".join([count, "", *rows, ""]))
    rdDetermineBonds.DetermineBonds(molecule)
    return Chem.MolToInchi(molecule)


def inchi_of(smiles):
    return Chem.MolToInchi(Chem.MolFromSmiles(smiles))


@pytest.fixture
def look_up(tool, service, monkeypatch):
    monkeypatch.setenv("PUBCHEM_URL", service.url)

    def look_up(smiles):
        flat = Chem.MolToSmiles(Chem.MolFromSmiles(smiles), isomericSmiles=False)
        service.answers = [
            {"PropertyTable": {"Properties": [{"CID": 1, "SMILES": smiles, "ConnectivitySMILES": flat}]}}
        ]
        return tool("molecule_name_to_smiles", name="a name")

    return look_up


@pytest.mark.parametrize(
    "smiles", [FUMARIC, MALEIC, ALANINE, GLUCOSE, CAMPHOR, "C1CCC/C=C/CC1", "C/C=N/O", "C[C@H]1CC[C@@H](C)CC1"]
)
def test_a_name_keeps_its_stereochemistry_through_to_the_coordinates(tool, look_up, smiles):
    found = look_up(smiles)
    assert found == {"name": "a name", "smiles": smiles, "cid": 1}
    for seed in (1, 2025):
        built = tool("smiles_to_coordinate_file", smiles=found["smiles"], randomSeed=seed)
        assert "warnings" not in built
        assert inchi_in(tool.workspace / built["path"]) == inchi_of(smiles)


@pytest.mark.parametrize(
    ("smiles", "undefined"),
    [
        ("CC=CC", ["C1=C2"]),
        ("CC(N)C(=O)O", ["C1"]),
        ("C[C@H](O)C(C)N", ["C3"]),
        ("C/C=C/C=CC", ["C3=C4"]),
        ("CC1(C)C2CCC1(C)C(=O)C2", ["C3", "C6"]),
    ],
)
def test_undefined_stereocentres_are_named_with_the_isomer_that_was_built(tool, look_up, smiles, undefined):
    assert look_up(smiles)["undefined_stereocentres"] == undefined
    built = tool("smiles_to_coordinate_file", smiles=smiles)
    assert built["undefined_stereocentres"] == undefined
    assert inchi_in(tool.workspace / built["path"]) == inchi_of(built["built_smiles"])
    inline = tool("smiles_to_atomsdata", smiles=smiles)
    assert built["built_smiles"] in inline["warnings"][0]
    assert tool.text("save_atomsdata_to_file", atomsdata=inline).endswith(".xyz")


@pytest.mark.parametrize(("shape", "angle"), [("SP1", 90), ("SP2", 180)])
def test_a_square_complex_is_cis_or_trans_as_written(tool, shape, angle):
    built = tool("smiles_to_atomsdata", smiles=f"Cl[Pt@{shape}](Cl)(<-[NH3])<-[NH3]")
    assert Atoms(built["numbers"], built["positions"]).get_angle(0, 1, 2) == pytest.approx(angle, abs=20)


@pytest.mark.parametrize(("smiles", "cause"), [("C1CC/C=C/CC1", "trans double bond"), ("CC=[C@]=CC", "chiral allene")])
def test_a_configuration_that_would_be_dropped_is_refused(tool, smiles, cause):
    assert cause in tool.error("smiles_to_coordinate_file", smiles=smiles)


@pytest.mark.parametrize("smiles", ["C1CC/C=C\\CC1", "C/C1=C/CCCC1", "C/C=C1/CCCC(=O)C1"])
def test_a_double_bond_that_a_small_ring_allows_is_built(tool, smiles):
    assert tool("smiles_to_coordinate_file", smiles=smiles)["ok"]
