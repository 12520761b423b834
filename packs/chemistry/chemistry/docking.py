"""`run_docking`, with AutoDock Vina."""

import hashlib
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree
from vina import Vina

from . import ligands, receptors
from .outputs import create_numbered_file
from .receptors import Points, Receptor
from .tool import Json, ToolError

PADDING = 8.0
DEFAULT_SIDE = 20.0
# Vina's maps take some 150 MB for each atom type at this volume, and its advice is to stay below the second.
MAX_VOLUME, ADVISED_VOLUME = 1_000_000, 27_000
CONTACT = 4.5
MAX_TORSIONS = 32


def run_docking(docking_input: Json) -> Json:
    given: Json = {"n_poses": 10, "exhaustiveness": 8, "site_detection": "auto", "seed": 2025}
    given |= {key: value for key, value in docking_input.items() if value is not None}
    candidate, target, seed = given["candidate"].strip(), given["receptor"].strip(), int(given["seed"])
    if not (candidate and target):
        raise ToolError("Both candidate and receptor are needed.")
    ligand, identity = _ligand(candidate, seed)
    receptor = receptors.prepare(target, seed)
    atoms = receptors.heavy_atoms(receptor.pdbqt, target)
    method, center, size = _box(given, receptor, atoms, receptors.heavy_atoms(ligand, candidate))
    if gaps := [key for key, points in receptor.gaps.items() if _reaches(center, size, points)]:
        raise ToolError(
            f"Residues at the site are incomplete or unknown: {', '.join(gaps[:10])}. Scores without them would "
            f"mislead. Repair {target}, give a prepared PDBQT file, or have Open Babel installed."
        )
    warnings = receptor.warnings
    if undefined := identity.get("undefined_stereocentres"):
        warnings.append(
            f"The candidate leaves the stereochemistry of {', '.join(undefined)} undefined (atoms from 0). "
            f"Only the isomer {identity['built_smiles']} was docked."
        )
    if size.prod() > ADVISED_VOLUME:
        warnings.append(f"The box is over {ADVISED_VOLUME} Å³. Raise exhaustiveness, or name a site.")

    # The name follows from all that decides the poses, so runs neither overwrite nor wait for each other.
    settings = [ligand, receptor.pdbqt, center.tolist(), size.tolist(), seed, given["exhaustiveness"], given["n_poses"]]
    folder = Path("docking", hashlib.sha256(json.dumps(settings).encode()).hexdigest()[:10])
    poses, scores = _search(receptor, ligand, center, size, seed, int(given["exhaustiveness"]), int(given["n_poses"]))
    if scores[0] >= 0:
        raise ToolError(f"No pose binds: the best scores {scores[0]} kcal/mol. Enlarge the box or move it.")

    files = {"poses_file": ("poses.pdbqt", poses), "receptor_file": ("receptor.pdbqt", receptor.pdbqt)}
    # A PDBQT file has no bond orders, unless Meeko wrote it.
    if "REMARK SMILES" in poses and (sdf := ligands.to_sdf(poses)):
        files["poses_sdf_file"] = ("poses.sdf", sdf)
    paths = {key: create_numbered_file(folder / name, text.encode()) for key, (name, text) in files.items()}
    return {
        "candidate": {"input": candidate, **identity},
        "receptor": target,
        "receptor_prepared_by": receptor.prepared_by,
        "engine": "vina",
        "seed": seed,
        "site_detection": method,
        "box": {"center": center.tolist(), "size": size.tolist(), "unit": "Å"},
        "best_affinity_kcal_mol": scores[0],
        "n_poses": len(scores),
        "poses": [{"pose": number, "affinity_kcal_mol": score} for number, score in enumerate(scores, 1)],
        **paths,
        **({"warnings": warnings} if warnings else {}),
    }


def _ligand(candidate: str, seed: int) -> tuple[str, Json]:
    """Its PDBQT, and what the result says of which molecule it is."""
    identity: Json = {"smiles": None}
    if candidate.lower().endswith(".pdbqt"):
        pdbqt = ligands.read_text(candidate)
        ligands.check_size(candidate, len(receptors.heavy_atoms(pdbqt, candidate)))
    else:
        mol = ligands.molecule(candidate, seed)
        pdbqt = ligands.to_pdbqt(mol, candidate)
        identity = ligands.identity(mol)
    if (torsions := pdbqt.count("\nBRANCH")) > MAX_TORSIONS:
        raise ToolError(
            f"{candidate} has {torsions} rotatable bonds. A search over more than {MAX_TORSIONS} is futile."
        )
    return pdbqt, identity


