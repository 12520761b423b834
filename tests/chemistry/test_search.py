"""The words that a chemist would search by find the tool."""

from conftest import DEFINITIONS
from support import call

QUERIES = {
    "compute energy of a molecule": "run_ase",
    "calculate the energy": "run_ase",
    "optimise geometry": "run_ase",
    "optimize a molecule": "run_ase",
    "relax a crystal": "run_ase",
    "infrared spectrum": "run_ase",
    "vibration frequency": "run_ase",
    "thermodynamic properties": "run_ase",
    "quantum chemistry DFT calculation": "run_ase",
    "build water from SMILES": "smiles_to_coordinate_file",
    "protein ligand binding": "run_docking",
    "adsorption isotherm": "run_graspa",
    "read a paper": "load_document",
    "XAS": "run_xanes",
    "convert units": "calculator",
    "math": "calculator",
    "submit a job": "alcf_compute_submit_job",
}


def test_natural_queries_find_their_tool_among_the_first_three(serve):
    # Declared, so that it is these descriptions that are ranked even by a binary that embeds older ones.
    keys = ("name", "description", "tags", "parameters")
    catalog = [{key: tool[key] for key in keys} | {"command": ["true"]} for tool in DEFINITIONS.values()]
    replies = [*({"calls": [call("search_tools", query=query)]} for query in QUERIES), {"text": "Done."}]
    server = serve([{"replies": replies}], agent={"catalog": catalog})
    assert server.api("POST", "executions?wait=120", {"input": "Go.", "thread_id": "t"})["status"] == "completed"
    messages = server.api("GET", "threads/t/messages")["items"]
    answers = [message["content"] for message in messages if message["role"] == "tool"]
    found = {
        query: [line.split(":")[0] for line in text.splitlines()] for query, text in zip(QUERIES, answers, strict=True)
    }
    assert {query: names for query, names in found.items() if QUERIES[query] not in names[:3]} == {}
