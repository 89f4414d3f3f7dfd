import contextlib
import dataclasses
import json
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from cnnsim import templates
from cnnsim.model.lattice import Clamp
from cnnsim.model.layers import Table
from cnnsim.templates import Template, apply, from_gene, save
from cnnsim.templates.library import read

STORED = Path(__file__).with_name("version1.toml")
A, B = np.arange(11, 20).reshape(3, 3), np.arange(2, 11).reshape(3, 3)
CLEAN = {
    "t.tem": "Neighborhood: 1\nFeedback:\n11 12 13\n14 15 16\n17 18 19\n"
    "Control:\n2 3 4\n5 6 7\n8 9 10\nCurrent: -.5\n",
    "t.gene": "-0.5\n2 3 4 5 6 7 8 9 10\n11 12 13 14 15 16 17 18 19\n",
    "t.toml": f"version = 1\nfeedback = {A.tolist()}\ncontrol = {B.tolist()}\nbias = -0.5\n",
    "t.json": f'{{\n"feedback": {A.tolist()},\n"control": {B.tolist()},\n"bias": -0.5\n}}\n',
}
LAYERED = """%Setting: Input:P, IniState:Arbitrary(0), Boundary:Fixed(-1)
NRLAYERS 2
LAYER 1
neighborhood 0
control from 1
-3
LAYER 2
feedback from 1
3
neighborhood 1
delay 2
delayed_control
0 0 0
3 0 0
0 0 0
current -3
"""
FLOOD = """%Setting: Input:-, IniState:P, Boundary:Zero-flux
nonlin_feedback
0 a- 0
a- 1 a-
0 a- 0
a 1 2 -2 1 0 0
"""
GREY = np.random.default_rng(0).uniform(-1, 1, (7, 9))
QUICK = settings(max_examples=60, deadline=None, derandomize=True, database=None)


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    folder = tmp_path_factory.mktemp("formats")

    def opened(name, content):
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read(folder / name)

    return opened


def fields(template):
    return json.loads(json.dumps(dataclasses.asdict(template), default=np.ndarray.tolist))


def assert_clean(template):
    assert (template.feedback.tolist(), template.control.tolist()) == (A.tolist(), B.tolist())
    assert (template.bias, template.initial, template.plain) == (-0.5, 0, True)


@pytest.mark.parametrize("name", CLEAN)
@pytest.mark.parametrize(
    "saved",
    [
        str,
        str.upper,
        lambda text: text.replace("\n", "\r\n") + "\x1a",
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("\n", "\n\n").replace(" ", "\t"),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
    ],
)
def test_files_as_editors_save_them_read_alike_under_any_suffix(opened, name, saved):
    assert_clean(opened(name.upper(), saved(CLEAN[name])))
    assert_clean(opened("t.txt", saved(CLEAN[name])))


@pytest.mark.parametrize("name", ["t.tem", "t.gene"])
@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace(" ", ",").replace("\n", ",\n,,\n"),
        lambda text: text.replace(": ", ":").replace("-", "−"),
        lambda text: "My 3x3 sample, 2nd try\n" + text,
        lambda text: text.replace("\n", " % größe 3\n").encode("latin-1"),
        lambda text: text.replace("\n", " "),
    ],
)
def test_titles_comments_and_separators_change_nothing(opened, name, saved):
    assert_clean(opened(name, saved(CLEAN[name])))


def test_a_gene_is_z_then_b_then_a():
    gene = [-0.5, *range(2, 20)]
    assert_clean(from_gene(gene))
    assert_clean(from_gene(str(gene)))
    with pytest.raises(ValueError, match=r"19 numbers.*got 18"):
        from_gene(gene[1:])


def test_version_1_opens():
    template = read(STORED)
    table, delayed = template.terms
    assert template.feedback.tolist() == [[0, 1, 0], [2, 3, 4], [0, 5, 0]]
    assert (template.control.item(), template.bias, template.layers) == (0.5, -1, (0.25,))
    assert (template.name, template.initial, template.boundary) == ("every key", "given", Clamp(-1, 1))
    assert (table.signal, table.difference, table.function) == ("input", True, Table(((0, -1), (2, 1)), True))
    assert (delayed.layer, delayed.source, delayed.function, delayed.delay) == (1, 0, "x**3", 1.5)


def test_saved_templates_come_back(tmp_path, opened):
    awkward = Template(GREY, 1e-300, name='a"\\\n\x1b\x7fü😀', description="[[terms]]\nbias = 3")
    variants = read(STORED), opened("t.tem", LAYERED), opened("t.tem", FLOOD)
    for template in (awkward, *variants, *map(templates.load, templates.names())):
        save(template, tmp_path / "saved.toml")
        assert fields(read(tmp_path / "saved.toml")) == fields(template)
    with pytest.raises(ValueError, match=r"must end in \.toml"):
        save(awkward, tmp_path / "saved.tem")


