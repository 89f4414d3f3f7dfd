"""Settings, what is loaded into them and what is written from them, without any widget."""

import io
import runpy
import zipfile

import networkx as nx
import numpy as np
import pytest
from examples import ONE_WAY_RING, PAIR, Adapting, array, chua_yang, gap, shunting

import cnnsim
from cnnsim.interactive import export, loading, runs, thresholds
from cnnsim.interactive.scene import scenes
from cnnsim.interactive.setting import Setting

RING = Setting.of(shunting(ONE_WAY_RING, activation="x**4"), 10, [1, 2, 3], 2, ())
VARYING = [cnnsim.Signal("a + sin(t)", a=[2, 3]), cnnsim.Frames([0, 0.5], [1, 2])]


def setting_of(net, input=1.0, x0=None):
    return Setting.of(net, input, x0, 1, ())


def last_scene(setting):
    return list(scenes(setting))[-1]


def frame_with_a_hole():
    picture = -np.ones((32, 32))
    picture[12:20, 12:20], picture[14:18, 14:18] = 1, -1
    return picture


@pytest.mark.parametrize("strength", [0.0015, 0.0017, 0.2, 0.6, 1, 1.5])
def test_the_rings_spectrum_is_that_of_its_equilibrium_and_its_verdict_follows(strength):
    x = max(root.real for root in np.roots([strength, 0, 0, 0, 1, -10]) if not root.imag)
    found = last_scene(RING.moved(strength=strength))
    assert found.spectrum.abscissa == pytest.approx(strength * x**4 - 1, rel=1e-5)
    assert found.spectrum.values.real.max() == pytest.approx(strength * x**4 - 1, rel=1e-5)
    assert found.verdict == ("oscillating" if strength > 0.0016 else "locally stable")


@pytest.mark.parametrize(
    ("slider", "span", "expected"),
    [
        ("strength", (1e-4, 4), 1 / 5**4),
        ("decay", (0.2, 4), 5**0.8 * 0.5**0.2),
        ("input", (40, 1), 2 * 2**0.25),
    ],
)
def test_a_critical_value_is_in_the_units_of_its_slider(slider, span, expected):
    # At the Hopf point w x⁴ equals the decay a, and the input is 2 a x.
    setting = RING.moved(strength=0.5)
    [(value, found)] = thresholds.critical_values(setting, slider, *span)
    assert (value, found.kind) == (pytest.approx(expected), "Hopf")


def test_an_array_that_takes_seconds_to_settle_opens_on_a_short_run():
    net, u = array((64, 64), decay=0.1, activation="x**2"), 10 * cnnsim.sample_image()[120:184, 220:284]
    assert cnnsim.simulate(net, u, runs.affordable(net, u, None, 500)).stats.steps < 1000
    assert runs.affordable(net.replace(activation="linear"), u, None, 50) == 50


def test_a_span_without_a_critical_value_says_so():
    with pytest.raises(ValueError, match=r"stays unstable.*other ends"):
        thresholds.critical_values(RING, "decay", 0.5, 2)


def test_hole_filling_opens_on_a_finished_run_and_a_short_one_is_marked():
    assert loading.load_template(RING, cnnsim.templates.Template(bias=1)).base.shape == (64, 64)
    net = cnnsim.Network(cnnsim.ChuaYang(), cnnsim.Lattice((32, 32)))
    setting = loading.load_template(
        setting_of(net, frame_with_a_hole()), cnnsim.templates.load("hole-filling")
    )
    found = last_scene(setting)
    assert np.array_equal(found.run.output[-1] > 0, np.pad(np.ones((8, 8), bool), 12))
    assert not found.note
    assert "unfinished" in last_scene(setting.replace(t_end=2)).note


def test_a_changing_input_is_followed_and_compared_with_a_second_run():
    setting = setting_of(shunting(PAIR)).with_typed_input("1 + sin(t)").moved(input=2, strength=0)
    found = last_scene(setting)
    t = found.run.t
    assert gap(found.run.state[:, 0], 2 - np.exp(-t) + np.sin(t) - np.cos(t)) < 1e-5
    assert found.curve.name == "separation"
    assert found.curve.values == pytest.approx(found.curve.values[0] * np.exp(-t), rel=1e-4)


