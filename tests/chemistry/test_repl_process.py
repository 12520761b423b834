"""Calls of python_repl behave as one process would, or the result names what was not kept."""

import pickle
import subprocess
import sys

import pytest
from test_repl import state_file


@pytest.fixture
def run(tool):
    return lambda code: tool.text("python_repl", code=code)


MODULE = """
import os, random
os.environ["MODE"] = "imported"
random.seed(0)
CONFIG = {"limits": [1]}
SCALE = 1
MISSING = object()
generator = random.Random(1)
class Counter:
    count = 0
def bump(by=MISSING):
    global SCALE
    SCALE += 1 if by is MISSING else by
    return SCALE
"""
# Each is a list of calls. Together they must print what they print as one script.
SESSIONS = {
    "views": [
        """
import numpy as np
a = np.arange(24.).reshape(2, 3, 4)
views = [a[0], a.T, a[::-1, ::2, 1], a.ravel(), a.view(np.int64), np.broadcast_to(a[0, 0], (2, 4))]
windows = np.lib.stride_tricks.sliding_window_view(a[0, 0], 2)
left, right = (lambda whole: (whole[:3], whole[2:]))(np.zeros(5))
turned = a.transpose(1, 0, 2).copy("K"); corner = turned[1:, 1]
table = np.zeros(2, [("x", "f8"), ("n", "i4")]); column = table["n"]
things = np.array([None, "b", 3]); tail = things[1:]
raw = bytearray(2); on_raw = np.frombuffer(raw, np.uint8)
days = np.arange(3).astype("M8[D]"); later = days[1:]
""",
        "a *= 2; views[0][0, 0] = 9; left[2] = 5; turned += 1; column[1] = 4; tail[0] = 1; raw[0] = 7; days += 1",
        "a += 1; turned[1] = 0; things[2] = 8; right[0] += 1",
        "print(a, views, windows, left, turned, corner, table, things, tail, on_raw, later, views[5].flags.writeable)",
    ],
    "atoms": [
        "from ase.build import molecule\nwater = molecule('H2O')\noxygen = water.positions[0]",
        "oxygen += 1",
        "print(water.get_distance(0, 1))",
    ],
    "tables": [
        "import pandas as pd\nfirst = pd.DataFrame({'x': [1., 2.]})\nsecond = first[:]\nsame = first\nx = first['x']",
        "second.loc[0, 'x'] = 9; same.loc[1, 'x'] = 5",
        "print(first, second, x)",
    ],
    "seeds": [
        """
import random, numpy as np
from random import random as draw
from numpy.random import rand
random.seed(1); np.random.seed(2); generator = np.random.default_rng(3); uniform = generator.uniform
""",
        "print(random.random(), draw(), np.random.normal(), rand(), uniform(), generator.random())",
        "random.seed(4); np.random.seed(5)",
        "print(draw(), random.random(), rand(), np.random.normal(), uniform())",
    ],
    "surroundings": [
        """
import os, sys, time
from os import environ
os.makedirs("deep/lib", exist_ok=True); os.chdir("deep")
_ = open("lib/colorsys.py", "w").write("raise SystemExit('the library comes first')"); _ = None
sys.path.append(os.path.abspath("lib")); paths = sys.path
os.environ["TZ"] = "UTC-5"; time.tzset(); del os.environ["HOME"]; old = os.umask(0o027)
""",
        "environ['ADDED'] = 'yes'; paths.append('/nowhere')",
        """
import colorsys
print(os.path.basename(os.getcwd()), os.getenv("HOME"), time.localtime(0).tm_hour, os.umask(0), sys.path[-1])
print(os.popen("echo $ADDED").read())
""",
    ],
    "own module": [
        """
import mine, os, random
from concurrent.futures import ThreadPoolExecutor
from mine import CONFIG
limits = CONFIG["limits"]; mine.bump(); mine.Counter.count += 1; mine.extra = [1]; mine.generator.random()
random.seed(7); os.environ["MODE"] = "set"
""",
        "limits.append(2); CONFIG['new'] = 1; mine.bump(); mine.extra.append(2)",
        "print(mine.CONFIG, mine.bump(), mine.Counter.count, mine.extra, mine.generator.random(), random.random())",
        "print(os.environ['MODE'], ThreadPoolExecutor.__name__)",
    ],
    "library data": [
        """
import math
from ase import Atoms
from ase.data import atomic_masses
atomic_masses[1] = 2.014
sine = math.sin
math.sin = lambda degrees: sine(math.radians(degrees))
Atoms.twice = lambda self: 2 * len(self)
del math.tau
""",
        "atomic_masses[8] = 18",
        "print(Atoms('H2O').get_masses(), math.sin(90), Atoms('H').twice(), hasattr(math, 'tau'))",
    ],
    "settings": [
        """
import decimal, sys, warnings, numpy as np
decimal.getcontext().prec = 5; np.set_printoptions(precision=2); sys.setrecursionlimit(2345)
old = np.seterr(divide="ignore"); warnings.simplefilter("ignore")
""",
        "pass",
        "warnings.warn('x'); print(decimal.Decimal(1) / 3, np.ones(2) / 3, np.geterr(), sys.getrecursionlimit())",
    ],
    "figures": [
        "import matplotlib.pyplot as plt\nplt.rcParams['lines.linewidth'] = 7\nfigure, axes = plt.subplots()",
        "_ = plt.plot([1, 2])",
        "print(len(axes.lines), plt.gca() is axes, axes.lines[0].get_linewidth(), plt.get_fignums())",
    ],
    "conformer": [
        """
from rdkit import Chem
from rdkit.Chem import rdDistGeom, rdMolTransforms
butane = Chem.AddHs(Chem.MolFromSmiles("CCCC")); rdDistGeom.EmbedMolecule(butane, randomSeed=1)
rdMolTransforms.SetDihedralDeg(butane.GetConformer(), 0, 1, 2, 3, 60)
""",
        "print(round(rdMolTransforms.GetDihedralDeg(butane.GetConformer(), 0, 1, 2, 3)))",
    ],
    "views of a dict": [
        "import types\nd = {'a': 1}\nkeys = d.keys()\nproxy = types.MappingProxyType(d)\nsteps = iter([1, 2])",
        "d['b'] = next(steps)",
        "print(keys, proxy, next(steps))",
    ],
}
# The code, and what its result must name.
LOSSES = {
    "numbers = (n for n in [1])": "numbers (",
    "view = memoryview(bytearray(2))": "view (",
    "import numpy as np\nmapped = np.memmap('data', mode='w+', shape=2)": "mapped (",
    "import numpy as np\na = np.zeros(2)\nmasked = np.ma.array(a)": "the memory that a and masked share",
    "import pandas as pd\ns = pd.Series([1.])\nvalues = s.to_numpy()": "the memory that s and values share",
    "import numpy as np\nbig = np.zeros(257 << 17)\na, b = big[:2], big[1:3]": "the memory that a and b share",
    "import threading\nthreading.Thread(target=threading.Event().wait, name='waiter').start()": "the thread waiter",
    # It ends when the call does, which closes its input.
    "from subprocess import PIPE, Popen\nchild = Popen('cat', stdin=PIPE)": "the processes",
    "import locale\nlocale.setlocale(locale.LC_ALL, 'C');": "the effect of locale.setlocale",
    "from rdkit import rdBase\nrdBase.SeedRandomNumberGenerator(1)": "the effect of rdBase.SeedRandomNumberGenerator",
    "import pandas as pd\npd.options.display.precision = 2": "the effect of pd.options.display.precision",
    "import os\nos.mkdir('gone'); os.chdir('gone'); os.rmdir('../gone')": "the working directory",
}


