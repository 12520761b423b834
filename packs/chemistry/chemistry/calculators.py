"""Builds the ASE calculator that was asked for, or says why it cannot do the job. No other ever takes its place."""

import os
import re
import shlex
import shutil
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ase import Atoms
from ase.data import chemical_symbols

from . import spin, weights
from .structures import total_charge
from .tool import Json, ToolError

ALIASES = {"mace": "mace_mp", "xtb": "tblite"}
WITH_DIPOLE = ["tblite", "nwchem", "orca", "mace_polar", "aimnet2"]
WITH_SPIN = ["tblite", "nwchem", "orca", "mace_polar", "aimnet2"]
WITH_CHARGE = "tblite, nwchem, orca, mace_polar, aimnet2, or fairchem with omol"
# In Å. A smaller cell is far from converged. A metal needs a much larger one still.
MIN_GAMMA_POINT_CELL = 7


@dataclass
class Setup:
    """One calculator for one structure and driver. `options` has every default filled in."""

    name: str
    options: Json
    atoms: Atoms
    driver: str
    scratch: Path
    charge: int
    multiplicity: int
    # Whether the call or the file gave the multiplicity.
    multiplicity_is_stated: bool
    # None where the structure does not settle it.
    ground_multiplicity: int | None
    warnings: list[str] = field(default_factory=list)

    def describe(self) -> Json:
        options = {key: value for key, value in self.options.items() if value is not None}
        return {"calculator_type": self.name, **options, "charge": self.charge, "multiplicity": self.multiplicity}

    def require_elements(self, known: Collection[int]) -> None:
        if lacking := sorted(set(self.atoms.numbers) - set(known)):
            has = [chemical_symbols[number] for number in sorted(known)]
            span = f"It has {', '.join(has)}." if len(has) < 20 else f"It has {len(has)} elements, up to {has[-1]}."
            names = ", ".join(chemical_symbols[number] for number in lacking)
            raise ToolError(f"{self.name} has no parameters for {names}. {span} Ask which calculator to use instead.")

    def require_molecule(self) -> None:
        if self.atoms.pbc.any():
            raise ToolError(f"{self.name} is for molecules here, and the structure is periodic. Try mace_mp or tblite.")

    def require_no_electrons(self) -> None:
        """For a potential that sees only the nuclei."""
        if self.charge:
            raise ToolError(f"{self.name} cannot treat a charge of {self.charge}. These can: {WITH_CHARGE}.")
        if self.ground_multiplicity is None and self.driver == "thermo":
            self.warnings.append(f"{self.name} has no spin: the multiplicity enters only the entropy.")
        elif self.multiplicity != (self.ground_multiplicity or spin.lowest_multiplicity(self.atoms, self.charge)):
            raise ToolError(f"{self.name} cannot treat multiplicity {self.multiplicity}. These can: {WITH_CHARGE}.")

    def require_device(self) -> None:
        import torch

        if self.options["device"] == "cuda" and not torch.cuda.is_available():
            raise ToolError("No CUDA device is available to this tool. Use the device cpu.")


def attach(atoms: Atoms, request: Json, driver: str, scratch: Path) -> Setup:
    """Sets `atoms.calc`. A calculator that runs a program keeps its files in `scratch`."""
    options = dict(request)
    asked = options.pop("calculator_type")
    name = ALIASES.get(asked.lower(), asked.lower())
    if name not in CALCULATORS:
        raise ToolError(f"There is no calculator {asked!r}. Choose from {', '.join(CALCULATORS)}.")
    build, defaults = CALCULATORS[name]
    charge_is_stated = "charge" in options or "charge" in atoms.info or total_charge(atoms) != 0
    charge = int(options.pop("charge", total_charge(atoms)))
    stated = options.pop("multiplicity", None)
    # The file's multiplicity goes with the file's charge.
    if stated is None and charge == total_charge(atoms):
        stated = spin.stated_multiplicity(atoms)
    ground = spin.ground_multiplicity(atoms, charge)
    _check_electrons(atoms, charge, stated)
    has_spin = name in WITH_SPIN or (name == "fairchem" and options.get("task_name") in (None, "omol"))
    if stated is None:
        _require_evident_spin(atoms, charge, ground, charge_is_stated, needs_spin=has_spin or driver == "thermo")
    multiplicity = int(stated or ground or spin.lowest_multiplicity(atoms, charge))
    if unknown := sorted(options.keys() - defaults.keys()):
        raise ToolError(f"{name} has no option {', '.join(unknown)}. It has {', '.join(defaults)}.")
    if driver in ("dipole", "ir") and name not in WITH_DIPOLE:
        raise ToolError(f"{name} gives no dipole moment, which {driver} needs. These do: {', '.join(WITH_DIPOLE)}.")
    setup = Setup(name, defaults | options, atoms, driver, scratch, charge, multiplicity, stated is not None, ground)
    # Some calculators prefer what the file says to their arguments.
    atoms.info = {"charge": charge} if charge else {}
    try:
        atoms.calc = build(setup)
    except ImportError as error:
        install = f"holdfast tools install {weights.EXTRA.get(name, '')}".strip()
        raise ToolError(
            f"{name} is not installed ({error}). The operator can run `{install}`. Ask before using another calculator."
        ) from error
    return setup


