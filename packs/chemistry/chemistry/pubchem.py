"""Names to SMILES, by PubChem's PUG REST."""

import importlib.util

from .tool import Json, ToolError
from .web import Refused, Service, base_url

MAX_OTHER_MATCHES = 5


def molecule_name_to_smiles(name: str, include_stereochemistry: bool = True) -> Json:
    """`include_stereochemistry` is ignored: without stereochemistry, fumaric acid could be built as maleic acid."""
    name = name.strip()
    if not name:
        raise ToolError("The name is empty.")
    unknown = ToolError(f"PubChem has no compound named {name!r}. Check the spelling, or try its IUPAC name.")
    try:
        # The property SMILES has stereochemistry and isotopes. ConnectivitySMILES has neither.
        # A name may hold a slash, which PubChem takes only in a form.
        answer = _pubchem().request("POST", "/compound/name/property/SMILES/JSON", form={"name": name})
    except Refused as error:
        raise unknown if error.status == 404 and "PUGREST.NotFound" in str(error) else error from None
    try:
        found = [(row["CID"], row["SMILES"]) for row in answer["PropertyTable"]["Properties"] if row.get("SMILES")]
    except (KeyError, TypeError, AttributeError):
        raise ToolError("PubChem's answer has no table of properties. Try again later.") from None
    if not found:
        raise unknown
    cid, smiles = found[0]
    result = {"name": name, "smiles": smiles, "cid": cid}
    if undefined := _undefined_stereocentres(smiles):
        result["undefined_stereocentres"] = undefined
        result["warnings"] = ["This name covers several stereoisomers. Name one, as with (R)-, L- or trans-."]
    if others := [{"smiles": other, "cid": cid} for cid, other in found if other != smiles]:
        result["other_matches"] = others[:MAX_OTHER_MATCHES]
    return result


def smiles_of_cid(cid: int) -> str:
    answer = _pubchem().request("GET", f"/compound/cid/{cid}/property/SMILES/JSON")
    try:
        return str(answer["PropertyTable"]["Properties"][0]["SMILES"])
    except (LookupError, TypeError):
        raise ToolError(f"PubChem has no compound with the CID {cid}.") from None


def _undefined_stereocentres(smiles: str) -> list[str]:
    # A look-up needs no library. Whatever builds a structure has RDKit, and reports these too.
    if not importlib.util.find_spec("rdkit"):
        return []
    from rdkit import Chem

    from .stereo import undefined_stereocentres

    molecule = Chem.MolFromSmiles(smiles)
    return undefined_stereocentres(molecule) if molecule else []


def _pubchem() -> Service:
    return Service("PubChem", base_url("PUBCHEM_URL", "https://pubchem.ncbi.nlm.nih.gov/rest/pug"))