def _box(given: Json, receptor: Receptor, atoms: Points, ligand: Points) -> tuple[str, Points, Points]:
    """How the site was found, and the box's centre and sides."""
    if "center" in given:
        method, center, size = "given", np.array(given["center"], float), np.full(3, DEFAULT_SIDE)
    else:
        method, points = _site(given, receptor, atoms)
        center, size = (points.max(axis=0) + points.min(axis=0)) / 2, np.ptp(points, axis=0) + PADDING
    # The candidate may be longer than what marks the site, and must be able to turn.
    length = np.linalg.norm(ligand[:, None] - ligand, axis=-1).max()
    size = np.array(given["box_size"], float) if "box_size" in given else np.maximum(size, length + PADDING / 2)
    center, size = center.round(3), size.round(1)
    if size.prod() > MAX_VOLUME:
        raise ToolError(f"A box of {size.tolist()} Å is over {MAX_VOLUME} Å³. Give a center and a smaller box_size.")
    if not _reaches(center, size, atoms):
        raise ToolError(
            f"The box at {center.tolist()} misses the receptor, which reaches from {atoms.min(axis=0).tolist()} to "
            f"{atoms.max(axis=0).tolist()} Å."
        )
    return method, center, size


def _reaches(center: Points, size: Points, atoms: Points) -> bool:
    """Whether a pose in the box could touch one of the atoms."""
    return bool(np.linalg.norm(np.maximum(abs(atoms - center) - size / 2, 0), axis=1).min() <= CONTACT)


def _site(given: Json, receptor: Receptor, atoms: Points) -> tuple[str, Points]:
    """A method that is asked for by name never gives way to another."""
    method = given["site_detection"]
    if method in ("auto", "reference") and "reference_ligand" in given:
        points = receptors.reference_atoms(given["reference_ligand"])
        if KDTree(atoms).query(points)[0].max() < 0.5:
            raise ToolError("The receptor still holds the reference ligand, which blocks the site. Remove it there.")
        return "reference", points
    if method == "reference":
        raise ToolError("site_detection reference needs reference_ligand, the file of a bound ligand.")
    if method == "fpocket":
        if not shutil.which("fpocket"):
            raise ToolError("fpocket is not installed. Give center or reference_ligand, or use site_detection blind.")
        if (pocket := receptors.best_pocket(receptor)) is None:
            raise ToolError("fpocket finds no pocket. Give center or reference_ligand, or use site_detection blind.")
        return "fpocket", pocket
    if method == "auto" and shutil.which("fpocket"):
        try:
            if (pocket := receptors.best_pocket(receptor)) is not None:
                return "fpocket", pocket
        except ToolError as error:
            receptor.warnings.append(str(error))
    return "blind", atoms


def _search(
    receptor: Receptor, ligand: str, center: Points, size: Points, seed: int, exhaustiveness: int, n_poses: int
) -> tuple[str, list[float]]:
    vina = Vina(seed=seed, verbosity=0)
    step = "read the receptor"
    try:
        with tempfile.NamedTemporaryFile("w", suffix=".pdbqt") as file:
            file.write(receptor.pdbqt)
            file.flush()
            vina.set_receptor(file.name)
        step = "read the candidate"
        vina.set_ligand_from_string(ligand)
        step = "dock"
        vina.compute_vina_maps(center.tolist(), size.tolist())
        vina.dock(exhaustiveness=exhaustiveness, n_poses=n_poses)
        poses = str(vina.poses(n_poses))
        scores = [round(float(row[0]), 2) for row in vina.energies(n_poses)]
    except (TypeError, RuntimeError, ValueError) as error:
        cause = " ".join(str(error).split("Additional information")[0].split())[:400]
        raise ToolError(f"Vina could not {step}: {cause}") from error
    if not scores:
        raise ToolError("Vina found no pose inside the box. Enlarge it.")
    return poses, scores
