"""What the server is told about functions. These tests need no server."""

from __future__ import annotations

import functools
import pickle
import subprocess
import sys
import threading
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

import holdfast
from holdfast import Agent, Context, DefinitionError, tool
from holdfast._definition import build_definition
from holdfast._docstring import Docstring, parse_docstring


def definition(function):
    return build_definition({"tools": [function]}, uploads_skills=False).keys["tools"][0]


def test_the_schema_follows_the_annotations_and_the_docstring():
    class Address(BaseModel):
        city: str

    def ship(
        to: Address,
        count: Annotated[int, Field(ge=1, description="Boxes.")],
        ctx: Context | None = None,
        *,
        schema: Literal["air", "sea"] = "sea",
    ) -> NotDefinedAnywhere:  # noqa: F821
        """Ship boxes.

        Args:
            schema: How they travel.
        """

    assert definition(ship) == {
        "name": "ship",
        "description": "Ship boxes.",
        "worker": True,
        "parameters": {
            "type": "object",
            "additionalProperties": False,
            "required": ["to", "count"],
            "properties": {
                "to": {"$ref": "#/$defs/Address"},
                "count": {"type": "integer", "minimum": 1, "description": "Boxes."},
                "schema": {
                    "type": "string",
                    "enum": ["air", "sea"],
                    "default": "sea",
                    "description": "How they travel.",
                },
            },
            "$defs": {
                "Address": {
                    "type": "object",
                    "title": "Address",
                    "required": ["city"],
                    "properties": {"city": {"type": "string"}},
                }
            },
        },
    }


@pytest.mark.parametrize(
    ("parameters", "rest"),
    [
        (
            "Args:\n    a (int): The first,\n        see: below.\n\n    b: The second.\n\n",
            "Returns:\n    total: The sum.",
        ),
        (
            "Parameters\n----------\na : int\n    The first,\n    see: below.\nb\n    The second.\n\n",
            "Returns\n-------\nint",
        ),
        (":param int a: The first,\n    see: below.\n:param b: The second.\n:type b: int\n", ":returns: The sum."),
    ],
    ids=["google", "numpy", "sphinx"],
)
def test_parameters_are_taken_out_of_a_docstring(parameters, rest):
    expected = Docstring(f"Add.\n\n{rest}", {"a": "The first, see: below.", "b": "The second."})
    assert parse_docstring(f"Add.\n\n{parameters}{rest}") == expected


def test_a_partial_hides_what_it_binds_and_keeps_the_options():
    @tool(approval=True)
    def pay(account: str, cents: int, token: str) -> str:
        """Pay."""

    described = definition(functools.partial(pay, "main", token="secret"))
    assert (described["name"], described["description"], described["approval"]) == ("pay", "Pay.", True)
    assert described["parameters"]["properties"] == {"cents": {"type": "integer"}}


def test_options_survive_binding_and_further_decorators():
    class Till:
        @tool(approval=True)
        def pay(self, cents: int) -> int:
            """Pay."""
            return cents

    cached = functools.lru_cache(Till().pay)
    assert definition(Till().pay) == definition(cached)
    assert definition(cached)["approval"] is True and Till().pay(5) == 5


def test_one_function_can_be_several_tools():
    def pay(cents: int):
        """Pay."""

    careful = tool(pay, name="careful", approval=True)
    assert (definition(careful)["name"], definition(pay)["name"]) == ("careful", "pay")
    assert "approval" not in definition(pay)


def unannotated(cents):
    """Pay."""


def variadic(**fields: str):
    """Pay."""


def opaque(cents: int, lock: threading.Thread):
    """Pay."""


def unresolved(order: Missing):  # noqa: F821
    """Pay."""


def undocumented(cents: int):
    pass


def generator(cents: int):
    """Pay."""
    yield cents


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (unannotated, "unannotated: `cents` has no schema"),
        (variadic, r"variadic: `\*\*fields"),
        (opaque, "opaque: `lock` has the type threading.Thread"),
        (unresolved, "unresolved: the annotation of `order` .*Missing"),
        (undocumented, "undocumented: .* docstring"),
        (generator, "is a generator"),
        (lambda: 1, "'<lambda>' cannot name a tool"),
        (BaseModel, "is a class"),
    ],
)
def test_a_function_that_cannot_be_a_tool_is_named_with_the_cause(function, cause):
    with pytest.raises(DefinitionError, match=cause):
        Agent("a", tools=[function])
    with pytest.raises(DefinitionError, match=cause):
        tool(function)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"model": object()}, "model: a value of the type object"),
        ({"response_format": threading.Thread}, "response_format"),
        ({"hooks": {"before_stop": [lambda: None]}}, "a hook takes the event"),
        ({"url": 8080}, "`url` must be like"),
        ({"url": "http://127.0.0.1:1", "api_key": 5}, "`api_key` must be text"),
        ({"data_dir": 5}, "`data_dir` must be a path"),
        ({"database": 5}, "`database` must be a URL"),
        ({"max_concurrency": "3"}, "`max_concurrency` must be a whole number"),
        ({"retry_for": None}, "`retry_for` must be a number"),
        ({"shutdown_timeout": "5"}, "`shutdown_timeout` must be a number"),
        ({"limits": {"max_seconds": float("inf")}}, "limits.max_seconds: inf cannot be sent"),
        ({"url": "localhost:8080"}, "`url` must be like"),
        ({"url": "http://127.0.0.1:1", "skills": ["absent"]}, "cannot read .*absent"),
        ({"tools": [tool(lambda: 1, name="a", description="A."), tool(lambda: 2, name="a", description="A.")]}, "two"),
    ],
)
def test_a_bad_key_is_refused_before_anything_starts(keys, cause):
    with pytest.raises(DefinitionError, match=cause):
        Agent("a", **keys)


def test_only_an_agent_of_the_registry_needs_no_name():
    assert Agent(use="single_agent").name == "single_agent"
    with pytest.raises(DefinitionError, match="needs a `name`"):
        Agent(use="base", url="http://127.0.0.1:1")


def test_a_misspelt_option_is_refused():
    with pytest.raises(DefinitionError, match="`aproval` is not an option"):
        tool(aproval=True)


def test_a_skill_cannot_carry_off_a_file_through_a_link(tmp_path):
    (tmp_path / "skill").mkdir()
    (tmp_path / "skill/SKILL.md").touch()
    (tmp_path / "private").touch()
    (tmp_path / "skill/notes").symlink_to(tmp_path / "private")
    with pytest.raises(DefinitionError, match="notes is a link"):
        Agent("a", url="http://127.0.0.1:1", skills=["skill"])


def test_importing_the_package_imports_no_library():
    source = "import sys, holdfast; print({'httpx', 'pydantic', 'asyncio'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", source], text=True) == "set()\n"


def test_every_public_name_exists():
    assert [name for name in holdfast.__all__ if not hasattr(holdfast, name)] == []


def test_an_error_survives_pickling():
    copy = pickle.loads(pickle.dumps(holdfast.NotFoundError("gone", status=404, code="not_found")))
    assert (type(copy), str(copy), copy.status, copy.code) == (holdfast.NotFoundError, "gone", 404, "not_found")
