"""`run_ase`: checks the job, runs its driver, and writes the results and the files that are named after them."""

import json
import os
import re
import tempfile
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
from ase import Atoms, optimize, units
from ase.io import Trajectory

from . import calculators, spin, vibrations
from .outputs import NameTaken, create_file, numbered, try_create_file
from .structures import bond_ratios, formula_for_name, read_structure, require_apart, to_atomsdata, write_structure
from .tool import Json, ToolError

OPTIMIZERS = {
    "bfgs": optimize.BFGS,
    "lbfgs": optimize.LBFGS,
    "gpmin": optimize.GPMin,
    "fire": optimize.FIRE,
    "mdmin": optimize.MDMin,
}
PROGRAM_OUTPUT = {"nwchem": "nwchem.nwo", "orca": "orca.out"}
# What follows the stem of the results file in the names of the other files of a run.
COMPANION_SUFFIXES = (
    *("_opt.traj", "_final.xyz", "_frequencies.csv", "_modes", "_ir.csv", "_ir.png"),
    *(f"_{program}.out" for program in PROGRAM_OUTPUT),
)
# The results file holds this while the run lasts, and so also after a run that was killed.
UNFINISHED_RECORD = b'{"success": false, "error": "This run has not finished."}\n'
# In eV/Å. Modes hold only at a minimum, and a looser optimisation may stop far from it.
MAX_FMAX_FOR_MODES = 0.05
# 6 calculations for each atom, and a trajectory for each of 3 modes.
MAX_VIBRATING_ATOMS = 500
# Times a single bond. The shortest multiple bonds have 0.6, and coordinates in bohr make all 1.89 times as long.
SQUEEZED, BROKEN = 0.55, 1.45


@dataclass
class Job:
    input_structure_file: str
    driver: str
    output_results_file: str | None = None
    calculator: Json = field(default_factory=lambda: {"calculator_type": "mace_mp"})
    optimizer: str = "bfgs"
    fmax: float = 0.01
    steps: int = 1000
    temperature: float = 298.15
    pressure: float = 101325

    @property
    def stem(self) -> str:
        assert self.output_results_file, "the name is reserved before any file is written"
        return self.output_results_file[: -len(".json")]


class Unfinished(ToolError):
    """A run that has no answer, but a structure to go on from. Its results file says so."""


def run_ase(params: Json) -> Json:
    job = Job(**params)
    atoms = read_structure(job.input_structure_file)
    _check(job, atoms)
    doubts = _check_bonds(job.input_structure_file, atoms) + _doubts(job)
    if job.driver in ("vib", "thermo", "ir") and job.fmax > MAX_FMAX_FOR_MODES:
        doubts.append(f"Modes hold only at a minimum, so fmax was lowered from {job.fmax} to {MAX_FMAX_FOR_MODES}.")
        job.fmax = MAX_FMAX_FOR_MODES
    job.output_results_file = _reserve_results_file(job, atoms)
    results = Path(job.output_results_file)
    try:
        return _run(job, atoms, results, doubts)
    except Unfinished:
        raise
    except BaseException:
        results.unlink(missing_ok=True)
        raise


def _reserve_results_file(job: Job, atoms: Atoms) -> str:
    """Creating the results file also claims the names of the other files, against calls that run at the same time."""
    if job.output_results_file is not None:
        if taken := _claim(job.output_results_file):
            raise NameTaken(taken)
        return job.output_results_file
    names = (f"{stem}.json" for stem in numbered(f"{formula_for_name(atoms)}_{job.driver}"))
    return next(name for name in names if _claim(name) is None)


def _claim(results_file: str) -> Path | None:
    """Returns the file that is in the way, if there is one."""
    stem = results_file[: -len(".json")]
    for name in (results_file, *(stem + suffix for suffix in COMPANION_SUFFIXES)):
        if os.path.lexists(name):
            return Path(name)
    return None if try_create_file(Path(results_file), UNFINISHED_RECORD) else Path(results_file)


def _run(job: Job, atoms: Atoms, results: Path, doubts: list[str]) -> Json:
    began = time.monotonic()
    subject = {"formula": atoms.get_chemical_formula(), "input_structure_file": job.input_structure_file}
    found: Json = {}
    files: Json = {}
    failure = None
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        try:
            setup = calculators.attach(atoms, job.calculator, job.driver, scratch)
            _drive(job, setup, found, files)
        except Unfinished as error:
            failure = error
        except ToolError:
            raise
        except Exception as error:  # Each calculator fails in its own way.
            raise ToolError(_explain(job, error, scratch)) from error
        files |= _keep_program_output(job, scratch)

    warnings = {"warnings": doubts + setup.warnings} if doubts or setup.warnings else {}
    record = {
        "success": failure is None,
        **({"error": str(failure)} if failure else {}),
        **subject,
        "simulation_input": asdict(job) | {"calculator": setup.describe()},
        **found,
        **warnings,
        "final_structure": to_atomsdata(_final_structure(setup)),
        "files": files,
        "wall_time_s": round(time.monotonic() - began, 2),
    }
    results.write_text(json.dumps(record, ensure_ascii=False, allow_nan=False, indent=1) + "\n", encoding="utf-8")
    if failure:
        raise Unfinished(f"{subject['formula']} from {job.input_structure_file}: {failure} The record is in {results}.")
    tables = {key: found.pop(key) for key in ("vibrational_frequencies", "thermochemistry") if key in found}
    named = ("calculator_type", "method", "theory", "xc", "basis", "orcasimpleinput", "model", "model_name")
    used = {key: value for key, value in setup.describe().items() if key in (*named, "charge", "multiplicity")}
    return {
        "status": "success",
        **subject,
        "driver": job.driver,
        "calculator": used,
        **found,
        **({"result": tables} if tables else {}),
        "results_file": job.output_results_file,
        **files,
        **warnings,
    }


