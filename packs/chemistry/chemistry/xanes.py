"""K-edge spectra by FDMNES: self-consistent multiple scattering, with dipole and quadrupole terms."""

from pathlib import Path

from ase import Atoms
from ase.data import chemical_symbols

from .programs import failure, program_from, run_program
from .spectra import read_spectrum
from .structures import read_structure, require_apart
from .tool import Json, ToolError

# Energies in eV from the edge, with the step between each pair: fine at the edge, and wide enough to normalise.
RANGE = "-30. 1. -5. 0.25 20. 0.5 50. 2. 120."
MAX_Z = 103


def run_xanes(params: Json) -> Json:
    return _run(**params)


def _run(
    input_structure_file: str,
    output_dir: str | None = None,
    z_absorber: int | None = None,
    radius: float = 6,
    magnetism: bool = False,
) -> Json:
    program, source = program_from("FDMNES_EXE"), Path(input_structure_file)
    atoms = read_structure(input_structure_file)
    require_apart(atoms, input_structure_file)
    if atoms.numbers.max() > MAX_Z:
        raise ToolError(f"{source} has an element beyond {chemical_symbols[MAX_Z]}, which FDMNES lacks.")
    if atoms.pbc.any() and not atoms.pbc.all():
        raise ToolError(f"{source} is periodic in only some directions. Give it a full cell, with vacuum.")
    absorber = int(z_absorber or atoms.numbers.max())
    if absorber not in atoms.numbers:
        present = ", ".join(f"{z} ({chemical_symbols[z]})" for z in sorted(set(atoms.numbers)))
        raise ToolError(f"{source} has no {chemical_symbols[absorber]}. z_absorber can be {present}.")

    folder = Path(output_dir) if output_dir else source.parent / f"fdmnes_{source.stem}"
    folder.mkdir(parents=True, exist_ok=True)
    spectrum, errors, log = folder / "xanes_conv.txt", folder / "fdmnes_error.txt", folder / "fdmnes.log"
    # What an earlier run left must not pass for this one's.
    for stale in (spectrum, errors, folder / "xanes_plot.png", folder / "xanes_plot.csv"):
        stale.unlink(missing_ok=True)
    (folder / "fdmfile.txt").write_text("1\nfdmnes_in.txt\n")
    (folder / "fdmnes_in.txt").write_text(_input(atoms, absorber, radius, magnetism))
    run_program("FDMNES", program, log)

    # FDMNES exits with 0 whatever it thinks of its input.
    if errors.exists():
        raise failure("FDMNES stopped with an error", errors)
    if not spectrum.exists():
        raise failure("FDMNES wrote no spectrum", log)
    with log.open(errors="replace") as lines:
        if any("has not converged" in line for line in lines):
            spectrum.replace(folder / "xanes_unconverged.txt")
            raise ToolError(f"The self-consistent field did not converge; see {log}. Try another radius or magnetism.")
    energy, absorption = read_spectrum(spectrum)
    return {
        "status": "success",
        "output_dir": str(folder),
        "spectrum_file": str(spectrum),
        "absorber": chemical_symbols[absorber],
        "edge": "K",
        "points": len(energy),
        "maximum_eV_from_edge": float(energy[absorption.argmax()]),
    }


def _input(atoms: Atoms, absorber: int, radius: float, magnetism: bool) -> str:
    lines = ["Filout", "xanes", "Range", RANGE, "Radius", f"{radius:.4f}", "Z_absorber", str(absorber), "Edge", "K"]
    lines += ["Green", "SCF", "Quadrupole", *(["Magnetism"] if magnetism else [])]
    if atoms.pbc.all():
        lines += ["Crystal", " ".join(f"{value:.8f}" for value in atoms.cell.cellpar())]
        positions = atoms.get_scaled_positions()
    else:
        # A molecule's positions too are in units of the cell, so that is a cube of 1 Å.
        lines += ["Molecule", "1. 1. 1. 90. 90. 90."]
        positions = atoms.positions
    lines += [
        f"{number} {x:.10f} {y:.10f} {z:.10f}" for number, (x, y, z) in zip(atoms.numbers, positions, strict=True)
    ]
    return "\n".join([*lines, "Convolution", "End", ""])
