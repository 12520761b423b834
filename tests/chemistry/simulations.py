"""Short ways to call run_ase."""

import ase.io
from ase.build import molecule


def job(tool, structure, driver, calculator="emt", options=None, **params):
    """The arguments for `structure`: atoms, the name of one of ASE's molecules, or a file."""
    # These are too small to gain from threads, which spin on a busy machine.
    tool.env["OMP_NUM_THREADS"] = "1"
    if not (isinstance(structure, str) and "." in structure):
        ase.io.write(tool.workspace / "in.xyz", molecule(structure) if isinstance(structure, str) else structure)
        structure = "in.xyz"
    if calculator:
        params["calculator"] = {"calculator_type": calculator, **(options or {})}
    return {"input_structure_file": structure, "driver": driver, **params}


def run(tool, *args, **params):
    return tool("run_ase", params=job(tool, *args, **params))


def refusal(tool, *args, **params):
    return tool.error("run_ase", params=job(tool, *args, **params))
