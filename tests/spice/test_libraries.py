"""Libraries as foundries and designers write them, and their corners."""

import json
import pickle

import pytest

from cnnsim import SimulationError, spice
from cnnsim.spice import ngspice as runner

SECTION = ".lib tt\n.param a=2\n.endl\n"
FETS = "".join(
    f".lib {name}\n.param a={value}\n.param local=1 b={{a+local}}\n.endl\n"
    for value, name in enumerate(["mos_tt", "mos_ss", "mos_fs", "mos_ss_mismatch", "aged", "mos_tt_stat"], 1)
)
BIPOLARS = ".lib hbt_typ\n.param c=10\n.endl\n.lib hbt_wcs\n.param c=20\n.endl\n"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    return folder / next(iter(files))


def value(models, expression="a"):
    """What ngspice makes of an expression of the library's parameters."""
    text = f"Value\n{models.statement()}V1 n 0 {{{expression}}}\n.op\n.end\n"
    (plot,) = runner.plots(text, ["Operating"], 60)
    return plot.samples[0, plot.names.index("v(n)")]


@pytest.fixture
def two_files(tmp_path):
    write(tmp_path, {"fets.lib": FETS, "npn.lib": BIPOLARS})
    return spice.Models([(tmp_path / "fets.lib", "MOS_tt"), (tmp_path / "npn.lib", "hbt_typ")])


@pytest.mark.parametrize(
    ("files", "section"),
    [
        ({"top": ".lib sub/in.lib tt\n", "sub/in.lib": SECTION}, None),
        ({"top": ".lib tt\n.lib 'sub/in.lib' tt\n.endl\n", "sub/in.lib": SECTION}, "tt"),
        ({"top": ".lib tt\n.inc sub/x\n.endl\n", "sub/x": ".lib in.lib tt\n", "sub/in.lib": SECTION}, "tt"),
        ({"top": ".lib whole.lib\n", "whole.lib": ".param a=2\n"}, None),
        ({"top": ".lib tt\n.lib whole\n.endl\n", "whole": ".param a=2\n"}, "tt"),
        ({"top": ".include $KIT/x $ a remark\n", "kit/x": ".param a=2\n"}, None),
        ({"top": '.lib "${KIT}/in.lib" tt ; a remark\n', "kit/in.lib": SECTION}, None),
        ({"top": SECTION + ".lib ss\n.include $KIT/x\n.endl\n", "kit/x": "\n"}, "tt"),
        ({"top": SECTION + ".lib ss\n.include absent\n.endl\n"}, "tt"),
        ({"top": ".param b=1 \\\\\n a=2\n"}, None),
        ({"top": "*########\n*#\n.param a=2\n"}, None),
        ({"top": ".lib tt.a\n.param a=2\n.endl\n"}, "tt.a"),
    ],
)
def test_each_way_to_write_a_library_loads(ngspice, tmp_path, monkeypatch, files, section):
    monkeypatch.setenv("KIT", str(tmp_path / "kit"))
    models = spice.Models(write(tmp_path, files), section)
    assert "a" in models.library.parameters
    assert value(models) == 2


def test_only_the_file_that_ngspice_cannot_read_is_copied(tmp_path, monkeypatch):
    monkeypatch.setenv("KIT", str(tmp_path))
    write(tmp_path, {"mine": ".lib $KIT/foundry.lib tt\n", "foundry.lib": "*######\n" + SECTION})
    statement = spice.Models("$KIT/mine").statement()
    assert statement.splitlines()[1:] == [f'.lib "{tmp_path / "foundry.lib"}" tt']
    monkeypatch.delenv("KIT")
    with pytest.raises(ValueError, match="the environment variable KIT is not set"):
        spice.Models(tmp_path / "mine")


@pytest.mark.parametrize("start", ["*#", "  *# "])
def test_a_comment_is_not_run_as_a_command(ngspice, tmp_path, start):
    mark = tmp_path / "ran"
    files = {"top": ".include inner\n", "inner": f"*\n{start}echo yes > {mark}\n.param a=2\n"}
    assert value(spice.Models(write(tmp_path, files))) == 2
    assert not mark.exists()


def test_an_edited_file_is_read_again(tmp_path):
    before = spice.Models(write(tmp_path, {"top": ".include inner\n", "inner": ".param a=1\n"}))
    assert before.contents() == [".param a=1"]
    write(tmp_path, {"inner": ".param a=2\n"})
    assert before.contents() == [".param a=2"]


