import pytest
from stand_ins import HANG_UP

NAME = "molecule_name_to_smiles"


def table(*smiles):
    return {"PropertyTable": {"Properties": [{"CID": cid, "SMILES": one} for cid, one in enumerate(smiles, 1)]}}


@pytest.fixture(autouse=True)
def _local(tool, service):
    tool.env["PUBCHEM_URL"] = service.url


def test_a_name_goes_in_a_form_whatever_it_holds(tool, service):
    name = "(+/-)-β-pinene & co?"
    service.answers = [table("CC1(C2CCC(=C)C1C2)C")]
    found = tool(NAME, name=f" {name}\n")
    assert "several stereoisomers" in found.pop("warnings")[0]
    assert found == {"name": name, "smiles": "CC1(C2CCC(=C)C1C2)C", "cid": 1, "undefined_stereocentres": ["C2", "C7"]}
    assert service.seen() == [("POST", "/compound/name/property/SMILES/JSON", {}, {"name": name})]


def test_stereochemistry_is_asked_for_and_other_matches_are_shown(tool, service):
    service.answers = [table("C/C=C/C", "C/C=C/C", "C/C=C\\C")]
    found = tool(NAME, name="2-butene")
    assert (found["smiles"], found["other_matches"]) == ("C/C=C/C", [{"smiles": "C/C=C\\C", "cid": 3}])
    assert service.requests[0].path == "/compound/name/property/SMILES/JSON"


def test_stereochemistry_cannot_be_turned_off(tool, service):
    service.answers = [table("C/C=C/C")]
    assert tool(NAME, name="trans-2-butene", include_stereochemistry=False)["smiles"] == "C/C=C/C"
    assert service.requests[0].path == "/compound/name/property/SMILES/JSON"


def test_a_busy_or_silent_service_is_asked_again(tool, service):
    service.answers = [(503, b"<html>Busy</html>"), HANG_UP, table("O")]
    assert tool(NAME, name="water")["smiles"] == "O"


@pytest.mark.parametrize(
    ("answer", "message", "requests"),
    [
        ((404, {"Fault": {"Code": "PUGREST.NotFound"}}), "no compound named 'water'", 1),
        ((404, b"<html>"), "PubChem answered 404.", 1),
        ((400, {"Fault": {"Code": "PUGREST.BadRequest"}}), "PUGREST.BadRequest", 1),
        ((503, {"Fault": {"Code": "PUGREST.ServerBusy"}}), "PUGREST.ServerBusy", 3),
        ((429, b"", {"Retry-After": 600}), "Try again in 600 s", 1),
        ((302, b"", {"Location": "/elsewhere"}), "redirect is not followed", 1),
        (b"<html>", "not JSON", 1),
        ({"Waiting": {}}, "no table", 1),
        (table(""), "no compound named", 1),
    ],
)
def test_a_failure_is_explained(tool, service, answer, message, requests):
    service.answers = [answer]
    assert message in tool.error(NAME, name="water")
    assert len(service.requests) == requests