@pytest.mark.parametrize(
    ("setting", "initial", "boundary"),
    [
        ("Input:P, IniState:P, Boundary:Zero-flux", "input", "reflect"),
        ("Input:P1, IniState:P2, Boundary:Fixed(-1)", "given", -1),
        ("Input:-, IniState:P1, Boundary:Periodic, BiasMap:-", "input", "wrap"),
        ("input: p; inistate: 1; boundary: fixed (0.5)", 1, 0.5),
        ("Input:P, IniState:Arbitrary(0)", 0, 0),
    ],
)
def test_the_setting_gives_the_start_and_the_boundary(opened, setting, initial, boundary):
    template = opened("t.tem", f"%TemLibName:\tMine\n%Setting:\t{setting}\n{CLEAN['t.tem']}")
    assert (template.name, template.initial, template.boundary) == ("Mine", initial, boundary)


def test_the_setting_names_the_maps(tmp_path):
    (tmp_path / "t.tem").write_text("%Setting: Input:P1, BiasMap:-, FixedStateMap:P2\ncurrent 1")
    save(read(tmp_path / "t.tem"), tmp_path / "t.toml")
    with pytest.raises(ValueError, match="needs a mask"):
        apply(tmp_path / "t.toml", [[True]])


def test_layers_and_delays_run(opened):
    black = GREY > 0
    template = opened("t.tem", LAYERED)
    assert [term.delay for term in template.terms] == [0, 2]
    west = np.pad(black, ((0, 0), (1, 0)))[:, :-1]
    np.testing.assert_array_equal(apply(template, black), np.where(west & ~black, 1, -1))


def test_a_difference_is_the_cell_less_its_neighbour(opened):
    np.testing.assert_allclose(apply(opened("t.tem", FLOOD), 0.8 * GREY), 0.8 * GREY.max(), atol=1e-3)


@pytest.mark.parametrize("suffix", "-0")
def test_each_step_of_a_table_holds_up_to_its_x(opened, suffix):
    text = f"nonlin_control 0 0 0 a{suffix} 0 0 0 0 0\na 0 3 -0.5 0.3 0.2 -0.7 1 0.9"
    west = ndimage.shift(GREY, (0, 1), order=0)
    x = GREY - west if suffix == "-" else west
    expected = np.select([x < -0.5, x < 0.2], [0.3, -0.7], 0.9)
    np.testing.assert_allclose(apply(opened("t.tem", text), GREY), expected, atol=1e-5)


def test_a_run_agrees_with_celnns(tmp_path):
    celnn = pytest.importorskip("celnn")
    from celnn.io.serialization import save_template_json

    # Lopsided, and with a start that decides the end.
    theirs = celnn.Template("lopsided", A / 400 + np.diag([0, 1.5, 0]), (B - 5) / 20, 0.05)
    ours = read(save_template_json(theirs, tmp_path / "t.json"))
    run = celnn.CellularNetwork.from_template(theirs, GREY).run(celnn.SimulationConfig(t_end=40, dt=0.01))
    np.testing.assert_allclose(apply(ours, GREY), run.output, atol=1e-5)
    assert 0.1 < (run.output > 0).mean() < 0.9


NINE = "\n0 0 0\n0 1 0\n0 0 0\n"


