import io
import itertools
import sys

import networkx as nx
import numpy as np
import pytest
from examples import CYCLE, ONE_WAY_RING, PAIR, RING8, Adapting, array, chua_yang, gap, shunting
from PIL import Image
from scipy.special import lambertw

import cnnsim
from cnnsim.backends.cpu import kernels
from cnnsim.interactive import runs, scene, widget
from cnnsim.parallel.interruption import watching


def explore(net, input, x0=None, **options):
    return cnnsim.explore(net, input, x0, **{"activations": ()} | options)


def test_it_opens_on_the_users_network_and_returns_to_it():
    net = array((6, 7), decay=0.123)
    explorer = explore(net, 2.0)
    first = explorer.picture.value
    assert explorer.network is net
    assert Image.open(io.BytesIO(first)).format == "PNG"
    for name in ("decay", "strength", "asymmetry"):
        explorer.controls[name].value = 0.3
    explorer.controls["time"].value = 0
    assert explorer.picture.value != first
    explorer.reset.click()
    assert explorer.network is net
    assert explorer.picture.value == first


def test_a_flat_array_follows_the_closed_form_as_the_sliders_move():
    explorer = explore(array((8, 8), boundary="wrap", decay=1), 5.0, t_end=20)
    explorer.controls["decay"].value, explorer.controls["strength"].value = 2, 3
    level = (-2 + np.sqrt(4 + 4 * 3 * 5)) / (2 * 3)
    assert gap(explorer.run.state[-1], np.full((8, 8), level)) < 1e-5
    # The kernel's most negative response is -1/2, to stripes.
    assert explorer._scene.spectrum.abscissa == pytest.approx(-2 - 3 * level / 2)
    assert "globally stable" in explorer.text.value


def test_the_lyapunov_function_suits_the_setting():
    explorer = explore(array(20, [0.5, 0, 0.5]), np.linspace(1, 2, 20), activations=["x**2"])
    for asymmetry, name in [(0, "energy"), (0.5, "distance")]:
        explorer.controls["asymmetry"].value = asymmetry
        curve = explorer._scene.curve
        assert curve.name == name
        assert np.diff(curve.values[1:]).max() < 1e-5 < curve.values[1] - curve.values[-1]
    explorer.controls["activation"].value = "x**2"
    assert explorer._scene.curve.name is None


def test_the_time_slider_only_redraws():
    explorer = explore(array((6, 6)), np.eye(6))
    run, last = explorer.run, explorer.picture.value
    explorer.controls["time"].value = 0
    assert explorer.run is run
    assert explorer.picture.value != last


def test_no_move_compiles():
    activations = ["tanh", "x/(3+x)", "x**3"]
    explorer = explore(array((20, 20), decay=0), 1.0, activations=activations)
    compiled = kernels.kernel.cache_info().misses
    for activation in activations:
        explorer.controls["activation"].value = activation
        for name, value in [("decay", 0.5), ("asymmetry", 1), ("strength", 0), ("strength", 2), ("decay", 0)]:
            explorer.controls[name].value = value
    assert explorer.network.cell.activation == "x**3"
    assert kernels.kernel.cache_info().misses == compiled


@pytest.mark.parametrize(
    ("net", "input", "x0", "verdict"),
    [
        (shunting(PAIR, activation="x**2"), 10, [3, 0.1], "convergent"),
        (shunting(ONE_WAY_RING, activation="x**4"), 10, [1, 2, 3], "oscillating"),
        (shunting(ONE_WAY_RING, activation="x**4"), 10, None, "unstable"),
        (shunting(PAIR), -5, None, "diverging"),
        (shunting(0 * np.array(PAIR), decay=0), 1, None, "diverging"),
        (chua_yang(CYCLE), 0, 0.1, "oscillating"),
        (cnnsim.Network(Adapting(), nx.path_graph(4), inhibition=0.2), 1, None, "locally stable"),
    ],
)
def test_verdicts(net, input, x0, verdict):
    assert explore(net, input, x0).verdict == verdict


def test_a_blow_up_is_shown_as_far_as_it_is_finite():
    explorer = explore(shunting(PAIR), -5, t_end=1)
    # dx/dt = -5 - x - x² reaches minus infinity at this time.
    end = (np.pi / 2 + np.arctan(1 / np.sqrt(19))) * 2 / np.sqrt(19)
    assert end - explorer.run.t[1] < explorer.run.t[-1] < end
    assert "blows up" in explorer.text.value
    assert "blows up" in explorer.note.value


