"""The formats of which ASE alone would read another structure than the file means.

Each raises ValueError with a cause that follows the file's name and format.
"""

import io
import re

import ase.io
import numpy as np
from ase import Atoms
from ase.data import chemical_symbols

from .spin import note_radical_electrons

_STATE = re.compile(r"(?i)\b(charge|multiplicity|mult|spin)\s*[=:]\s*\"?([-+]?[\d.]*\d)")


def read_xyz(text: str) -> Atoms:
    """ASE parses every comment as keys and values, trips on prose, and stops silently at a blank line."""
    lines, start = text.split("\n")[:-1], 0
    frame: list[str] = []
    while start < len(lines):
        if not lines[start].strip():
            start += 1
            continue
        if not lines[start].strip().isdigit():
            raise ValueError(f"expected a count of atoms, found {lines[start][:40]!r}")
        count = int(lines[start])
        if start + count + 2 > len(lines):
            raise ValueError(f"it announces {count} atoms and has {max(len(lines) - start - 2, 0)}")
        frame, start = lines[start : start + count + 2], start + count + 2
    if not frame:
        raise ValueError("it holds no structure")
    count_line, comment, *rows = frame
    if not re.search(r"(?i)\bproperties\s*=", comment):
        rows = [_with_symbol(row) for row in rows]
    extended = re.search(r"(?i)\b(lattice|properties)\s*=", comment)
    atoms = _by_ase("\n".join([count_line, comment if extended else "", *rows, ""]), "extxyz")
    for key, value in _STATE.findall(comment):
        name, number = "multiplicity" if key.lower() == "mult" else key.lower(), float(value)
        atoms.info[name] = int(number) if number.is_integer() else number
    return atoms


def _with_symbol(row: str) -> str:
    """Many programs write the atomic number."""
    label, *position = row.split() or [""]
    symbol = chemical_symbols[int(label)] if label.isdecimal() and int(label) <= 118 else label.capitalize()
    if symbol not in chemical_symbols or len(position) < 3:
        raise ValueError(f"expected an element and x, y, z, found {row[:60]!r}")
    return " ".join([symbol, *position])


def read_mol(text: str) -> Atoms:
    """ASE drops the charges, and takes a drawing or a file that is cut short for a structure."""
    from rdkit import Chem, rdBase

    if (count := len(re.findall(r"(?m)^M  END", text))) > 1:
        raise ValueError(f"it holds {count} molecules. Give a file of one.")
    with rdBase.BlockLogs():
        molecule = Chem.MolFromMolBlock(text, sanitize=False, removeHs=False)
    if not (count and molecule and molecule.GetNumAtoms()):
        raise ValueError("it is cut short, or holds no molecule")
    molecule.UpdatePropertyCache(strict=False)
    found = [molecule.GetAtomWithIdx(index) for index in range(molecule.GetNumAtoms())]
    remedy = "Build the molecule from its SMILES."
    if len(found) > 1 and not molecule.GetConformer().Is3D():
        raise ValueError(f"it is a 2D drawing. {remedy}")
    # A file that was converted from XYZ may list no bonds, and then valences say nothing.
    unbonded = len(found) > 1 and not molecule.GetNumBonds()
    if not unbonded and (missing := sum(atom.GetTotalNumHs() for atom in found)):
        raise ValueError(f"it has no positions for {missing} of its hydrogens. {remedy}")
    if any(atom.GetIsotope() for atom in found):
        raise ValueError("it names an isotope, whose mass the structure would lose")
    atoms = Atoms([atom.GetAtomicNum() for atom in found], molecule.GetConformer().GetPositions())
    if charge := Chem.GetFormalCharge(molecule):
        atoms.info["charge"] = charge
    if not unbonded:
        note_radical_electrons(atoms, sum(atom.GetNumRadicalElectrons() for atom in found))
    return atoms


def read_pdb(text: str) -> Atoms:
    """ASE drops the charges and the symmetry, keeps alternate locations, and finds an empty model at the end."""
    models = [re.findall(r"(?m)^(?:ATOM|HETATM).*", model) for model in re.split(r"(?m)^END", text)]
    if models[-1]:
        raise ValueError("no END line follows its atoms, so it may be cut short. If it is whole, add one.")
    rows: list[str] = next((model for model in reversed(models) if model), [])
    if len({row[16:17] for row in rows} - {" "}) > 1:
        raise ValueError("it has atoms in alternate locations. Keep one of each.")
    cells = re.findall(r"(?m)^CRYST1.*", text)[-1:]
    atoms = _by_ase("\n".join([*cells, *rows, ""]), "proteindatabank")
    # A cube of 1 Å is how a PDB file says that it has no cell.
    if np.allclose(atoms.cell.lengths(), 1):
        atoms.set_cell(None)
        atoms.set_pbc(False)
    elif cells and (group := cells[0][55:66].strip()).replace(" ", "") not in ("", "P1"):
        raise ValueError(
            f"it holds only the asymmetric unit of {group}. Give a CIF for the crystal, or remove the CRYST1 line."
        )
    if charge := sum(int(row[79] + row[78]) for row in rows if re.fullmatch(r"\d[-+]", row[78:80])):
        atoms.info["charge"] = charge
    return atoms


def read_poscar(text: str) -> Atoms:
    try:
        return _by_ase(text, "vasp")
    except AttributeError as error:  # ASE would look for a POTCAR beside the file.
        raise ValueError("it names no elements. Put their symbols on a line above the counts.") from error


def _by_ase(text: str, form: str) -> Atoms:
    atoms = ase.io.read(io.StringIO(text), format=form)
    assert isinstance(atoms, Atoms)
    return atoms
