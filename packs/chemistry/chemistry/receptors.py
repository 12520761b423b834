"""Rigid receptors as PDBQT, and where in them to search."""

import logging
import math
import shutil
import subprocess
import tempfile
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from meeko import MoleculePreparation, PDBQTWriterLegacy, Polymer, ResidueChemTemplates
from numpy.typing import NDArray

from . import ligands
from .tool import ToolError

Points = NDArray[np.float64]

MAX_ATOMS = 99_999
HELPER_SECONDS = 600
_WATER = {"HOH", "WAT", "DOD", "H2O", "SOL", "TIP"}
_IONS = {"MG", "CA", "MN", "FE", "ZN", "CU"}
# AutoDock's types that are not the symbol of their element.
_ELEMENTS = {"A": "C", "NA": "N", "NS": "N", "OA": "O", "OS": "O", "SA": "S", "HD": "H", "HS": "H"}


@dataclass
class Receptor:
    pdbqt: str
    prepared_by: str
    warnings: list[str] = field(default_factory=list)
    # The atoms of each residue of the chain that had to be left out.
    gaps: dict[str, Points] = field(default_factory=dict)


def atom_lines(text: str) -> list[str]:
    """Of the first model."""
    return [line for line in text.split("\nENDMDL")[0].split("\n") if line.startswith(("ATOM  ", "HETATM"))]


def heavy_atoms(text: str, name: str) -> Points:
    """The coordinates in PDB, PDBQT or PQR text."""
    points = []
    for line in atom_lines(text):
        try:
            point = [float(line[start : start + 8]) for start in (30, 38, 46)]
        except ValueError:
            point = [math.nan]
        if not all(map(math.isfinite, point)):
            raise ToolError(f"{name} has an atom without coordinates in columns 31 to 54: {line[:80]!r}")
        if line[76:79].strip() not in ("H", "D", "HD", "HS"):
            points.append(point)
    if not 0 < len(points) <= MAX_ATOMS:
        raise ToolError(f"{name} has {len(points)} heavy atoms; it needs from 1 to {MAX_ATOMS}.")
    return np.array(points)


def prepare(given: str, seed: int) -> Receptor:
    if given.lower().endswith(".pdb"):
        return _from_pdb(given)
    if given.lower().endswith(".pdbqt"):
        return Receptor(_rigid(ligands.read_text(given)), "given")
    return Receptor(_rigid(ligands.to_pdbqt(ligands.molecule(given, seed), given, rigid=True)), "meeko")


def reference_atoms(path: str) -> Points:
    if not path.lower().endswith(ligands.SUFFIXES):
        raise ToolError(f"reference_ligand must be a file, one of {' '.join(ligands.SUFFIXES)}.")
    if path.lower().endswith((".pdb", ".pdbqt")):
        return heavy_atoms(ligands.read_text(path), path)
    mol = ligands.read_molecule(path)
    heavy = [atom.GetIdx() for atom in mol.GetAtoms() if atom.GetAtomicNum() > 1]
    if not (heavy and mol.GetConformer().Is3D()):
        raise ToolError(f"{path} has no heavy atoms in 3D, so it marks no site.")
    return np.array(mol.GetConformer().GetPositions()[heavy])


def best_pocket(receptor: Receptor) -> Points | None:
    """The centres of the spheres that fill fpocket's first pocket."""
    lines = []
    for line in atom_lines(receptor.pdbqt):
        kind = line[77:].strip()
        if (element := _ELEMENTS.get(kind, kind)) != "H":
            lines.append(f"ATOM  {line[6:54]}  1.00  0.00          {element.upper():>2}\n")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "receptor.pdb").write_text("".join(lines) + "END\n")
        _run(["fpocket", "-f", "receptor.pdb"], folder)
        # The numbers start at 0 or 1, by version.
        for number in (0, 1):
            if (file := Path(folder, "receptor_out", "pockets", f"pocket{number}_vert.pqr")).exists():
                return heavy_atoms(file.read_text(), "fpocket's pocket")
    return None


