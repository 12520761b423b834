"""Finds the assignments in the code of `python_repl` that change a library's object in a way which is not saved."""

import ast
import functools
import gc
import inspect
import os
import sys
import warnings
from collections.abc import Callable
from types import FrameType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any

from .repl_modules import ModuleState
from .tool import Json

# These functions give an object that is saved as a setting.
_KEPT_GETTERS = {"getcontext", "gca", "gcf"}
# How many references may lie between a module and an object that counts as held by it.
_SEARCH_DEPTH = 7
_UNKNOWN = object()

Target = ast.Attribute | ast.Subscript


def assigned_names(code: str) -> set[str]:
    """The names of the attributes that the code may assign."""
    nodes = _nodes(code)
    names = {target.attr for target in _targets(nodes) if isinstance(target, ast.Attribute)}
    if any(isinstance(node, ast.Name) and node.id == "setattr" for node in nodes):
        names |= {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    return {name for name in names if name.isidentifier()}


def assignments_not_kept(
    code: str, namespace: Json, modules: ModuleState, is_library: Callable[[str], bool]
) -> list[str]:
    @functools.cache
    def held_by(package: str) -> set[int]:
        return _held_by(package, modules.saved_whole)

    def belongs_to_library(value: object) -> bool:
        if issubclass(type(value), ModuleType):
            return is_library(vars(value).get("__name__", ""))
        if reference := modules.references.get(id(value)):
            return is_library(reference.module)
        home = str((value if isinstance(value, type) else type(value)).__module__)
        is_plain_data = home == "builtins" or (home, type(value).__name__) == ("numpy", "ndarray")
        return not is_plain_data and is_library(home) and id(value) in held_by(home.partition(".")[0])

    def is_lost(target: Target) -> bool:
        path = _path(target.value, namespace)
        if isinstance(target, ast.Attribute) and path:
            is_import_path = path[-1] is sys and target.attr == "path"
            if is_import_path or (id(path[-1]), target.attr) in modules.watched:
                return False
        # The innermost object that is known to be saved, or to be a library's, decides.
        for value in reversed(path):
            if id(value) in modules.saved_whole or _is_setting(value):
                return False
            if value is not _UNKNOWN and belongs_to_library(value):
                return True
        return False

    return list(dict.fromkeys(ast.unparse(target) for target in _targets(_nodes(code)) if is_lost(target)))


def _nodes(code: str) -> list[ast.AST]:
    try:
        # Running the code shows its warnings.
        with warnings.catch_warnings(action="ignore"):
            return list(ast.walk(ast.parse(code)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []


def _targets(nodes: list[ast.AST]) -> list[Target]:
    """What is assigned or deleted, other than variables."""
    targets: list[Target] = []
    for node in nodes:
        match node:
            case ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store() | ast.Del()):
                targets.append(node)
            case ast.Call(func=ast.Name(id="setattr" | "delattr"), args=[holder, name, *_]):
                label = str(name.value) if isinstance(name, ast.Constant) else f"<{ast.unparse(name)}>"
                targets.append(ast.Attribute(holder, label, ast.Store()))
    return targets


def _path(node: ast.expr, namespace: Json) -> list[Any]:
    """The objects that an expression goes through. One that only running code would give is `_UNKNOWN`."""
    match node:
        case ast.Name(id=name) if name in namespace:
            return [namespace[name]]
        case ast.Attribute(value=holder, attr=name) if path := _path(holder, namespace):
            return [*path, _attribute(path[-1], name)]
        case ast.Subscript(value=holder, slice=key) if path := _path(holder, namespace):
            is_known = type(path[-1]) is dict and isinstance(key, ast.Constant)
            return [*path, path[-1].get(ast.literal_eval(key), _UNKNOWN) if is_known else _UNKNOWN]
        # A function that is given a variable, as in `np.ravel(a)[0] = 1`, is taken to return a part of it.
        case ast.Call(func=function, args=arguments) if all(isinstance(it, ast.Constant) for it in arguments):
            if ast.unparse(function).rpartition(".")[2] not in _KEPT_GETTERS:
                return [*_path(function, namespace), _UNKNOWN]
    return []


def _attribute(holder: Any, name: str) -> Any:
    value = inspect.getattr_static(holder, name, _UNKNOWN)
    if issubclass(type(holder), ModuleType):
        return value
    if type(value) is MemberDescriptorType:
        return getattr(holder, name, _UNKNOWN)
    return _UNKNOWN if hasattr(type(value), "__get__") else value


def _is_setting(value: object) -> bool:
    """Whether it is saved by `repl_settings`."""
    if any(value is kept for kept in (os.environ, os.environb, sys.path, warnings.filters)):
        return True
    if (decimal := sys.modules.get("decimal")) and value is decimal.getcontext():
        return True
    if (matplotlib := sys.modules.get("matplotlib")) and value is matplotlib.rcParams:
        return True
    artist = sys.modules.get("matplotlib.artist")
    return artist is not None and issubclass(type(value), artist.Artist)


def _held_by(package: str, saved: set[int]) -> set[int]:
    """The ids of the objects that the modules of a package hold, other than through what is saved."""
    modules = [module for name, module in list(sys.modules.items()) if name.partition(".")[0] == package]
    layer = [value for module in modules for name, value in getattr(module, "__dict__", {}).items() if name[:2] != "__"]
    held: set[int] = set()
    for _ in range(_SEARCH_DEPTH):
        new = {id(value): value for value in layer if id(value) not in held and id(value) not in saved}
        held.update(new)
        # These lead on to everything else, the code's own variables included.
        holders = [
            value for value in new.values() if not issubclass(type(value), ModuleType | FunctionType | FrameType)
        ]
        layer = list(filter(gc.is_tracked, gc.get_referents(*holders)))
    return held