def _check_electrons(atoms: Atoms, charge: int, multiplicity: int | None) -> None:
    electrons = int(atoms.numbers.sum()) - charge
    if electrons < 1:
        raise ToolError(f"A charge of {charge} leaves {atoms.get_chemical_formula()} no electrons.")
    lowest = spin.lowest_multiplicity(atoms, charge)
    if multiplicity is not None and multiplicity not in range(lowest, electrons + 2, 2):
        raise ToolError(
            f"{electrons} electrons (charge {charge}) cannot have multiplicity {multiplicity}. "
            f"Try {lowest} or {lowest + 2}."
        )


def _require_evident_spin(
    atoms: Atoms, charge: int, ground: int | None, charge_is_stated: bool, *, needs_spin: bool
) -> None:
    """Refuses a structure with no multiplicity where a guess could give the energy of another species or state."""
    formula = atoms.get_chemical_formula()
    lowest = spin.lowest_multiplicity(atoms, charge)
    if (value := atoms.info.get("spin")) is not None and (value not in (0, lowest - 1, lowest) or ground != lowest):
        raise ToolError(f"The file says spin={value}, which programs use for S, 2S or 2S+1. Give a multiplicity.")
    if ground is None and needs_spin:
        raise ToolError(
            f"The spin of {formula} does not follow from its structure. Give a multiplicity, such as {lowest} or "
            f"{lowest + 2}. If you do not know it, compare the energies of several."
        )
    is_molecule = len(atoms) > 1 and not atoms.pbc.any() and set(atoms.numbers) <= spin.NONMETALS
    if is_molecule and lowest == 2 and not charge_is_stated:
        raise ToolError(
            f"Neutral {formula} has an odd number of electrons. If it is an ion, give its charge; if it is a radical, "
            "give multiplicity 2. Otherwise an atom is missing."
        )


def _emt(setup: Setup) -> Any:
    from ase.calculators.emt import EMT, parameters

    setup.require_elements([chemical_symbols.index(symbol) for symbol in parameters])
    setup.require_no_electrons()
    if set(setup.atoms.symbols) & {"H", "C", "N", "O"}:
        setup.warnings.append("EMT is made for metals. With H, C, N or O its numbers are only good for tests.")
    return EMT(**setup.options)


class _Field(list[float]):
    """tblite scales the field as an array, and then hands it to a C call that takes only a list."""

    def __mul__(self, factor: Any) -> "_Field":
        return _Field(component * factor for component in self)

    def __truediv__(self, divisor: float) -> "_Field":
        return self * (1 / divisor)


def _tblite(setup: Setup) -> Any:
    from tblite.ase import TBLite

    setup.require_elements(range(1, 87))
    if setup.atoms.pbc.any():
        _require_wide_cell(setup.atoms)
    options = dict(setup.options)
    # Its documentation says `initial_guess`, and its code reads `guess`.
    options["guess"] = options.pop("initial_guess")
    options["max_iterations"] = int(options["max_iterations"])
    if options["electric_field"] is not None:
        options["electric_field"] = _Field(options["electric_field"])
    return TBLite(charge=setup.charge, multiplicity=setup.multiplicity, verbosity=0, **options)


def _require_wide_cell(atoms: Atoms) -> None:
    """tblite samples only the Γ point, which in a small cell can be wrong by electronvolts for each atom."""
    lengths = atoms.cell.minkowski_reduce()[0].lengths() if atoms.pbc.all() else atoms.cell.lengths()
    if (shortest := lengths[atoms.pbc].min()) < MIN_GAMMA_POINT_CELL:
        raise ToolError(
            f"tblite has no k-points, so a cell must repeat after at least {MIN_GAMMA_POINT_CELL} Å, and this one does "
            f"after {shortest:.2f}. Give a supercell, or ask about mace_mp."
        )


