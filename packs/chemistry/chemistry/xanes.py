"""K-edge spectra by FDMNES: self-consistent multiple scattering, with dipole and quadrupole terms."""

from pathlib import Path

from ase import Atoms
from ase.data import chemical_symbols

from .outputs import NameTaken, create_numbered_folder, try_create_file
from .programs import failure, program_from, run_program
from .spectra import read_spectrum
from .structures import read_structure, require_apart, total_charge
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
    if charge := total_charge(atoms):
        raise ToolError(
            f"{source} has a charge of {charge}, and the spectrum would be that of the neutral structure. "
            "Add counter-ions, or save it without the charge if that is what you want."
        )
    absorber = int(z_absorber or atoms.numbers.max())
    if absorber not in atoms.numbers:
        present = ", ".join(f"{z} ({chemical_symbols[z]})" for z in sorted(set(atoms.numbers)))
        raise ToolError(f"{source} has no {chemical_symbols[absorber]}. z_absorber can be {present}.")

    folder = Path(output_dir) if output_dir else create_numbered_folder(source.parent / f"fdmnes_{source.stem}")
    _claim(folder, _input(atoms, absorber, radius, magnetism))
    spectrum = folder / "xanes_conv.txt"
    try:
        _calculate(program, spectrum)
    except ToolError:
        # Under its own name, plot_xanes_data would take it for the spectrum of a run that succeeded.
        if spectrum.exists():
            spectrum.rename(folder / "xanes_unconverged.txt")
        raise
    energy, absorption = read_spectrum(spectrum)
    return {
        "status": "success",
        "formula": atoms.get_chemical_formula(),
        "input_structure_file": input_structure_file,
        "output_dir": str(folder),
        "spectrum_file": str(spectrum),
        "absorber": chemical_symbols[absorber],
        "edge": "K",
        "points": len(energy),
        "maximum_eV_from_edge": float(energy[absorption.argmax()]),
    }


def _claim(folder: Path, settings: str) -> None:
    """Writes the inputs. FDMNES would write over any file whose name begins like one of its own."""
    for pattern in ("xanes.*", "xanes_*", "fdmnes.*", "fdmnes_*.txt"):
        if taken := next((file for file in folder.glob(pattern) if file.suffix in (".txt", ".log")), None):
            raise NameTaken(taken)
    for name, text in {"fdmfile.txt": "1\nfdmnes_in.txt\n", "fdmnes_in.txt": settings}.items():
        if not try_create_file(folder / name, text.encode()):
            raise NameTaken(folder / name)


def _calculate(program: str, spectrum: Path) -> None:
    log = spectrum.with_name("fdmnes.log")
    errors = spectrum.with_name("fdmnes_error.txt")
    run_program("FDMNES", program, log)
    # FDMNES exits with 0 whatever it thinks of its input.
    if errors.exists():
        raise failure("FDMNES stopped with an error", errors)
    if not spectrum.exists():
        raise failure("FDMNES wrote no spectrum", log)
    with log.open(errors="replace") as lines:
        if any("has not converged" in line for line in lines):
            raise ToolError(f"The self-consistent field did not converge; see {log}. Try another radius or magnetism.")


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
