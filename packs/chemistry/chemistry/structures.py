"""Structures as files, as JSON and as ASE's `Atoms`. Whatever is read here has atoms, real elements and finite numbers.

The format follows from the name alone. ASE's own guess would take `mysql.xyz` for a database and `a@1.xyz` for a frame.
"""

import codecs
import io
import tempfile
from pathlib import Path

import numpy as np
from ase import Atoms
from ase.constraints import FixAtoms

from .formats import read_mol, read_pdb, read_poscar, read_xyz
from .jsonfile import read_json
from .outputs import create_file, create_numbered_file
from .spin import stated_multiplicity
from .tool import Json, ToolError, existing_file

FORMATS = {
    ".xyz": "extxyz",
    ".extxyz": "extxyz",
    ".cif": "cif",
    ".pdb": "proteindatabank",
    ".vasp": "vasp",
    ".poscar": "vasp",
    ".traj": "traj",
    ".json": "json",
    ".xsf": "xsf",
    ".gen": "gen",
    ".mol": "mol",
    ".sdf": "sdf",
}
READERS = {"extxyz": read_xyz, "proteindatabank": read_pdb, "mol": read_mol, "sdf": read_mol, "vasp": read_poscar}
READ_ONLY = {"mol", "sdf"}
# The keys of atomsdata that change a calculation, each with the formats that keep it.
KEPT_BY = {
    "charge": {"extxyz", "traj"},
    "multiplicity": {"extxyz", "traj"},
    "fixed_atoms": {"extxyz", "traj", "json", "vasp"},
    "masses": {"extxyz", "traj", "json"},
}
# Leaves room for a number and a suffix within the 255 bytes of a file name.
MAX_FORMULA_IN_NAME = 60
MAX_FILE_BYTES = 256 << 20
MAX_ATOMS = 100_000
# Inline, each atom costs the model some 30 tokens.
MAX_INLINE_ATOMS = 2_000
# Half the shortest bond there is, that of H2.
MIN_DISTANCE = 0.37


def read_structure(path: str) -> Atoms:
    """The last structure in the file, with its constraints but no calculator."""
    file, form = existing_file(path), _format(path)
    if file.stat().st_size > MAX_FILE_BYTES:
        raise ToolError(f"{path} is larger than {MAX_FILE_BYTES >> 20} MiB. Save the one structure that you need.")
    try:
        atoms = _read(file, form)
    except (ToolError, PermissionError):
        raise
    except Exception as error:  # ASE's readers fail with whatever their parsing trips on.
        cause = str(error)[:300] or "it ends early or holds no structure"
        raise ToolError(f"{path} cannot be read as {form}: {cause}") from error
    atoms.calc = None
    return _checked(atoms, path)


def write_structure(atoms: Atoms, path: str | None) -> str:
    """Creates the file and returns its path. With no path, it is an XYZ file that is named after the formula."""
    if path is None:
        default = f"{formula_for_name(atoms)}.xyz"
        return create_numbered_file(default, encode_structure(atoms, default))
    return create_file(path, encode_structure(atoms, path))


def encode_structure(atoms: Atoms, path: str) -> bytes:
    """The contents of a file of that name."""
    import ase.io

    form = _format(path)
    if form in READ_ONLY:
        raise ToolError(f"{path}: this format holds bonds, so it is only read. Use .xyz, .pdb or .cif.")
    if form == "vasp" and atoms.cell.rank < 3:
        raise ToolError(f"{path}: this format needs a cell, and the structure has none. Use .xyz.")
    if lost := [key for key in _state(atoms) if form not in KEPT_BY[key]]:
        raise ToolError(
            f"{path}: this format would lose the structure's {' and '.join(lost)}. Use .xyz, "
            "or leave that out of the atoms that you give to save_atomsdata_to_file."
        )
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, "structure")
        try:
            ase.io.write(draft, atoms, format=form)
        except Exception as error:
            raise ToolError(f"{path} cannot be written as {form}: {error}") from error
        return draft.read_bytes()


def formula_for_name(atoms: Atoms) -> str:
    return str(atoms.get_chemical_formula())[:MAX_FORMULA_IN_NAME]


def to_atomsdata(atoms: Atoms) -> Json:
    return {
        "numbers": atoms.numbers.tolist(),
        "positions": (atoms.positions.round(8) + 0.0).tolist(),
        "cell": (atoms.cell.array.round(8) + 0.0).tolist(),
        "pbc": atoms.pbc.tolist(),
        **_state(atoms),
    }


def _state(atoms: Atoms) -> Json:
    """Those of the keys in KEPT_BY that the structure has."""
    fixed = {int(index) for it in atoms.constraints if isinstance(it, FixAtoms) for index in it.index}
    has_isotopes = not np.allclose(atoms.get_masses(), Atoms(atoms.numbers).get_masses(), rtol=1e-3)
    state = {
        "charge": total_charge(atoms),
        "multiplicity": stated_multiplicity(atoms) or atoms.info.get("multiplicity"),
        "fixed_atoms": sorted(fixed),
        "masses": atoms.get_masses().tolist() if has_isotopes else None,
    }
    return {key: value for key, value in state.items() if value}


