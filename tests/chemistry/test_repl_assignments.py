"""What the code assigns to a library's objects is there in the next call, or the result names it."""

import pytest

LIBRARY = """
class Grid:
    def __init__(self): self._points = 10
    points = property(lambda self: self._points, lambda self, n: setattr(self, "_points", n))
    tens = property(lambda self: self._points // 10, lambda self, n: setattr(self, "_points", 10 * n))
    axes = property(lambda self: [self._points], lambda self, axes: setattr(self, "_points", axes[0]))
class Slotted:
    __slots__ = ["level"]
class Options:
    def __init__(self): vars(self)["_values"] = {}
    def __setattr__(self, name, value): self._values[name] = value
    __setitem__ = __setattr__
class Node:
    pass
grid, slotted, options, tree, _hidden = Grid(), Slotted(), Options(), Node(), Node()
slotted.level = 0
tree.branch = Node(); tree.branch.leaf = Node(); tree.branch.size = 1
HANDLERS = {"first": lambda: 1}
def current(): return _hidden
"""


@pytest.fixture
def run(tool):
    folder = tool.workspace / "site-packages"
    folder.mkdir()
    (folder / "library.py").write_text(LIBRARY)
    tool.text("python_repl", code="import sys; sys.path.append('site-packages'); import library")
    return lambda code: tool.text("python_repl", code=code)


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        (["import mpmath; mpmath.mp.dps = 50", "mpmath.mp.dps, len(str(mpmath.mpf(1) / 3))"], "(50, 52)"),
        (["from mpmath import mp; mp.dps = 30; mp.pretty = True", "mp.prec += 1", "mp.prec, mp.pretty"], "(104, True)"),
        (["library.grid.points = 25", "pass", "library.grid.points"], "25"),
        (["library.grid.tens = 3", "library.grid.points += 4", "library.grid.points"], "34"),
        (["library.grid.points = 5", "library.grid.points = 10", "library.grid.points"], "10"),
        (["def refine(it): it.points *= 2", "refine(library.grid)", "library.grid.points"], "20"),
        (["setattr(library.grid, 'points', 7)", "library.grid.points"], "7"),
        (["from library import slotted as it; it.level = 2", "library.slotted.level"], "2"),
        (["own = library.Grid(); own.points = 3", "own.points, library.grid.points"], "(3, 10)"),
        (["library.added = node = library.Node(); node.size = 4", "library.added.size"], "4"),
    ],
)
def test_an_assignment_is_kept(run, calls, expected):
    assert [run(code) for code in calls] == [*["[No output]"] * (len(calls) - 1), expected]


@pytest.mark.parametrize(
    ("code", "target"),
    [
        ("library.options.depth = 2", "library.options.depth"),
        ("library.options['depth'] = 2", "library.options['depth']"),
        ("library.grid.axes = [2]", "library.grid.axes"),
        ("library.tree.branch.size += 1", "library.tree.branch.size"),
        ("del library.tree.branch.size", "library.tree.branch.size"),
        ("setattr(library.tree.branch, 'size', 2)", "library.tree.branch.size"),
        ("leaf = library.tree.branch.leaf; leaf.size = 2", "leaf.size"),
        ("library.current().size = 2", "library.current().size"),
        ("node = library.current(); node.size = 2", "node.size"),
        ("library.HANDLERS['second'] = 2", "library.HANDLERS['second']"),
        ("import logging; log = logging.getLogger('a'); log.disabled = True", "log.disabled"),
    ],
)
def test_an_assignment_that_is_not_kept_is_named(run, code, target):
    assert f"[Not kept for later calls: the effect of {target} (" in run(code)
