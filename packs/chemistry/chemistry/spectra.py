"""The convolved spectra that FDMNES writes: reading, normalising and plotting them."""

import io
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .outputs import create_numbered_file
from .tool import Json, ToolError

Values = NDArray[np.float64]

MAX_SPECTRA = 200
MAX_SPECTRUM_BYTES = 16 << 20
# In eV from the edge: where the lines that normalise a spectrum are fitted.
PRE_EDGE_END = -15
POST_EDGE_START = 30


def read_spectrum(file: Path) -> tuple[Values, Values]:
    """Energies and absorption: the first two columns below the line of names."""
    if file.stat().st_size > MAX_SPECTRUM_BYTES:
        raise ToolError(f"{file} is larger than {MAX_SPECTRUM_BYTES >> 20} MiB.")
    rows = [line.split() for line in file.read_text("utf-8-sig", errors="replace").splitlines() if line.strip()]
    start = next((index + 1 for index, row in enumerate(rows) if row[0].lower() == "energy"), 0)
    try:
        table = np.array([(float(energy), float(value)) for energy, value, *_ in rows[start:]])
    except ValueError as error:
        raise ToolError(f"{file} is not a table of energy and absorption: {str(error)[:200]}") from error
    if len(table) < 2 or not np.isfinite(table).all() or (np.diff(table[:, 0]) <= 0).any():
        raise ToolError(f"{file} is no spectrum: it needs rising energies and finite values.")
    return table[:, 0], table[:, 1]


def plot_xanes_data(runs_dir: str) -> Json:
    root = Path(runs_dir)
    if not root.is_dir():
        raise ToolError(f"{runs_dir} is not a folder. Paths start at the workspace.")
    files = sorted([*root.glob("*_conv.txt"), *root.glob("*/*_conv.txt")])
    if not files:
        raise ToolError(f"No *_conv.txt is in {runs_dir} or a folder directly in it. Give the output_dir of run_xanes.")
    if len(files) > MAX_SPECTRA:
        raise ToolError(f"{runs_dir} has {len(files)} spectra, and one call plots at most {MAX_SPECTRA}.")
    plots, failed = [], []
    for file in files:
        try:
            plots.append(_plot(file))
        except (ToolError, OSError) as error:
            failed.append(str(error))
    if not plots:
        raise ToolError("\n".join(failed))
    return {
        "plot_files": [plot["plot_file"] for plot in plots],
        "plots": plots,
        "n_plots": len(plots),
        "n_failed": len(failed),
        "failed": failed,
    }


def _normalised(file: Path, energy: Values, absorption: Values) -> Values:
    """Less the line below the edge, and over the step at the edge up to the line above it."""
    # FDMNES counts from the edge, unless it was told to give the photon's energy.
    edge = 0 if energy[0] < 0 else energy[np.gradient(absorption, energy).argmax()]
    relative = energy - edge
    sides = relative <= PRE_EDGE_END, relative >= POST_EDGE_START
    if min(side.sum() for side in sides) < 2:
        raise ToolError(f"{file} must reach past {PRE_EDGE_END} and +{POST_EDGE_START} eV to be normalised.")
    below, above = (np.polyfit(relative[side], absorption[side], 1) for side in sides)
    step = above[1] - below[1]
    if step <= 1e-6 * abs(absorption).max():
        raise ToolError(f"{file} shows no absorption edge.")
    normalised: Values = (absorption - np.polyval(below, relative)) / step
    return normalised


def _plot(file: Path) -> Json:
    from matplotlib.figure import Figure

    energy, absorption = read_spectrum(file)
    normalised = _normalised(file, energy, absorption)
    name = file.name.removesuffix("_conv.txt")
    table = io.BytesIO()
    picture = io.BytesIO()
    np.savetxt(table, np.c_[energy, normalised], "%.8g", ",", header="energy_eV,normalised_absorption", comments="")
    figure = Figure(layout="constrained")
    axes = figure.subplots()
    axes.plot(energy, normalised)
    axes.set_xlabel("Energy from the edge (eV)" if energy[0] < 0 else "Energy (eV)")
    axes.set_ylabel("Normalised absorption")
    axes.set_title(file.absolute().parent.name, parse_math=False)
    figure.savefig(picture, format="png", dpi=150)
    return {
        "spectrum_file": str(file),
        "plot_file": create_numbered_file(file.with_name(f"{name}_plot.png"), picture.getvalue()),
        "table_file": create_numbered_file(file.with_name(f"{name}_plot.csv"), table.getvalue()),
    }
