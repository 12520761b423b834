"""Small molecules for docking: from what the model names to RDKit, and from there to PDBQT."""

import re
from pathlib import Path
from typing import Any

from meeko import MoleculePreparation, PDBQTMolecule, PDBQTWriterLegacy, RDKitMolCreate
from rdkit import Chem
from rdkit.Chem import rdDetermineBonds, rdDistGeom, rdForceFieldHelpers, rdMolDescriptors

from . import stereo
from .pubchem import molecule_name_to_smiles, smiles_of_cid
from .structures import read_structure, total_charge
from .tool import Json, ToolError, existing_file

SUFFIXES = (".sdf", ".mol", ".mol2", ".xyz", ".pdb", ".pdbqt")
# A file's name is not for PubChem.
_OTHER_FILE = re.compile(r"\.(cif|mmcif|ent|gz|pqr|gro|smi|txt|json|traj|extxyz)$", re.IGNORECASE)
MAX_FILE_BYTES = 64 << 20
MAX_HEAVY_ATOMS = 150


def read_text(path: str) -> str:
    with existing_file(path).open("rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise ToolError(f"{path} is over {MAX_FILE_BYTES >> 20} MiB.")
    text = data.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
    # RDKit and Vina count columns in bytes.
    return text.encode("ascii", errors="replace").decode()


def molecule(given: str, seed: int) -> Any:
    """With hydrogens and coordinates, from a file, a SMILES, a PubChem CID or a name."""
    if given.lower().endswith(SUFFIXES):
        mol = _from_file(given)
    elif _OTHER_FILE.search(given):
        raise ToolError(f"{given} is in no format that docking reads. Use one of {' '.join(SUFFIXES)}.")
    else:
        mol = _from_words(given)
    if len(Chem.GetMolFrags(mol)) != 1:
        raise ToolError(f"{given} is not one molecule: {smiles_of(mol)[:300]}. Leave out counter-ions and solvent.")
    check_size(given, mol.GetNumHeavyAtoms())
    mol = Chem.AddHs(mol, addCoords=True)
    if not (mol.GetNumConformers() and mol.GetConformer().Is3D()):
        embed: Any = rdDistGeom.EmbedMolecule
        if embed(mol, randomSeed=seed) < 0 and embed(mol, randomSeed=seed, useRandomCoords=True) < 0:
            raise ToolError(f"No 3D structure fits {given}. Check its rings and stereocentres.")
        rdForceFieldHelpers.MMFFOptimizeMolecule(mol, maxIters=2000)
        if not stereo.coordinates_agree(mol):
            raise ToolError(f"The structure built for {given} is another stereoisomer. Try another seed.")
    return mol


def check_size(given: str, heavy_atoms: int) -> None:
    if not 0 < heavy_atoms <= MAX_HEAVY_ATOMS:
        raise ToolError(f"{given} has {heavy_atoms} heavy atoms; docking takes 1 to {MAX_HEAVY_ATOMS}.")


def smiles_of(mol: Any) -> str:
    return str(Chem.MolToSmiles(Chem.RemoveHs(mol)))


def identity(mol: Any) -> Json:
    found: Json = {"smiles": smiles_of(mol), "formula": rdMolDescriptors.CalcMolFormula(mol)}
    if undefined := stereo.undefined_stereocentres(Chem.MolFromSmiles(found["smiles"])):
        found |= {"undefined_stereocentres": undefined, "built_smiles": stereo.isomer_smiles(mol)}
    return found


def to_pdbqt(mol: Any, given: str, *, rigid: bool = False) -> str:
    try:
        # Meeko opens a large ring with dummy atoms so that it can flex, which a receptor must not have.
        setup = MoleculePreparation(rigid_macrocycles=rigid).prepare(mol)[0]
        text, ok, problem = PDBQTWriterLegacy.write_string(setup)
    except Exception as error:
        text, ok, problem = "", False, str(error)
    if not ok:
        raise ToolError(f"Meeko cannot prepare {given}; Vina may lack one of its elements. {problem[:300]}")
    return str(text)


def to_sdf(poses: str) -> str:
    return str(RDKitMolCreate.write_sd_string(PDBQTMolecule(poses, skip_typing=True))[0])


def read_molecule(path: str) -> Any:
    """As the file has it, unchecked. Not for PDBQT."""
    text, suffix = read_text(path), Path(path).suffix.lower()
    mol: Any
    if suffix == ".xyz":
        # RDKit refuses the further columns of extended XYZ.
        lines = text.rstrip().split("\n")
        mol = Chem.MolFromXYZBlock("\n".join([*lines[:2], *(" ".join(line.split()[:4]) for line in lines[2:]), ""]))
    elif suffix == ".pdb":
        mol = Chem.MolFromPDBBlock(text, sanitize=False, removeHs=False)
    elif suffix == ".mol2":
        mol = Chem.MolFromMol2Block(text, sanitize=False, removeHs=False)
    elif text.count("M  END") > 1:
        raise ToolError(f"{path} holds {text.count('M  END')} molecules. Give a file of one.")
    else:
        mol = Chem.MolFromMolBlock(text, sanitize=False, removeHs=False)
    if mol is None or not mol.GetNumAtoms():
        raise ToolError(f"{path} cannot be read as one molecule in the {suffix} format.")
    return mol


def _from_file(path: str) -> Any:
    mol, suffix = read_molecule(path), Path(path).suffix.lower()
    try:
        if suffix in (".xyz", ".pdb"):
            # These have no bond orders, which only a full set of hydrogens settles.
            if mol.GetNumHeavyAtoms() == mol.GetNumAtoms():
                raise ValueError("it has neither bond orders nor hydrogens")
            if mol.GetNumHeavyAtoms() > MAX_HEAVY_ATOMS:
                raise ValueError(f"it has over {MAX_HEAVY_ATOMS} heavy atoms")
            charge = total_charge(read_structure(path)) if suffix == ".xyz" else Chem.GetFormalCharge(mol)
            mol = Chem.MolFromXYZBlock(Chem.MolToXYZBlock(mol))
            rdDetermineBonds.DetermineBonds(mol, charge=charge)
        Chem.SanitizeMol(mol)
    except (ValueError, RuntimeError, IndexError) as error:
        raise ToolError(f"{path} is no valid molecule: {str(error)[:200]}. Give its SMILES or an SDF file.") from error
    if mol.GetConformer().Is3D():
        Chem.AssignStereochemistryFrom3D(mol)
    else:
        Chem.AssignChiralTypesFromBondDirs(mol)
        Chem.AssignStereochemistry(mol, cleanIt=True, force=True)
    return mol


def _from_words(given: str) -> Any:
    # RDKit would take what follows a space for a title, and "CO releaser" for methanol.
    # It drops characters beyond ASCII at either end, and takes ~ for a bond of no order.
    if re.fullmatch(r"[!-}]+", given) and (mol := Chem.MolFromSmiles(given, sanitize=False)) is not None:
        if problems := Chem.DetectChemistryProblems(mol):
            raise ToolError(f"{given} is an invalid SMILES: {problems[0].Message()}")
        stereo.require_supported_stereochemistry(given)
        return Chem.MolFromSmiles(given)
    try:
        if given.isascii() and given.isdecimal():
            smiles = smiles_of_cid(int(given))
        else:
            smiles = molecule_name_to_smiles(given)["smiles"]
    except ToolError as error:
        raise ToolError(f"{given!r} is no valid SMILES, so it was looked up. {error}") from error
    if (mol := Chem.MolFromSmiles(smiles)) is None:
        raise ToolError(f"RDKit cannot read PubChem's SMILES for {given}: {smiles}")
    stereo.require_supported_stereochemistry(smiles)
    return mol