def _rigid(pdbqt: str) -> str:
    return "".join(f"{line}\n" for line in atom_lines(pdbqt))


def _from_pdb(path: str) -> Receptor:
    text = ligands.read_text(path)
    heavy_atoms(text, path)
    chain, removed = _residues(text)
    if not chain:
        raise ToolError(f"{path} has no protein or nucleic acid. Give any other receptor as PDBQT, SDF or SMILES.")
    warnings = [f"Removed from the receptor: {', '.join(sorted(removed)[:30])}."] if removed else []
    pdbqt, problem = "", "none of its residues is whole"
    try:
        pdbqt = _by_meeko(chain)
    except Exception as error:  # It has many ways to fail on a damaged structure.
        problem = " ".join(str(getattr(error, "error", error)).split())[:300]
    done = {_residue_id(line) for line in atom_lines(pdbqt)}
    missed = [key for key in chain if key not in done]
    if missed and shutil.which("obabel"):
        warnings.append(
            f"Meeko has no template that fits {', '.join(missed[:10])}{' and more' * (len(missed) > 10)}, so Open "
            "Babel prepared the receptor. Missing atoms are not rebuilt."
        )
        return Receptor(_by_obabel(chain), "obabel", warnings)
    if not pdbqt:
        raise ToolError(f"Meeko cannot prepare {path}: {problem}. Repair it, or give a prepared PDBQT file.")
    if missed:
        warnings.append(f"{len(missed)} incomplete or unknown residues are left out: {', '.join(missed[:10])}.")
    return Receptor(pdbqt, "meeko", warnings, {key: heavy_atoms("\n".join(chain[key]), key) for key in missed})


def _residue_id(line: str) -> str:
    return f"{line[21].strip()}:{line[22:27].strip()}"


def _residues(text: str) -> tuple[dict[str, list[str]], set[str]]:
    """The lines of each residue of the polymer and each metal ion, and the names of all else."""
    found = defaultdict(list)
    for line in atom_lines(text):
        found[_residue_id(line), line[17:20].strip()].append(line)
    chain: dict[str, list[str]] = {}
    removed = set()
    for (key, name), lines in found.items():
        atoms = {line[12:16].strip() for line in lines}
        linked = atoms >= {"N", "CA", "C"} and "OXT" not in atoms
        if name in _WATER or not (lines[0].startswith("ATOM") or linked or name in _IONS):
            removed.add(name)
            continue
        first = next((line[16] for line in lines if line[16] != " "), " ")
        if key not in chain:
            chain[key] = [f"{line[:16]} {line[17:]}" for line in lines if line[16] in (" ", first)]
        elif first == " ":
            raise ToolError(f"Two residues of the receptor are numbered {key}. Give each chain its own letter.")
    return chain, removed


def _by_meeko(chain: dict[str, list[str]]) -> str:
    logging.getLogger("meeko").setLevel(logging.ERROR)
    templates = ResidueChemTemplates.create_from_defaults()
    # Meeko would try to download a template for any other.
    known = {*templates.residue_templates, *templates.ambiguous}
    text = "".join(f"{line}\n" for lines in chain.values() if lines[0][17:20].strip() in known for line in lines)
    polymer = Polymer.from_pdb_string(text, templates, MoleculePreparation(), allow_bad_res=True)
    return str(PDBQTWriterLegacy.write_from_polymer(polymer)[0])


def _by_obabel(chain: dict[str, list[str]]) -> str:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "in.pdb").write_text("".join(f"{line}\n" for lines in chain.values() for line in lines))
        _run(["obabel", "in.pdb", "-O", "out.pdbqt", "-xr", "-p", "7.4"], folder)
        return _rigid(Path(folder, "out.pdbqt").read_text())


def _run(command: list[str], folder: str) -> None:
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, errors="replace", timeout=HELPER_SECONDS)
    except subprocess.TimeoutExpired:
        raise ToolError(f"{command[0]} did not finish in {HELPER_SECONDS} s.") from None
    if done.returncode:
        raise ToolError(f"{command[0]} failed with status {done.returncode}: {done.stderr[-300:]}")
