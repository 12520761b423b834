"""Adsorption of TIP4P-Ew water in a rigid UFF framework, by gRASPA.

gRASPA reads its .def files by line number and applies no symmetry to a CIF, so every input is written afresh.
"""

import io
import math
import re
from pathlib import Path

import numpy as np
from ase import Atoms
from ase.data import atomic_masses, atomic_numbers
from ase.io.cif import parse_cif

from . import uff
from .outputs import create_numbered_folder
from .programs import failure, program_from, run_program
from .structures import read_structure, read_text, require_apart
from .tool import Json, ToolError

CUTOFF = 12.8
MAX_BOX_ATOMS = 200_000
# Per Å^3: four sites for each molecule, at one and a half times the density of the liquid.
MAX_SITE_DENSITY = 4 * 1.5 * 0.0334
# In e. A cell may be off by the first, or by the second for each atom, as when charges have three decimals.
MAX_NET_CHARGE = 0.05
CHARGE_ROUNDING = 0.0005

# Element, mass, charge, epsilon in K and sigma in Å (Horn et al., J. Chem. Phys. 120, 9665, 2004).
WATER_SITES = {
    "Ow": ("O", 15.9994, 0.0, 81.899, 3.16435),
    "Hw": ("H", 1.00794, 0.52422, 0.0, 0.0),
    "Mw": ("M", 0.0, -1.04844, 0.0, 0.0),
}
WATER = """\
# critical temperature in K, critical pressure in Pa, acentric factor
647.096
22064000.0
0.3443
# atoms
4
# groups
1
# the group
rigid
# its atoms
4
# positions
0 Ow 0.0 0.0 0.0
1 Hw 0.75695 0.58588 0.0
2 Hw -0.75695 0.58588 0.0
3 Mw 0.0 0.125 0.0
"""
NO_OVERRIDES = "# rules to overwrite\n0\n# number of defined interactions\n0\n# mixing rules to overwrite\n0\n"
SIMULATION = """\
NumberOfInitializationCycles {cycles}
NumberOfEquilibrationCycles 0
NumberOfProductionCycles {cycles}
UseMaxStep no
MaxStepPerCycle 1
NumberOfBlocks 5
RestartFile no
RandomSeed 0
NumberOfTrialPositions 10
NumberOfTrialOrientations 10
AdsorbateAllocateSpace {sites}
NumberOfSimulations 1
SingleSimulation yes

InputFileType cif
FrameworkName framework
UnitCells 0 {cells}
UseChargesFromCIFFile yes
ChargeMethod Ewald
EwaldPrecision 1e-6
OverlapCriteria 1e5
CutOffVDW {cutoff}
CutOffCoulomb {cutoff}
Temperature {temperature}
Pressure {pressure}

Component 0 MoleculeName H2O
    IdealGasRosenbluthWeight 1.0
    FugacityCoefficient 1.0
    TranslationProbability 1.0
    RotationProbability 1.0
    ReinsertionProbability 1.0
    SwapProbability 2.0
    CreateNumberOfMolecules 0
"""


def run_graspa(graspa_input: Json) -> Json:
    return _run(**graspa_input)


def _run(
    input_structure_file: str,
    adsorbate: str = "H2O",
    temperature: float = 298.15,
    pressure: float = 101325,
    n_cycles: int = 10000,
    output_result_file: str = "raspa.log",
) -> Json:
    program, source = program_from("GRASPA_EXE"), Path(input_structure_file)
    atoms = read_structure(input_structure_file)
    if not atoms.pbc.all():
        raise ToolError(f"{source} is not periodic in three directions. Give the CIF of a framework.")
    require_apart(atoms, input_structure_file)
    charges, cells = _charges(source, atoms), _unit_cells(atoms)
    if abs(sum(charges)) > max(MAX_NET_CHARGE, CHARGE_ROUNDING * len(atoms)):
        raise ToolError(
            f"The cell of {source} has a net charge of {sum(charges):.2f} e. Look for missing ions or atoms."
        )
    copies = math.prod(cells)
    if copies * len(atoms) > MAX_BOX_ATOMS:
        raise ToolError(f"A box of {cells} cells of {source} has more than {MAX_BOX_ATOMS} atoms.")
    inputs = {
        "framework.cif": _cif(atoms, charges),
        "H2O.def": WATER,
        **_force_field(sorted(set(atoms.symbols))),
        "simulation.input": SIMULATION.format(
            cycles=int(n_cycles),
            sites=max(10240, math.ceil(MAX_SITE_DENSITY * copies * atoms.cell.volume)),
            cells=" ".join(map(str, cells)),
            cutoff=CUTOFF,
            temperature=temperature,
            pressure=pressure,
        ),
    }
    if output_result_file in inputs:
        raise ToolError(f"{output_result_file} is one of gRASPA's inputs. Give the log another name.")
    folder = create_numbered_folder(source.parent / f"{source.stem}--{adsorbate}-{temperature:.12g}-{pressure:.12g}")
    for name, text in inputs.items():
        (folder / name).write_text(text)
    log = folder / output_result_file
    run_program("gRASPA", program, log)

    blocks, molecules, error = _loading(log)
    mol_kg = 1000 / (copies * float(atomic_masses[atoms.numbers].sum()))
    if _is_drifting(blocks):
        raise ToolError(
            f"The loading rose through the whole run, so it is not at equilibrium. Raise n_cycles. The log is {log}."
        )
    return {
        "status": "success",
        "formula": atoms.get_chemical_formula(),
        "uptake_in_mol_kg": float(f"{molecules * mol_kg:.5g}"),
        "error_in_mol_kg": None if error is None else float(f"{error * mol_kg:.2g}"),
        "adsorbate": adsorbate,
        "temperature_in_K": temperature,
        "pressure_in_Pa": pressure,
        "unit_cells": cells,
        "force_field": "UFF, TIP4P-Ew",
        "cif_path": input_structure_file,
        "log_file": str(log),
    }


