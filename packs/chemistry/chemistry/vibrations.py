"""Harmonic modes by finite differences, and what follows from them: IR spectra and ideal-gas thermochemistry."""

import io
from dataclasses import dataclass
from pathlib import Path

import ase.io
import numpy as np
from ase import Atoms, units
from ase.constraints import FixAtoms
from ase.thermochemistry import IdealGasThermo
from ase.vibrations import Infrared, Vibrations

from .outputs import create_file
from .symmetry import geometry, symmetry_number
from .tool import Json, ToolError

KM_PER_MOL = 42.2561  # in one (D/Å)²/amu
LINE_WIDTH = 20.0  # cm⁻¹, at half height
FRAMES = 30


@dataclass
class Modes:
    """The true vibrations, from the lowest."""

    frequencies: np.ndarray  # cm⁻¹, negative where imaginary
    displacements: np.ndarray  # mode, atom, axis
    intensities: np.ndarray  # km/mol, or zeros

    @property
    def imaginary(self) -> list[float]:
        return [float(-frequency) for frequency in self.frequencies if frequency <= 0]


def free_atoms(atoms: Atoms) -> list[int]:
    if not all(isinstance(constraint, FixAtoms) for constraint in atoms.constraints):
        raise ToolError("For vibrations, an atom is either fixed or free. Remove the structure's other constraints.")
    fixed = {index for constraint in atoms.constraints for index in constraint.index}
    return [index for index in range(len(atoms)) if index not in fixed]


def analyse(atoms: Atoms, scratch: Path, infrared: bool) -> Modes:
    free = free_atoms(atoms)
    if len(atoms) == 1 or not free:
        return Modes(np.zeros(0), np.zeros((0, len(atoms), 3)), np.zeros(0))
    run = (Infrared if infrared else Vibrations)(atoms, indices=free, name=str(scratch / "displacements"))
    run.run()
    run.read()
    hessian = np.asarray(run.H)
    if not np.isfinite(hessian).all():
        raise ToolError("The calculator gave forces that are not numbers for a displaced structure.")
    weights = np.repeat(atoms.get_masses()[free] ** -0.5, 3)
    # As ASE does, so the order is that of its energies and intensities.
    vectors = np.linalg.eigh(weights[:, None] * hessian * weights)[1].T
    energies = np.asarray(run.hnu if infrared else run.get_energies())
    keep = np.arange(len(vectors)) if len(free) < len(atoms) else _internal(atoms, vectors)
    displacements = np.zeros((len(keep), len(atoms), 3))
    displacements[:, free] = (vectors[keep] * weights).reshape(len(keep), -1, 3)
    intensities = run.intensities[keep] * KM_PER_MOL if isinstance(run, Infrared) else np.zeros(len(keep))
    return Modes((energies.real - abs(energies.imag))[keep] / units.invcm, displacements, intensities)


def _internal(atoms: Atoms, vectors: np.ndarray) -> np.ndarray:
    """The modes that are least like a rigid motion.

    Dropping the lowest six instead would drop a saddle point's imaginary mode, and keep a rotation in its place.
    """
    roots = np.sqrt(atoms.get_masses())[:, None]
    motions = [roots * axis for axis in np.eye(3)]
    if not atoms.pbc.any():
        arms = atoms.positions - atoms.get_center_of_mass()
        axes = atoms.get_moments_of_inertia(vectors=True)[1]
        motions += [roots * np.cross(axis, arms) for axis in axes[1 if geometry(atoms) == "linear" else 0 :]]
    rigid = np.array([motion.ravel() / np.linalg.norm(motion) for motion in motions])
    likeness = ((vectors @ rigid.T) ** 2).sum(axis=1)
    return np.sort(likeness.argsort()[: -len(rigid)])


def thermochemistry(atoms: Atoms, modes: Modes, energy: float, multiplicity: int, kelvin: float, pascal: float) -> Json:
    shape, symmetry = geometry(atoms), symmetry_number(atoms)
    gas = IdealGasThermo(
        vib_energies=list(modes.frequencies * units.invcm),
        potentialenergy=energy,
        atoms=atoms,
        geometry=shape,
        symmetrynumber=symmetry,
        spin=(multiplicity - 1) / 2,
    )
    enthalpy, entropy = gas.get_enthalpy(kelvin, verbose=False), gas.get_entropy(kelvin, pascal, verbose=False)
    if not (np.isfinite(enthalpy) and 0 < entropy < np.inf):
        raise ToolError(f"The ideal-gas model does not hold at {kelvin} K and {pascal} Pa: it gives no real entropy.")
    return {
        "enthalpy": round(float(enthalpy), 6),
        "entropy": round(float(entropy), 10),
        "gibbs_free_energy": round(float(enthalpy - kelvin * entropy), 6),
        "zero_point_energy": round(float(gas.get_ZPE_correction()), 6),
        "unit": "eV",
        "entropy_unit": "eV/K",
        "temperature_K": kelvin,
        "pressure_Pa": pascal,
        "geometry": shape,
        "symmetry_number": symmetry,
    }


def write_modes(atoms: Atoms, modes: Modes, stem: str, infrared: bool) -> Json:
    """A table, and one period of each mode as a trajectory, in which the atom that moves most goes 0.3 Å."""
    folder = Path(f"{stem}_modes")
    folder.mkdir()
    rows = ["mode,frequency_cm-1,energy_meV" + ",intensity_km/mol" * infrared]
    for index, (frequency, displacement) in enumerate(zip(modes.frequencies, modes.displacements, strict=True)):
        row = f"{index + 1},{frequency:.2f},{frequency * units.invcm * 1000:.3f}"
        rows.append(row + f",{modes.intensities[index]:.3f}" * infrared)
        step = 0.3 * displacement / np.linalg.norm(displacement, axis=1).max()
        frames = [atoms.copy() for _ in range(FRAMES)]
        for number, frame in enumerate(frames):
            frame.positions += np.sin(2 * np.pi * number / FRAMES) * step
        ase.io.write(folder / f"mode_{index + 1}.traj", frames, format="traj")
    create_file(f"{stem}_frequencies.csv", "\n".join([*rows, ""]).encode())
    return {"frequencies_file": f"{stem}_frequencies.csv", "modes_folder": str(folder)}


def spectrum(frequencies: np.ndarray, intensities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Lorentzian lines at the real frequencies, each with its intensity as area."""
    grid = np.linspace(0, max(4000, frequencies.max() + 200), 2001)
    real, half = frequencies > 0, LINE_WIDTH / 2
    return grid, (half / np.pi / ((grid[:, None] - frequencies[real]) ** 2 + half**2)) @ intensities[real]


def write_spectrum(modes: Modes, stem: str) -> Json:
    from matplotlib.figure import Figure

    grid, absorption = spectrum(modes.frequencies, modes.intensities)
    table = io.BytesIO()
    plot = io.BytesIO()
    header = "wavenumber_cm-1,absorption_km/mol/cm-1"
    np.savetxt(table, np.c_[grid, absorption], fmt="%.6g", delimiter=",", header=header, comments="")
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(grid, absorption)
    axes.set(xlabel="Wavenumber (cm⁻¹)", ylabel="Absorption (km/mol per cm⁻¹)", xlim=(grid[-1], 0))
    figure.savefig(plot, format="png", dpi=150)
    return {
        "ir_spectrum_file": create_file(f"{stem}_ir.csv", table.getvalue()),
        "ir_plot_file": create_file(f"{stem}_ir.png", plot.getvalue()),
    }
