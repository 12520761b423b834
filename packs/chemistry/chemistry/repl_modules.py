"""Finds what the code of `python_repl` has changed in modules, so that the next call can change it again.

Each call imports its modules anew. A module's attributes are recorded just after its import, and compared when the
call ends. Of the user's own modules, all attributes are watched. Of a library, only those whose names occur in the
code are: the others are mostly caches, which the library fills again. The properties and slots of a library's
objects are watched too, if the code assigns to an attribute of that name.
"""

import builtins
import collections
import functools
import hashlib
import importlib
import inspect
import pickle
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from .repl_sets import ORDER_CHANGED, items_of, refill_in_order

# These are kept in another way, or belong to the import system and to the call itself.
_UNWATCHED = {
    "sys": {"modules", "path", "meta_path", "path_hooks", "path_importer_cache", "stdin", "stdout", "stderr"},
    "warnings": {"filters"},
    "linecache": {"cache"},
    "builtins": {"_"},
}
# Objects such as SciPy's distributions hold the generators behind `random` and `numpy.random`.
_ALWAYS_WATCHED = {"random": "_inst", "numpy.random.mtrand": "_rand"}
_CONSTANTS = (type(None), bool, int, float, complex, str, bytes)
_CONTAINERS = (dict, list, set, collections.defaultdict, collections.OrderedDict, collections.Counter)
_ABSENT = object()


class Attribute(NamedTuple):
    """An attribute of a module, or of a class or object in that module."""

    module: str
    path: tuple[str, ...]

    def __str__(self) -> str:
        return ".".join([self.module, *self.path])

    def holder(self) -> Any:
        module = importlib.import_module(self.module)
        return module if len(self.path) == 1 else getattr(module, self.path[0])

    def value(self) -> Any:
        holder = self.holder()
        name = self.path[-1]
        # Some modules make an attribute only when it is first asked for.
        return vars(holder)[name] if name in vars(holder) else getattr(holder, name)


class Change(NamedTuple):
    """One of `assign`, `set_property`, `refill` and `delete`, to be done to an attribute."""

    action: str
    attribute: Attribute

    def __str__(self) -> str:
        return str(self.attribute)

    def apply(self, value: Any) -> None:
        if self.action == "assign":
            setattr(self.attribute.holder(), self.attribute.path[-1], value)
        elif self.action == "set_property":
            if not self.is_in_effect(value):
                setattr(self.attribute.holder(), self.attribute.path[-1], value)
        elif self.action == "delete":
            delattr(self.attribute.holder(), self.attribute.path[-1])
        # Other modules may hold the same container, so it is filled in place.
        elif isinstance(container := self.attribute.value(), dict):
            container.clear()
            container.update(value)
        elif isinstance(container, set):
            refill_in_order(container, list(value))
            if items_of(container) != list(value):
                raise ValueError(f"the set has another order; {ORDER_CHANGED}")
        elif isinstance(container, list):
            container[:] = value
        elif container.flags.writeable:
            container[...] = value

    def is_in_effect(self, value: Any) -> bool:
        """Whether the property has this value."""
        current = _read_property(self.attribute.holder(), self.attribute.path[-1])
        return current is value or _digest(current) == _digest(value)


@dataclass
class ModuleState:
    """What the modules hold when a call ends."""

    changes: dict[Change, Any] = field(default_factory=dict)
    # Contents that are as imported. They need saving only if a variable shares a part of them.
    unchanged: dict[Change, Any] = field(default_factory=dict)
    # The objects that an import makes again, by id. A variable that holds one is saved as a reference to it.
    references: dict[int, Attribute] = field(default_factory=dict)
    lost: dict[str, str] = field(default_factory=dict)
    # The attributes in which a change is noticed, as the id of the holder and the name.
    watched: set[tuple[int, str]] = field(default_factory=set)
    # The ids of the objects in which a change is noticed at any depth.
    saved_whole: set[int] = field(default_factory=set)


class _Original(NamedTuple):
    value: Any
    digest: bytes | None