@pytest.mark.parametrize(
    ("corner", "name", "expected"),
    [("TT", "tt", 11), ("typical", "tt", 11), ("ss", "ss", 22), ("fs", "fs", 13), ("hbt_wcs", "hbt_wcs", 21)],
)
def test_each_file_follows_the_corner_or_stays_typical(ngspice, two_files, corner, name, expected):
    moved = two_files.at("ss").at(corner)
    assert (moved.corner, value(moved, "a+c")) == (name, expected)
    assert moved.typical() == two_files


def test_a_section_of_the_librarys_own_is_a_corner(ngspice, two_files):
    aged = two_files.at("aged")
    assert (aged.corner, value(aged, "a+c")) == ("aged", 15)
    assert aged.at("ss") == two_files.at("ss")
    assert aged.typical() == two_files


def test_a_section_that_all_corners_share_stays(tmp_path):
    path = write(tmp_path, {"top": ".lib common\n.endl\n.lib tt\n.endl\n.lib ss\n.endl\n"})
    moved = spice.Models([(path, "common"), (path, "tt")]).at("ss")
    assert (moved.corner, moved.files) == ("ss", ((path, "common"), (path, "ss")))


def test_a_missing_corner_is_explained(two_files):
    assert two_files.corners == ("tt", "ss", "fs")
    with pytest.raises(ValueError, match=r"no 'ff' in .*fets.lib', .*npn.lib'; it has tt, ss, fs, .*aged"):
        two_files.at("ff")
    with pytest.raises(ValueError, match="draws devices at random"):
        two_files.at("mos_tt_stat")
    generic = spice.Models()
    assert (generic.corners, generic.at("TT"), generic.grid) == (("tt",), generic, 0)
    with pytest.raises(ValueError, match="no 'ss' in the generic devices; it has tt"):
        generic.at("ss")


def test_mismatch_is_a_section_or_a_named_switch(ngspice, two_files):
    varied = two_files.at("ss").with_mismatch()
    assert (varied.corner, value(varied, "a+c"), varied.at("ss")) == ("ss", 24, two_files.at("ss"))
    for models in (two_files, spice.Models()):
        with pytest.raises(ValueError, match="no device mismatch"):
            models.with_mismatch()
    switched = spice.Models(two_files.path, mismatch={"Local": 3})
    assert (value(switched.typical(), "b"), value(switched.with_mismatch(), "b")) == (1, 4)


def test_a_parameter_replaces_the_librarys_own(ngspice, two_files):
    assert value(spice.Models(two_files.path, parameters={"A": 7}).at("ss"), "b") == 8


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"parameters": {"locl": 1}}, "no parameter 'locl'; it has local"),
        ({"parameters": {"a=1\n.param b": 1}}, "no parameter"),
        ({"mismatch": {"local": "on"}}, r"Models.mismatch\['local'\]"),
        ({"parameters": 3}, "expected values by name"),
        ({"grid": -1}, "Models.grid"),
        ({"osdi": "absent.osdi"}, "there is no file .*absent.osdi"),
    ],
)
def test_a_wrong_option_is_explained(two_files, options, reason):
    with pytest.raises(ValueError, match=reason):
        spice.Models(two_files.path, **options)


def test_models_survive_json_and_pickle(two_files):
    for models in (spice.Models(two_files.path, parameters={"a": 7}, grid=0.01), spice.Models(supply=3)):
        recorded = spice.Models.from_record(json.loads(json.dumps(models.record())))
        assert len({models, recorded, pickle.loads(pickle.dumps(models))}) == 1


def test_a_module_that_cannot_load_is_named(ngspice, tmp_path):
    device = ".model m unheard\nN1 n 0 m\n"
    path = write(tmp_path, {"top": ".param a=1\n" + device, "junk.osdi": "junk", "a b.osdi": "junk"})
    with pytest.raises(SimulationError, match=r"does not know a model: .*(unheard|n1 n 0 m).*osdi="):
        value(spice.Models(path))
    with pytest.raises(spice.NgspiceMissing, match=r"without OSDI|cannot load .*junk.osdi"):
        value(spice.Models(path, osdi=[tmp_path / "junk.osdi"]))
    with pytest.raises(ValueError, match="no spaces"):
        spice.Models(path, osdi=[tmp_path / "a b.osdi"])
