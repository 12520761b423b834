"""NWChem where it is installed, and stand-ins for ORCA and for the libraries of the learned potentials."""

import json
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from ase import Atoms, units
from conftest import PACK
from pytest import approx
from simulations import refusal, run

ORCA = """#!/bin/sh
cp "$1" "$(dirname "$0")/input"
cat <<END
CARTESIAN COORDINATES (ANGSTROEM)
---------------------------------
  H      0.000000    0.000000    0.368583
  H      0.000000    0.000000   -0.368583
Number of atoms                             ...      2
FINAL SINGLE POINT ENERGY        -1.100000000000 $NOTE
Total Dipole Moment    :      0.00000       0.00000       0.50000
                             ****ORCA TERMINATED NORMALLY****
END
grep -q EnGrad "$1" || exit 0
printf '# The current gradient in Eh/bohr\\n#\\n0\\n0\\n0\\n0\\n0\\n0\\n#\\n# The atomic numbers\\n' >orca.engrad
"""
# Each has the signature of the real one, is EMT underneath, and notes what it was given.
LIBRARIES = {
    "noting.py": """
import json
from ase.calculators.emt import EMT
class Noting(EMT):
    def calculate(self, atoms, *args):
        with open("given.json", "w") as file:
            json.dump(self.given | atoms.info, file)
        super().calculate(atoms, *args)
""",
    "torch.py": "class cuda:\n    is_available = lambda: False",
    "omegaconf.py": "class OmegaConf: ...",
    "mace/calculators/__init__.py": """
from types import SimpleNamespace
from noting import Noting
class MACECalculator(Noting):
    z_table = SimpleNamespace(zs=[1, 8])
    def __init__(self, model_paths, device, default_dtype, model_type):
        super().__init__()
        self.given = {"weights": model_paths.read_text(), "type": model_type, "dtype": default_dtype}
""",
    "mace/calculators/foundations_models.py": """
import os, pathlib
mace_mp_urls = {"medium-mpa-0": "mpa"}
polar_model_urls = {"polar-1-m": "polar"}
def download_mace_mp_checkpoint(model):
    file = pathlib.Path(os.environ["XDG_CACHE_HOME"], "download")
    file.write_text(model)
    return file
""",
    "fairchem/core/__init__.py": """
from noting import Noting
class FAIRChemCalculator(Noting):
    def __init__(self, predict_unit, task_name):
        super().__init__()
        self.given = predict_unit | {"task": task_name}
""",
    "fairchem/core/units/mlip_unit.py": """
def load_predict_unit(path, inference_settings, device, atom_refs, seed):
    return {"weights": path.name, "seed": seed}
""",
    "aimnet/calculators.py": """
from noting import Noting
class AIMNet2Calculator:
    def __init__(self, model, device):
        self.is_nse = model.endswith("nse.pt")
class AIMNet2ASE(Noting):
    implemented_species = None
    def __init__(self, base_calc, charge, mult):
        super().__init__()
        self.given = {"charge": charge, "mult": mult}
""",
}


class Installation:
    """A Python of its own, with this one's libraries behind the stand-ins."""

    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.python, self.models = str(folder / "bin/python"), folder / "share/holdfast/models"
        self.packages = next(folder.glob("lib/python*/site-packages"))
        (self.packages / "base.pth").write_text(sysconfig.get_path("purelib"))
        for name, text in LIBRARIES.items():
            self.write(self.packages / name, text)

    def fetch(self, extra):
        code = f"from chemistry import weights; weights.fetch({extra!r})"
        subprocess.run([self.python, "-B", "-c", code], cwd=PACK, check=True)

    @staticmethod
    def write(file, text=""):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)


@pytest.fixture
def installed(tmp_path, monkeypatch):
    installation = Installation(tmp_path / "python")
    monkeypatch.setattr(sys, "executable", installation.python)
    return installation


def given(tool):
    return json.loads((tool.workspace / "given.json").read_text())


