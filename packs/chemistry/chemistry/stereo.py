"""What a SMILES says of stereochemistry, what it leaves undefined, and whether a 3D structure agrees with it."""

from rdkit import Chem
from rdkit.Chem import rdMolDescriptors

from .tool import ToolError

# RDKit takes a double bond in a smaller ring for cis, whatever the SMILES says.
SMALLEST_TRANS_RING = 8


def undefined_stereocentres(molecule: Chem.Mol) -> list[str]:
    """Names atoms by their element and their place among the heavy atoms, from 0: `C1`, or `C1=C2` for a bond."""
    skeleton = Chem.RemoveHs(molecule)
    # A symmetric cage, as in norbornane, leaves its bridgeheads no choice. Camphor's has a mirror image.
    ranks = list(Chem.CanonicalRankAtoms(skeleton, breakTies=False, includeChirality=False))
    bridgeheads = {atom for [atom] in skeleton.GetSubstructMatches(Chem.MolFromSmarts("[x3,x4]"))}
    symmetric = {atom for atom in bridgeheads if ranks.count(ranks[atom]) > 1}
    caged = symmetric if rdMolDescriptors.CalcNumBridgeheadAtoms(skeleton) else set()
    names = []
    for element in Chem.FindPotentialStereo(skeleton):
        if element.specified == Chem.StereoSpecified.Specified:
            continue
        if element.type == Chem.StereoType.Atom_Tetrahedral and element.centeredOn not in caged:
            names.append(_name(skeleton.GetAtomWithIdx(element.centeredOn)))
        elif element.type == Chem.StereoType.Bond_Double:
            bond = skeleton.GetBondWithIdx(element.centeredOn)
            ends = [bond.GetBeginAtom(), bond.GetEndAtom()]
            # A SMILES seldom places the hydrogen of =NH.
            if all(atom.GetDegree() > 1 for atom in ends):
                names.append("=".join(map(_name, ends)))
    return names


def isomer_smiles(molecule: Chem.Mol) -> str:
    """The SMILES of the isomer that the coordinates show."""
    return str(Chem.MolToSmiles(Chem.RemoveHs(_as_built(molecule))))


def coordinates_agree(molecule: Chem.Mol) -> bool:
    """Whether the coordinates have each configuration that the molecule defines."""
    built = _as_built(molecule)
    for index in range(molecule.GetNumAtoms()):
        if molecule.GetAtomWithIdx(index).GetChiralTag() == Chem.ChiralType.CHI_UNSPECIFIED:
            built.GetAtomWithIdx(index).SetChiralTag(Chem.ChiralType.CHI_UNSPECIFIED)
    for index in range(molecule.GetNumBonds()):
        built.GetBondWithIdx(index).SetBondDir(Chem.BondDir.NONE)
        if molecule.GetBondWithIdx(index).GetStereo() in (Chem.BondStereo.STEREONONE, Chem.BondStereo.STEREOANY):
            built.GetBondWithIdx(index).SetStereo(Chem.BondStereo.STEREONONE)
    return _canonical(built) == _canonical(molecule)


def require_supported_stereochemistry(smiles: str) -> None:
    """Refuses a valid SMILES with a configuration that RDKit would drop in silence."""
    written = Chem.MolFromSmiles(smiles, sanitize=False)
    remedy = "which cannot be built here. Give a file with its 3D structure."
    for [centre] in written.GetSubstructMatches(Chem.MolFromSmarts("[$([D2](=*)=*)]")):
        if written.GetAtomWithIdx(centre).GetChiralTag() != Chem.ChiralType.CHI_UNSPECIFIED:
            raise ToolError(f"{smiles!r} has a chiral allene, {remedy}")
    Chem.SanitizeMol(written)
    Chem.SetBondStereoFromDirections(written)
    rings = written.GetRingInfo()
    for atoms, bonds in zip(rings.AtomRings(), rings.BondRings(), strict=True):
        for bond in map(written.GetBondWithIdx, bonds):
            if len(atoms) >= SMALLEST_TRANS_RING or bond.GetBondType() != Chem.BondType.DOUBLE:
                continue
            if bond.GetStereo() in (Chem.BondStereo.STEREOCIS, Chem.BondStereo.STEREOTRANS):
                # The label is about two neighbours, and each that is outside the ring reverses it.
                reversals = sum(neighbour not in atoms for neighbour in bond.GetStereoAtoms())
                if (bond.GetStereo() == Chem.BondStereo.STEREOTRANS) != (reversals == 1):
                    raise ToolError(f"{smiles!r} has a trans double bond in a ring of {len(atoms)}, {remedy}")


def _as_built(molecule: Chem.Mol) -> Chem.Mol:
    built = Chem.Mol(molecule)
    Chem.RemoveStereochemistry(built)
    Chem.AssignStereochemistryFrom3D(built)
    return built


def _canonical(molecule: Chem.Mol) -> str:
    copy = Chem.Mol(molecule)
    Chem.SetDoubleBondNeighborDirections(copy)
    return str(Chem.CanonSmiles(Chem.MolToSmiles(copy)))


def _name(atom: Chem.Atom) -> str:
    return f"{atom.GetSymbol()}{atom.GetIdx()}"
