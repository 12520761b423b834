import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from stand_ins import program

ENERGY = np.arange(-30.0, 121)
# A step of 0.02 on a sloping background, with a white line at 8 eV.
ABSORPTION = 0.01 + 1e-5 * ENERGY + 0.02 / (1 + np.exp(-ENERGY)) + 0.01 * np.exp(-((ENERGY - 8) ** 2) / 8)
KEY = "key-of-the-server"


def spectrum(energy=ENERGY, absorption=ABSORPTION):
    return "    Energy    <xanes>\n" + "".join(f"{e:10.4f} {a:.7E}\n" for e, a in zip(energy, absorption, strict=True))


WORKS = f"""
name = Path(Path("fdmfile.txt").read_text().split()[1]).read_text().split()[1]
Path(name + "_conv.txt").write_text({spectrum()!r})
"""


@pytest.fixture
def fdmnes(tool, tmp_path):
    Atoms("CO", [(0, 0, 0), (0, 0, 1.13)]).write(tool.workspace / "co.xyz")
    tool.env["FDMNES_EXE"] = program(tmp_path / "fdmnes", WORKS)
    return tmp_path / "fdmnes"


def test_a_crystal_is_run_and_plotted(tool, fdmnes):
    bulk("NiO", "rocksalt", a=4.2).write(tool.workspace / "NiO.cif")
    assert tool("run_xanes", params={"input_structure_file": "NiO.cif", "magnetism": True}) == {
        "status": "success",
        "formula": "NiO",
        "input_structure_file": "NiO.cif",
        "output_dir": "fdmnes_NiO",
        "spectrum_file": "fdmnes_NiO/xanes_conv.txt",
        "absorber": "Ni",
        "edge": "K",
        "points": 151,
        "maximum_eV_from_edge": 8,
    }
    settings, crystal = (tool.workspace / "fdmnes_NiO/fdmnes_in.txt").read_text().split("Crystal")
    assert "Radius\n6.0000\nZ_absorber\n28\n" in settings and "Magnetism" in settings
    expected = [*[4.2 / 2**0.5] * 3, 60, 60, 60, 28, 0, 0, 0, 8, 0.5, 0.5, 0.5]
    assert [float(word) for word in crystal.split()[:-2]] == pytest.approx(expected, abs=1e-6)

    assert tool("plot_xanes_data", runs_dir=".")["plot_files"] == ["fdmnes_NiO/xanes_plot.png"]
    assert (tool.workspace / "fdmnes_NiO/xanes_plot.png").read_bytes().startswith(b"\x89PNG")
    table = dict(np.loadtxt(tool.workspace / "fdmnes_NiO/xanes_plot.csv", delimiter=",", skiprows=1))
    assert [table[-25], table[8], table[100]] == pytest.approx([0, 1.5, 1], abs=1e-3)


def test_a_molecule_keeps_its_size(tool, fdmnes):
    tool("run_xanes", params={"input_structure_file": "co.xyz", "z_absorber": 6, "output_dir": "runs/my run"})
    settings, molecule = (tool.workspace / "runs/my run/fdmnes_in.txt").read_text().split("Molecule")
    assert "Z_absorber\n6\n" in settings and "Magnetism" not in settings
    assert [float(word) for word in molecule.split()[:-2]] == [1, 1, 1, 90, 90, 90, 6, 0, 0, 0, 8, 0, 0, 1.13]


def test_neither_a_run_nor_a_plot_replaces_a_file(tool, fdmnes):
    folders = [tool("run_xanes", params={"input_structure_file": "co.xyz", "z_absorber": z}) for z in (6, 8)]
    assert [done["output_dir"] for done in folders] == ["fdmnes_co", "fdmnes_co_2"]
    assert "exists" in tool.error("run_xanes", params={"input_structure_file": "co.xyz", "output_dir": "fdmnes_co"})
    assert "Z_absorber\n6\n" in (tool.workspace / "fdmnes_co/fdmnes_in.txt").read_text()
    (tool.workspace / "fdmnes_co/xanes_plot.csv").write_text("mine")
    assert tool("plot_xanes_data", runs_dir="fdmnes_co")["plots"] == [
        {
            "spectrum_file": "fdmnes_co/xanes_conv.txt",
            "plot_file": "fdmnes_co/xanes_plot.png",
            "table_file": "fdmnes_co/xanes_plot_2.csv",
        }
    ]
    assert (tool.workspace / "fdmnes_co/xanes_plot.csv").read_text() == "mine"


def test_an_ion_is_not_taken_for_neutral(tool, fdmnes):
    (tool.workspace / "ion.xyz").write_text("1\ncharge=2\nFe 0 0 0\n")
    assert "has a charge of 2" in tool.error("run_xanes", params={"input_structure_file": "ion.xyz"})


