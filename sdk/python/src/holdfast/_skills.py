"""Reads local skills, for a server that cannot see this machine's folders."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from holdfast._api.values import binary_json
from holdfast.errors import DefinitionError

MAX_UPLOAD_BYTES = 32 << 20
"""The most that a request to the server holds."""

_SKIPPED_FOLDERS = frozenset({".git", ".hg", ".svn", ".venv", "node_modules", "__pycache__", "__MACOSX"})


def uploaded_skills(entries: list[Any]) -> list[Any]:
    """Replace each local folder with the skills in it. Of two with one name, that of the later folder is used."""
    kept = []
    folders: dict[str, Path] = {}
    try:
        for entry in entries:
            if (source := _local_source(entry)) is None:
                kept.append(entry)
            else:
                folders.update(_find_skills(Path(source).expanduser().resolve()))
        return [*kept, *({"name": name, "files": _read_files(folder)} for name, folder in folders.items())]
    except OSError as error:
        raise DefinitionError(f"skills: cannot read {error.filename}: {error.strerror}") from error


def _local_source(entry: object) -> Any:
    if isinstance(entry, Mapping):
        # A copy cannot be writable, so such an entry is left for the server to refuse.
        return None if entry.get("writable") else entry.get("dir")
    return entry if isinstance(entry, str | os.PathLike) else None


def _entries(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if entry.name not in _SKIPPED_FOLDERS)


def _find_skills(source: Path) -> dict[str, Path]:
    """Search level by level, so that of two skills with one name the one nearest the top is used."""
    skills: dict[str, Path] = {}
    folders = [source]
    seen = {source}
    for folder in folders:
        entries = _entries(folder)
        if any(entry.name.lower() == "skill.md" for entry in entries):
            skills.setdefault(folder.name, folder)
            continue
        for entry in entries:
            if entry.is_dir() and (target := entry.resolve()) not in seen and not source.is_relative_to(target):
                seen.add(target)
                folders.append(entry)
    if not skills:
        raise DefinitionError(f"skills: there is no SKILL.md in or below {source}")
    return skills


def _walk(folder: Path, skill: Path) -> Iterator[Path]:
    for entry in _entries(folder):
        # A skill may come from a stranger, and must not carry off other files of this machine.
        if entry.is_symlink() and not (entry.is_file() and entry.resolve().is_relative_to(skill)):
            raise DefinitionError(f"skills: {entry} is a link, and not to a file of its skill, so it is not uploaded")
        if entry.is_dir():
            yield from _walk(entry, skill)
        elif entry.is_file():
            yield entry


def _read_files(skill: Path) -> dict[str, object]:
    paths = list(_walk(skill, skill.resolve()))
    if sum(path.stat().st_size for path in paths) > MAX_UPLOAD_BYTES:
        raise DefinitionError(f"skills: {skill} has more than {MAX_UPLOAD_BYTES} bytes, and cannot be uploaded")
    return {path.relative_to(skill).as_posix(): _content_json(path.read_bytes()) for path in paths}


def _content_json(content: bytes) -> object:
    try:
        return content.decode()
    except UnicodeDecodeError:
        return binary_json(content)
