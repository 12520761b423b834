"""Keeps the variables of `python_repl` from one process to the next.

Variables that share an object are pickled together, so that they still share it. All others are pickled apart, so that
one which cannot be saved or restored takes no other with it. Loading a pickle can run any code: only a tool that runs
the agent's code anyway may do so.
"""

import contextlib
import functools
import importlib
import importlib.util
import io
import linecache
import marshal
import os
import pickle
import sys
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from .storage import replacing

STATE_BYTES = 256 << 20
SOURCE_CHARACTERS = 1_000_000
_FUNCTION_FIELDS = (
    *("__name__", "__qualname__", "__module__", "__doc__"),
    *("__defaults__", "__kwdefaults__", "__annotations__", "__dict__"),
)
_CachedFunction: Any = type(functools.cache(len))


class State:
    def __init__(self, file: Path, namespace: dict[str, Any]) -> None:
        self._file, self._namespace = file, namespace
        self._given = {*namespace, "__builtins__", "__warningregistry__", "__annotations__"}
        sys.path.append(os.getcwd())
        self._given_paths = set(sys.path)
        self._calls = 0
        self._sources: dict[str, str] = {}

    def restore(self) -> list[str]:
        """Fills the namespace, and tells what is lost."""
        try:
            with self._file.open("rb") as file:
                self._calls, self._sources, paths, submodules, groups = pickle.load(file)
        except FileNotFoundError:
            return []
        except Exception as error:
            return [f"The saved variables are damaged, so there are none: {_cause(error)}"]
        sys.path[:0] = paths
        for filename, code in self._sources.items():
            _show_in_tracebacks(filename, code)
        for name in submodules:
            with contextlib.suppress(Exception):
                importlib.import_module(name)
        lost: dict[str, str] = {}
        for names, data in groups:
            try:
                self._namespace.update(pickle.loads(data))
            except (Exception, SystemExit) as error:
                lost |= dict.fromkeys(names, _cause(error))
        return _notes("Could not restore", lost)

    def add_source(self, code: str) -> str:
        """The file name under which tracebacks show this code, in later calls too."""
        self._calls += 1
        filename = f"<call {self._calls}>"
        self._sources[filename] = code
        while sum(map(len, self._sources.values())) > SOURCE_CHARACTERS:
            del self._sources[next(iter(self._sources))]
        _show_in_tracebacks(filename, code)
        return filename

    def save(self) -> list[str]:
        """Tells what is not kept."""
        if chem := sys.modules.get("rdkit.Chem"):
            # By default a molecule would lose its properties, and half the digits of its coordinates.
            options = chem.PropertyPickleOptions
            chem.SetDefaultPickleProperties(options.AllProps | options.CoordsAsDouble)
        variables = {name: value for name, value in self._namespace.items() if name not in self._given}
        groups, lost = _pickle_in_groups(variables)
        paths = [path for path in sys.path if isinstance(path, str) and path not in self._given_paths]
        with replacing(self._file) as file:
            pickle.dump((self._calls, self._sources, paths, _submodules(variables), groups), file)
        return _notes("Not kept for later calls:", lost)


def _submodules(variables: dict[str, Any]) -> list[str]:
    """`import xml.dom` binds only `xml`, and importing that again would not bring `xml.dom`."""
    packages = tuple(f"{value.__name__}." for value in variables.values() if isinstance(value, ModuleType))
    return [name for name in list(sys.modules) if name.startswith(packages) and "._" not in name]