def from_atomsdata(data: Json, name: str = "atomsdata") -> Atoms:
    try:
        numbers, positions = data["numbers"], data["positions"]
        if len(numbers) != len(positions):
            raise ToolError(f"{name} has {len(numbers)} numbers but {len(positions)} positions.")
        if any(number != int(number) for number in numbers):
            raise ToolError(f"{name} has an atomic number that is not whole.")
        atoms = Atoms(numbers=numbers, positions=positions or None, cell=data.get("cell"), pbc=data.get("pbc"))
        atoms.info = {key: data[key] for key in ("charge", "multiplicity") if data.get(key)}
        if fixed := data.get("fixed_atoms"):
            if not set(fixed) <= set(range(len(atoms))):
                raise ToolError(f"{name} has fixed_atoms that are not among its {len(atoms)} atoms, counted from 0.")
            atoms.set_constraint(FixAtoms(indices=[int(index) for index in fixed]))
        if data.get("masses"):
            atoms.set_masses(data["masses"])
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise ToolError(f"{name} is not a structure of the form {{numbers, positions, cell, pbc}}: {error}") from error
    return _checked(atoms, name)


def total_charge(atoms: Atoms) -> int:
    """What the file said: `charge=` in an XYZ comment, or else the sum of its atoms' charges."""
    charge = atoms.info.get("charge", round(atoms.get_initial_charges().sum()))
    if not isinstance(charge, int | float | np.number) or not float(charge).is_integer():
        raise ToolError(f"The structure's charge, {charge}, is not a whole number.")
    return int(charge)


def require_apart(atoms: Atoms, name: str) -> None:
    """Calculators give a number even for atoms that lie on each other."""
    from ase.neighborlist import neighbor_list
    from scipy.spatial import KDTree

    if atoms.pbc.any():
        pairs = list(zip(*neighbor_list("ij", atoms, MIN_DISTANCE), strict=True))
    else:
        distances, nearest = KDTree(atoms.positions).query(atoms.positions, k=2)
        pairs = [tuple(sorted(pair)) for pair in nearest[distances[:, 1] < MIN_DISTANCE]]
    if pairs:
        first, second = pairs[0]
        raise ToolError(
            f"{name}: atoms {first} and {second} (from 0) are less than {MIN_DISTANCE} Å apart. "
            "Look for a doubled atom, or for coordinates that are not in Å."
        )


def bond_ratios(atoms: Atoms) -> np.ndarray:
    """For each atom of a molecule, the distance to the nearest other over the length of a single bond between them."""
    from ase.data import covalent_radii
    from scipy.spatial import KDTree

    distances, nearest = KDTree(atoms.positions).query(atoms.positions, k=2)
    return np.asarray(distances[:, 1] / covalent_radii[atoms.numbers[nearest]].sum(axis=1))


def read_text(file: Path) -> str:
    raw = file.read_bytes()
    encoding = "utf-16" if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    return raw.decode(encoding, errors="replace").replace("\r\n", "\n").replace("\r", "\n").rstrip() + "\n"


def file_to_atomsdata(fname: str) -> Json:
    atoms = read_structure(fname)
    if len(atoms) > MAX_INLINE_ATOMS:
        raise ToolError(f"{fname} has {len(atoms)} atoms, and at most {MAX_INLINE_ATOMS} are shown. Pass its path on.")
    return to_atomsdata(atoms)


def save_atomsdata_to_file(atomsdata: Json, fname: str | None = None) -> str:
    atoms = from_atomsdata(atomsdata)
    return f"Saved {atoms.get_chemical_formula()} to {write_structure(atoms, fname)}"


def _format(path: str) -> str:
    name = Path(path).name.lower()
    if form := FORMATS.get(Path(name).suffix):
        return form
    if name.startswith(("poscar", "contcar")):
        return "vasp"
    raise ToolError(f"{path} has no known structure format. Use POSCAR, CONTCAR or one of {' '.join(FORMATS)}.")


def _read(file: Path, form: str) -> Atoms:
    import ase.io

    if form == "traj":
        with ase.io.Trajectory(file) as frames:
            last: Atoms = frames[-1]
            return last
    if form == "json":
        data = read_json(str(file))
        if "final_structure" in data or "numbers" in data:
            saved = from_atomsdata(data.get("final_structure", data), str(file))
            # The results files of earlier releases have it only here.
            if (multiplicity := data.get("simulation_input", {}).get("calculator", {}).get("multiplicity") or 1) > 2:
                saved.info["multiplicity"] = multiplicity
            return saved
    text = read_text(file)
    if reader := READERS.get(form):
        return reader(text)
    source = io.BytesIO(text.encode("latin-1", errors="replace")) if form == "cif" else io.StringIO(text)
    atoms = ase.io.read(source, index=-1, format=form)
    assert isinstance(atoms, Atoms)
    # ASE would fill each shared site with its main element.
    if form == "cif" and any(min(site.values()) < 0.99 for site in atoms.info.get("occupancy", {}).values()):
        raise ToolError(f"{file} has partly occupied sites. Make an ordered structure of it first.")
    return atoms


def _checked(atoms: Atoms, name: str) -> Atoms:
    if not 0 < len(atoms) <= MAX_ATOMS:
        raise ToolError(f"{name} has {len(atoms)} atoms; it needs from 1 to {MAX_ATOMS}.")
    if not ((atoms.numbers >= 1) & (atoms.numbers <= 118)).all():
        raise ToolError(f"{name} has an atom that is no element. Atomic numbers run from 1 to 118.")
    if not ((abs(atoms.positions) < 1e6).all() and (abs(atoms.cell.array) < 1e6).all()):
        raise ToolError(f"{name} has a coordinate that is not a number below 1e6 Å.")
    periodic = atoms.cell.array[atoms.pbc]
    if len(periodic) and np.linalg.matrix_rank(periodic, tol=1e-3) < len(periodic):
        raise ToolError(f"{name} is periodic, but its cell is missing or flat.")
    return atoms
