"""Finds the `holdfast` binary."""

from __future__ import annotations

import importlib.metadata
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from holdfast.errors import ServerStartError


def find_binary() -> str:
    """Return the absolute path of `HOLDFAST_BIN`, else of the wheel's binary, else of the one on `PATH`."""
    if chosen := os.environ.get("HOLDFAST_BIN"):
        if found := shutil.which(chosen):
            return os.path.abspath(found)
        raise ServerStartError(f"HOLDFAST_BIN is {chosen}, which is not a program")
    for candidate in _candidates():
        if found := shutil.which(candidate):
            return os.path.abspath(found)
    raise ServerStartError("there is no holdfast binary; install the package from its wheel, or set HOLDFAST_BIN")


def _candidates() -> Iterator[str]:
    site_folder = Path(__file__).parent.parent
    # The installer's record says where it put the script, for a venv, `--user` and `--prefix` alike.
    for distribution in importlib.metadata.distributions(name="holdfast", path=[str(site_folder)]):
        yield from (str(file.locate()) for file in distribution.files or () if file.name == "holdfast")
    # `pip install --target` moves the script after it has written the record.
    yield str(site_folder / "bin" / "holdfast")
    yield "holdfast"
