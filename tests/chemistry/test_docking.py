import math
import random
import shutil

import pytest
from rdkit import Chem
from samples import embedded, peptide

PEPTIDE = peptide()
PHENOL = embedded(Chem.MolFromSmiles("Oc1ccccc1"))


def atom(number, position, kind="C"):
    return "ATOM  {:5}  C   ALA A{:4}    {:8.3f}{:8.3f}{:8.3f}  1.00  0.00     0.000 {:2}\n".format(
        number, number, *position, kind
    )


def hollow():
    """Two shells of carbon about one cavity at (20, 20, 20)."""
    jitter, points = random.Random(1).uniform, []
    for radius, count in [(5.3, 50), (7.5, 90)]:
        for n in range(count):
            z, angle = 1 - (2 * n + 1) / count, n * math.pi * (3 - math.sqrt(5))
            direction = (math.sqrt(1 - z * z) * math.cos(angle), math.sqrt(1 - z * z) * math.sin(angle), z)
            points.append([20 + radius * part + jitter(-0.3, 0.3) for part in direction])
    return "".join(atom(n, point) for n, point in enumerate(points, 1))


@pytest.fixture
def dock(tool):
    """With neither fpocket nor obabel, until a test gives `dock.allow` its name."""
    programs = tool.workspace.parent / "bin"
    programs.mkdir()
    tool.env["PATH"] = str(programs)
    (tool.workspace / "peptide.pdb").write_text(PEPTIDE)
    (tool.workspace / "hollow.pdbqt").write_text(hollow())

    def run(call=tool, **args):
        defaults = {"candidate": "CCO", "receptor": "hollow.pdbqt", "exhaustiveness": 1, "n_poses": 5}
        return call("run_docking", docking_input=defaults | args)

    def allow(name):
        (programs / name).symlink_to(shutil.which(name) or pytest.skip(f"{name} is not installed"))

    run.allow, run.error = allow, lambda **args: run(tool.error, **args)
    return run


def test_poses_are_ranked_saved_and_repeatable(tool, dock):
    result = dock(candidate="Oc1ccccc1", receptor="peptide.pdb")
    scores = [pose["affinity_kcal_mol"] for pose in result["poses"]]
    assert scores == sorted(scores) and -6 < scores[0] == result["best_affinity_kcal_mol"] < -1
    assert result["site_detection"] == "blind" and 1 < result["n_poses"] == len(scores) <= 5
    poses = (tool.workspace / result["poses_file"]).read_text()
    assert poses.count("VINA RESULT") == len(scores)
    saved = Chem.SDMolSupplier(str(tool.workspace / result["poses_sdf_file"]))
    assert [Chem.MolToSmiles(mol) for mol in saved] == ["Oc1ccccc1"] * len(scores)

    prepared = (tool.workspace / result["receptor_file"]).read_text()
    (tool.workspace / "R.PDBQT").write_text(prepared, encoding="utf-8-sig", newline="\r\n")
    again = dock(candidate="Oc1ccccc1", receptor="R.PDBQT")
    assert (tool.workspace / again["poses_file"]).read_text() == poses
    other = dock(candidate="Oc1ccccc1", receptor="R.PDBQT", seed=1)
    assert (tool.workspace / other["poses_file"]).read_text() != poses
    assert (tool.workspace / result["poses_file"]).read_text() == poses

    (tool.workspace / "pose.pdbqt").write_text(poses.split("ENDMDL")[0].split("\n", 1)[1])
    assert dock(candidate="pose.pdbqt", receptor="R.PDBQT")["best_affinity_kcal_mol"] == pytest.approx(
        scores[0], abs=0.5
    )


