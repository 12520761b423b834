"""Structures from the summary endpoint of the Materials Project."""

import re
from collections.abc import Iterator

from ase import Atoms

from .outputs import create_numbered_file
from .structures import encode_structure
from .tool import Json, ToolError
from .web import Service, base_url, key_from

FOLDER = "xanes_data"
PAGE = 100
MAX_STRUCTURES = 200
BAD_KEY = "Tell the user to check the server's MP_API_KEY."


def fetch_xanes_data(params: Json) -> Json:
    key = key_from("MP_API_KEY")
    url = base_url("MP_API_ENDPOINT", "https://api.materialsproject.org")
    service = Service("The Materials Project", url, {"X-API-KEY": key}, key, {401: BAD_KEY, 403: BAD_KEY})
    hull = params.get("energy_above_hull", 0.001)
    found: dict[str, tuple[Atoms, float]] = {}
    unmatched = []
    try:
        for term in dict.fromkeys(params["chemsys"]):
            documents = list(_search(service, term, hull))
            if not documents:
                unmatched.append(term)
            for document in documents:
                found[document["material_id"]] = _atoms(document["structure"]), document["energy_above_hull"]
            if len(found) > MAX_STRUCTURES:
                raise _too_many()
        # They become the names of files.
        if not all(re.fullmatch(r"[\w-]{1,40}", material) for material in found):
            raise ValueError("a material_id is malformed")
    except (KeyError, TypeError, ValueError) as error:
        raise ToolError(f"The Materials Project's answer is not a list of ordered structures: {error}") from error
    if not found:
        raise ToolError(
            f"Nothing matches {', '.join(unmatched)} within {hull} eV/atom of the hull. Try a higher limit."
        )
    structures = []
    for material, (atoms, energy) in found.items():
        formula = atoms.get_chemical_formula("metal")
        name = f"{FOLDER}/{material}_{formula}.cif"
        file = create_numbered_file(name, encode_structure(atoms, name))
        structures.append(
            {"material_id": material, "formula": formula, "file": file, "energy_above_hull_eV_atom": energy}
        )
    return {"n_structures": len(structures), "structures": structures, "unmatched": unmatched}


def _search(service: Service, term: str, hull: float) -> Iterator[Json]:
    query = {
        "chemsys" if "-" in term else "formula": term,
        "energy_above_hull_max": hull,
        "deprecated": False,
        "_fields": "material_id,structure,energy_above_hull",
        "_limit": PAGE,
    }
    seen = 0
    while seen < MAX_STRUCTURES:
        page = service.request("GET", "/materials/summary/", query={**query, "_skip": seen})
        total = page["meta"]["total_doc"]
        if total > MAX_STRUCTURES:
            raise _too_many()
        yield from page["data"]
        seen += len(page["data"])
        if seen >= total or not page["data"]:
            return


def _too_many() -> ToolError:
    return ToolError(f"More than {MAX_STRUCTURES} structures match. Ask for fewer, or lower energy_above_hull.")


def _atoms(structure: Json) -> Atoms:
    """Read as plain data: pymatgen's decoder would import whatever module the answer names."""
    sites = structure["sites"]
    if any([species["occu"] for species in site["species"]] != [1] for site in sites):
        raise ValueError("a site is partly occupied")
    symbols, positions = [site["species"][0]["element"] for site in sites], [site["abc"] for site in sites]
    return Atoms(symbols, scaled_positions=positions, cell=structure["lattice"]["matrix"], pbc=True)