class ModuleWatcher:
    def __init__(self, library_paths: list[str]) -> None:
        self._library_paths = tuple(f"{path}/" for path in library_paths)
        self._names: set[str] = set()
        self._assigned_names: set[str] = set()
        # The object that has each watched property, and the value that it had after the import.
        self._properties: dict[Attribute, tuple[Any, Any]] = {}
        self._seen: set[str] = set()
        self._originals: dict[str, dict[Attribute, _Original]] = {}
        self._import_depth = 0
        # The digest of the file of each of the user's own modules.
        self.own_modules: dict[str, bytes] = {}

    def start(self, names: set[str], assigned_names: set[str]) -> None:
        """`names` are the words in the code of this call and of all earlier ones. Some are assigned as attributes."""
        self._names = names
        self._assigned_names = assigned_names
        self._record_new_modules()
        builtins.__import__ = self._watching(builtins.__import__)
        importlib.import_module = self._watching(importlib.import_module)

    def is_library(self, module: str) -> bool:
        return module != "__main__" and module not in self.own_modules

    def compare(self) -> ModuleState:
        state = ModuleState()
        replaced = set()
        for name, originals in list(self._originals.items()):
            if name not in sys.modules:
                continue
            current = dict(self._attributes(name))
            for attribute in dict.fromkeys([*originals, *current]):
                original = originals.get(attribute, _Original(_ABSENT, None))
                parent = Attribute(name, attribute.path[:1])
                # What was assigned brings its own attributes along.
                if attribute != parent and current.get(parent) is not originals.get(parent, original).value:
                    continue
                if self._is_home_of(name, original.value):
                    state.references.setdefault(id(original.value), attribute)
                value = current.get(attribute, _ABSENT)
                self._compare_attribute(attribute, original, value, state)
                if attribute.path[0] not in _UNWATCHED.get(name, ()):
                    holder = sys.modules[name] if attribute == parent else current.get(parent)
                    state.watched.add((id(holder), attribute.path[-1]))
                if value is original.value and Change("assign", attribute) in state.changes:
                    replaced.add(id(value))
        state.references = {key: attribute for key, attribute in state.references.items() if key not in replaced}
        self._compare_properties(state)
        return state

    def _compare_properties(self, state: ModuleState) -> None:
        for attribute, (holder, original) in list(self._properties.items()):
            if getattr(sys.modules.get(attribute.module), attribute.path[0], None) is not holder:
                continue
            value = _read_property(holder, attribute.path[-1])
            if value is not _ABSENT:
                state.watched.add((id(holder), attribute.path[-1]))
                if _digest(value) != _digest(original):
                    state.changes[Change("set_property", attribute)] = value

    def _is_home_of(self, module: str, value: Any) -> bool:
        """Whether a variable that holds this attribute's value should be saved as a reference to the attribute."""
        if value is _ABSENT or value is Ellipsis or type(value) in (*_CONSTANTS, tuple, frozenset):
            return False
        # The user's module may be edited, so a function or class that it only imports is found by its own name.
        is_named = callable(value) and hasattr(value, "__name__") and not hasattr(value, "__self__")
        return not (module in self.own_modules and is_named and getattr(value, "__module__", None) != module)

    def _compare_attribute(self, attribute: Attribute, original: _Original, value: Any, state: ModuleState) -> None:
        is_own = attribute.module in self.own_modules
        if attribute.path[0] in _UNWATCHED.get(attribute.module, ()):
            return
        if value is _ABSENT:
            state.changes[Change("delete", attribute)] = None
        # The user's module may compute other data when it is imported again, as from a file or a random number.
        elif value is not original.value or (is_own and type(value) in _CONSTANTS):
            state.changes[Change("assign", attribute)] = value
            state.saved_whole.add(id(value))
        elif _is_container(value):
            is_changed = _digest(value) != original.digest or (is_own and original.digest is not None)
            # The copy of a set may have another order.
            contents = list(value) if isinstance(value, set) else value.copy()
            (state.changes if is_changed else state.unchanged)[Change("refill", attribute)] = contents
            if is_changed or original.digest is not None:
                state.saved_whole.add(id(value))
        elif is_own and _digest(value) != original.digest:
            if isinstance(value, FunctionType):
                state.lost[str(attribute)] = "what its closure or its defaults hold is reset"
            else:
                state.changes[Change("assign", attribute)] = value
        elif is_own and original.digest is None and isinstance(value, Iterator):
            state.lost[str(attribute)] = "it starts again with each call"

    def _watching(self, import_function: Callable[..., ModuleType]) -> Any:
        @functools.wraps(import_function)
        def watched(*args: Any, **kwargs: Any) -> ModuleType:
            self._import_depth += 1
            try:
                return import_function(*args, **kwargs)
            finally:
                if self._import_depth == 1 and len(sys.modules) != len(self._seen):
                    self._record_new_modules()
                self._import_depth -= 1

        return watched

    def _record_new_modules(self) -> None:
        new = [name for name in list(sys.modules) if name not in self._seen]
        self._seen = set(sys.modules)
        for name in new:
            module = sys.modules.get(name)
            if name == "__main__" or not isinstance(module, ModuleType):
                continue
            file = vars(module).get("__file__")
            if isinstance(file, str) and file.endswith(".py") and self._is_own_file(file):
                self.own_modules[name] = hashlib.sha256(Path(file).read_bytes()).digest()
            is_own = name in self.own_modules
            if is_own or name.partition(".")[0] in self._names or name in _ALWAYS_WATCHED:
                self._originals[name] = {
                    attribute: _Original(value, _digest(value) if is_own or _is_container(value) else None)
                    for attribute, value in self._attributes(name)
                }
                if not is_own:
                    self._record_properties(name)

    def _record_properties(self, module: str) -> None:
        """Only those that hold a plain value: another may be made anew each time that it is read."""
        for attribute, (holder, _) in self._originals[module].items():
            if len(attribute.path) > 1 or isinstance(holder, (type, *_CONSTANTS)):
                continue
            if attribute.path[0] in _UNWATCHED.get(module, ()):
                continue
            for name in sorted(
                name for kind in type(holder).__mro__ for name in self._assigned_names & vars(kind).keys()
            ):
                descriptor = inspect.getattr_static(type(holder), name)
                is_settable = hasattr(type(descriptor), "__set__") and getattr(descriptor, "fset", True) is not None
                if is_settable and type(value := _read_property(holder, name)) in _CONSTANTS:
                    self._properties[Attribute(module, (*attribute.path, name))] = (holder, value)

    def _is_own_file(self, file: str) -> bool:
        return not file.startswith(self._library_paths) and "site-packages" not in file and Path(file).is_file()

    def _attributes(self, module: str) -> Iterator[tuple[Attribute, Any]]:
        is_own = module in self.own_modules

        def watched(holder: Any) -> list[tuple[str, Any]]:
            try:
                members = dict(vars(holder))
            except Exception:  # It has no attributes of its own, or is a proxy for what is not loaded.
                return []
            names = members.keys() if is_own else members.keys() & self._names
            if holder is sys.modules[module] and _ALWAYS_WATCHED.get(module) in members:
                names = {*names, _ALWAYS_WATCHED[module]}
            return [
                (name, members[name])
                for name in names
                if not (name.startswith("_") and name.endswith("_")) and not issubclass(type(members[name]), ModuleType)
            ]

        for name, value in watched(sys.modules[module]):
            yield Attribute(module, (name,)), value
            if name in _UNWATCHED.get(module, ()):
                continue
            # The user's other objects are compared whole.
            if not is_own or (isinstance(value, type) and value.__module__ == module):
                for inner_name, inner in watched(value):
                    yield Attribute(module, (name, inner_name)), inner


def _read_property(holder: Any, name: str) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):
            return getattr(holder, name)
    except Exception:
        return _ABSENT


def _is_container(value: object) -> bool:
    return type(value) in _CONTAINERS or (type(value).__module__, type(value).__name__) == ("numpy", "ndarray")


def _digest(value: Any) -> bytes | None:
    """None for what cannot be pickled."""
    try:
        if isinstance(value, FunctionType):
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            value = [_digest_part(part) for part in (value.__defaults__, value.__kwdefaults__, vars(value), *cells)]
        return hashlib.sha256(pickle.dumps(value)).digest()
    except Exception:
        return None


def _digest_part(part: Any) -> bytes | None:
    return None if isinstance(part, FunctionType) else _digest(part)
