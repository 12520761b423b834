"""Keeps the variables of `python_repl`, and its changes to modules and settings, from one process to the next.

Variables that share an object are pickled together, so that they still share it. All others are pickled apart, so that
one which cannot be saved or restored takes no other with it. Loading a pickle can run any code: only a tool that runs
the agent's code anyway may do so.
"""

import contextlib
import functools
import gc
import importlib
import importlib.util
import io
import linecache
import marshal
import os
import pickle
import re
import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any, NamedTuple

import cloudpickle

from .repl_arrays import ArrayReducer
from .repl_assignments import assigned_names, assignments_not_kept
from .repl_modules import Attribute, Change, ModuleState, ModuleWatcher
from .repl_sets import ORDER_CHANGED, FrozenSetInOrder, items_of, refill_in_order
from .repl_settings import SETTINGS, Surroundings, flush_open_files, settings_not_kept, unfinished_work
from .storage import replacing

STATE_BYTES = 256 << 20
SOURCE_CHARACTERS = 1_000_000
_FUNCTION_FIELDS = (
    *("__name__", "__qualname__", "__module__", "__doc__"),
    *("__defaults__", "__kwdefaults__", "__annotations__", "__dict__"),
)
_CachedFunction: Any = type(functools.cache(len))
_DICT_VIEWS: dict[type, str] = {type(getattr({}, method)()): method for method in ("keys", "values", "items")}
_SETS = (set, frozenset)
_NOT_KEPT = "Not kept for later calls:"


class SettingName(NamedTuple):
    """A key of SETTINGS."""

    name: str

    def __str__(self) -> str:
        return self.name


# What a saved value is for. A string is the name of a variable.
Key = str | Change | SettingName


