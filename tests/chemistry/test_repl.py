import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from conftest import PACK


@pytest.fixture
def run(tool):
    return lambda code: tool.text("python_repl", code=code)


def state_file(tool):
    return Path(tool.env["TMPDIR"], ".chemistry/python_repl/state")


def test_output_comes_in_order_and_then_the_last_value(run):
    code = "import os, sys\nprint('é')\nos.system('echo shell')\nprint('warned', file=sys.stderr)\n1\n'two'"
    assert run(code) == "é\nshell\nwarned\n'two'"
    assert run("x = 1") == "[No output]"


def test_definitions_last_and_no_code_runs_twice(tool, run):
    (tool.workspace / "mine.py").write_text("SEVEN = 7")
    definitions = """
import dataclasses, enum, functools, mine, xml.dom.minidom
from math import sqrt
open("log", "a").write("ran")
scale = 2
def scaled(x, *, plus=1): return x * scale + plus
@functools.cache
def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
def counter():
    n = 0
    def up():
        nonlocal n
        n += 1
    return up, lambda: n
up, count = counter()
class Phase(enum.Enum):
    GAS = 1
@dataclasses.dataclass
class Base:
    mass: float
    def weight(self): return self.mass * scale
class Heavy(Base):
    def weight(self): return super().weight() + 1
thing, phase = Heavy(3), Phase.GAS
items = [1]
holder = {"items": items}
"""
    assert run(definitions) == "[No output]"
    assert run("scale = 10; items.append(2); up()") == "[No output]"
    assert run("scaled(2), fib(30), count(), thing.weight(), holder, sqrt(4), mine.SEVEN") == (
        "(21, 832040, 1, 31, {'items': [1, 2]}, 2.0, 7)"
    )
    check = "isinstance(thing, Base), phase is Phase.GAS, dataclasses.asdict(thing), xml.dom.minidom.__name__"
    assert run(check) == "(True, True, {'mass': 3}, 'xml.dom.minidom')"
    assert (tool.workspace / "log").read_text() == "ran"
    run("del scale")
    assert "NameError" in tool.error("python_repl", code="scale")


def test_the_objects_of_chemistry_last(run):
    run("""
import numpy as np
from ase import Atoms
from ase.calculators.emt import EMT
from rdkit import Chem
grid = np.asfortranarray(np.arange(60000.).reshape(200, 300))
atoms = Atoms("N2", [(0, 0, 0), (0, 0, 1.1)], calculator=EMT())
energy = atoms.get_potential_energy()
mol = Chem.MolFromSmiles("CCO")
mol.SetProp("source", "shelf")
""")
    code = "grid[1, 0] += 1\nint(grid[1, 0]), bool(atoms.get_potential_energy() == energy), mol.GetProp('source')"
    assert run(code) == "(301, True, 'shelf')"


def test_what_cannot_be_kept_is_named_and_the_rest_survives(tool, run):
    (tool.workspace / "mine.py").write_text("class Thing: pass")
    said = run("import mine\nthing = mine.Thing()\nlazy = (i for i in [1])\nfile = open('mine.py')\ngood = [1]")
    assert "Not kept for later calls: lazy (" in said and "Not kept for later calls: file (" in said
    (tool.workspace / "mine.py").unlink()
    said = run("good")
    assert said.startswith("[Could not restore ") and "thing" in said and said.endswith("\n[1]")
    assert run("good") == "[1]"


def test_state_and_output_are_bounded(tool, run):
    said = run("big = bytes(257 << 20)\nsmall = 1\nprint('start', 'x' * 5_000_000, 'end')")
    assert said.startswith("start") and "x end\n[Not kept for later calls: big (" in said and "256 MiB" in said
    assert "bytes of output are left out" in said and len(said) < 33_000
    assert run("small") == "1"


def test_a_failure_shows_its_traceback_and_keeps_the_state(tool, run):
    run("a = 1\ndef broken():\n    return 1 / 0")
    said = tool.error("python_repl", code="b = 2\nprint('before')\nbroken()")
    assert said.startswith('before\nTraceback (most recent call last):\n  File "<call 2>", line 3')
    assert "return 1 / 0" in said and said.endswith("ZeroDivisionError: division by zero\n")
    assert "SyntaxError" in tool.error("python_repl", code="a = 5\ndef (")
    assert "EOFError" in tool.error("python_repl", code="input()")
    assert "SystemExit: 3" in tool.error("python_repl", code="raise SystemExit(3)")
    assert run("a, b") == "(1, 2)"


@pytest.mark.parametrize(("death", "said"), [("os._exit(0)", "code 0"), ("os.kill(os.getpid(), 9)", "signal 9")])
def test_a_death_keeps_the_state_from_before(tool, run, death, said):
    run("import os; a = 1")
    message = tool.error("python_repl", code=f"a = 2; print('last words'); {death}")
    assert message.startswith("last words") and said in message
    assert run("a") == "1"


@pytest.mark.parametrize(("deaf", "grace", "said", "kept"), [(False, 60, "TimeLimit", "2"), (True, 0, "stopped", "1")])
def test_endless_code_is_stopped(tool, run, deaf, grace, said, kept):
    run("import signal; a = 1")
    code = f"a = 2\nif {deaf}: signal.alarm(0)\nwhile True: signal.pause()"
    script = (
        f"from chemistry import repl; repl.CODE_SECONDS, repl.GRACE_SECONDS = 1, {grace}; repl.python_repl({code!r})"
    )
    env = tool.env | {"PYTHONPATH": str(PACK)}
    done = subprocess.run([sys.executable, "-Bc", script], cwd=tool.workspace, env=env, capture_output=True, text=True)
    assert said in done.stderr
    assert run("a") == kept


def test_damaged_state_is_reported_once(tool, run):
    run("a = 1")
    state_file(tool).write_bytes(state_file(tool).read_bytes()[:20])
    state_file(tool).with_name(".cut.draft").touch()
    assert "damaged" in run("b = 2")
    assert list(state_file(tool).parent.iterdir()) == [state_file(tool)]
    assert run("b") == "2"


def test_overlapping_calls_lose_nothing(run):
    run("seen = []")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(run, [f"seen.append({n})" for n in range(8)]))
    assert run("sorted(seen)") == str(list(range(8)))
