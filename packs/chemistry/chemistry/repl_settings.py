"""What `python_repl` keeps of a process apart from objects: its surroundings, and the settings of libraries."""

import ast
import contextlib
import gc
import io
import logging
import os
import re
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from .tool import Json


class Surroundings:
    """The working directory, the environment and `sys.path`, saved as changes to those that a call starts with."""

    def __init__(self) -> None:
        # These folders have other paths after a fork, or on another node, where the sandbox does not rename them.
        self._roots = [Path.cwd(), Path(tempfile.gettempdir())]
        self._environment = dict(os.environ)
        self._import_paths = list(sys.path)

    def save(self) -> tuple[Json, list[str]]:
        """Also tells what is not kept."""
        names = os.environ.keys() | self._environment.keys()
        umask = os.umask(0o077)
        os.umask(umask)
        saved: Json = {
            "environment": {it: os.environ.get(it) for it in names if os.environ.get(it) != self._environment.get(it)},
            "import_paths": [
                self._import_paths.index(path) if path in self._import_paths else self._portable(path)
                for path in sys.path
                if isinstance(path, str)
            ],
            "umask": umask,
        }
        try:
            saved["directory"] = self._portable(os.getcwd())
        except FileNotFoundError:
            return saved, ["Not kept for later calls: the working directory (it was deleted)"]
        return saved, []

    def restore(self, saved: Json) -> list[str]:
        """Tells what is lost."""
        for name, value in (dict.fromkeys(os.environ) | self._environment | saved["environment"]).items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        time.tzset()
        os.umask(saved["umask"])
        given = dict(enumerate(self._import_paths))
        paths = (given.get(path) if isinstance(path, int) else self._local(path) for path in saved["import_paths"])
        sys.path[:] = [path for path in paths if path is not None]
        try:
            os.chdir(self._local(saved.get("directory", (0, "."))))
        except OSError as error:
            return [f"Could not restore the working directory, so it is the workspace ({error})"]
        return []

    def _portable(self, path: str) -> tuple[int | None, str]:
        for number, root in enumerate(self._roots):
            if Path(path).is_relative_to(root):
                return number, str(Path(path).relative_to(root))
        return None, path

    def _local(self, portable: tuple[int | None, str]) -> str:
        root, path = portable
        return path if root is None else str(self._roots[root] / path)


class Setting(NamedTuple):
    """State that a library holds out of sight. Both functions are given the module."""

    module: str
    read: Callable[[Any], Any]
    write: Callable[[Any, Any], object]


def _write_warning_filters(warnings: Any, filters: list[Any]) -> None:
    warnings.resetwarnings()
    warnings.filters.extend(filters)


def _read_plot_style(matplotlib: Any) -> Json:
    # Reading the backend would start one.
    style = matplotlib.rcParams
    return {key: style[key] for key in style if key != "backend" and style[key] != matplotlib.rcParamsOrig[key]}


def _read_figures(pyplot: Any) -> list[Any]:
    """The open figures, and then the current one again. Unpickling a figure opens it."""
    if not pyplot.get_fignums():
        return []
    current = pyplot.gcf()
    return [*map(pyplot.figure, pyplot.get_fignums()), pyplot.figure(current)]


