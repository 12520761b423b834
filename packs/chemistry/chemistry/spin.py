"""Which spin multiplicity a structure has where nobody gave one. Where that cannot be told, it must be given."""

from ase import Atoms
from ase.data import ground_state_magnetic_moments

from .tool import ToolError

# Stands for the multiplicity in a structure whose radical electrons may or may not be paired.
UNKNOWN = "unknown"
# The small species whose ground state is a triplet, by Hill formula and charge.
TRIPLETS = {
    *((formula, 0) for formula in ("O2", "S2", "Se2", "OS", "OSe", "B2", "Al2", "Si2", "BN", "CSi")),
    *((formula, 0) for formula in ("HN", "HP", "FN", "ClN", "BrN", "FP", "CH2", "C2O", "CN2")),
    *(("HO", 1), ("HS", 1), ("H2N", 1), ("NO", -1), ("CH", -1)),
}
D_AND_F_BLOCKS = {*range(21, 31), *range(39, 49), *range(57, 81), *range(89, 119)}
# Compounds of these are often high-spin: Ti to Ni, Ce to Yb, and from Pa on.
HIGH_SPIN_METALS = {*range(22, 29), *range(58, 71), *range(91, 119)}
NONMETALS = {1, 2, *range(5, 11), *range(14, 19), *range(33, 37), *range(52, 55)}


def lowest_multiplicity(atoms: Atoms, charge: int) -> int:
    return 1 + (int(atoms.numbers.sum()) - charge) % 2


def ground_multiplicity(atoms: Atoms, charge: int) -> int | None:
    """That of the ground state, or None where the elements and the charge do not settle it."""
    if atoms.pbc.any():
        return lowest_multiplicity(atoms, charge)
    if len(atoms) == 1:
        return _of_atom(int(atoms.numbers[0]), charge)
    if (atoms.get_chemical_formula(), charge) in TRIPLETS:
        return 3
    if HIGH_SPIN_METALS & set(atoms.numbers) or atoms.info.get("multiplicity") == UNKNOWN:
        return None
    return lowest_multiplicity(atoms, charge)


def note_radical_electrons(atoms: Atoms, count: int) -> None:
    """Records what a SMILES or a MOL file says of the spin, where the formula alone would not give it."""
    charge = atoms.info.get("charge", 0)
    if len(atoms) == 1 or ground_multiplicity(atoms, charge) in (None, 3):
        return
    # RDKit counts radical electrons on a metal by a valence that says little about its spin.
    if count > 1 and set(atoms.numbers) <= NONMETALS:
        atoms.info["multiplicity"] = UNKNOWN
    elif lowest_multiplicity(atoms, charge) == 2:
        atoms.info["multiplicity"] = 2


def stated_multiplicity(atoms: Atoms) -> int | None:
    """What the file said: `multiplicity=` in an XYZ comment, or else the sum of a molecule's magnetic moments."""
    stated = atoms.info.get("multiplicity")
    if stated == UNKNOWN:
        return None
    if stated is None:
        moment = 0 if atoms.pbc.any() else abs(round(atoms.get_initial_magnetic_moments().sum()))
        return moment + 1 if moment else None
    if stated not in range(1, 1000):
        raise ToolError(f"The structure's multiplicity, {stated}, is not a whole number from 1.")
    return int(stated)


def _of_atom(number: int, charge: int) -> int | None:
    """An ion of a main group is like the atom that has as many electrons. One of the d or f block is not."""
    electrons = number - charge
    if not 0 < electrons < len(ground_state_magnetic_moments) or (charge and {number, electrons} & D_AND_F_BLOCKS):
        return None
    # After Ar, Kr and Xe, a highly charged ion fills its d shell first.
    if charge > 2 and electrons > 18:
        return None
    unpaired = ground_state_magnetic_moments[electrons]
    return int(unpaired) + 1 if unpaired % 2 == electrons % 2 else None