def test_single_weights_of_kernels_and_matrices():
    line = setting_of(array(5, 2.0))
    assert [weight.value for weight in line.weights("inhibition", 0)[0]] == [0, 2, 0]
    edited = line.with_weight("inhibition", (2,), 0.5).moved(strength=2)
    assert edited.network.weights["inhibition"].kernel.tolist() == [0, 4, 1]

    each = setting_of(array(3, np.ones((3, 3))))
    place = each.weights("inhibition", 1)[0][0].place
    assert each.with_weight("inhibition", place, 7).network.matrix("inhibition")[1, 0] == 7

    ring = setting_of(cnnsim.Network(cnnsim.Shunting(), nx.cycle_graph(9), inhibition=1))
    assert [weight.label for weight in ring.weights("inhibition", 0)[0]] == ["0 → 0", "1 → 0", "8 → 0"]
    assert ring.with_weight("inhibition", (0, 8), 3).network.matrix("inhibition")[
        [0, 8], [8, 0]
    ].tolist() == [3, 1]


def test_typed_starts_and_inputs():
    assert RING.with_typed_start("3 2, 1").x0.tolist() == [3, 2, 1]
    assert RING.with_typed_start("rest").x0 is None
    assert RING.with_typed_start("input").with_cell_start(1, "4").x0.tolist() == [10, 4, 10]
    assert len(set(RING.with_typed_start("random").x0)) == 3
    assert RING.moved(input=5).with_cell_input(2, 20).moved(input=4).input.tolist() == [1, 1, 4]
    for edit, text in [
        (RING.with_typed_start, "1, 2"),
        (RING.with_typed_start, "nan"),
        (RING.with_typed_input, "y"),
    ]:
        with pytest.raises(ValueError, match=r"x0|y"):
            edit(text)


def test_a_picture_resizes_a_lattice_and_keeps_its_units(tmp_path):
    cnnsim.write_image(path := tmp_path / "a.png", np.eye(4, 6))
    loaded = loading.load_file(setting_of(array((3, 3)), 5.0, 1.0), path)
    assert np.array_equal(loaded.input, 5 * np.eye(4, 6))
    assert np.array_equal(loaded.x0, np.ones((4, 6)))
    assert np.array_equal(loading.load_file(loaded, path, as_start=True).x0, np.eye(4, 6))
    with pytest.raises(ValueError, match="only a lattice"):
        loading.load_file(RING, path)


def test_a_saved_study_and_a_template_file_load_again(tmp_path):
    (path := tmp_path / "a.toml").write_bytes(export.study_file(RING.moved(strength=0.0017)).content)
    loaded = loading.load_file(setting_of(array(2, 1.0)), path)
    assert np.array_equal(loaded.network.matrix("inhibition").toarray(), 0.0017 * np.array(ONE_WAY_RING))
    assert (loaded.input, loaded.x0.tolist(), loaded.t_end) == (10, [1, 2, 3], 2)
    cnnsim.templates.save(cnnsim.templates.Template(feedback=2, bias=0.25), path)
    assert loading.load_file(setting_of(array((2, 2)), np.eye(2)), path).network.cell.bias == 0.25


@pytest.mark.parametrize(
    "setting",
    [
        RING.moved(strength=1 / 3, decay=0.1),
        setting_of(array((10, 10), boundary=0.5), np.arange(100).reshape(10, 10), 1).moved(asymmetry=0.3),
        setting_of(cnnsim.Network(Adapting(), nx.path_graph(10), inhibition=0.2), 1, [1, 2]),
        setting_of(chua_yang([[-2]]).replace(delays={"feedback": 0.5}), 0, 0.1).moved(feedback_delay=0.3),
        *(setting_of(shunting(PAIR), input).moved(input=3) for input in VARYING),
        setting_of(shunting(PAIR), cnnsim.Signal("step(t - 0.5) + abs(sin(9*t))")),
    ],
)
def test_the_python_program_repeats_the_run(setting, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file = export.python_file(setting)
    if file.name.endswith(".zip"):
        zipfile.ZipFile(io.BytesIO(file.content)).extractall()
    else:
        (tmp_path / file.name).write_bytes(file.content)
    expected = cnnsim.simulate(setting.network, setting.input, setting.t_end, x0=setting.x0)
    assert gap(runpy.run_path("setting.py")["run"].state, expected.state) < 1e-9