def _check(job: Job, atoms: Atoms) -> None:
    """Refuses now what would fail after a long optimisation."""
    source = job.input_structure_file
    if job.output_results_file is not None and not job.output_results_file.lower().endswith(".json"):
        raise ToolError(f"output_results_file must end in .json, and {job.output_results_file} does not.")
    require_apart(atoms, source)
    if source.lower().endswith(".pdb") and "C" in atoms.symbols and "H" not in atoms.symbols:
        raise ToolError(
            f"{source} has carbon and no hydrogens, which PDB files often leave out. Add them. "
            "If the molecule has none, save it as .xyz."
        )
    if atoms.pbc.any() and job.driver in ("thermo", "dipole", "ir"):
        raise ToolError(
            f"{source} is periodic, and {job.driver} is for a molecule in the gas phase. "
            "Use energy, opt or vib; or, for one molecule in a box, save it without pbc."
        )
    if job.driver == "thermo" and atoms.constraints:
        raise ToolError(f"{source} has fixed atoms, and thermo is for a free molecule. Remove the constraints.")
    if job.driver in ("vib", "thermo", "ir") and len(vibrations.free_atoms(atoms)) > MAX_VIBRATING_ATOMS:
        raise ToolError(f"{source} has more than the {MAX_VIBRATING_ATOMS} free atoms that vibrations are done for.")


def _check_bonds(source: str, atoms: Atoms) -> list[str]:
    """A pair of atoms may be a point on a dissociation curve, and rare gases and metals form loose clusters."""
    if atoms.pbc.any() or len(atoms) == 1:
        return []
    ratios = bond_ratios(atoms)
    if ratios.min() < SQUEEZED:
        return [f"In {source}, atom {ratios.argmin()} (from 0) is closer to another than any bond allows."]
    if ratios.min() > BROKEN and set(atoms.symbols) & {"H", "C", "N", "O"}:
        loose = (
            f"No two atoms of {source} are near enough for a bond. If its coordinates are in bohr, convert them to Å."
        )
        if len(atoms) > 2:
            raise ToolError(f"{loose} For separate atoms, run each alone.")
        return [loose]
    return []


def _doubts(job: Job) -> list[str]:
    """What is allowed, but more often a slip."""
    doubts = []
    if job.driver == "thermo" and job.pressure <= 100:
        doubts.append(f"The pressure is {job.pressure} Pa, a vacuum. 1 atm is 101325 Pa.")
    if job.driver == "thermo" and job.temperature <= 100:
        doubts.append(
            f"The temperature is {job.temperature} K, not °C. So cold, a light molecule is no classical rotor."
        )
    return doubts


def _drive(job: Job, setup: calculators.Setup, found: Json, files: Json) -> None:
    atoms = setup.atoms
    if job.driver not in ("energy", "dipole"):
        _optimise(job, setup, found, files)
    energy = float(_finite(atoms.get_potential_energy(), "an energy"))
    found.update(potential_energy=round(energy, 6), energy_unit="eV")
    # A single point has no geometry to converge, and a calculator whose SCF does not converge raises.
    found.setdefault("converged", True)
    if job.driver in ("dipole", "ir"):
        dipole = _dipole_in_debye(setup)
        found["dipole_moment_debye"] = _rounded(dipole, 4)
        found["dipole_magnitude_debye"] = round(float(np.linalg.norm(dipole)), 4)
        if setup.charge:
            found["dipole_origin"] = "centre of mass"
    if job.driver in ("vib", "thermo", "ir"):
        _vibrate(job, setup, energy, found, files)


def _dipole_in_debye(setup: calculators.Setup) -> np.ndarray:
    """An ion's dipole depends on the origin, and programs differ in theirs. So the ion is moved to the origin."""
    atoms = setup.atoms
    positions = atoms.get_positions()
    if setup.charge:
        atoms.positions = positions - atoms.get_center_of_mass()
    dipole = _finite(atoms.get_dipole_moment(), "a dipole moment").reshape(3)
    atoms.positions = positions
    return np.asarray(dipole / units.Debye)


