"""3D structures from SMILES: one ETKDG conformer, relaxed with UFF."""

from ase import Atoms
from rdkit import Chem, rdBase
from rdkit.Chem import rdDistGeom, rdForceFieldHelpers

from . import spin, stereo
from .structures import require_apart, to_atomsdata, write_structure
from .tool import Json, ToolError

MAX_ATOMS = 1_000


def smiles_to_atomsdata(smiles: str, randomSeed: int = 2025) -> Json:
    atoms, remarks = _build(smiles, int(randomSeed))
    return to_atomsdata(atoms) | {key: value for key, value in remarks.items() if key == "warnings"}


def smiles_to_coordinate_file(smiles: str, output_file: str | None = None, randomSeed: int = 2025) -> Json:
    atoms, remarks = _build(smiles, int(randomSeed))
    return {
        "ok": True,
        "path": write_structure(atoms, output_file),
        "smiles": smiles,
        "formula": atoms.get_chemical_formula(),
        "natoms": len(atoms),
        **atoms.info,
        **remarks,
    }


def _build(smiles: str, seed: int) -> tuple[Atoms, Json]:
    """The structure, and what the result must say about it."""
    molecule = _parse(smiles.strip())
    undefined = stereo.undefined_stereocentres(molecule)
    # Large and flexible molecules often embed only from random coordinates.
    if all(rdDistGeom.EmbedMolecule(molecule, randomSeed=seed, useRandomCoords=r) < 0 for r in (False, True)):
        raise ToolError(f"No 3D structure fits {smiles!r}. Check its rings and stereocentres, or try another seed.")
    molecule, warnings = _relax(molecule)
    if not stereo.coordinates_agree(molecule):
        raise ToolError(f"The structure built for {smiles!r} is another stereoisomer. Try another seed.")
    atoms = Atoms([atom.GetAtomicNum() for atom in molecule.GetAtoms()], molecule.GetConformer().GetPositions())
    require_apart(atoms, f"The structure built for {smiles!r}")
    if charge := Chem.GetFormalCharge(molecule):
        atoms.info["charge"] = charge
    spin.note_radical_electrons(atoms, sum(atom.GetNumRadicalElectrons() for atom in molecule.GetAtoms()))
    if spin.ground_multiplicity(atoms, charge) is None:
        warnings.append("The SMILES does not settle the spin: give the calculator a multiplicity.")
    remarks: Json = {}
    if undefined:
        built = stereo.isomer_smiles(molecule)
        remarks = {"undefined_stereocentres": undefined, "built_smiles": built}
        warnings.append(
            f"The SMILES leaves the stereochemistry of {', '.join(undefined)} undefined (atoms from 0). "
            f"This is the one isomer {built}, picked by the seed."
        )
    return atoms, remarks | ({"warnings": warnings} if warnings else {})


def _relax(molecule: Chem.Mol) -> tuple[Chem.Mol, list[str]]:
    """The molecule after UFF, or as it was where UFF cannot help, and any warning."""
    if molecule.GetNumAtoms() == 1:
        return molecule, []
    if not rdForceFieldHelpers.UFFHasAllMoleculeParams(molecule):
        return molecule, ["UFF lacks some of its atoms, so the geometry is rough: optimize it."]
    relaxed = Chem.Mol(molecule)
    rdForceFieldHelpers.UFFOptimizeMolecule(relaxed)
    if not stereo.coordinates_agree(relaxed):
        return molecule, ["UFF would change its stereochemistry, so the geometry is rough: optimize it."]
    if any(atom.GetDegree() > 4 for atom in molecule.GetAtoms()):
        return relaxed, ["UFF is poor for an atom with over four bonds, so the geometry is rough: optimize it."]
    return relaxed, []


def _parse(smiles: str) -> Chem.Mol:
    # RDKit takes what follows a space for a name, and drops characters beyond ASCII at either end.
    if not smiles or not all("!" <= character <= "~" for character in smiles):
        raise ToolError(f"{smiles!r} is not a valid SMILES, which is ASCII with no spaces.")
    with rdBase.BlockLogs():
        molecule = Chem.MolFromSmiles(smiles)
        if not molecule:
            raw = Chem.MolFromSmiles(smiles, sanitize=False)
            problems = Chem.DetectChemistryProblems(raw) if raw else []
            cause = problems[0].Message() if problems else "check its symbols, brackets and ring numbers"
            raise ToolError(f"{smiles!r} is not a valid SMILES: {cause}. For a name, use molecule_name_to_smiles.")
    if any(atom.GetAtomicNum() == 0 for atom in molecule.GetAtoms()):
        raise ToolError(f"{smiles!r} has a wildcard. Put an element in its place.")
    if "~" in smiles:
        raise ToolError(f"{smiles!r} has a bond of no order (~). Say which bond it is.")
    if any(atom.GetIsotope() for atom in molecule.GetAtoms()):
        raise ToolError(f"{smiles!r} names an isotope, whose mass the structure would lose. Leave the label out.")
    if len(Chem.GetMolFrags(molecule)) > 1:
        raise ToolError(f"{smiles!r} has several molecules, which would be built on top of each other. Build each.")
    stereo.require_supported_stereochemistry(smiles)
    molecule = Chem.AddHs(molecule)
    if molecule.GetNumAtoms() > MAX_ATOMS:
        raise ToolError(f"This SMILES has {molecule.GetNumAtoms()} atoms, and at most {MAX_ATOMS} are built.")
    return molecule