@pytest.mark.parametrize(
    ("suffix", "text", "line", "problem"),
    [
        ("tem", "neighborhood 2\nfeedback" + NINE, 2, "has 9 entries, but NEIGHBORHOOD 2 needs 25"),
        ("tem", "feedback\n0 0 0\n0 1 0 0\n0 0", 3, "needs 3 entries, got 4"),
        ("tem", "feedback\n0 0 0\n0 1.2.3 0\n0 0 0", 3, "expected a finite number"),
        ("tem", "feedback\n0 0 0\n0 a- 0\n0 0 0", 3, "expected a finite number"),
        ("tem", "curent: 1\nfeedback" + NINE, 1, "did you mean 'CURRENT'"),
        ("tem", "timestep 1\nfeedback" + NINE, 1, "unknown keyword"),
        ("tem", "current 1\ncurrent 2", 2, "given twice"),
        ("tem", "\ncurrent 0,5", 2, "one number"),
        ("tem", "current 1e999", 1, "finite"),
        ("tem", "current 1\nnonlin_d 12", 2, "NONLIN_D is not supported"),
        ("tem", "\n%CNNModel: Single-layer, DT-CNN\ncurrent 1", 2, "discrete-time"),
        ("tem", "\n%Setting: Boundary:Zero-flex\ncurrent 1", 2, "did you mean 'Zero-flux'"),
        ("tem", "\n%Setting: Input:0, IniState:P\ncontrol" + NINE, 2, "must be a picture"),
        ("tem", "\nneighborhood 1000000", 2, "from 0 to 100"),
        ("tem", "\nnrlayers 1e9", 2, "from 1 to 8"),
        ("tem", "\nnrlayers 2\nlayer 1\ncurrent 1", 2, "LAYER 2 is missing"),
        ("tem", "\ndelayed_control" + NINE, 2, "needs a DELAY"),
        ("tem", LAYERED.replace("control from 1", "control from 2"), 5, "one input"),
        ("tem", FLOOD.replace("a 1 2", "b 1 2"), 3, "a has no table"),
        ("tem", FLOOD.replace("a 1 2", "a 2 2"), 6, "kind"),
        ("tem", FLOOD.replace("a 1 2", "a 1 3"), 6, "n pairs"),
        ("tem", FLOOD.replace("1 a-", "1 a*"), 4, "'a*' is not supported"),
        ("tem", FLOOD.replace("a 1 2", "a 0 2"), 3, "steps in NONLIN_FEEDBACK is not supported"),
        ("tem", "% nothing", 1, "no FEEDBACK"),
        ("gene", CLEAN["t.gene"] + "20", 4, "makes 20"),
        ("gene", "1 2\n3 4", 2, "ends after 4"),
        ("gene", "1 2\n3 x", 2, "got 'x'"),
        ("toml", "bias = 1", 1, "version = 1"),
        ("toml", "\nversion = 2", 2, "upgrade cnnsim"),
        ("toml", "version = 1\nfeedbak = 1", 2, "did you mean 'feedback'"),
        ("toml", "version = 1\nbias = 1,5", 2, "not valid TOML"),
        ("toml", "version = 1\nbias = true", 2, "expected a number"),
        ("toml", "version = 1\nbias = 1\ncontrol = [[1, 2]]", 3, "odd lengths"),
        ("toml", f"version = 1\nlayers = {[0] * 8}", 2, "8 in all"),
        (
            "toml",
            "version = 1\n[[terms]]\nkernel = 1\ndelay = 1\n[[terms]]\nkernel = 1\ndelay = -1",
            7,
            "neg",
        ),
        ("json", '{\n"feedback": [[1]],\n"control" 1}', 3, "not valid JSON"),
        ("json", '{"feedback": [[1]]}', 1, "control is missing"),
        ("json", '{\n"bias": [[1, 2]]}', 2, "a map is not supported"),
        ("json", '{\n"bias": NaN}', 2, "finite"),
        ("json", '{\n"activation": "tanh"}', 2, "network or registry"),
    ],
)
def test_a_fault_is_refused_with_its_line(opened, suffix, text, line, problem):
    with pytest.raises(ValueError, match=rf"t\.{suffix}: line {line}: .*{re.escape(problem)}"):
        opened(f"t.{suffix}", text)


@pytest.mark.parametrize(
    ("name", "text", "problem"),
    [
        ("t.tem", " " * 1_000_001, "may have 1,000,000"),
        ("t.json", "[" * 200_000, "nest too deeply"),
        ("t.toml", "bias = " + "[" * 5000, "nest too deeply"),
        ("t.png", "PNG\0\0\1", "is not text"),
    ],
    ids=range(4),
)
def test_what_is_no_template_is_refused(opened, name, text, problem):
    with pytest.raises(ValueError, match=problem):
        opened(name, text)


SOURCES = [*CLEAN.items(), ("t.tem", LAYERED), ("t.tem", FLOOD), ("t.toml", STORED.read_text())]
SLIPS = ["", "\n", "-", "0", "9", "1e999", "9" * 400, "nan", "a-", "from", "[]", "{}", '"', "true", "%", "é"]


@pytest.mark.parametrize(("name", "text"), SOURCES, ids=range(len(SOURCES)))
@QUICK
@given(st.lists(st.tuples(st.integers(0, 999), st.sampled_from(SLIPS)), min_size=1, max_size=3))
def test_a_damaged_file_opens_or_names_a_line_of_its_own(opened, name, text, slips):
    pieces = re.split(r"(\s+)", text)
    for place, slip in slips:
        pieces[place % len(pieces)] = slip
    text = "".join(pieces)
    with contextlib.suppress(ValueError):
        assert isinstance(opened(name, text), Template)
        return
    with pytest.raises(ValueError, match=r": line \d+: ") as error:
        opened(name, text)
    lines = re.findall(r": line (\d+): ", str(error.value))
    assert 1 <= int(lines[0]) <= text.count("\n") + 1


def test_a_setting_may_go_on_in_the_next_comment(opened):
    template = opened("t.tem", "%%Setting: Input:P, IniState:1,\n%\tBoundary:Periodic\ncurrent 1")
    assert (template.initial, template.boundary) == (1, "wrap")


@pytest.mark.parametrize(
    ("name", "text"), [("t.tem", "\n%Seting: IniState:1\ncurrent 1"), ("t.gene", "\nz = 3\n" + "0 " * 19)]
)
def test_data_in_a_stray_line_is_not_dropped(opened, name, text):
    with pytest.raises(ValueError, match="line 2"):
        opened(name, text)