class State:
    def __init__(self, file: Path, namespace: dict[str, Any]) -> None:
        self._file, self._namespace = file, namespace
        self._given = {*namespace, "__builtins__", "__warningregistry__", "__annotations__"}
        self._modules = ModuleWatcher(list(sys.path))
        sys.path.append(os.getcwd())
        self._surroundings = Surroundings()
        self._calls = 0
        self._sources: dict[str, str] = {}
        self._words: set[str] = set()
        self._assigned_names: set[str] = set()

    def restore(self, code: str) -> list[str]:
        """Fills the namespace for a call that is about to run `code`, and tells what is lost."""
        notes = []
        process: dict[str, Any] = {}
        paths, submodules, groups = [], [], []
        try:
            with self._file.open("rb") as file:
                self._calls, self._sources, paths, submodules, groups, *rest = pickle.load(file)
            # Earlier releases saved nothing of the process but its additions to sys.path.
            process = rest[0] if rest else {}
        except FileNotFoundError:
            pass
        except Exception as error:
            notes.append(f"The saved variables are damaged, so there are none: {_cause(error)}")
        self._words = {*process.get("words", ()), *re.findall(r"[^\W\d]\w*", code)}
        self._assigned_names = {*process.get("assigned_names", ()), *assigned_names(code)}
        self._modules.start(self._words, self._assigned_names)
        sys.path[:0] = paths
        if process:
            self._surroundings.restore(process["surroundings"])
        for filename, source in self._sources.items():
            _show_in_tracebacks(filename, source)
        own_modules = process.get("own_modules", {})
        # What a module prints as it is imported was shown the first time.
        with contextlib.redirect_stdout(io.StringIO()):
            for name in [*submodules, *own_modules]:
                with contextlib.suppress(Exception, SystemExit):
                    importlib.import_module(name)
        edited = [name for name, digest in own_modules.items() if self._modules.own_modules.get(name) != digest]
        lost = self._load(groups, edited)
        lost |= {f"the state of the module {name}": "its file has changed" for name in edited}
        if process:
            # The imports needed these, and may have changed them as they did the first time.
            notes += self._surroundings.restore(process["surroundings"])
        return notes + _notes("Could not restore", lost)

    def _load(self, groups: list[tuple[list[Key], bytes]], edited_modules: list[str]) -> dict[Key, str]:
        lost: dict[Key, str] = {}
        values: dict[Key, Any] = {}
        for keys, data in groups:
            try:
                unpickler = _Unpickler(data, edited_modules)
                values |= unpickler.load()
                lost |= {f"the order of a set in {key}": ORDER_CHANGED for key in unpickler.restore_set_orders()}
            except (Exception, SystemExit) as error:
                lost |= dict.fromkeys(keys, _cause(error))
        # Modules change only now, since the pickles refer to their attributes as imported.
        for key, value in values.items():
            try:
                if isinstance(key, str):
                    self._namespace[key] = value
                elif isinstance(key, Change) and key.attribute.module not in edited_modules:
                    key.apply(value)
            except Exception as error:
                lost[key] = _cause(error)
        lost |= _settle_properties(values)
        # Settings come last, since an import may set a seed or a warning filter.
        modules = {name: it.module for name, it in SETTINGS.items() if SettingName(name) in values}
        for module in modules.values():
            with contextlib.suppress(Exception):
                importlib.import_module(module)
        for name, module in modules.items():
            try:
                SETTINGS[name].write(sys.modules[module], values[SettingName(name)])
            except Exception as error:
                lost[SettingName(name)] = _cause(error)
        return lost

    def add_source(self, code: str) -> str:
        """The file name under which tracebacks show this code, in later calls too."""
        self._calls += 1
        filename = f"<call {self._calls}>"
        self._sources[filename] = code
        while sum(map(len, self._sources.values())) > SOURCE_CHARACTERS:
            del self._sources[next(iter(self._sources))]
        _show_in_tracebacks(filename, code)
        return filename

    def save(self, code: str) -> list[str]:
        """Tells what is not kept of the call that ran `code`."""
        flush_open_files()
        if chem := sys.modules.get("rdkit.Chem"):
            # By default a molecule would lose its properties, and half the digits of its coordinates.
            options = chem.PropertyPickleOptions
            chem.SetDefaultPickleProperties(options.AllProps | options.CoordsAsDouble)
        variables = {name: value for name, value in self._namespace.items() if name not in self._given}
        modules = self._modules.compare()
        lost: dict[Key, str] = dict.fromkeys(unfinished_work(), "what runs ends with the call")
        lost.update(modules.lost.items())
        setters = settings_not_kept(code, self._namespace, self._modules.is_library)
        for setter in setters + assignments_not_kept(code, self._namespace, modules, self._modules.is_library):
            lost[f"the effect of {setter}"] = "repeat it in each call that needs it"
        values: dict[Key, Any] = {}
        values.update([*variables.items(), *modules.changes.items()])
        for name, setting in SETTINGS.items():
            try:
                if setting.module in sys.modules:
                    values[SettingName(name)] = setting.read(sys.modules[setting.module])
            except Exception as error:
                lost[SettingName(name)] = _cause(error)
        groups = _pickle_in_groups(values, modules, lost)
        surroundings, notes = self._surroundings.save()
        own_modules = {name: digest for name, digest in self._modules.own_modules.items() if name in sys.modules}
        process = {"surroundings": surroundings, "words": self._words, "own_modules": own_modules}
        process["assigned_names"] = self._assigned_names
        with replacing(self._file) as file:
            pickle.dump((self._calls, self._sources, [], _submodules(variables), groups, process), file)
        return _notes(_NOT_KEPT, lost) + notes


def _settle_properties(values: dict[Key, Any]) -> dict[Key, str]:
    """Setting one property may have changed another, so this sets those again. It tells which still differ."""
    changes = [key for key in values if isinstance(key, Change) and key.action == "set_property"]
    for change in changes:
        with contextlib.suppress(Exception):
            change.apply(values[change])
    lost: dict[Key, str] = {}
    for change in changes:
        try:
            if not change.is_in_effect(values[change]):
                lost[change] = "it does not take the value that it had"
        except Exception as error:
            lost[change] = _cause(error)
    return lost


def _submodules(variables: dict[str, Any]) -> list[str]:
    """`import xml.dom` binds only `xml`, and importing that again would not bring `xml.dom`."""
    packages = tuple(f"{value.__name__}." for value in variables.values() if isinstance(value, ModuleType))
    return [name for name in list(sys.modules) if name.startswith(packages) and "._" not in name]