def test_an_absorber_must_be_present(tool, fdmnes):
    message = tool.error("run_xanes", params={"input_structure_file": "co.xyz", "z_absorber": 26})
    assert "has no Fe. z_absorber can be 6 (C), 8 (O)" in message


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("sys.exit('Out of memory')", "exited with code 1. The end of fdmnes_co/fdmnes.log:\nOut of memory"),
        ("Path('fdmnes_error.txt').write_text('Atoms too close')", "Atoms too close"),
        ("pass", "wrote no spectrum"),
        (WORKS + "print(' Calculation has not converged !')", "did not converge"),
        (WORKS + "sys.exit(2)", "exited with code 2"),
    ],
    ids=["exit", "error file", "silent", "unconverged", "late exit"],
)
def test_a_failed_run_leaves_no_spectrum(tool, fdmnes, code, message):
    program(fdmnes, code)
    assert message in tool.error("run_xanes", params={"input_structure_file": "co.xyz"})
    assert "No *_conv.txt" in tool.error("plot_xanes_data", runs_dir="fdmnes_co")


def test_bad_spectra_are_named_and_the_rest_are_plotted(tool):
    files = {
        "a": "\ufeff" + spectrum(ENERGY + 8979).replace("\n", "\r\n"),
        "b": spectrum(absorption=ENERGY * 0 + 1),
        "c": spectrum(absorption=ENERGY * np.nan),
        "d": spectrum(ENERGY[:40], ABSORPTION[:40]),
        "e": "Energy <xanes>\n1.0 *****\n",
    }
    for name, text in files.items():
        (tool.workspace / f"{name}_conv.txt").write_text(text)
    result = tool("plot_xanes_data", runs_dir=".")
    assert result["plot_files"] == ["a_plot.png"]
    causes = ["no absorption edge", "finite values", "must reach past", "not a table"]
    assert all(cause in failure for cause, failure in zip(causes, result["failed"], strict=True))


def page(total, *ids):
    from pymatgen.core import Lattice, Structure

    structure = Structure(Lattice.hexagonal(3, 5), ["Fe", "O"], [[0, 0, 0], [0.25, 0.5, 0.5]]).as_dict()
    data = [{"material_id": one, "structure": structure, "energy_above_hull": 0} for one in ids]
    return {"data": data, "meta": {"total_doc": total}}


@pytest.fixture
def materials(tool, service):
    tool.env |= {"MP_API_ENDPOINT": service.url + "/", "MP_API_KEY": KEY}
    return service


def test_structures_are_fetched_page_by_page(tool, materials):
    materials.answers = [(429, {}), page(2, "mp-1"), page(2, "mp-2"), page(1, "mp-2"), page(0)]
    result = tool("fetch_xanes_data", params={"chemsys": ["FeO", "Fe-O", "FeO9"], "mp_api_key": "ignored"})
    assert [one["file"] for one in result["structures"]] == ["xanes_data/mp-1_FeO.cif", "xanes_data/mp-2_FeO.cif"]
    assert result["unmatched"] == ["FeO9"]
    atoms = ase.io.read(tool.workspace / "xanes_data/mp-2_FeO.cif")
    assert [*atoms.cell.cellpar(), *atoms.get_scaled_positions()[1]] == pytest.approx(
        [3, 3, 5, 90, 90, 120, 0.25, 0.5, 0.5]
    )
    asked = [(one.query.get("formula"), one.query.get("chemsys"), one.query["_skip"]) for one in materials.requests]
    assert asked[1:] == [("FeO", None, "0"), ("FeO", None, "1"), (None, "Fe-O", "0"), ("FeO9", None, "0")]
    sent = {(one.path, one.headers["x-api-key"], one.query["energy_above_hull_max"]) for one in materials.requests}
    assert sent == {("/materials/summary/", KEY, "0.001")}


def test_a_fetched_structure_that_was_edited_stays(tool, materials):
    materials.answers = [page(1, "mp-1")]
    [first] = tool("fetch_xanes_data", params={"chemsys": ["FeO"]})["structures"]
    (tool.workspace / first["file"]).write_text("edited")
    [second] = tool("fetch_xanes_data", params={"chemsys": ["FeO"]})["structures"]
    assert (second["file"], second["formula"]) == ("xanes_data/mp-1_FeO_2.cif", "FeO")
    assert (tool.workspace / first["file"]).read_text() == "edited"


def test_a_failed_fetch_is_explained_and_writes_nothing(tool, materials):
    for answer, message in [
        ((401, {"message": f"Invalid key {KEY}"}), 'Invalid key [key]"} Tell the user to check'),
        (page(0), "Nothing matches FeO"),
        (page(5000, "mp-1"), "More than 200"),
        (page(1, "a/b"), "material_id is malformed"),
    ]:
        materials.answers = [answer]
        assert message in tool.error("fetch_xanes_data", params={"chemsys": ["FeO"]})
    assert list(tool.workspace.iterdir()) == []