@pytest.mark.parametrize("name", SESSIONS)
def test_calls_print_what_one_process_prints(tool, run, name):
    (tool.workspace / "mine.py").write_text(MODULE)
    said = [run(code) for code in SESSIONS[name]]
    script = [sys.executable, "-uBc", "\n".join(SESSIONS[name])]
    expected = subprocess.check_output(script, cwd=tool.workspace, env=tool.env, text=True)
    assert "\n".join(text for text in said if text != "[No output]") == expected.rstrip("\n")


@pytest.mark.parametrize("code", LOSSES, ids=LOSSES.values())
def test_what_is_not_kept_is_named(run, code):
    assert any(LOSSES[code] in line for line in run(code).splitlines() if line.startswith("[Not kept for later calls"))


def test_what_was_written_to_an_open_file_is_there(run):
    assert "log (" in run("log = open('log', 'w')\nprint('first', file=log)")
    assert run("import pathlib\npathlib.Path('log').read_text()") == "'first\\n'"


def test_the_hidden_state_of_an_own_module_is_named(tool, run):
    source = "steps = (n for n in range(9))\ndef remember(item, seen=[]):\n    seen.append(item)"
    (tool.workspace / "mine.py").write_text(source)
    said = run("import mine\nmine.remember(next(mine.steps))")
    assert "mine.steps (" in said and "mine.remember (" in said


def test_a_module_that_was_edited_starts_afresh_and_says_so(tool, run):
    (tool.workspace / "mine.py").write_text("SCALE = 1")
    run("import mine\nmine.SCALE = 2")
    (tool.workspace / "mine.py").write_text("SCALE = 30")
    assert run("mine.SCALE") == "[Could not restore the state of the module mine (its file has changed)]\n30"
    assert run("mine.SCALE") == "30"


def test_a_variable_does_not_take_on_the_data_of_an_edited_module(tool, run):
    (tool.workspace / "mine.py").write_text("DATA = [1]\nKIND = float\nEMPTY = ()")
    run("from mine import DATA\nkind, empty = float, ()")
    (tool.workspace / "mine.py").write_text("DATA = [2, 3]\nKIND = int\nEMPTY = (4,)")
    said = run("kind, empty")
    assert "Could not restore DATA" in said and said.endswith("(<class 'float'>, ())")


def test_the_working_directory_moves_with_the_workspace_or_is_reported(tool, run):
    run("import os\nos.mkdir('deep'); os.chdir('deep')")
    tool.workspace = tool.workspace.rename(tool.workspace.with_name("fork"))
    assert run("os.getcwd()") == repr(str(tool.workspace / "deep"))
    (tool.workspace / "deep").rmdir()
    assert run("1").startswith("[Could not restore the working directory, so it is the workspace")


def test_variables_that_an_earlier_release_saved_still_load(tool, run):
    state_file(tool).parent.mkdir(parents=True)
    state_file(tool).write_bytes(pickle.dumps((1, {}, ["/added"], [], [(["a"], pickle.dumps({"a": 7}))])))
    assert run("import sys\na, sys.path[0]") == "(7, '/added')"
