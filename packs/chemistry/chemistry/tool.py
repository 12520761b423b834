"""What every tool shares: its errors, and the files that it reads."""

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


def models_folder() -> Path:
    """Where `holdfast tools install` puts weights. The sandbox shows it, as part of Python's installation."""
    return Path(sys.prefix) / "share" / "holdfast" / "models"
