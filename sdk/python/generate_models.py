"""Generates src/holdfast/models.py from the OpenAPI document. With --check, it only fails if that file is stale.

`sdk/python/check --generate` runs it with the pinned generator.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
MODELS = ROOT / "sdk/python/src/holdfast/models.py"
HEADER = '''"""The types of the HTTP API.

This file is generated from openapi/holdfast.json. Do not edit it: run `sdk/python/check --generate`.
"""'''

OPTIONS = """
    --input-file-type openapi --output-model-type pydantic_v2.BaseModel --target-python-version 3.10
    --base-class holdfast._model.Model --enum-field-as-literal all --use-one-literal-as-default --use-type-alias
    --use-standard-collections --use-union-operator --use-schema-description --use-field-description
    --use-single-line-docstring --use-default-kwarg --use-annotated --strict-nullable --keep-model-order --no-formatters
""".split()  # noqa: SIM905

# The server checks these, and a newer server may allow more than this package knows of.
CONSTRAINTS = ("minimum", "maximum", "exclusiveMinimum", "minItems", "maxItems", "minLength", "maxLength", "pattern")
# The resources whose responses have an ETag header.
TAGGED = ("Agent", "StoreItem")


def loosen(schema: Any) -> None:
    """Make a schema accept what a newer server may send, and leave ids as plain strings."""
    if not isinstance(schema, dict):
        return
    for keyword in (*CONSTRAINTS, "discriminator"):
        schema.pop(keyword, None)
    if schema.get("format") != "date-time":
        schema.pop("format", None)
    if schema.get("additionalProperties") is False:
        del schema["additionalProperties"]
    children = [*schema.get("properties", {}).values(), *schema.get("oneOf", []), *schema.get("anyOf", [])]
    for child in (*children, schema.get("items"), schema.get("additionalProperties")):
        loosen(child)


def adapt(schemas: dict[str, Any]) -> None:
    for reference in schemas["Event"]["discriminator"]["mapping"].values():
        description = "Its place in the thread, for `after`. Live text has none."
        schemas[reference.rpartition("/")[2]]["properties"]["id"] = {"type": "integer", "description": description}
    for name in TAGGED:
        description = "For `if_match`. An item of a list has none."
        schemas[name]["properties"]["etag"] = {"type": "string", "description": description}
    del schemas["EventStream"], schemas["RawBytes"]
    for name, schema in schemas.items():
        loosen(schema)
        # Later versions may add error codes, and kinds of things such as interrupts.
        if name.endswith(("ErrorCode", "Kind", "WebhookEvent")) and "enum" in schema:
            schema["anyOf"] = [{"type": schema.pop("type"), "enum": schema.pop("enum")}, {"type": "string"}]


def run(module: str, *arguments: object, stdin: str | None = None) -> str:
    command = [sys.executable, "-m", module, *map(str, arguments)]
    return subprocess.run(command, input=stdin, stdout=subprocess.PIPE, encoding="utf-8", check=True).stdout


def generate() -> str:
    document = json.loads((ROOT / "openapi/holdfast.json").read_text(encoding="utf-8"))
    adapt(document["components"]["schemas"])
    with tempfile.TemporaryDirectory() as folder:
        adapted = Path(folder, "openapi.json")
        adapted.write_text(json.dumps({**document, "paths": {}}))
        source = run("datamodel_code_generator", "--input", adapted, "--custom-file-header", HEADER, *OPTIONS)
    as_models = ["--no-cache", "--quiet", "--stdin-filename", MODELS]
    return run("ruff", "format", *as_models, stdin=run("ruff", "check", "--fix-only", *as_models, stdin=source))


if __name__ == "__main__":
    if sys.argv[1:] != ["--check"]:
        MODELS.write_text(generate(), encoding="utf-8")
    elif MODELS.read_text(encoding="utf-8") != generate():
        sys.exit(f"{MODELS} is stale; run sdk/python/check --generate")