def _pickle_in_groups(variables: dict[str, Any]) -> tuple[list[tuple[list[str], bytes]], dict[str, str]]:
    """The names and the pickle of each group, and why each other variable is in none."""
    lost: dict[str, str] = {}
    group_of: dict[str, list[str]] = {}
    sizes: dict[str, int] = {}
    # Holds the objects too, or a temporary one's id could be used again.
    first_seen: dict[int, tuple[str, object]] = {}
    for name, value in variables.items():
        sink = _Sink(STATE_BYTES, keep=False)
        pickler = _Pickler(sink)
        try:
            pickler.dump(value)
        except Exception as error:
            lost[name] = _cause(error)
            continue
        group_of[name], sizes[name] = [name], sink.length
        for key, (_, part) in pickler.memo.copy().items():
            if _has_identity(part):
                other = group_of[first_seen.setdefault(key, (name, part))[0]]
                if other is not (own := group_of[name]):
                    other += own
                    group_of |= dict.fromkeys(own, other)

    groups, room = [], STATE_BYTES
    distinct = {id(names): names for names in group_of.values()}.values()
    for names in sorted(distinct, key=lambda names: max(sizes[name] for name in names)):
        sink = _Sink(room, keep=True)
        try:
            _Pickler(sink).dump({name: variables[name] for name in names})
        except Exception as error:
            lost |= dict.fromkeys(names, _cause(error))
        else:
            groups.append((names, sink.kept.getvalue()))
            room -= sink.length
    return groups, lost


def _has_identity(part: object) -> bool:
    """Whether it matters that two variables hold this very object. Cloudpickle itself keeps a class one class."""
    if isinstance(part, FunctionType):
        return part.__module__ == "__main__"
    kind = type(part)
    constant = kind in (str, bytes, tuple, frozenset, CodeType, BuiltinFunctionType)
    return not (constant or isinstance(part, type | ModuleType) or kind.__module__ == "numpy.dtypes")


class _Sink:
    def __init__(self, limit: int, *, keep: bool) -> None:
        self._limit, self._keep = limit, keep
        self.length, self.kept = 0, io.BytesIO()

    def write(self, data: bytes) -> None:
        view = pickle.PickleBuffer(data).raw()
        self.length += view.nbytes
        if self.length > self._limit:
            raise ValueError(f"the variables may take {STATE_BYTES >> 20} MiB together; write large data to a file")
        if self._keep:
            self.kept.write(view)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Cloudpickle gives a function copies of its globals and cells. Here it must go on seeing the real ones."""

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if kind is FunctionType and obj.__globals__ is vars(sys.modules["__main__"]):
            fields = {field: getattr(obj, field) for field in _FUNCTION_FIELDS}
            return _function, (obj.__code__, obj.__closure__), fields, None, None, _set_fields
        if kind is CellType:
            try:
                return _cell, (), {"cell_contents": obj.cell_contents}, None, None, _set_fields
            except ValueError:
                return _cell, ()
        if kind is CodeType:
            return _code, (importlib.util.MAGIC_NUMBER, marshal.dumps(obj))
        if kind is _CachedFunction and obj.__module__ == "__main__":
            return _cached, (obj.__wrapped__, obj.cache_parameters())
        if kind is io.TextIOWrapper:
            raise TypeError("a file lasts for one call")
        return super().reducer_override(obj)


def _function(code: CodeType, closure: tuple[CellType, ...] | None) -> FunctionType:
    return FunctionType(code, vars(sys.modules["__main__"]), closure=closure)


def _cell() -> CellType:
    return CellType()


def _code(magic: bytes, data: bytes) -> Any:
    if magic != importlib.util.MAGIC_NUMBER:
        raise ValueError("another version of Python compiled it")
    return marshal.loads(data)


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _set_fields(target: object, fields: dict[str, Any]) -> None:
    for field, value in fields.items():
        setattr(target, field, value)


def _show_in_tracebacks(filename: str, code: str) -> None:
    linecache.cache[filename] = (len(code), None, [f"{line}\n" for line in code.split("\n")], filename)


def _cause(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:200]


def _notes(opening: str, lost: dict[str, str]) -> list[str]:
    by_cause = defaultdict(list)
    for name, cause in lost.items():
        by_cause[cause].append(name)
    return [f"{opening} {', '.join(names)} ({cause})" for cause, names in by_cause.items()]
