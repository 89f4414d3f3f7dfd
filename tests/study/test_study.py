import contextlib
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cnnsim import Clamp
from cnnsim.io.images import write_image
from cnnsim.io.parsing import quantity
from cnnsim.study.assembly import read_study

MANUAL = (Path(__file__).parents[2] / "docs" / "reference" / "files.md").read_text(encoding="utf-8")
LINE, TEMPLATE, FLASH, OSCILLATOR = re.findall(r"```toml\n(.*?)```", MANUAL, re.DOTALL)
RAMP = np.arange(12).reshape(3, 4) / 15


@pytest.fixture
def read(tmp_path):
    write_image(tmp_path / "ramp.png", RAMP)

    def read(text):
        (tmp_path / "study.toml").write_bytes(text.encode())
        return read_study(tmp_path / "study.toml")

    return read


@pytest.mark.parametrize(
    ("text", "unit", "value"),
    [
        ("1p", "F", 1e-12),
        ("2 PF", "F", 2e-12),
        ("3f", "F", 3e-15),
        ("10 nA", "A", 1e-8),
        ("−70\N{NO-BREAK SPACE}mV", "V", -0.07),
        ("1 \N{MICRO SIGN}S", "S", 1e-6),
        ("1 \N{GREEK SMALL LETTER MU}s", "s", 1e-6),
        ("1MEG", "", 1e6),
        ("1/8", "", 0.125),
    ],
)
def test_quantities_are_exact(text, unit, value):
    assert quantity(text, unit, "field") == value


@given(st.text("019.e-/ mMegFµſİİKS", max_size=8))
def test_any_text_gives_a_finite_quantity_or_an_error(text):
    with contextlib.suppress(ValueError):
        assert np.isfinite(quantity(text, "S", "field"))


@pytest.mark.parametrize(
    "text", [LINE, "\ufeff" + LINE.replace("\n", "\r\n"), re.sub(r"(?m)^\S+", lambda m: m[0].upper(), LINE)]
)
def test_a_membrane_study_is_in_si_units(read, text):
    study = read(text)
    cell = study.network.cell
    assert (cell.capacitance, cell.leak, cell.v_rest, study.t_end) == (1e-12, 1e-6, -0.07, 1e-5)
    assert study.network.weights["inhibition"].kernel.tolist() == [5e-7, 0, 5e-7]
    assert study.input.tolist() == [1e-8] * 3 + [2e-8] * 3


def test_a_template_reads_its_image_signed_from_the_studys_folder(read):
    study = read(TEMPLATE)
    np.testing.assert_allclose(study.input, 1 - 2 * RAMP)
    assert study.network.topology.boundary == Clamp(-1, -1)
    assert [file.name for file in study.files] == ["study.toml", "ramp.png"]


def test_frames_and_per_cell_values_on_a_grid(read):
    study = read(FLASH)
    np.testing.assert_allclose(study.network.cell.decay, 1 + RAMP / 2)
    np.testing.assert_allclose(study.input.values, [0 * RAMP, RAMP, 0 * RAMP])
    assert study.network.matrix("inhibition").sum(axis=1).max() == pytest.approx(1)
    assert (study.t_end, study.duration) == (None, 12)


def test_a_matrix_row_holds_the_weights_into_a_cell(read):
    study = read(OSCILLATOR)
    assert study.network.matrix("feedback").toarray().tolist() == [[2, -2], [2, 2]]
    assert study.x0 == 0.1


def test_the_inputs_gain_applies_once_to_its_frames(read):
    frames = 'times = [0, "1 us"]\nframes = [2, { file = "ramp.png" }]'
    study = read(LINE.replace("value = [1, 1, 1, 2, 2, 2]", frames))
    np.testing.assert_allclose(study.input.values, [np.full((3, 4), 2e-8), 1e-8 * RAMP])


def test_a_crop_cuts_all_that_is_per_cell(read):
    text = FLASH.replace('"hexagonal"', '"lattice"') + '[run]\nx0.file = "ramp.png"'
    study = read(text).crop(np.s_[1:, :3])
    for values in (study.x0, study.input(1), 2 * study.network.cell.decay - 2):
        np.testing.assert_allclose(values, RAMP[1:, :3])


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("version = 1", "", "version = 1"),
        ("version = 1", "version = 2", "upgrade cnnsim"),
        ("[run]", "[runs]", "did you mean 'run'"),
        ("leak", "leek", "cell: unknown key 'leek'; did you mean 'leak'"),
        ('gain = "500', 'gian = "500', "weights.inhibition: unknown key 'gian'; did you mean 'gain'"),
        ("v_scale", "V-Rest", "v_rest is given twice"),
        ("1 µS", "1 ms", "cell.leak: '1 ms' is in seconds; expected siemens"),
        ("1 µS", "1M", "ambiguous"),
        ("1 pF", "1F", "ambiguous"),
        ("1 pF", "1,5 pF", "comma"),
        ('"1 pF"', "1 pF", "line 6.*in quotes"),
        ('"1 pF"', "nan", "finite"),
        ('"1 pF"', "true", "expected a number"),
        ('"1 pF"', '{ file = "ramp.png" }', "needs a gain in farads"),
        ('"1 pF"', '{ file = "none.csv" }', "none.csv: there is no such file"),
        ("[1, 0, 1]", '["1 uS"]', "no unit"),
        ("[1, 0, 1]", "[[1], [1, 2]]", "rows differ"),
        ("[1, 0, 1]", "[" * 400 + "1" + "]" * 400, "nest"),
        ("value = [1, 0, 1]", "radius = 100000", "at most 100"),
        ("[run]", "[topology]\nshape = [99999, 99999]\n[run]", "limit"),
        ("[run]", "[topology]\nshape = 5\n[run]", r"input: shape \(6,\) does not fit"),
        ("[run]", "[run]\nframes = 1.5", "run.frames: should be a valid integer"),
        ("[weights]", "activation = \"open('x')\"\n[weights]", "not understood"),
    ],
    ids=lambda text: text[:20],
)
def test_a_slip_is_named(read, old, new, cause):
    with pytest.raises(ValueError, match=f"study.toml: .*{cause}"):
        read(LINE.replace(old, new))


@pytest.mark.parametrize("wrong", ["[]", "{}", '""', "-1", "true", "[[]]", "[{}]", "2020-01-01", "1e999"])
def test_any_value_of_the_wrong_type_gives_a_study_or_an_error(read, wrong):
    for text in (LINE, TEMPLATE, FLASH, OSCILLATOR):
        for line in re.finditer(r"(?m) = (.*)$", text):
            with contextlib.suppress(ValueError):
                assert read(text[: line.start(1)] + wrong + text[line.end(1) :]).network.size


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("0\n0.5\n0.25\n", [0, 0.5, 0.25]),
        ("0,1,2,3\n4,4,4,4\n", [[0, 1, 2, 3], [4, 4, 4, 4]]),
        ("0,1,2\n0.5,1.0,0.25\n2.5,2.0,0.5\n", [[0.5, 1, 0.25], [2.5, 2, 0.5]]),
    ],
)
def test_a_stored_studys_table_keeps_its_meaning(tmp_path, text, values):
    (tmp_path / "u.csv").write_text(text)
    (tmp_path / "s.toml").write_text('version = 1\ncell.type = "shunting"\ninput.file = "u.csv"\n')
    assert read_study(tmp_path / "s.toml").input.tolist() == values