def _final_structure(setup: calculators.Setup) -> Atoms:
    """The atoms as they are now, with all that a later run needs to treat the same species in the same state."""
    atoms = setup.atoms
    final = Atoms(atoms.numbers, atoms.positions, cell=atoms.cell, pbc=atoms.pbc, constraint=atoms.constraints)
    if atoms.has("masses"):
        final.set_masses(atoms.get_masses())
    final.info = {"charge": setup.charge} if setup.charge else {}
    if setup.multiplicity_is_stated or setup.multiplicity == setup.ground_multiplicity == 2:
        final.info["multiplicity"] = setup.multiplicity
    elif setup.ground_multiplicity is None:
        final.info["multiplicity"] = spin.UNKNOWN
    return final


def _optimise(job: Job, setup: calculators.Setup, found: Json, files: Json) -> None:
    atoms = setup.atoms
    found.update(converged=True, optimization_steps=0)
    if len(atoms) > 1:
        files["trajectory_file"] = f"{job.stem}_opt.traj"
        # If the calculator fails at once, no file is left to take the name.
        atoms.get_forces()
        with open(files["trajectory_file"], "xb") as file, Trajectory(file, "w", atoms) as trajectory:
            optimizer = OPTIMIZERS[job.optimizer](atoms, logfile=None, trajectory=trajectory)
            for converged in optimizer.irun(fmax=job.fmax, steps=int(job.steps)):
                force = np.linalg.norm(_finite(atoms.get_forces(), "forces"), axis=1).max()
                found.update(converged=bool(converged), optimization_steps=optimizer.nsteps)
    files["structure_file"] = write_structure(_final_structure(setup), f"{job.stem}_final.xyz")
    if not found["converged"]:
        raise Unfinished(
            f"The optimization did not converge in {job.steps} steps: the largest force is {force:.3g} eV/Å, and fmax "
            f"is {job.fmax}. Go on from {files['structure_file']} with more steps or another optimizer."
        )
    require_apart(atoms, "The optimized structure")


def _vibrate(job: Job, setup: calculators.Setup, energy: float, found: Json, files: Json) -> None:
    atoms, infrared = setup.atoms, job.driver == "ir"
    modes = vibrations.analyse(atoms, setup.scratch, infrared)
    table = {"frequencies": _rounded(modes.frequencies, 2), "frequency_unit": "cm-1"}
    found["vibrational_frequencies"] = table | {"imaginary_modes": len(modes.imaginary)}
    if infrared:
        intensities = _rounded(_finite(modes.intensities, "intensities"), 3)
        found["vibrational_frequencies"] |= {"intensities": intensities, "intensity_unit": "km/mol"}
    if len(modes.frequencies):
        files |= vibrations.write_modes(atoms, modes, job.stem, infrared)
        files |= vibrations.write_spectrum(modes, job.stem) if infrared else {}
    if atoms.pbc.any():
        setup.warnings.append("These are the modes of the cell at the Γ point.")
    if modes.imaginary:
        listed = ", ".join(f"{frequency:.1f}i" for frequency in modes.imaginary[:10])
        saddle = f"The structure is not a minimum: it has imaginary modes ({listed} cm-1)"
        if job.driver == "thermo":
            raise Unfinished(
                f"{saddle}, so it has no thermochemistry. Optimize with a lower fmax, or from a structure displaced "
                f"along {files['modes_folder']}/mode_1.traj, or ask about a calculator that suits it better."
            )
        setup.warnings.append(f"{saddle}, given as negative frequencies.")
    if job.driver == "thermo":
        state = (setup.multiplicity, job.temperature, job.pressure)
        found["thermochemistry"] = vibrations.thermochemistry(atoms, modes, energy, *state)
        if (modes.frequencies < 50).any():
            setup.warnings.append("A mode is below 50 cm-1, where the harmonic model overstates the entropy.")


def _finite(value: object, what: str) -> np.ndarray:
    array = np.asarray(value, dtype=float)
    if not np.isfinite(array).all():
        raise ToolError(f"The calculator gave {what} with no finite value. Its SCF may not have converged.")
    return array


def _rounded(values: np.ndarray, digits: int) -> list[float]:
    return [round(float(value), digits) + 0.0 for value in values]


def _keep_program_output(job: Job, scratch: Path) -> Json:
    for program, name in PROGRAM_OUTPUT.items():
        if (scratch / name).is_file():
            return {"program_output_file": create_file(f"{job.stem}_{program}.out", (scratch / name).read_bytes())}
    return {}


def _explain(job: Job, error: Exception, scratch: Path) -> str:
    name = job.calculator["calculator_type"]
    if isinstance(error, OSError) and error.filename:
        return str(error)
    if kept := _keep_program_output(job, scratch).get("program_output_file"):
        lines = (" ".join(line.split()) for line in Path(kept).read_text(errors="replace").splitlines())
        trouble = re.compile(r"(?i)error|\bfail|abort|not (found|converge)|invalid|unknown|unrecogni")
        causes = list(dict.fromkeys(line for line in lines if trouble.search(line)))[:5]
        return f"{name} failed: {' | '.join(causes)[:600] or 'it ended early'}. Its output is in {kept}."
    scf = "converge" in str(error).lower()
    hint = " Check the geometry, charge and multiplicity, or raise max_iterations." if scf else ""
    return f"{name} failed: {str(error)[:600].rstrip('.') or type(error).__name__}.{hint}"
