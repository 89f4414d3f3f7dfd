"""ngspice's waveforms against closed forms and SciPy."""

from dataclasses import dataclass

import networkx as nx
import numpy as np
import pytest

from cnnsim import Cell, ChuaYang, Clamp, Frames, Lattice, Membrane, Network, Shunting, spice

pytestmark = pytest.mark.usefixtures("ngspice")

RANDOM = np.random.default_rng(0)
KERNEL, IMAGE = RANDOM.random((3, 3)), 0.1 + RANDOM.random((3, 4))
GRID = Lattice(IMAGE.shape)
ARRAY = Network(Shunting(decay=0.5), GRID, inhibition=KERNEL)
PASSIVE = Network(Shunting(), Lattice(1))


def test_passive_membrane_charges_as_an_rc_circuit():
    net = Network(Membrane(capacitance=2e-12, leak=1e-6, v_rest=0.9), Lattice(2))
    run = spice.simulate(net, [1e-8, 0], 1e-5)
    assert (run.stats.method, run.state.shape, run.axes.physical) == ("ngspice", (101, 2), True)
    assert run.state[0].tolist() == [0.9, 0.9]
    np.testing.assert_allclose(run.state[:, 0] - 0.9, -0.01 * np.expm1(-run.t / 2e-6), atol=1e-7)


def test_self_inhibition_follows_tanh():
    run = spice.simulate(Network(Shunting(decay=0), Lattice(1), inhibition=1), 4, 3)
    np.testing.assert_allclose(run.state[:, 0], 2 * np.tanh(2 * run.t), atol=1e-5)


@pytest.mark.parametrize("level", [1e-9, 1, 256])
def test_accuracy_does_not_depend_on_the_signal_level(deviation, level):
    error = deviation(ARRAY, level * IMAGE, 60)
    assert error.max() < 1e-5
    assert error[-1] < 1e-8


def test_run_of_a_million_time_constants_keeps_its_start_and_its_rest():
    run = spice.simulate(PASSIVE, 1, 1e6, t_eval=[1e-3, 0.1, 1, 5, 1e3, 1e6])
    np.testing.assert_allclose(run.state[:, 0], -np.expm1(-run.t), atol=1e-5)
    np.testing.assert_allclose(run.state[-2:], 1, atol=1e-8)


def test_black_input_stays_black():
    assert not spice.simulate(ARRAY, np.zeros(GRID.shape), 5).state.any()


MILLIVOLTS = Membrane(v_rest=0.9, v_shunt=0.895, v_scale=0.01, activation="exponential")
NEURON = Membrane(capacitance=1e-10 * (1 + IMAGE), leak=1e-8, v_rest=-0.07, v_excite=0.0, v_scale=0.05)
GRAPH = nx.gnp_random_graph(8, 0.4, seed=1, directed=True)
CASES = {
    "millivolts on a resting volt": (Network(MILLIVOLTS, GRID, inhibition=1e-6 * KERNEL), 1e-8 * IMAGE, 1e-4),
    "conductance input, clamped edge": (
        Network(NEURON, Lattice(GRID.shape, Clamp(-0.06, 0)), inhibition=1e-8 * KERNEL),
        1e-8 * IMAGE,
        1,
    ),
    "feedforward": (Network(Shunting(feedforward=True), Lattice((3, 4), 0.3), inhibition=KERNEL), IMAGE, 40),
    "some cells without leak": (ARRAY.replace(decay=IMAGE * (IMAGE > 0.5)), IMAGE, 200),
    "a kernel for each cell": (ARRAY.replace(inhibition=RANDOM.random((3, 4, 3, 3))), IMAGE, 60),
    "three dimensions": (
        Network(Shunting(), Lattice((2, 3, 2), "wrap"), inhibition=RANDOM.random((3, 3, 3))),
        0.5 + RANDOM.random((2, 3, 2)),
        40,
    ),
    "graph": (Network(Shunting(activation="saturating"), GRAPH, inhibition=0.5), RANDOM.random(8), 40),
    "kinks": (
        Network(ChuaYang(bias=-IMAGE), Lattice((3, 4), -1), feedback=2, control=KERNEL - 0.5),
        2 * IMAGE - 1.1,
        2000,
    ),
    "jumps": (
        Network(Shunting(activation="1+sign(x-0.3)"), Lattice(3), inhibition=[1, 0, 0]),
        [0.1, 1, 2],
        900,
    ),
    "infinite slope at rest": (ARRAY.replace(activation="sqrt(x)"), IMAGE * (IMAGE > 0.5), 60),
}


