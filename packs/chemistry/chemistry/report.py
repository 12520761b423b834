"""One HTML file for a run. All of it shows offline, but for the 3D viewer, which then leaves a drawing in its place."""

import base64
import hashlib
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.data import covalent_radii
from ase.data.colors import jmol_colors

from .jsonfile import read_json
from .outputs import create_file, create_numbered_file
from .structures import from_atomsdata, read_structure
from .tool import Json, ToolError
from .vibrations import spectrum

VIEWER = "https://cdn.jsdelivr.net/npm/3dmol@2.5.5/build/3Dmol-min.js"
VIEWER_HASH = "sha384-OsczYbldvrHgslr9fFp/i4GiLSeuw9l+QIlv99ITw8soOwXcoGeflFMLg+CU/X1d"
SCRIPT = """
document.getElementById("library").addEventListener("load", () => {
  const box = document.getElementById("viewer");
  box.hidden = false;
  try {
    const viewer = $3Dmol.createViewer(box, { backgroundColor: "white" });
    viewer.addModel(document.getElementById("xyz").textContent, "xyz");
    viewer.setStyle({}, { stick: { radius: 0.12 }, sphere: { scale: 0.25 } });
    viewer.zoomTo();
    viewer.render();
    document.getElementById("drawing").hidden = true;
  } catch {
    box.hidden = true;
  }
});
document.getElementById("library").src = document.getElementById("library").dataset.src;
"""
STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 48rem; margin: 2rem auto; padding: 0 1rem; color: #1c2128 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2rem 1.5rem .2rem 0; border-bottom: 1px solid #d8dee4; text-align: left; overflow-wrap: anywhere }
figure { margin: 0 } figcaption { color: #59636e } pre { overflow-x: auto }
#viewer, #drawing svg { position: relative; width: 100%; height: 22rem }
.error, .warning { padding: .5rem 1rem; border-left: 4px solid #bf8700; background: #fff8c5 }
.error { border-color: #cf222e; background: #ffebe9 }
"""
THERMOCHEMISTRY = [
    ("Enthalpy", "enthalpy", "{:.4f} eV"),
    ("Entropy", "entropy", "{:.7f} eV/K"),
    ("Gibbs free energy", "gibbs_free_energy", "{:.4f} eV"),
    ("Zero-point energy", "zero_point_energy", "{:.4f} eV"),
    ("Temperature", "temperature_K", "{:g} K"),
    ("Pressure", "pressure_Pa", "{:g} Pa"),
    ("Geometry", "geometry", "{}"),
    ("Symmetry number", "symmetry_number", "{}"),
]
SUMMARY = [
    ("Potential energy", "potential_energy", "{:.4f} eV"),
    ("Dipole moment", "dipole_magnitude_debye", "{:.4f} D"),
    # The results files of earlier releases have this key.
    ("Dipole moment", "dipole_magnitude", "{:.4f} D"),
    ("Optimization steps", "optimization_steps", "{}"),
    ("Wall time", "wall_time_s", "{} s"),
]


def generate_html(results_json_path: str, output_path: str | None = None, xyz_path: str | None = None) -> Json:
    if output_path is not None and not output_path.lower().endswith((".html", ".htm")):
        raise ToolError(f"output_path must end in .html, and {output_path} does not.")
    results = read_json(results_json_path)
    try:
        final = from_atomsdata(results["final_structure"], results_json_path)
        shown = read_structure(xyz_path) if xyz_path else final
        page = _page(results, final, shown, xyz_path or "Final structure").encode(errors="replace")
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ToolError(f"{results_json_path} is not a results file of run_ase: {cause}.") from error
    formula = final.get_chemical_formula()
    if shown.get_chemical_formula() != formula:
        raise ToolError(f"{xyz_path} holds {shown.get_chemical_formula()}, and the results are those of {formula}.")
    if output_path is None:
        path = create_numbered_file(f"{Path(results_json_path).stem}.html", page)
    else:
        path = create_file(output_path, page)
    return {"ok": True, "path": path, "formula": formula, "results_json_path": results_json_path}


def _page(results: Json, final: Atoms, shown: Atoms, caption: str) -> str:
    settings = dict(results["simulation_input"])
    calculator = settings.pop("calculator")
    title = _text(f"{final.get_chemical_formula()}: {settings['driver']} with {calculator['calculator_type']}")
    body = [f"<h1>{title}</h1>"]
    if not results["success"]:
        body.append(f'<p class="error">This run failed. {_text(results["error"])}</p>')
    body += [f'<p class="warning">{_text(warning)}</p>' for warning in results.get("warnings", [])]
    converged = [("Converged", "yes" if results["converged"] else "no")] if "optimization_steps" in results else []
    body += ["<h2>Results</h2>", _table([*_rows(results, SUMMARY), *converged])]
    if "thermochemistry" in results:
        body += ["<h2>Ideal-gas thermochemistry</h2>", _table(_rows(results["thermochemistry"], THERMOCHEMISTRY))]
    body += _structure(shown, caption)
    if "vibrational_frequencies" in results:
        body += _vibrations(results["vibrational_frequencies"])
    body += ["<h2>Settings</h2>", _table([*calculator.items(), *settings.items()])]
    script = base64.b64encode(hashlib.sha256(SCRIPT.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{script}' {VIEWER}"
    return "\n".join(
        [
            '<!doctype html><html lang="en"><head><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
            f"<title>{title}</title><style>{STYLE}</style></head><body>",
            *body,
            f'<script id="library" data-src="{VIEWER}" integrity="{VIEWER_HASH}" crossorigin="anonymous"></script>',
            f"<script>{SCRIPT}</script></body></html>\n",
        ]
    )


def _structure(atoms: Atoms, caption: str) -> list[str]:
    lines = [f"{atom.symbol:2} {atom.x:12.6f} {atom.y:12.6f} {atom.z:12.6f}" for atom in atoms]
    xyz = "\n".join([str(len(atoms)), atoms.get_chemical_formula(), *lines])
    cell = ", ".join(f"{value:.3f}" for value in atoms.cell.cellpar())
    return [
        "<h2>Structure</h2>",
        f'<figure><div id="viewer" hidden></div><div id="drawing">{_drawing(atoms)}</div>',
        f"<figcaption>{_text(caption)}{f'. Cell (Å, °): {cell}' if atoms.pbc.any() else ''}</figcaption></figure>",
        f'<details><summary>Coordinates (Å)</summary><pre id="xyz">{xyz}</pre></details>',
    ]


def _drawing(atoms: Atoms) -> str:
    """The atoms as discs, seen along the structure's thinnest direction."""
    centred = atoms.positions - atoms.positions.mean(axis=0)
    points = centred @ np.linalg.eigh(centred.T @ centred)[1][:, ::-1]
    width, height = abs(points[:, :2]).max(axis=0) + 2
    discs = [
        '<circle cx="{:.2f}" cy="{:.2f}" r="{:.2f}" fill="rgb({:.0f},{:.0f},{:.0f})"/>'.format(
            *points[index, :2],
            covalent_radii[atoms.numbers[index]] + 0.1,
            *255 * jmol_colors[min(atoms.numbers[index], len(jmol_colors) - 1)],
        )
        for index in points[:, 2].argsort()
    ]
    box = f"{-width:.2f} {-height:.2f} {2 * width:.2f} {2 * height:.2f}"
    return f'<svg role="img" aria-label="Atoms" viewBox="{box}" stroke="#333" stroke-width=".02">{"".join(discs)}</svg>'


def _vibrations(table: Json) -> list[str]:
    frequencies = np.array(table["frequencies"], dtype=float)
    if not len(frequencies):
        return ["<h2>Vibrations</h2>", "<p>It has no vibrational modes.</p>"]
    columns: dict[str, Sequence[Any]] = {
        "Mode": range(1, len(frequencies) + 1),
        "Frequency (cm⁻¹)": [f"{abs(value):.1f}{'i' if value < 0 else ''}" for value in frequencies],
    }
    plot = []
    if "intensities" in table:
        columns["Intensity (km/mol)"] = [f"{value:.2f}" for value in table["intensities"]]
        plot = [_plot(*spectrum(frequencies, np.array(table["intensities"], dtype=float)))]
    return ["<h2>Vibrations</h2>", *plot, _table(zip(*columns.values(), strict=True), list(columns))]


def _plot(grid: np.ndarray, absorption: np.ndarray) -> str:
    # The floor keeps the noise of inactive modes flat.
    xs, ys = 720 - 700 * grid / grid[-1], 200 - 190 * absorption / max(absorption.max(), 0.01)
    points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True))
    marks = range(0, int(grid[-1]) + 1, 500 * (1 + int(grid[-1]) // 6000))
    ticks = "".join(f'<text x="{720 - 700 * mark / grid[-1]:.0f}" y="220">{mark}</text>' for mark in marks)
    return (
        '<svg role="img" aria-label="IR spectrum" viewBox="0 0 740 245" font-size="13" text-anchor="middle">'
        f'<path d="M20 201H720" stroke="#888"/><polyline points="{points}" fill="none" stroke="#0969da"/>{ticks}'
        '<text x="370" y="240">IR absorption by wavenumber (cm⁻¹)</text></svg>'
    )


def _rows(values: Json, layout: list[tuple[str, str, str]]) -> list[tuple[str, str]]:
    return [(label, form.format(values[key])) for label, key, form in layout if key in values]


def _table(rows: Iterable[Sequence[Any]], heads: Sequence[str] = ()) -> str:
    lines = ["".join(f'<th scope="col">{_text(head)}</th>' for head in heads)] if heads else []
    for label, *cells in rows:
        lines.append(f'<th scope="row">{_text(label)}</th>' + "".join(f"<td>{_text(cell)}</td>" for cell in cells))
    return "<table>" + "".join(f"<tr>{line}</tr>\n" for line in lines) + "</table>"


def _text(value: object) -> str:
    return escape(str(value))
