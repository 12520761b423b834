"""run_ase's drivers, with EMT and xTB."""

import ase.io
import pytest
from ase import Atoms, units
from ase.build import bulk, fcc111, molecule
from ase.constraints import FixAtoms
from in_process import in_process  # noqa: F401
from pytest import approx
from simulations import refusal, run


@pytest.mark.parametrize(
    ("smiles", "before", "after", "modes", "enthalpy", "entropy", "gibbs"),
    [
        ("O", 2.3707, 1.8791, [237.5, 2397.2, 3120.3], 2.3523, 2.0701, 1.7351),
        ("N#N", 0.5104, 0.2628, [1231.0], 0.4294, 1.9695, -0.1578),
    ],
)
def test_reference_values(tool, smiles, before, after, modes, enthalpy, entropy, gibbs):
    tool("smiles_to_coordinate_file", smiles=smiles, output_file="molecule.xyz")
    assert run(tool, "molecule.xyz", "energy")["potential_energy"] == approx(before, abs=1e-3)
    done = run(tool, "molecule.xyz", "thermo")
    assert (done["status"], done["converged"], done["energy_unit"]) == ("success", True, "eV")
    assert done["potential_energy"] == approx(after, abs=1e-3)
    assert done["result"]["vibrational_frequencies"]["frequencies"] == approx(modes, abs=5)
    gas = done["result"]["thermochemistry"]
    found = [gas["enthalpy"], gas["entropy"] * 1000, gas["gibbs_free_energy"]]
    assert found == approx([enthalpy, entropy, gibbs], abs=1e-3)
    assert tool("extract_output_json", json_file=done["results_file"])["thermochemistry"] == gas
    assert len(list((tool.workspace / done["modes_folder"]).iterdir())) == len(modes)


def test_methane_is_no_minimum_of_emt(tool):
    tool("smiles_to_coordinate_file", smiles="C", output_file="molecule.xyz")
    assert run(tool, "molecule.xyz", "energy")["potential_energy"] == approx(1.8667, abs=1e-3)
    assert "imaginary modes" in refusal(tool, "molecule.xyz", "thermo")
    saved = tool("extract_output_json", json_file="CH4_thermo.json")
    assert (saved["success"], "thermochemistry" in saved) == (False, False)
    assert saved["potential_energy"] == approx(1.7668, abs=1e-3)


@pytest.mark.parametrize("optimizer", ["lbfgs", "gpmin", "fire", "mdmin"])
def test_each_optimizer_finds_the_minimum(tool, optimizer):
    done = run(tool, "N2", "opt", optimizer=optimizer, output_results_file="runs/n2.json")
    assert done["potential_energy"] == approx(0.2628, abs=1e-3)
    assert (done["trajectory_file"], done["structure_file"]) == ("runs/n2_opt.traj", "runs/n2_final.xyz")
    frames = ase.io.read(tool.workspace / done["trajectory_file"], ":")
    assert frames[-1].get_potential_energy() == approx(done["potential_energy"], abs=1e-6)


def test_a_run_that_does_not_converge_gives_no_energy_and_can_go_on(tool):
    assert "did not converge in 1 steps" in refusal(tool, "H2O", "opt", steps=1)
    saved = tool("extract_output_json", json_file="H2O_opt.json")
    assert (saved["success"], saved["converged"], "potential_energy" in saved) == (False, False, False)
    assert run(tool, "H2O_opt_final.xyz", "opt")["potential_energy"] == approx(1.879, abs=1e-3)


def test_the_imaginary_mode_of_a_saddle_point_is_not_taken_for_a_rotation(tool):
    flat = Atoms("NH3", [(0, 0, 0), (1, 0, 0), (-0.5, 0.75**0.5, 0), (-0.5, -(0.75**0.5), 0)])
    done = run(tool, flat, "vib", "tblite")
    modes = done["result"]["vibrational_frequencies"]
    assert (modes["imaginary_modes"], len(modes["frequencies"])) == (1, 6)
    assert modes["frequencies"][0] < -500 and modes["frequencies"][1] > 1000
    assert "not a minimum" in done["warnings"][0]


def test_the_spectrum_of_a_linear_molecule_that_starts_bent(tool):
    bent = molecule("CO2")
    bent.positions[0, 0] += 0.1
    done = run(tool, bent, "ir", "TBLite")
    modes = done["result"]["vibrational_frequencies"]
    assert modes["frequencies"] == approx([601, 601, 1425, 2594], abs=10)
    assert modes["intensities"] == approx([69, 69, 0, 1046], abs=5)
    assert (tool.workspace / done["ir_plot_file"]).read_bytes().startswith(b"\x89PNG")
    assert len((tool.workspace / done["frequencies_file"]).read_text().splitlines()) == 5


def test_an_atom_has_the_entropy_of_sackur_and_tetrode(tool):
    gas = run(tool, Atoms("Ar"), "thermo", "tblite", pressure=1e5)["result"]["thermochemistry"]
    assert gas["entropy"] * units.mol / units.J == approx(154.85, abs=0.02)
    assert run(tool, Atoms("Ar"), "ir", "tblite")["result"]["vibrational_frequencies"]["frequencies"] == []