@pytest.mark.parametrize("case", CASES)
def test_trajectory_and_rest_match_scipy(deviation, case):
    error = deviation(*CASES[case])
    assert error.max() < 2e-5
    assert error[-1] < 1e-7


def test_travelling_wave_arrives_on_time(deviation):
    net = Network(ChuaYang(), Lattice(8, -1), feedback=[1, 2, -1])
    x0 = [1, -1, 1, 1, -1, -1, 1, -1]
    assert deviation(net, 0, 30, x0=x0, t_eval=np.linspace(0, 30, 200)).max() < 2e-5


def test_users_cell_with_two_states_oscillates_in_step(deviation):
    @dataclass(frozen=True)
    class FitzHughNagumo(Cell):
        epsilon: float = 0.08
        states = ("v", "w")
        couplings = ("diffusion",)

        def rate(self, v, w, u, diffusion):
            return v - v**3 / 3 - w + u + diffusion, self.epsilon * (v + 0.7 - 0.8 * w)

    net = Network(FitzHughNagumo(), Lattice(3), diffusion=[0.1, -0.3, 0.2])
    assert deviation(net, [0.5, 0, 0.8], 50, x0=[-1, 0.2]).max() < 1e-4


@pytest.mark.parametrize("declared_by", ["frames", "breakpoints"])
def test_short_pulse_in_a_long_run_is_hit_exactly(declared_by):
    on, width = 700, 1e-3
    pulse = Frames([0, on, on + width], [0, 1, 0])
    input, breakpoints = (pulse, ()) if declared_by == "frames" else (lambda t: pulse(t), pulse.t)
    t = on + np.array([-1, 0, width / 2, width, 2 * width, 1, 5])
    run = spice.simulate(PASSIVE, input, 1000, t_eval=t, breakpoints=breakpoints)
    charged = np.clip(t - on, 0, width)
    np.testing.assert_allclose(run.state[:, 0], np.expm1(charged) * np.exp(on - t), atol=1e-5 * width)


def test_sine_that_vanishes_at_every_first_sample_is_followed():
    run = spice.simulate(PASSIVE, lambda t: np.sin(256 * np.pi * t) * (t < 1 / 64), 1, t_eval=[1 / 256])
    omega, t = 256 * np.pi, 1 / 256
    np.testing.assert_allclose(run.state[0], omega * (1 + np.exp(-t)) / (1 + omega**2), rtol=2e-5)


INPUTS = {
    "held frames": Frames(np.arange(20) / 5, RANDOM.random((20, 3, 4))),
    "linear frames": Frames([0.5, 1, 3], RANDOM.random((3, 3, 4)), "linear"),
    "modulated image": lambda t: IMAGE * (1 + np.sin(2 * t)) + 0.1,
    "moving spot": lambda t: np.exp(-((4 * IMAGE - t) ** 2)),
    "undeclared steps": lambda t: IMAGE * (1 < t < 1.5),
}


@pytest.mark.parametrize("name", INPUTS)
@pytest.mark.parametrize("feedforward", [False, True], ids=["as a current", "as a voltage"])
def test_varying_input_matches_scipy(deviation, name, feedforward):
    net = ARRAY.replace(feedforward=feedforward)
    assert deviation(net, INPUTS[name], 4, t_eval=np.linspace(0, 4, 41)).max() < 2e-5


def test_breakpoints_a_rounding_apart_are_one(deviation):
    step = Frames([0, 0.3], [0, 1])
    assert deviation(PASSIVE, step, 2, breakpoints=[1e-300, 0.1 * 3, np.nextafter(2, 0)]).max() < 1e-5
