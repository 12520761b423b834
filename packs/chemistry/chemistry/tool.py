"""What every tool shares: its errors, and the files that it reads and writes."""

import sys
from pathlib import Path
from typing import Any

Json = dict[str, Any]


class ToolError(Exception):
    """A fault that the model can act on. It gets the message and no traceback."""


def existing_file(path: str) -> Path:
    file = Path(path)
    if not file.is_file():
        raise ToolError(f"{path} is {'not a file' if file.exists() else 'missing'}. Paths start at the workspace.")
    return file


def new_file(path: str) -> Path:
    """Makes the folders that lead to it."""
    if "\0" in path:
        raise ToolError(f"{path!r} is no path: it has a NUL character.")
    file = Path(path)
    if file.is_dir():
        raise ToolError(f"{path} is a folder; name a file.")
    file.parent.mkdir(parents=True, exist_ok=True)
    return file


def models_folder() -> Path:
    """Where `holdfast tools install` puts weights. The sandbox shows it, as part of Python's installation."""
    return Path(sys.prefix) / "share" / "holdfast" / "models"