def test_the_multiplicity_counts_and_goes_on_with_the_structure(tool):
    tool("smiles_to_coordinate_file", smiles="O=O")
    singlet = run(tool, "O2.xyz", "thermo", "tblite", {"multiplicity": 1})
    triplet = run(tool, "O2.xyz", "thermo", "tblite")
    entropies = [done["result"]["thermochemistry"]["entropy"] for done in (singlet, triplet)]
    assert entropies[1] - entropies[0] == approx(units.kB * 1.0986, rel=0.02)
    for done in (singlet, triplet):
        for file in (done["results_file"], done["structure_file"]):
            assert run(tool, file, "energy", "tblite")["potential_energy"] == approx(done["potential_energy"], abs=1e-4)


def test_the_charge_of_a_smiles_reaches_the_calculator(tool):
    tool("smiles_to_coordinate_file", smiles="[OH-]", output_file="molecule.xyz")
    ion, radical = (run(tool, "molecule.xyz", "energy", "tblite", options) for options in ({}, {"charge": 0}))
    states = [(done["calculator"]["charge"], done["calculator"]["multiplicity"]) for done in (ion, radical)]
    assert states == [(-1, 1), (0, 2)]
    assert ion["potential_energy"] < radical["potential_energy"] - 1
    assert "cannot treat a charge of -1" in refusal(tool, "molecule.xyz", "energy")


def test_a_dipole_is_in_debye_and_follows_a_field(tool):
    free = run(tool, "H2O", "dipole", "tblite")
    # ChemGraph's key, dipole_moment, is in e Å.
    for result in (free, tool("extract_output_json", json_file=free["results_file"])):
        assert {key: value for key, value in result.items() if "dipole" in key} == {
            "dipole_moment_debye": approx([0, 0, -2.28], abs=0.05),
            "dipole_magnitude_debye": approx(2.28, abs=0.05),
        }
    pulled = run(tool, "H2O", "dipole", "tblite", {"electric_field": [0, 1, 0], "initial_guess": "eeq"})
    assert 0.05 < abs(pulled["dipole_moment_debye"][1]) < 1


def test_only_the_free_atoms_of_a_slab_vibrate(tool):
    slab = fcc111("Cu", (1, 1, 3), vacuum=6)
    slab.set_constraint(FixAtoms([0, 1]))
    first = run(tool, slab, "vib")
    tool.text("save_atomsdata_to_file", atomsdata=tool("file_to_atomsdata", fname="in.xyz"), fname="copy.xyz")
    for done in (first, run(tool, first["results_file"], "vib"), run(tool, "copy.xyz", "vib")):
        frequencies = done["result"]["vibrational_frequencies"]["frequencies"]
        assert len(frequencies) == 3 and min(frequencies) > 30


def test_modes_are_taken_at_a_minimum_whatever_fmax_is(tool):
    loose = run(tool, "H2O", "vib", "tblite", fmax=1)
    assert loose["optimization_steps"] > 0 and "fmax was lowered" in loose["warnings"][0]


@pytest.mark.parametrize(
    ("structure", "driver", "calculator", "options", "cause"),
    [
        ("H2O", "energy", "vasp", {}, "no calculator 'vasp'"),
        ("SH2", "energy", "emt", {}, "no parameters for S"),
        (Atoms("U"), "energy", "tblite", {}, "no parameters for U"),
        ("H2O", "ir", "emt", {}, "gives no dipole"),
        ("H2O", "energy", "emt", {"basis": "6-31G"}, "no option basis"),
        ("H2O", "energy", "emt", {"multiplicity": 3}, "cannot treat multiplicity 3"),
        ("H2O", "energy", "tblite", {"multiplicity": 2}, "10 electrons (charge 0) cannot have multiplicity 2"),
        ("H2", "energy", "tblite", {"charge": 2}, "no electrons"),
        ("H2O", "energy", "tblite", {"max_iterations": 1}, "SCF not converged"),
        (bulk("Cu"), "thermo", "emt", {}, "is periodic"),
        (bulk("Si"), "energy", "tblite", {}, "Give a supercell"),
        (bulk("Cu"), "energy", "nwchem", {}, "is periodic"),
        (Atoms("H2"), "energy", "emt", {}, "less than 0.37 Å apart"),
        ("H2O", "energy", "nwchem", {"basis": "sto-3g; task scf"}, "not the name"),
        ("H2O", "energy", "orca", {"orcasimpleinput": "HF TightOpt"}, "Leave TightOpt out"),
        ("H2O", "energy", "orca", {}, "set ORCA_DIR"),
        ("H2O", "energy", "mace_mp", {"model": "../in"}, "are not installed"),
    ],
)
def test_a_job_that_cannot_be_done_gives_no_results(tool, structure, driver, calculator, options, cause):
    assert cause in refusal(tool, structure, driver, calculator, options)
    assert [file.name for file in tool.workspace.iterdir()] == ["in.xyz"]


def test_results_are_not_written_over_a_structure(tool):
    assert "must end in .json" in refusal(tool, "H2O", "energy", output_results_file="in.xyz")
