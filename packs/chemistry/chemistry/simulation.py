"""`run_ase`: checks the job, runs its driver, and writes the results and the files that are named after them."""

import json
import re
import shutil
import tempfile
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
from ase import Atoms, optimize, units
from ase.io import Trajectory

from . import calculators, vibrations
from .structures import bond_ratios, read_structure, require_apart, to_atomsdata, write_structure
from .tool import Json, ToolError, new_file

OPTIMIZERS = {
    "bfgs": optimize.BFGS,
    "lbfgs": optimize.LBFGS,
    "gpmin": optimize.GPMin,
    "fire": optimize.FIRE,
    "mdmin": optimize.MDMin,
}
PROGRAM_OUTPUT = {"nwchem": "nwchem.nwo", "orca": "orca.out"}
# 6 calculations for each atom, and a trajectory for each of 3 modes.
MAX_VIBRATING_ATOMS = 500
# Times a single bond. The shortest multiple bonds have 0.6, and coordinates in bohr make all 1.89 times as long.
SQUEEZED, BROKEN = 0.55, 1.45


@dataclass
class Job:
    input_structure_file: str
    driver: str
    output_results_file: str = "output.json"
    calculator: Json = field(default_factory=lambda: {"calculator_type": "mace_mp"})
    optimizer: str = "bfgs"
    fmax: float = 0.01
    steps: int = 1000
    temperature: float = 298.15
    pressure: float = 101325

    @property
    def stem(self) -> str:
        return self.output_results_file[: -len(".json")]


class Unfinished(ToolError):
    """A run that has no answer, but a structure to go on from. Its results file says so."""


def run_ase(params: Json) -> Json:
    job, began = Job(**params), time.monotonic()
    atoms = read_structure(job.input_structure_file)
    _check(job, atoms)
    doubts = _check_bonds(job.input_structure_file, atoms) + _doubts(job, atoms)
    found: Json = {}
    files: Json = {}
    failure = None
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        try:
            setup = calculators.attach(atoms, job.calculator, job.driver, scratch)
            results = new_file(job.output_results_file)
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
        "simulation_input": asdict(job) | {"calculator": setup.describe()},
        **found,
        **warnings,
        "final_structure": to_atomsdata(atoms),
        "files": files,
        "wall_time_s": round(time.monotonic() - began, 2),
    }
    results.write_text(json.dumps(record, ensure_ascii=False, allow_nan=False, indent=1) + "\n", encoding="utf-8")
    if failure:
        raise failure
    tables = {key: found.pop(key) for key in ("vibrational_frequencies", "thermochemistry") if key in found}
    named = ("calculator_type", "method", "theory", "xc", "basis", "orcasimpleinput", "model", "model_name")
    used = {key: value for key, value in setup.describe().items() if key in (*named, "charge", "multiplicity")}
    return {
        "status": "success",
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
    if not job.output_results_file.lower().endswith(".json"):
        raise ToolError(f"output_results_file must end in .json, and {job.output_results_file} does not.")
    require_apart(atoms, source)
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


def _doubts(job: Job, atoms: Atoms) -> list[str]:
    """What is allowed, but more often a slip."""
    doubts = []
    if job.input_structure_file.lower().endswith(".pdb") and "C" in atoms.symbols and "H" not in atoms.symbols:
        doubts.append("The structure has no hydrogens. PDB files often leave them out, and none were added.")
    if job.driver in ("vib", "thermo", "ir") and job.fmax > 0.05:
        doubts.append(f"Modes hold only at a minimum, and an fmax of {job.fmax} eV/Å may stop far from it.")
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
        dipole = _finite(atoms.get_dipole_moment(), "a dipole moment").reshape(3) / units.Debye
        magnitude = round(float(np.linalg.norm(dipole)), 4)
        found.update(dipole_moment=_rounded(dipole, 4), dipole_magnitude=magnitude, dipole_unit="D")
        if setup.charge:
            setup.warnings.append("The dipole moment of an ion depends on the origin of its coordinates.")
    if job.driver in ("vib", "thermo", "ir"):
        _vibrate(job, setup, energy, found, files)


def _optimise(job: Job, setup: calculators.Setup, found: Json, files: Json) -> None:
    atoms = setup.atoms
    found.update(converged=True, optimization_steps=0)
    if len(atoms) > 1:
        files["trajectory_file"] = f"{job.stem}_opt.traj"
        with Trajectory(new_file(files["trajectory_file"]), "w", atoms) as trajectory:
            optimizer = OPTIMIZERS[job.optimizer](atoms, logfile=None, trajectory=trajectory)
            for converged in optimizer.irun(fmax=job.fmax, steps=int(job.steps)):
                force = np.linalg.norm(_finite(atoms.get_forces(), "forces"), axis=1).max()
                found.update(converged=bool(converged), optimization_steps=optimizer.nsteps)
    final = Atoms(atoms.numbers, atoms.positions, cell=atoms.cell, pbc=atoms.pbc, constraint=atoms.constraints)
    if atoms.has("masses"):
        final.set_masses(atoms.get_masses())
    final.info = {"charge": setup.charge} if setup.charge else {}
    if setup.multiplicity > 2:
        final.info["multiplicity"] = setup.multiplicity
    files["structure_file"] = f"{job.stem}_final.xyz"
    write_structure(final, files["structure_file"])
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
            shutil.copyfile(scratch / name, new_file(kept := f"{job.stem}_{program}.out"))
            return {"program_output_file": kept}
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