def _nwchem(setup: Setup) -> Any:
    from ase.calculators.nwchem import NWChem

    setup.require_molecule()
    theory, xc, basis = (setup.options[key] for key in ("theory", "xc", "basis"))
    if isinstance(basis, dict) and set(basis) != set(setup.atoms.symbols):
        raise ToolError(f"basis must name exactly the elements {', '.join(sorted(set(setup.atoms.symbols)))}.")
    # These go into its input as they are, where a new line or a semicolon would begin a directive.
    for name in [*xc.split(" "), *(basis.values() if isinstance(basis, dict) else [basis])]:
        if not re.fullmatch(r"[\w+*(),.-]+", name, re.ASCII):
            raise ToolError(f"{name!r} is not the name of a functional or a basis set.")
    if theory == "mp2" and setup.driver in ("dipole", "ir"):
        raise ToolError("nwchem gives no dipole moment for mp2 here. Use the theory dft or scf.")
    if not (program := shutil.which("nwchem")):
        raise ToolError("nwchem is not on the PATH. The operator can install it, as with `apt install nwchem`.")
    cycles = {"maxiter": int(setup.options["max_iterations"])}
    if theory == "dft":
        # The default grid is too rough for forces of 0.01 eV/Å.
        method = {"xc": xc, "dft": {"mult": setup.multiplicity, "grid": "fine", **cycles}}
    else:
        if xc != CALCULATORS["nwchem"][1]["xc"]:
            raise ToolError(f"xc is for the theory dft, not {theory}.")
        setup.options["xc"] = None
        reference = "uhf" if setup.multiplicity > 1 else "rhf"
        method = {"scf": {"nopen": setup.multiplicity - 1, reference: None, **cycles}}
    return NWChem(
        label=str(setup.scratch / "nwchem"),
        command=f"{shlex.quote(program)} PREFIX.nwi > PREFIX.nwo",
        task="gradient" if _needs_forces(setup) else "energy",
        theory=theory,
        basis=basis,
        charge=setup.charge,
        **method,
    )


def _orca(setup: Setup) -> Any:
    from ase.calculators.orca import ORCA, OrcaProfile

    setup.require_molecule()
    keywords, blocks = setup.options["orcasimpleinput"].lstrip("! ").split(), setup.options["orcablocks"]
    # Each of these would give the energy of another geometry or job than the one that is reported.
    job = r"(?i)\b\w*opt(ts|h)?\b|\b(md|irc|neb|goat|scants|docker|solvator|compound|coords|new_job|xyzfile)\b"
    if found := re.search(job, f"{' '.join(keywords)} {blocks}"):
        raise ToolError(f"Leave {found[0]} out of ORCA's input: the driver sets the job and moves the atoms.")
    # Not from the PATH, where `orca` is usually GNOME's screen reader.
    program = Path(os.environ.get("ORCA_DIR", ""), "orca")
    if not (program.is_absolute() and shutil.which(program)):
        raise ToolError("ORCA is not installed. The operator can set ORCA_DIR to the folder that holds `orca`.")
    if _needs_forces(setup) and not {"engrad", "numgrad"} & {word.lower() for word in keywords}:
        keywords.append("EnGrad")
    return ORCA(
        profile=OrcaProfile(command=shlex.quote(str(program))),
        directory=setup.scratch,
        charge=setup.charge,
        mult=setup.multiplicity,
        orcasimpleinput=" ".join(keywords),
        orcablocks=blocks,
    )


def _needs_forces(setup: Setup) -> bool:
    return setup.driver not in ("energy", "dipole") and (len(setup.atoms) > 1 or setup.atoms.pbc.any())


