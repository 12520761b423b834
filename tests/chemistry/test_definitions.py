"""The definitions, the functions behind them and the docs say the same."""

import importlib
import inspect
import re

import jsonschema
import pytest
import yaml
from support import ROOT

PACK = ROOT / "packs/chemistry"
TOOLS = [tool for file in sorted(PACK.glob("tools/*.yaml")) for tool in yaml.safe_load(file.read_text())]
WORKERS = [yaml.safe_load(file.read_text()) for file in sorted(PACK.glob("agents/*.yaml"))]
# For a tool with one nested argument, what takes that argument's keys.
UNPACKED_INTO = {"run_ase": "Job", "run_graspa": "_run", "run_xanes": "_run"}


def check_defaults(schema):
    if "default" in schema:
        jsonschema.validate(schema["default"], schema)
    for inner in schema.get("properties", {}).values():
        check_defaults(inner)


def check_signature(schema, function):
    parameters, properties = inspect.signature(function).parameters, schema.get("properties", {})
    assert schema["additionalProperties"] is False, "an unknown argument would end in a traceback"
    assert set(properties) == set(parameters)
    assert set(schema.get("required", [])) == {key for key, it in parameters.items() if it.default is it.empty}
    for key, parameter in parameters.items():
        if isinstance(parameter.default, str | int | float | None):
            assert properties[key].get("default") == parameter.default, key


@pytest.mark.parametrize("definition", TOOLS, ids=lambda tool: tool["name"])
def test_a_schema_agrees_with_its_function(definition, monkeypatch):
    monkeypatch.syspath_prepend(PACK)
    module_name, name = definition["command"][3].split(":")
    module, schema = importlib.import_module(f"chemistry.{module_name}"), definition["parameters"]
    function = getattr(module, name)
    jsonschema.Draft202012Validator.check_schema(schema)
    check_defaults(schema)
    assert "network" in definition
    # These take any keywords, and send them by a table of routes.
    if module_name != "iri":
        check_signature(schema, function)
    if name in UNPACKED_INTO:
        [nested] = schema["properties"].values()
        check_signature(nested, getattr(module, UNPACKED_INTO[name]))


def test_the_docs_list_every_tool_and_worker():
    page = (ROOT / "docs/chemistry.md").read_text()
    reference = "".join(file.read_text() for file in ROOT.glob("docs/chemistry-*.md"))
    for tool in TOOLS:
        if "iri" in tool["tags"]:
            _, category, action = tool["name"].split("_", 2)
            assert "`alcf_*`" in page and re.search(rf"\| `{category}` \|.*`{action}`", reference), tool["name"]
        else:
            assert f"[`{tool['name']}`]" in page and tool["name"] in reference
    for worker in WORKERS:
        for name in [worker["name"], *worker.get("aliases", []), *worker["options"]]:
            assert f"`{name}`" in page


def test_the_skill_names_every_tool_and_its_references_exist():
    folder = ROOT / "skills/chemgraph"
    skill = (folder / "SKILL.md").read_text()
    assert [tool["name"] for tool in TOOLS if "iri" not in tool["tags"] and f"`{tool['name']}`" not in skill] == []
    assert set(re.findall(r"references/([\w.-]+\.md)", skill)) == {file.name for file in folder.glob("references/*")}