def test_a_run_that_would_take_hours_is_cut_short(monkeypatch):
    monkeypatch.setattr(scene, "SECONDS", 0.02)
    net = cnnsim.Network(cnnsim.ChuaYang(), cnnsim.Lattice((32, 32), "wrap"), feedback=[[2, 1.2, -2]])
    explorer = explore(net, 0, np.random.default_rng(0).normal(size=(32, 32)), t_end=1e7)
    assert explorer.verdict == "undecided"
    assert "too long to follow live" in explorer.note.value
    assert not explorer.further.disabled


def test_a_run_that_is_cut_short_before_its_first_frame_still_shows_how_far_it_got():
    def stop_once(t):
        if t and next(checkpoints) == 1:
            raise runs.OutOfTime("it takes too long")

    net, checkpoints = shunting(ONE_WAY_RING, activation="x**4"), itertools.count()
    explorer = explore(net, 10, [1, 2, 3], t_end=1)
    with watching(stop_once):
        explorer.length.value = "1e6"
    run = explorer.run
    assert explorer.controls["time"].max == run.t[-1]
    assert len(run.t) == explorer.setting.frames
    assert gap(run.state[1], cnnsim.simulate(net, 10, run.t[1], x0=[1, 2, 3]).state[-1]) < 1e-2


def test_a_verdict_that_is_out_of_time_waits_for_the_button(monkeypatch):
    monkeypatch.setattr(scene, "SECONDS", 1e-9)
    monkeypatch.setattr(widget, "_FURTHER_EFFORT", 1e11)
    explorer = explore(cnnsim.Network(Adapting(), cnnsim.Lattice((13, 13)), inhibition=RING8), 1)
    assert (explorer.verdict, explorer._scene.spectrum.abscissa) == ("undecided", None)
    assert "Follow further" in explorer.text.value
    explorer.further.click()
    assert explorer.verdict == "locally stable"


def test_an_error_replaces_the_picture_until_the_next_move(monkeypatch):
    def fail(*args):
        raise ValueError("x < 0")

    explorer = explore(net := array(5, [1, 0, 1]), 1)
    with monkeypatch.context() as patch:
        patch.setattr(scene, "limited_run", fail)
        explorer.controls["strength"].value = 2
    assert "x &lt; 0" in explorer.text.value
    assert (explorer.picture.layout.visibility, explorer.network) == ("hidden", net)
    explorer.controls["strength"].value = 3
    assert explorer.picture.layout.visibility == "visible"


@pytest.mark.parametrize(
    ("input", "options", "message"),
    [
        ([1, 2], {}, "does not fit"),
        (1, {"t_end": 0}, "t_end"),
        (1, {"activations": ["tahn"]}, "tahn"),
        (1, {"activations": "tanh"}, "list"),
    ],
)
def test_bad_arguments_raise_at_once(input, options, message):
    with pytest.raises(ValueError, match=message):
        explore(array(5, [1, 0, 1]), input, **options)


def test_without_ipywidgets_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "ipywidgets", None)
    with pytest.raises(ImportError, match="notebooks"):
        explore(array(5, [1, 0, 1]), 1)


def test_the_delay_slider_moves_the_characteristic_roots():
    net = chua_yang([[-2]]).replace(delays={"feedback": 0.5})
    explorer = explore(net, 0, 0.1)
    for delay in (0.5, 0.25):
        explorer.controls["feedback_delay"].value = delay
        # The rightmost root of s + 1 + 2 exp(-s τ) = 0.
        root = lambertw(-2 * delay * np.exp(delay)) / delay - 1
        assert explorer._scene.spectrum.abscissa == pytest.approx(root.real, rel=1e-6)
        assert np.abs(explorer._scene.spectrum.values - root).min() < 1e-6
        assert explorer.verdict == "locally stable"
    explorer.controls["feedback_delay"].value = 2
    assert explorer.verdict == "oscillating"
    root = lambertw(-4 * np.exp(2)) / 2 - 1
    assert explorer._scene.spectrum.abscissa == pytest.approx(root.real, rel=1e-6)


def test_a_slider_multiplies_a_value_that_varies():
    net = array(2, [1, 0, 1], decay=cnnsim.Signal("2 + sin(t)"))
    explorer = explore(net, 0, 1.0, t_end=3)
    explorer.controls["decay"].value, explorer.controls["strength"].value = 0.5, 0
    t = explorer.run.t
    assert gap(explorer.run.state[:, 0], np.exp(-t + (np.cos(t) - 1) / 2)) < 1e-5
    assert (explorer.verdict, explorer._scene.spectrum.values.size) == ("globally stable", 0)