@pytest.mark.parametrize("suffix", ["sdf", "xyz", "pdb"])
def test_a_file_gives_the_candidate_and_marks_the_site(tool, dock, suffix):
    mol = Chem.Mol(PHENOL)
    positions = mol.GetConformer().GetPositions()
    mol.GetConformer().SetPositions(positions - positions.mean(axis=0) + 20)
    write = {"sdf": Chem.MolToMolBlock, "xyz": Chem.MolToXYZBlock, "pdb": Chem.MolToPDBBlock}[suffix]
    (tool.workspace / f"bound.{suffix}").write_text(write(mol))
    result = dock(candidate=f"bound.{suffix}", reference_ligand=f"bound.{suffix}")
    assert (result["site_detection"], result["candidate"]["smiles"]) == ("reference", "Oc1ccccc1")
    assert math.dist(result["box"]["center"], [20] * 3) < 1.5


def test_a_flat_drawing_keeps_its_stereochemistry(tool, dock):
    mol = Chem.MolFromSmiles("C/C=C/[C@H](C)O")
    (tool.workspace / "drawn.mol").write_text(Chem.MolToMolBlock(mol))
    result = dock(candidate="drawn.mol")
    pose = next(Chem.SDMolSupplier(str(tool.workspace / result["poses_sdf_file"])))
    Chem.AssignStereochemistryFrom3D(pose)
    assert result["candidate"]["smiles"] == Chem.MolToSmiles(pose) == Chem.MolToSmiles(mol)


def test_an_undefined_stereocentre_is_named_with_the_isomer_that_was_docked(tool, dock):
    result = dock(candidate="CCC(C)O")
    pose = next(Chem.SDMolSupplier(str(tool.workspace / result["poses_sdf_file"])))
    Chem.AssignStereochemistryFrom3D(pose)
    assert result["candidate"] == {
        "input": "CCC(C)O",
        "smiles": "CCC(C)O",
        "formula": "C4H10O",
        "undefined_stereocentres": ["C2"],
        "built_smiles": Chem.MolToSmiles(pose),
    }


def test_an_ion_in_an_xyz_file_keeps_its_charge_and_edited_poses_stay(tool, dock):
    path = tool("smiles_to_coordinate_file", smiles="CC(=O)[O-]")["path"]
    first = dock(candidate=path)
    assert first["candidate"]["smiles"] == "CC(=O)[O-]"
    (tool.workspace / first["poses_file"]).write_text("edited")
    assert dock(candidate=path)["poses_file"] != first["poses_file"]
    assert (tool.workspace / first["poses_file"]).read_text() == "edited"


def test_a_given_box_holds_the_poses(tool, dock):
    result = dock(center=[20, 20, 20], box_size=[8, 8, 8])
    assert (result["site_detection"], result["box"]["size"]) == ("given", [8, 8, 8])
    for mol in Chem.SDMolSupplier(str(tool.workspace / result["poses_sdf_file"])):
        assert abs(mol.GetConformer().GetPositions() - 20).max() < 4.5


@pytest.mark.parametrize("method", ["auto", "fpocket"])
def test_fpocket_finds_the_cavity(dock, method):
    for program in ("fpocket", "mkdir", "chmod"):
        dock.allow(program)
    result = dock(site_detection=method)
    assert result["site_detection"] == "fpocket" and math.dist(result["box"]["center"], [20] * 3) < 2


def test_names_and_cids_are_looked_up(tool, dock, service):
    tool.env["PUBCHEM_URL"] = service.url
    service.answers += [{"PropertyTable": {"Properties": [{"CID": 1, "SMILES": it}]}} for it in ("CCO", "c1ccccc1")]
    service.answers.append((404, {"Fault": {"Code": "PUGREST.NotFound"}}))
    result = dock(candidate="ethanol", receptor="241")
    assert result["candidate"]["smiles"] == "CCO" and result["best_affinity_kcal_mol"] < 0
    assert [(request.path, request.body) for request in service.requests] == [
        ("/compound/name/property/SMILES/JSON", {"name": "ethanol"}),
        ("/compound/cid/241/property/SMILES/JSON", None),
    ]
    message = dock.error(candidate="C1CC")
    assert "no valid SMILES" in message and "no compound" in message


def test_a_name_is_not_trimmed_to_a_smiles(tool, dock, service):
    tool.env["PUBCHEM_URL"] = service.url
    service.answers.append((404, {"Fault": {"Code": "PUGREST.NotFound"}}))
    assert "no compound named 'βCO'" in dock.error(candidate="βCO")


