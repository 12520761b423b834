"""3D structures from SMILES: one ETKDG conformer, relaxed with UFF."""

from ase import Atoms
from rdkit import Chem, rdBase
from rdkit.Chem import rdDistGeom, rdForceFieldHelpers, rdMolDescriptors

from .structures import lost_charge, require_apart, to_atomsdata, write_structure
from .tool import Json, ToolError

MAX_ATOMS = 1_000


def smiles_to_atomsdata(smiles: str, randomSeed: int = 2025) -> Json:
    return to_atomsdata(_build(smiles, int(randomSeed))[0])


def smiles_to_coordinate_file(smiles: str, output_file: str = "molecule.xyz", randomSeed: int = 2025) -> Json:
    atoms, warnings = _build(smiles, int(randomSeed))
    warnings += lost_charge(atoms, output_file)
    write_structure(atoms, output_file)
    result = {"ok": True, "path": output_file, "smiles": smiles, "natoms": len(atoms)}
    return result | atoms.info | ({"warnings": warnings} if warnings else {})


def _build(smiles: str, seed: int) -> tuple[Atoms, list[str]]:
    molecule, warnings = _parse(smiles.strip()), []
    if _has_open_stereochemistry(molecule):
        warnings.append("The SMILES leaves stereochemistry open, so this is one isomer, picked by the seed.")
    # Large and flexible molecules often embed only from random coordinates.
    if all(rdDistGeom.EmbedMolecule(molecule, randomSeed=seed, useRandomCoords=r) < 0 for r in (False, True)):
        raise ToolError(f"No 3D structure fits {smiles!r}. Check its rings and stereocentres, or try another seed.")
    if molecule.GetNumAtoms() > 1:
        if rdForceFieldHelpers.UFFHasAllMoleculeParams(molecule):
            rdForceFieldHelpers.UFFOptimizeMolecule(molecule)
            if any(atom.GetDegree() > 4 for atom in molecule.GetAtoms()):
                warnings.append("UFF is poor for an atom with over four bonds, so the geometry is rough: optimize it.")
        else:
            warnings.append("UFF lacks some of its atoms, so the geometry is rough: optimize it.")
    atoms = Atoms([atom.GetAtomicNum() for atom in molecule.GetAtoms()], molecule.GetConformer().GetPositions())
    require_apart(atoms, f"The structure built for {smiles!r}")
    if charge := Chem.GetFormalCharge(molecule):
        atoms.info["charge"] = charge
    if sum(atom.GetNumRadicalElectrons() for atom in molecule.GetAtoms()) > 1:
        warnings.append("A SMILES does not say how its radical electrons pair: give the calculator a multiplicity.")
    return atoms, warnings


def _has_open_stereochemistry(molecule: Chem.Mol) -> bool:
    """Bridgeheads do not count, since their cage leaves them no choice."""
    copy = Chem.RemoveHs(molecule)
    bridgeheads = {atom for [atom] in copy.GetSubstructMatches(Chem.MolFromSmarts("[x3,x4]"))}
    caged = bridgeheads if rdMolDescriptors.CalcNumBridgeheadAtoms(copy) else set()
    unset = [it for it in Chem.FindPotentialStereo(copy) if it.specified == Chem.StereoSpecified.Unspecified]
    centres = {it.centeredOn for it in unset if it.type == Chem.StereoType.Atom_Tetrahedral}
    bonds = [copy.GetBondWithIdx(it.centeredOn) for it in unset if it.type == Chem.StereoType.Bond_Double]
    # Nor does the hydrogen of =NH, which a SMILES seldom places.
    return bool(centres - caged) or any(
        bond.GetBeginAtom().GetDegree() > 1 and bond.GetEndAtom().GetDegree() > 1 for bond in bonds
    )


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
    molecule = Chem.AddHs(molecule)
    if molecule.GetNumAtoms() > MAX_ATOMS:
        raise ToolError(f"This SMILES has {molecule.GetNumAtoms()} atoms, and at most {MAX_ATOMS} are built.")
    return molecule