def test_mace_is_the_default_and_uses_the_weights_that_were_fetched(tool, installed):
    assert "holdfast tools install mace`" in refusal(tool, "H2O", "energy", None)
    installed.fetch("mace")
    assert [file.name for file in (installed.models / "mace_mp").iterdir()] == ["medium-mpa-0.model"]
    assert run(tool, "H2O", "energy", None)["calculator"]["model"] == "medium-mpa-0"
    assert given(tool) == {"weights": "mpa", "type": "MACE", "dtype": "float64"}
    assert "no parameters for N" in refusal(tool, "NH3", "energy", None)
    assert "No CUDA device" in refusal(tool, "H2O", "energy", "mace", {"device": "cuda"})
    installed.write(installed.packages / "torch.py", "import a_library_that_is_missing")
    assert "mace_mp is not installed" in refusal(tool, "H2O", "energy", None)


def test_learned_potentials_are_told_the_charge_and_spin(tool, installed):
    installed.fetch("mace-polar")
    for name in ("fairchem/uma-s-1p1.pt", "aimnet2/aimnet2.pt", "aimnet2/aimnet2-nse.pt"):
        installed.write(installed.models / name)
    run(tool, "H2O", "energy", "mace_polar", {"charge": 1})
    state = {"charge": 1, "spin": 2}
    assert (
        given(tool) == {"weights": "polar", "type": "PolarMACE", "dtype": "float64", "external_field": [0] * 3} | state
    )
    run(tool, "H2O", "energy", "FAIRChem", {"charge": 1})
    assert given(tool) == {"weights": "uma-s-1p1.pt", "seed": 42, "task": "omol"} | state
    run(tool, "H2O", "energy", "aimnet2", {"charge": 1, "model": "aimnet2-nse"})
    assert given(tool) == {"charge": 1, "mult": 2}
    assert "aimnet2-nse has spin" in refusal(tool, "H2O", "energy", "aimnet2", {"charge": 1})
    assert "cannot treat a charge" in refusal(tool, "H2O", "energy", "fairchem", {"charge": 1, "task_name": "omat"})


def test_orca(tool, tmp_path):
    program = Path(tmp_path, "the orca", "orca")
    Installation.write(program, ORCA)
    program.chmod(0o755)
    tool.env["ORCA_DIR"] = str(program.parent)
    done = run(tool, "H2", "opt", "orca", {"charge": 1, "orcasimpleinput": "HF STO-3G"})
    assert done["potential_energy"] == approx(-1.1 * units.Hartree)
    lines = [line.strip() for line in program.with_name("input").read_text().splitlines()]
    assert lines[:3] == ["! HF STO-3G EnGrad", "%pal nprocs 1 end", "*xyz 1 2"]
    assert run(tool, "H2", "dipole", "orca")["dipole_magnitude_debye"] == approx(1.2709, abs=1e-3)
    tool.env["NOTE"] = "(Wavefunction not fully converged!)"
    assert "no finite value" in refusal(tool, "H2", "energy", "orca")


@pytest.mark.skipif(not shutil.which("nwchem"), reason="NWChem is not installed")
def test_nwchem(tool):
    # The minimum of H2 at HF/STO-3G is -1.1175 hartree, and its frequency 5481 cm⁻¹.
    done = run(tool, "H2", "ir", "nwchem", {"theory": "scf", "basis": {"H": "sto-3g"}})
    assert done["potential_energy"] / units.Hartree == approx(-1.1175, abs=1e-4)
    assert done["result"]["vibrational_frequencies"]["frequencies"] == approx([5481], abs=10)
    cation = run(tool, "H2", "energy", "nwchem", {"charge": 1})
    assert cation["potential_energy"] / units.Hartree == approx(-0.57, abs=0.02)
    message = refusal(tool, "H2", "energy", "nwchem", {"basis": "none"}, output_results_file="a.json")
    assert "basis set. Its output is in a_nwchem.out" in message
    far = Atoms("H2", [(5, 0, 0), (6, 0, 0)])
    assert run(tool, far, "dipole", "nwchem", {"charge": 1})["dipole_magnitude_debye"] == approx(0, abs=1e-3)


def test_a_missing_program_is_named(tool):
    tool.env["PATH"] = str(tool.workspace)
    assert "apt install nwchem" in refusal(tool, "H2", "energy", "nwchem")