def _is_drifting(blocks: list[float]) -> bool:
    """A single molecule that strays into an empty box in the last block is no drift."""
    return len(set(blocks)) > 2 and blocks == sorted(blocks) and blocks[-1] > 1.1 * blocks[0]


def _unit_cells(atoms: Atoms) -> list[int]:
    """The box must be two cut-offs wide between opposite faces, which in a skewed cell is less than its edges."""
    return [math.ceil(2 * CUTOFF / width - 1e-9) for width in 1 / atoms.cell.reciprocal().lengths()]


def _charges(source: Path, atoms: Atoms) -> list[float]:
    uncharged = ToolError(
        f"{source} has no partial charges, without which the uptake of water is far too low. Give a CIF with "
        "_atom_site_charge. For a framework that is not polar, fill that column with 0."
    )
    if source.suffix.lower() != ".cif":
        if not atoms.has("initial_charges"):
            raise uncharged
        return [float(charge) for charge in atoms.get_initial_charges()]
    blocks = parse_cif(io.BytesIO(read_text(source).encode("latin-1", errors="replace")))
    column = [block for block in blocks if block.has_structure()][-1].get("_atom_site_charge")
    if column is None:
        raise uncharged
    sites = column if isinstance(column, list) else [column]
    if not all(isinstance(charge, int | float) and math.isfinite(charge) for charge in sites):
        raise ToolError(f"{source} has an _atom_site_charge that is not a number.")
    return [float(sites[site]) for site in atoms.arrays["spacegroup_kinds"]]


def _cif(atoms: Atoms, charges: list[float]) -> str:
    """In P1. gRASPA takes a label, less its digits, for the name of a pseudo-atom."""
    keys = ("length_a", "length_b", "length_c", "angle_alpha", "angle_beta", "angle_gamma")
    lines = ["data_framework", "_symmetry_space_group_name_H-M 'P 1'"]
    lines += [f"_cell_{key} {value:.8f}" for key, value in zip(keys, atoms.cell.cellpar(), strict=True)]
    lines += ["loop_", *(f"_atom_site_{key}" for key in ("label", "fract_x", "fract_y", "fract_z", "charge"))]
    # gRASPA builds a right-handed cell from the six parameters, which would mirror a left-handed one's contents.
    positions = np.mod(atoms.get_scaled_positions() * atoms.cell.handedness, 1)
    for index, (symbol, (x, y, z), charge) in enumerate(zip(atoms.symbols, positions, charges, strict=True), 1):
        lines.append(f"{symbol}{index} {x:.8f} {y:.8f} {z:.8f} {charge:.8f}")
    return "\n".join(lines) + "\n"


def _force_field(elements: list[str]) -> dict[str, str]:
    sites = dict(WATER_SITES)
    for element in elements:
        if (well := uff.lennard_jones(element)) is None:
            raise ToolError(f"UFF has no parameters for {element}.")
        sites[element] = (element, float(atomic_masses[atomic_numbers[element]]), 0.0, *well)
    mixing = f"# shifted or truncated\nshifted\n# tail corrections\nno\n# interactions\n{len(sites)}\n"
    mixing += "# type, form, epsilon in K, sigma in Angstrom\n"
    pseudo = f"# pseudo-atoms\n{len(sites)}\n# type, print, as, element, oxidation, mass, charge, and unused columns\n"
    for name, (element, mass, charge, epsilon, sigma) in sites.items():
        mixing += f"{name} lennard-jones {epsilon:.4f} {sigma:.5f}\n"
        pseudo += f"{name} yes {element} {element} 0 {mass} {charge} 0.0 1.0 1.0 0 0 absolute 0\n"
    mixing += "# mixing rule\nLorentz-Berthelot\n"
    return {"force_field_mixing_rules.def": mixing, "pseudo_atoms.def": pseudo, "force_field.def": NO_OVERRIDES}


def _loading(log: Path) -> tuple[list[float], float, float | None]:
    """Molecules of water in the box: the mean of each block, the mean of those, and twice their deviation.

    Heats, masses and the framework's own count of 1 are printed in the same words, so the headings decide.
    """
    blocks: list[float] = []
    counting = water = False
    with log.open(errors="replace") as lines:
        for line in lines:
            if "BLOCK AVERAGES" in line:
                counting, water = "# MOLECULES" in line, False
            elif line.startswith("COMPONENT"):
                water = "(H2O)" in line
            elif counting and water and (found := re.search(r"Average: (\d+\.\d+), ErrorBar: (\d+\.\d+)?", line)):
                if line.startswith("Overall"):
                    # Equal blocks can round to a negative variance, and so to "-nan".
                    return blocks, float(found[1]), float(found[2]) if found[2] else None
                blocks.append(float(found[1]))
    raise failure("gRASPA gave no average loading", log)