def _mace(setup: Setup) -> Any:
    options, polar = setup.options, setup.name == "mace_polar"
    if polar:
        setup.atoms.info.update(charge=setup.charge, spin=setup.multiplicity, external_field=options["external_field"])
    else:
        setup.require_no_electrons()
    if setup.name in ("mace_off", "mace_anicc") and setup.multiplicity > 1:
        raise ToolError(f"{setup.name} knows only closed shells. These know more: {WITH_CHARGE}.")
    path = weights.find(setup.name, options["model"])
    from mace.calculators import MACECalculator

    setup.require_device()
    calculator = MACECalculator(
        model_paths=path,
        model_type="PolarMACE" if polar else "MACE",
        device=options["device"],
        default_dtype=options["default_dtype"],
    )
    setup.require_elements(calculator.z_table.zs)
    if not options.get("dispersion"):
        options.update(damping=None, dispersion_xc=None, dispersion_cutoff=None)
        return calculator
    import torch
    from ase.calculators.mixing import SumCalculator
    from torch_dftd.torch_dftd3_calculator import TorchDFTD3Calculator

    d3 = TorchDFTD3Calculator(
        device=options["device"],
        dtype=getattr(torch, options["default_dtype"]),
        damping=options["damping"],
        xc=options["dispersion_xc"],
        cutoff=options["dispersion_cutoff"],
    )
    return SumCalculator([calculator, d3])


def _fairchem(setup: Setup) -> Any:
    options = setup.options
    if options["task_name"] is None and setup.atoms.pbc.any():
        raise ToolError("For a periodic structure, give fairchem a task_name: omat, oc20, oc25, odac or omc.")
    options["task_name"] = options["task_name"] or "omol"
    if options["task_name"] == "omol":
        setup.require_elements(range(1, 84))
        setup.atoms.info.update(charge=setup.charge, spin=setup.multiplicity)
    else:
        setup.require_no_electrons()
    path = weights.find(setup.name, options["model_name"])
    from fairchem.core import FAIRChemCalculator
    from fairchem.core.units.mlip_unit import load_predict_unit
    from omegaconf import OmegaConf

    setup.require_device()
    references = path.with_suffix(".yaml")
    predictor = load_predict_unit(
        path,
        inference_settings=options["inference_settings"],
        device=options["device"],
        atom_refs=OmegaConf.load(references) if references.is_file() else None,
        seed=int(options["seed"]),
    )
    return FAIRChemCalculator(predictor, task_name=options["task_name"])


def _aimnet2(setup: Setup) -> Any:
    path = weights.find(setup.name, setup.options["model"])
    from aimnet.calculators import AIMNet2ASE, AIMNet2Calculator

    setup.require_device()
    model = AIMNet2Calculator(str(path), device=setup.options["device"])
    if setup.multiplicity > 1 and not model.is_nse:
        raise ToolError(f"The model {setup.options['model']} knows only closed shells. The model aimnet2-nse has spin.")
    calculator = AIMNet2ASE(model, charge=setup.charge, mult=setup.multiplicity)
    if calculator.implemented_species is not None:
        setup.require_elements(calculator.implemented_species.tolist())
    return calculator


def _mace_options(name: str, **more: Any) -> Json:
    return {"model": weights.DEFAULT[name], "device": "cpu", "default_dtype": "float64", **more}


CALCULATORS: dict[str, tuple[Callable[[Setup], Any], Json]] = {
    "emt": (_emt, {"asap_cutoff": False}),
    "tblite": (
        _tblite,
        {
            "method": "GFN2-xTB",
            "accuracy": 1.0,
            "electronic_temperature": 300.0,
            "max_iterations": 250,
            "initial_guess": "sad",
            "mixer_damping": 0.4,
            "spin_polarization": None,
            "electric_field": None,
        },
    ),
    "nwchem": (_nwchem, {"theory": "dft", "xc": "PBE", "basis": "6-31G", "max_iterations": 250}),
    "orca": (_orca, {"orcasimpleinput": "B3LYP def2-TZVP", "orcablocks": "%pal nprocs 1 end"}),
    "mace_mp": (
        _mace,
        _mace_options("mace_mp", dispersion=False, damping="bj", dispersion_xc="pbe", dispersion_cutoff=21.167),
    ),
    "mace_off": (_mace, _mace_options("mace_off")),
    "mace_anicc": (_mace, _mace_options("mace_anicc")),
    "mace_polar": (_mace, _mace_options("mace_polar", external_field=[0.0, 0.0, 0.0])),
    "fairchem": (
        _fairchem,
        {
            "model_name": weights.DEFAULT["fairchem"],
            "task_name": None,
            "device": "cpu",
            "inference_settings": "default",
            "seed": 42,
        },
    ),
    "aimnet2": (_aimnet2, {"model": weights.DEFAULT["aimnet2"], "device": "cpu"}),
}