def test_water_and_bound_ligands_are_removed_and_metals_stay(tool, dock):
    others = [("O", "HOH", "O"), ("C1", "XYZ", "C"), ("ZN", " ZN", "ZN")]
    lines = [
        f"HETATM{900 + n:5} {name:4} {residue} A{900 + n:4}    {12 + 4 * n:8.3f}{0:8.3f}{0:8.3f}{element:>24}\n"
        for n, (name, residue, element) in enumerate(others)
    ]
    (tool.workspace / "crystal.pdb").write_text("".join(lines) + PEPTIDE)
    result = dock(receptor="crystal.pdb", center=[0, 0, 0])
    assert result["warnings"] == ["Removed from the receptor: HOH, XYZ."]
    assert " Zn" in (tool.workspace / result["receptor_file"]).read_text()


def test_a_broken_residue_at_the_site_needs_open_babel(tool, dock):
    broken = "".join(line for line in peptide("AKA").splitlines(keepends=True) if " NZ " not in line)
    (tool.workspace / "broken.pdb").write_text(broken)
    assert "incomplete or unknown: A:2" in dock.error(receptor="broken.pdb")
    (tool.workspace / "far.pdb").write_text(PEPTIDE.replace("END\n", "") + atom(99, [60, 0, 0])[:54] + f"{'C':>24}\n")
    assert "left out: A:99" in dock(receptor="far.pdb", center=[0, 0, 0])["warnings"][0]
    dock.allow("obabel")
    result = dock(receptor="broken.pdb")
    assert result["receptor_prepared_by"] == "obabel" and "A:2" in result["warnings"][0]


BAD_FILES = {
    "junk.sdf": "junk",
    "junk.pdb": "junk",
    "junk.pdbqt": "junk",
    "torn.pdbqt": atom(1, [0, 0, 0])[:40],
    "odd.pdbqt": atom(1, [0, 0, 0], "Qq"),
    "two.sdf": (Chem.MolToMolBlock(PHENOL) + "$$$$\n") * 2,
    "bare.pdb": Chem.MolToPDBBlock(Chem.RemoveHs(PHENOL)),
}


@pytest.mark.parametrize(
    ("args", "said"),
    [
        ({"candidate": "C(C)(C)(C)(C)C"}, "invalid SMILES"),
        ({"candidate": "CC(=O)[O-].[Na+]"}, "not one molecule"),
        ({"candidate": "C[U]C"}, "elements"),
        ({"candidate": "C" * 151}, "heavy atoms"),
        ({"candidate": " "}, "are needed"),
        ({"candidate": "junk.sdf"}, "cannot be read"),
        ({"candidate": "junk.pdbqt"}, "0 heavy atoms"),
        ({"candidate": "hollow.pdbqt"}, "could not read the candidate"),
        ({"candidate": "two.sdf"}, "2 molecules"),
        ({"candidate": "bare.pdb"}, "neither bond orders nor hydrogens"),
        ({"receptor": "absent.pdb"}, "missing"),
        ({"receptor": "absent.cif"}, "no format"),
        ({"receptor": "junk.pdb"}, "0 heavy atoms"),
        ({"receptor": "torn.pdbqt"}, "without coordinates"),
        ({"receptor": "odd.pdbqt"}, "Qq"),
        ({"site_detection": "reference"}, "needs reference_ligand"),
        ({"site_detection": "fpocket"}, "not installed"),
        ({"reference_ligand": "hollow.pdbqt"}, "still holds"),
        ({"center": [500, 0, 0]}, "misses the receptor"),
        ({"box_size": [200, 200, 200]}, "smaller box_size"),
        ({"candidate": "c1ccccc1", "center": [26.5, 20, 20], "box_size": [4] * 3}, "Enlarge"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_gives_no_score(tool, dock, args, said):
    for name, text in BAD_FILES.items():
        (tool.workspace / name).write_text(text)
    assert said in dock.error(**args)
    assert not (tool.workspace / "docking").exists()