SETTINGS = {
    "the state of random": Setting("random", lambda it: it.getstate(), lambda it, state: it.setstate(state)),
    "the state of numpy.random": Setting(
        "numpy.random", lambda it: it.get_state(legacy=False), lambda it, state: it.set_state(state)
    ),
    "the state of torch's random numbers": Setting(
        "torch", lambda it: it.get_rng_state(), lambda it, state: it.set_rng_state(state)
    ),
    "NumPy's error handling": Setting("numpy", lambda it: it.geterr(), lambda it, modes: it.seterr(**modes)),
    "NumPy's print options": Setting(
        "numpy", lambda it: it.get_printoptions(), lambda it, options: it.set_printoptions(**options)
    ),
    "the decimal context": Setting("decimal", lambda it: it.getcontext(), lambda it, context: it.setcontext(context)),
    "mpmath's precision": Setting("mpmath", lambda it: it.mp.prec, lambda it, bits: setattr(it.mp, "prec", bits)),
    "the warning filters": Setting("warnings", lambda it: list(it.filters), _write_warning_filters),
    "the recursion limit": Setting("sys", lambda it: it.getrecursionlimit(), lambda it, n: it.setrecursionlimit(n)),
    "Matplotlib's rcParams": Setting("matplotlib", _read_plot_style, lambda it, style: it.rcParams.update(style)),
    "pyplot's figures": Setting("matplotlib.pyplot", _read_figures, lambda it, open_: open_ and it.figure(open_[-1])),
}
# The names by which libraries commonly change a setting of the whole process.
_SETTER = re.compile(
    r"(?i)_?(re|un)?set.+|.*seed.*|use|(un)?register.*|(en|dis)able.*|add_?(handler|filter|level|type).*"
    r"|basicconfig|dictconfig|signal|putenv|nice|field_size_limit"
)
# Such names that change only what is kept, or nothing, by package.
_HARMLESS_SETTERS = {
    "builtins": {"setattr"},
    "random": {"seed", "setstate"},
    "numpy": {"seed", "set_state", "seterr", "set_printoptions", "setdiff1d", "setxor1d"},
    "torch": {"seed", "manual_seed", "set_rng_state"},
    "decimal": {"setcontext"},
    "warnings": {"resetwarnings"},
    "sys": {"setrecursionlimit"},
    "matplotlib": {"use", "setp", "set_cmap"},
}


def settings_not_kept(code: str, namespace: Json, is_library: Callable[[str], bool]) -> list[str]:
    """The statements of `code` that look as if they change a library's setting which is not among those kept."""
    try:
        nodes = list(ast.walk(ast.parse(code)))
    except (SyntaxError, ValueError, RecursionError):
        return []
    found = []
    for call in (node.value for node in nodes if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)):
        module, name = _origin(call.func, namespace)
        if module and is_library(module) and _SETTER.fullmatch(name):
            is_harmless = name in _HARMLESS_SETTERS.get(module.partition(".")[0], ())
            if module == "logging" or not (is_harmless or _acts_on_variable(call, namespace)):
                found.append(ast.unparse(call.func))
    return list(dict.fromkeys(found))


def _acts_on_variable(call: ast.Call, namespace: Json) -> bool:
    """As in `SetDihedralDeg(molecule.GetConformer(), ...)`, whose effect is saved with the variable."""
    names = [node.id for argument in call.args[:1] for node in ast.walk(argument) if isinstance(node, ast.Name)]
    plain = (ModuleType, str, int, float, dict, list, tuple, type(None))
    return any(not isinstance(value, plain) and not callable(value) for value in map(namespace.get, names))


def _origin(function: ast.expr, namespace: Json) -> tuple[str | None, str]:
    """The module in which a called function was found, and its name. A method of an object has no module."""
    if isinstance(function, ast.Attribute):
        holder = _resolve(function.value, namespace)
        if isinstance(holder, logging.Logger):
            return "logging", function.attr
        return holder.__name__ if isinstance(holder, ModuleType) else None, function.attr
    value = _resolve(function, namespace)
    is_function = callable(value) and not isinstance(value, type)
    return getattr(value, "__module__", None) if is_function else None, str(getattr(value, "__name__", ""))


def _resolve(node: ast.expr, namespace: Json) -> object:
    """The value of a dotted name, or None. It runs no property of the code's own objects."""
    if isinstance(node, ast.Name):
        return namespace.get(node.id)
    if isinstance(node, ast.Attribute):
        holder = _resolve(node.value, namespace)
        if isinstance(holder, ModuleType):
            return vars(holder).get(node.attr)
    return None


def flush_open_files() -> None:
    """The process ends without closing them, which would lose what the code has written."""
    file_types = {kind for kind in set(map(type, gc.get_objects())) if issubclass(kind, io.IOBase)}
    for file in (value for value in gc.get_objects() if type(value) in file_types):
        with contextlib.suppress(Exception):
            file.flush()


def unfinished_work() -> list[str]:
    """What is still running, and ends with the call."""
    # tqdm leaves an idle thread behind every progress bar.
    threads = [it for it in threading.enumerate() if it is not threading.main_thread()]
    found = [f"the thread {thread.name}" for thread in threads if not type(thread).__module__.startswith("tqdm")]
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
        found.append("the processes that the code started")
    return found