@dataclass
class _Trial:
    """What pickling one value alone has shown."""

    size: int
    # The objects in it that another value may share, by id. Holding them keeps a temporary one's id in use.
    parts: dict[int, object]
    arrays: ArrayReducer
    sets: dict[int, Any]


def _pickle_in_groups(
    required: dict[Key, Any], modules: ModuleState, lost: dict[Key, str]
) -> list[tuple[list[Key], bytes]]:
    """The keys and the pickle of each group. Adds to `lost` why each other value is in none."""
    values = dict(required)
    values.update(modules.unchanged.items())
    trials: dict[Key, _Trial] = {}
    for key, value in values.items():
        sink = _Sink(STATE_BYTES, keep=False)
        pickler = _Pickler(sink, modules.references)
        try:
            pickler.dump(value)
        except Exception as error:
            if key in required:
                lost[key] = _cause(error)
            continue
        parts = {part_id: part for part_id, (_, part) in pickler.memo.copy().items() if _has_identity(part)}
        trials[key] = _Trial(sink.length, parts, pickler.arrays, pickler.sets)

    groups = []
    room = STATE_BYTES
    for keys in sorted(_group_by_shared_parts(trials), key=lambda keys: max(trials[key].size for key in keys)):
        if required.keys().isdisjoint(keys):
            continue
        sink = _Sink(room, keep=True)
        try:
            pickler = _Pickler(sink, modules.references)
            pickler.dump({key: values[key] for key in keys})
            pickler.dump_set_orders({key: trials[key].sets for key in keys})
        except Exception as error:
            lost |= dict.fromkeys(keys, _cause(error))
        else:
            groups.append((keys, sink.kept.getvalue()))
            room -= sink.length
    lost |= _lost_links({key: trial for key, trial in trials.items() if key not in lost})
    return groups


def _group_by_shared_parts(trials: dict[Key, _Trial]) -> list[list[Key]]:
    group_of = {key: [key] for key in trials}
    first_holder: dict[int, Key] = {}
    for key, trial in trials.items():
        for part_id in trial.parts:
            other = group_of[first_holder.setdefault(part_id, key)]
            if other is not (own := group_of[key]):
                other += own
                group_of |= dict.fromkeys(own, other)
    return list({id(keys): keys for keys in group_of.values()}.values())


