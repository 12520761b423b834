"""Takes the descriptions of parameters out of a docstring in Google's, NumPy's or Sphinx's style."""

from __future__ import annotations

import inspect
import re
from dataclasses import dataclass

_HEADING = r"(?:Args|Arguments|Keyword Args|Keyword Arguments|Parameters|Params)"
_INDENTED_LINES = r"(?:\n+[ \t]+\S.*)*"
_FLAGS = re.MULTILINE | re.IGNORECASE

_GOOGLE_SECTION = re.compile(rf"^{_HEADING}:[ \t]*({_INDENTED_LINES})$", _FLAGS)
_GOOGLE_ENTRY = re.compile(rf"^(\w+)[ \t]*(?:\(.*?\))?[ \t]*:(.*{_INDENTED_LINES})", _FLAGS)
# An entry of NumPy's is a line that is not underlined, as the next heading is.
_NUMPY_ENTRY = re.compile(rf"^(\w+(?:, *\w+)*)[ \t]*(?::.*)?$(?!\n-{{3}})({_INDENTED_LINES})", _FLAGS)
_NUMPY_SECTION = re.compile(rf"^{_HEADING}\n-{{3,}}((?:\n+{_NUMPY_ENTRY.pattern})*)", _FLAGS)
_SPHINX_ENTRY = re.compile(rf"^:(?:param|arg|keyword) (?:[^:\n]* )?(\w+):(.*{_INDENTED_LINES})", _FLAGS)
_SPHINX_TYPE = re.compile(r"^:type \w+:.*", _FLAGS)


@dataclass(frozen=True)
class Docstring:
    description: str
    """All of the docstring but the descriptions of its parameters."""
    parameters: dict[str, str]


def parse_docstring(docstring: str) -> Docstring:
    text = inspect.cleandoc(docstring)
    entries = _SPHINX_ENTRY.findall(text)
    for section in _NUMPY_SECTION.finditer(text):
        entries += _NUMPY_ENTRY.findall(section[1])
    for section in _GOOGLE_SECTION.finditer(text):
        entries += _GOOGLE_ENTRY.findall(inspect.cleandoc(section[1]))
    if not entries:
        return Docstring(text, {})
    for pattern in (_SPHINX_ENTRY, _SPHINX_TYPE, _NUMPY_SECTION, _GOOGLE_SECTION):
        text = pattern.sub("", text)
    parameters = {name.strip(): " ".join(words.split()) for names, words in entries for name in names.split(",")}
    return Docstring(re.sub(r"\n{3,}", "\n\n", text).strip(), parameters)
