"""A set has the same order in the next call, or that call's result names it."""

import pytest


@pytest.fixture
def run(tool):
    return lambda code: tool.text("python_repl", code=code)


def test_a_set_still_pairs_with_what_was_computed_from_it(run):
    run('s = {"a", "b", "c", "d"}; vals = [ord(k) for k in s]; hashed = hash("a")')
    for _ in range(3):
        assert run("all(ord(k) == v for k, v in zip(s, vals)), hash('a') == hashed") == "(True, True)"


def test_small_sets_keep_their_order_wherever_they_are(tool, run):
    (tool.workspace / "mine.py").write_text("NAMES = set()")
    code = """
import mine
class Tags(set): pass
words = [[f"{start}-{n}" for n in range(4)] for start in range(30)]
sets = [kind(it) for it in words for kind in (set, frozenset, Tags)] + [{7, 15}, mine.NAMES]
mine.NAMES.update([7, 15, 23])
def literal(): return [it for it in {23, 7, 15}]
def orders(): return [*map(list, sets), literal()]
before = orders()
"""
    assert run(code) == "[No output]"
    for _ in range(2):
        assert run("orders() == before") == "True"


def test_a_set_is_named_exactly_when_its_order_has_changed(run):
    code = """
class Thing: pass
for n in range(0, 300, 10):
    globals()[f"s{n}"] = {f"word {it}" for it in range(n)}
s_thinned = set(range(100))
for n in set(range(100)) - {1, 64, 99}: s_thinned.remove(n)
s_things = frozenset(Thing() for _ in range(50))
for n, thing in enumerate(s_things): thing.n = n
del thing
def orders(): return {k: [getattr(it, "n", it) for it in v] for k, v in globals().items() if k[0] == "s"}
before = orders()
"""
    assert run(code) == "[No output]"
    *notes, changed = run("print(*(name for name, order in orders().items() if order != before[name]))").splitlines()
    named = [part.split()[0].rstrip(",") for note in notes for part in note.split("the order of a set in ")[1:]]
    assert "s_things" in named and sorted(named) == sorted(changed.split())


def test_a_set_in_a_cycle_is_kept(run):
    run("class Node: pass\na, b = Node(), Node()\ngroup = a.group = b.group = frozenset([a, b])")
    assert run("a.group is group is b.group, a in group").endswith("(True, True)")


def test_the_environment_does_not_configure_python(tool, run):
    (tool.workspace / "json.py").write_text("raise SystemExit('the library comes first')")
    tool.env |= {"PYTHONPATH": str(tool.workspace), "PYTHONHASHSEED": "random"}
    run("import json, os; hashed = hash('a')")
    assert run("hash('a') == hashed, os.environ['PYTHONHASHSEED']") == "(True, 'random')"
