"""A molecule's shape as a rotor."""

from typing import Literal

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols

from .structures import from_atomsdata, require_apart
from .tool import Json, ToolError

# In Å. An optimiser leaves a linear molecule slightly bent, since bending it takes little force.
OFF_AXIS = 0.05


def is_linear_molecule(atomsdata: Json, tol: float = 0.001) -> bool:
    atoms = _molecule(atomsdata)
    if len(atoms) == 1:
        return False
    extents = np.linalg.svd(atoms.positions - atoms.positions.mean(axis=0), compute_uv=False)
    return bool(extents[1] < tol * extents[0])


def get_symmetry_number(atomsdata: Json) -> int:
    return symmetry_number(_molecule(atomsdata))


def geometry(atoms: Atoms) -> Literal["monatomic", "linear", "nonlinear"]:
    if len(atoms) == 1:
        return "monatomic"
    return "linear" if np.linalg.norm(_on_own_axes(atoms)[:, 1:], axis=1).max() < OFF_AXIS else "nonlinear"


def symmetry_number(atoms: Atoms) -> int:
    shape = geometry(atoms)
    if shape == "monatomic":
        return 1
    if shape == "linear":
        along = _on_own_axes(atoms)[:, 0]
        order = along.argsort()
        along, masses = along[order], atoms.get_masses()[order]
        return 2 if np.allclose(masses, masses[::-1]) and np.allclose(along, -along[::-1], atol=OFF_AXIS) else 1
    from pymatgen.core.structure import Molecule
    from pymatgen.symmetry.analyzer import PointGroupAnalyzer

    molecule = Molecule(_one_element_for_each_isotope(atoms), atoms.positions, charge_spin_check=False)
    return int(PointGroupAnalyzer(molecule).get_rotational_symmetry_number())


def _one_element_for_each_isotope(atoms: Atoms) -> list[str]:
    """pymatgen tells atoms apart by element alone, and would give HDO the symmetry of H2O."""
    spare = (number for number in range(1, 104) if number not in atoms.numbers)
    nuclei = list(zip(atoms.numbers.tolist(), atoms.get_masses().round(2).tolist(), strict=True))
    element_of: dict[tuple[int, float], int] = {}
    for number, mass in dict.fromkeys(nuclei):
        element_of[number, mass] = next(spare) if number in element_of.values() else number
    return [chemical_symbols[element_of[nucleus]] for nucleus in nuclei]


def _on_own_axes(atoms: Atoms) -> np.ndarray:
    """The positions about their centre, with the longest axis first."""
    centred = atoms.positions - atoms.positions.mean(axis=0)
    return np.asarray(centred @ np.linalg.svd(centred, full_matrices=False)[2].T)


def _molecule(atomsdata: Json) -> Atoms:
    atoms = from_atomsdata(atomsdata)
    if atoms.pbc.any():
        raise ToolError("atomsdata is periodic, and this is a property of one molecule. For one in a box, drop pbc.")
    require_apart(atoms, "atomsdata")
    return atoms
