"""Creates the files and folders that tools give as results. Nothing that exists is ever replaced.

A name is taken by creating it exclusively, so calls that run at the same time cannot get the same one. Where a name
that the tool chose is taken, it gets a number. Where a name that the caller chose is taken, the call fails: the caller
would go on to read that name, and find someone else's data there.
"""

import itertools
from collections.abc import Iterator
from pathlib import Path

from .tool import ToolError


class NameTaken(ToolError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} exists, and is not replaced. Give another name, or none to get a free one.")


def create_file(path: str | Path, data: bytes) -> str:
    """A file that already holds exactly `data` will do, so that a call can be repeated."""
    file = Path(path)
    if not try_create_file(file, data) and not _holds(file, data):
        raise NameTaken(file)
    return str(path)


def create_numbered_file(path: str | Path, data: bytes) -> str:
    """Uses the first of `a.xyz`, `a_2.xyz` and so on that is free or already holds `data`, and returns it."""
    first = Path(path)
    files = (first.with_stem(stem) for stem in numbered(first.stem))
    return str(next(file for file in files if try_create_file(file, data) or _holds(file, data)))


def create_numbered_folder(path: Path) -> Path:
    """Creates the first of `run`, `run_2` and so on that does not exist."""
    names = numbered(path.name)
    while True:
        folder = path.with_name(next(names))
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        return folder


def try_create_file(file: Path, data: bytes) -> bool:
    """Makes the folders that lead to it. Returns False if the name is taken."""
    if "\0" in str(file):
        raise ToolError(f"{str(file)!r} is no path: it has a NUL character.")
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        stream = file.open("xb")
    except FileExistsError:
        return False
    try:
        with stream:
            stream.write(data)
    except OSError:
        file.unlink()
        raise
    return True


def numbered(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name}_{number}" for number in itertools.count(2))


def _holds(file: Path, data: bytes) -> bool:
    return file.is_file() and file.stat().st_size == len(data) and file.read_bytes() == data
