"""Input from which a calculator would make a plausible number for another molecule than was meant."""

import re

import pytest
from in_process import in_process  # noqa: F401
from rdkit import Chem
from rdkit.Chem import rdDistGeom
from simulations import refusal, run

ACETATE = Chem.AddHs(Chem.MolFromSmiles("CC(=O)[O-]"))
DRAWING = Chem.MolToMolBlock(ACETATE)
rdDistGeom.EmbedMolecule(ACETATE, randomSeed=1)
MOL, PDB = Chem.MolToMolBlock(ACETATE), Chem.MolToPDBBlock(ACETATE)
CELL = "CRYST1   10.000   10.000   10.000  90.00  90.00  90.00 P 21 21 21    4\n"
HYDROXIDE = "2\n{}\nO 0 0 0\nH 0 0 0.97\n"
WATER = "3\n{}\nO 0 0 0.119\nH 0 0.763 -0.477\nH 0 -0.763 -0.477\n"

IONS = {
    "a.mol": MOL,
    "a.sdf": MOL + "> <name>\nacetate\n\n$$$$\n",
    "WINDOWS.SDF": "\ufeff" + MOL.replace("\n", "\r\n"),
    "v3000.mol": Chem.MolToV3KMolBlock(ACETATE),
    "a.pdb": PDB,
    "models.pdb": f"MODEL        1\n{PDB.replace('END', 'ENDMDL')}END\n",
    "colon.xyz": HYDROXIDE.format("Charge: -1"),
    "extended.xyz": HYDROXIDE.format("Properties=species:S:1:pos:R:3 Charge=-1"),
}
REFUSED = {
    "drawing.sdf": (DRAWING, "2D drawing"),
    "bare.mol": (Chem.MolToMolBlock(Chem.RemoveHs(ACETATE)), "3 of its hydrogens"),
    "cut.mol": ("".join(MOL.splitlines(keepends=True)[:8]), "cut short"),
    "two.sdf": (f"{MOL}$$$$\n" * 2, "2 molecules"),
    "cut.pdb": ("".join(PDB.splitlines(keepends=True)[:5]), "cut short"),
    "old.vasp": ("bulk\n1\n3 0 0\n0 3 0\n0 0 3\n1\nDirect\n0 0 0\n", "names no elements"),
    "unit.pdb": (CELL + PDB, "asymmetric unit"),
    "either.pdb": (re.sub(r"(H2 ) ", r"\1B", re.sub(r"(H1 ) ", r"\1A", PDB)), "alternate locations"),
    "bohr.xyz": ("3\n\nO 0 0 0.225\nH 0 1.442 -0.901\nH 0 -1.442 -0.901\n", "in bohr"),
    "ion-or-radical.xyz": (HYDROXIDE.format(""), "odd number of electrons"),
    "bare.pdb": (Chem.MolToPDBBlock(Chem.RemoveHs(ACETATE)), "no hydrogens"),
    "oxygen.xyz": ("2\nspin=1\nO 0 0 0\nO 0 0 1.2\n", "Give a multiplicity"),
    "spin.xyz": (WATER.format("spin=3"), "Give a multiplicity"),
    "mult.xyz": (WATER.format("mult=2"), "cannot have multiplicity 2"),
}
WARNED = {
    "squeezed.xyz": ("2\n\nN 0 0 0\nN 0 0 0.6\n", "energy", {}, "closer to another"),
    "stretched.xyz": ("2\n\nH 0 0 0\nH 0 0 1.4\n", "energy", {}, "in bohr"),
    "atm.xyz": (WATER.format(""), "thermo", {"pressure": 1}, "1 atm is"),
    "celsius.xyz": (WATER.format(""), "thermo", {"temperature": 25}, "not °C"),
}


@pytest.mark.parametrize("name", IONS)
def test_an_ion_in_a_file_is_not_taken_for_a_radical(tool, name):
    (tool.workspace / name).write_bytes(IONS[name].encode())
    done = run(tool, name, "energy", "tblite")
    assert (done["calculator"]["charge"], done["calculator"]["multiplicity"], done.get("warnings")) == (-1, 1, None)


@pytest.mark.parametrize("name", REFUSED)
def test_a_file_that_is_not_the_whole_molecule_gives_no_energy(tool, name):
    text, cause = REFUSED[name]
    (tool.workspace / name).write_text(text)
    assert cause in refusal(tool, name, "energy", "tblite")


@pytest.mark.parametrize("name", WARNED)
def test_a_likely_slip_comes_with_a_warning(tool, name):
    text, driver, params, warning = WARNED[name]
    (tool.workspace / name).write_text(text)
    assert warning in " ".join(run(tool, name, driver, "tblite", **params)["warnings"])


def test_a_loose_cluster_of_a_rare_gas_is_no_slip(tool):
    (tool.workspace / "a.xyz").write_text("3\n\nAr 0 0 0\nAr 3.8 0 0\nAr 1.9 3.3 0\n")
    assert "warnings" not in run(tool, "a.xyz", "energy", "tblite")
