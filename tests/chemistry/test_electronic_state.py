"""A run treats the species that was meant, with its spin, charge and isotopes, or it is refused."""

import pytest
from ase import Atoms
from ase.build import molecule
from in_process import in_process  # noqa: F401
from simulations import refusal, run


def built(tool, smiles):
    return tool("smiles_to_coordinate_file", smiles=smiles)["path"]


@pytest.mark.parametrize(
    ("smiles", "multiplicity"),
    [
        *{"O=O": 3, "[O][O]": 3, "S=O": 3, "[CH2]": 3, "[NH]": 3, "[O-][O]": 2, "[CH3]": 2, "[N]=O": 2}.items(),
        *{"[H]": 2, "[C]": 3, "[N]": 4, "[O]": 3, "[O+]": 4, "[Cl-]": 1, "[Na+]": 1, "[C-]#[O+]": 1}.items(),
    ],
)
def test_the_ground_state_is_the_default(tool, smiles, multiplicity):
    assert run(tool, built(tool, smiles), "energy", "tblite")["calculator"]["multiplicity"] == multiplicity


@pytest.mark.parametrize("smiles", ["[CH2]C[CH2]", "Cl[Fe]Cl", "[Fe+2]"])
def test_a_spin_that_the_structure_does_not_settle_must_be_given(tool, smiles):
    tool.text("save_atomsdata_to_file", atomsdata=tool("smiles_to_atomsdata", smiles=smiles), fname="a.xyz")
    for file in (built(tool, smiles), "a.xyz"):
        assert "Give a multiplicity" in refusal(tool, file, "energy", "tblite")
    assert run(tool, "a.xyz", "energy", "tblite", {"multiplicity": 3})["calculator"]["multiplicity"] == 3


def test_a_calculator_without_spin_takes_the_ground_state_alone(tool):
    oxygen = built(tool, "O=O")
    done = run(tool, oxygen, "thermo")
    assert done["calculator"]["multiplicity"] == 3
    assert run(tool, done["structure_file"], "energy")["calculator"]["multiplicity"] == 3
    assert "cannot treat multiplicity 1" in refusal(tool, oxygen, "energy", "emt", {"multiplicity": 1})
    assert "cannot treat multiplicity 3" in refusal(tool, "H2O", "thermo", "emt", {"multiplicity": 3})


def test_a_metal_cluster_needs_a_spin_only_for_its_entropy(tool):
    nickel = Atoms("Ni2", [(0, 0, 0), (0, 0, 2.2)])
    relaxed = run(tool, nickel, "opt")["structure_file"]
    assert "Give a multiplicity" in refusal(tool, relaxed, "thermo")
    assert "only the entropy" in run(tool, relaxed, "thermo", "emt", {"multiplicity": 3})["warnings"][0]


def test_an_ion_has_the_same_dipole_wherever_it_is(tool):
    hydroxide = Atoms("OH", [(0, 0, 0), (0, 0, 0.97)], info={"charge": -1})
    here = run(tool, hydroxide, "dipole", "tblite")
    hydroxide.translate([5, 6, 7])
    there = run(tool, hydroxide, "dipole", "tblite")
    assert there["dipole_moment_debye"] == pytest.approx(here["dipole_moment_debye"], abs=1e-3)
    saved = tool("extract_output_json", json_file=there["results_file"])
    assert saved["final_structure"]["positions"][0] == [5, 6, 7]


def test_an_isotope_lowers_the_symmetry_and_goes_on_with_the_structure(tool):
    heavy = molecule("H2O")
    heavy.set_masses([15.999, 1.008, 2.014])
    first = run(tool, heavy, "thermo")
    again = run(tool, first["results_file"], "thermo")
    for done in (first, again):
        assert done["result"]["thermochemistry"]["symmetry_number"] == 1
    assert again["result"]["thermochemistry"] == pytest.approx(first["result"]["thermochemistry"], abs=1e-4)