def _lost_links(trials: dict[Key, _Trial]) -> dict[Key, str]:
    """The variables that shared memory with another, and were saved as copies."""
    variables = {key: trial for key, trial in trials.items() if isinstance(key, str)}
    lost: dict[Key, str] = {}
    for name, trial in variables.items():
        for owner in trial.arrays.copies_of:
            for other_name, other in variables.items():
                # Two variables that hold the very same arrays go on holding them.
                arrays = other.arrays.arrays_on.get(owner)
                is_linked = arrays != trial.arrays.arrays_on.get(owner) if arrays else owner in other.parts
                if is_linked and other_name != name:
                    first, second = sorted([name, other_name])
                    lost[f"the memory that {first} and {second} share"] = "each is now a copy"
    return lost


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

    def __init__(self, sink: _Sink, references: dict[int, Attribute]) -> None:
        super().__init__(sink)
        self._references = references
        self.arrays = ArrayReducer(STATE_BYTES)
        # The sets that were pickled and have an order to lose, by id.
        self.sets: dict[int, Any] = {}
        self._frozensets: dict[int, FrozenSetInOrder] = {}

    def persistent_id(self, obj: Any) -> str | FrozenSetInOrder | None:
        if attribute := self._references.get(id(obj)):
            return " ".join([attribute.module, *attribute.path])
        # Pickle does not offer a set to `reducer_override`.
        if issubclass(type(obj), _SETS) and len(obj) > 1:
            self.sets[id(obj)] = obj
            if type(obj) is frozenset:
                return self._frozensets.setdefault(id(obj), FrozenSetInOrder(obj))
        return None

    def dump_set_orders(self, sets_by_key: dict[Key, dict[int, Any]]) -> None:
        """Adds a second pickle, which refers to the objects of the first.

        A set that was made only to be pickled is another object in each trial. It has no key, and is left out.
        """
        holders = defaultdict(list)
        for key, sets in sets_by_key.items():
            for set_id in sets.keys() & self.sets.keys():
                holders[set_id].append(key)
        self.dump([(self.sets[set_id], items_of(self.sets[set_id]), keys) for set_id, keys in holders.items()])

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if (reduced := self.arrays.reduce(obj)) is not NotImplemented:
            return reduced
        # Cloudpickle would make each of these a view of a copy.
        if kind in _DICT_VIEWS:
            return _dict_view, (gc.get_referents(obj)[0], _DICT_VIEWS[kind])
        if kind is MappingProxyType and type(mapping := gc.get_referents(obj)[0]) is dict:
            return _mapping_proxy, (mapping,)
        if kind is memoryview or kind.__name__ in ("odict_keys", "odict_values", "odict_items"):
            raise TypeError("this kind of view lasts for one call")
        if kind is FunctionType and obj.__globals__ is vars(sys.modules["__main__"]):
            fields = {field: getattr(obj, field) for field in _FUNCTION_FIELDS}
            return _function, (obj.__code__, obj.__closure__), fields, None, None, _set_fields
        if kind is CellType:
            try:
                return _cell, (), {"cell_contents": obj.cell_contents}, None, None, _set_fields
            except ValueError:
                return _cell, ()
        if kind is CodeType:
            return _code, (importlib.util.MAGIC_NUMBER, marshal.dumps(obj), obj.co_consts)
        if kind is _CachedFunction and obj.__module__ == "__main__":
            return _cached, (obj.__wrapped__, obj.cache_parameters())
        if kind is io.TextIOWrapper:
            raise TypeError("a file lasts for one call")
        return super().reducer_override(obj)


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, edited_modules: list[str]) -> None:
        super().__init__(io.BytesIO(data))
        self._edited_modules = edited_modules

    def restore_set_orders(self) -> list[Key]:
        """Follows `load`. It tells which values hold a set that still has another order."""
        try:
            orders = self.load()
        except EOFError:  # Earlier releases saved none.
            return []
        changed = []
        for loaded, items, keys in orders:
            if isinstance(loaded, set):
                refill_in_order(loaded, items)
            if items_of(loaded) != items:
                changed += keys
        return changed

    def persistent_load(self, reference: str | frozenset[Any]) -> Any:
        if isinstance(reference, frozenset):
            return reference
        module, *path = reference.split(" ")
        value = Attribute(module, tuple(path)).value()
        # Edited code takes the place of the old. Other data must not pass for what the variable held.
        if module in self._edited_modules and not callable(value):
            raise ValueError(f"it held data of the module {module}, whose file has changed")
        return value


def _dict_view(mapping: dict[Any, Any], method: str) -> Any:
    return getattr(dict, method)(mapping)


def _mapping_proxy(mapping: dict[Any, Any]) -> Any:
    return MappingProxyType(mapping)


def _function(code: CodeType, closure: tuple[CellType, ...] | None) -> FunctionType:
    return FunctionType(code, vars(sys.modules["__main__"]), closure=closure)


def _cell() -> CellType:
    return CellType()


def _code(magic: bytes, data: bytes, constants: tuple[Any, ...] | None = None) -> Any:
    if magic != importlib.util.MAGIC_NUMBER:
        raise ValueError("another version of Python compiled it")
    code = marshal.loads(data)
    # Marshal loses the order of a set among the constants.
    return code if constants is None else code.replace(co_consts=constants)


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _set_fields(target: object, fields: dict[str, Any]) -> None:
    for field, value in fields.items():
        setattr(target, field, value)


def _show_in_tracebacks(filename: str, code: str) -> None:
    linecache.cache[filename] = (len(code), None, [f"{line}\n" for line in code.split("\n")], filename)


def _cause(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:200]


def _notes(opening: str, lost: dict[Key, str]) -> list[str]:
    by_cause = defaultdict(list)
    for name, cause in lost.items():
        by_cause[cause].append(str(name))
    return [f"{opening} {', '.join(names)} ({cause})" for cause, names in by_cause.items()]
