"""Pulses, clocks and frames in parameters, weights and the input, against closed forms."""

import math
import pickle
from dataclasses import dataclass

import dask.array as da
import numpy as np
import pytest
import sympy
from scipy.integrate import solve_ivp

from cnnsim import (
    Cell,
    ChuaYang,
    Frames,
    Lattice,
    Membrane,
    Network,
    Shunting,
    Signal,
    System,
    Tsit5,
    iterate,
    mix_cells,
    settle,
    simulate,
    to_membrane,
    to_shunting,
)
from cnnsim.model.transforms import join
from cnnsim.solvers.methods import Method


def decayed(decay, t_end, **options):
    """The integral of the decay over the run."""
    run = simulate(Network(Shunting(decay), Lattice(1)), 0, t_end, x0=1, t_eval=[t_end], **options)
    return -math.log(run.state[0, 0])


@pytest.fixture
def compiled_only(monkeypatch):
    monkeypatch.delattr(Method, "take_steps")


PULSE, CLOCK = Signal("100*exp(-1e4*(t - 50)^2)"), Signal("(1 + sign(sin(40*t)))/4")
SPIKES = 5 * math.pi


@pytest.mark.parametrize(
    ("decay", "t_end", "area"),
    [
        (PULSE, 1000, math.sqrt(math.pi)),
        (CLOCK, math.pi, math.pi / 4),
        (lambda t: float(0.4 <= t % 1 < 0.8) / 10, 100, 4),
        (lambda t: 100 * math.exp(-1e4 * (t - 50) ** 2), 100, math.sqrt(math.pi)),
        (Signal("1e3*(step(t - 7) - step(t - 7.001))"), 1000, 1),
        (Signal("1e6*max(t - 5, 0)*exp(-1e3*abs(t - 5))"), 1000, 1),
        (Signal("1e3*(tanh(1e4*(t - 5)) - tanh(1e4*(t - 5.001)))"), 1000, 2),
        (Signal("1e5/(1 + (1e5*(t - 5))^2)"), 10, 2 * math.atan(5e5)),
        (Signal("sin(t)^64"), SPIKES, SPIKES * math.comb(64, 32) / 2**64),
        (Signal("step(t % 1 - 0.99)"), 100, 1),
    ],
)
def test_no_pulse_in_a_parameter_is_stepped_over(decay, t_end, area):
    assert decayed(decay, t_end) == pytest.approx(area, abs=1e-5)


@pytest.mark.parametrize(
    "options",
    [{"method": m} for m in ("BS3", "ESDIRK4", "DOP853", "BDF", "LSODA")] + [{"dtype": "f"}],
)
def test_every_method_sees_pulses_and_clocks(options):
    assert decayed(PULSE, 1000, **options) == pytest.approx(math.sqrt(math.pi), abs=5e-5)
    assert decayed(CLOCK, math.pi, **options) == pytest.approx(math.pi / 4, abs=5e-5)


def test_the_numpy_back_end_sees_them_too(monkeypatch):
    monkeypatch.setenv("CNNSIM_BACKEND", "numpy")
    assert decayed(CLOCK, math.pi) == pytest.approx(math.pi / 4, abs=1e-6)


def test_solve_ivp_with_tsit5_sees_them_too():
    for decay, t_end, area in [(PULSE, 1000, math.sqrt(math.pi)), (CLOCK, math.pi, math.pi / 4)]:
        system = System(Network(Shunting(decay), Lattice(1)), 0)
        end = solve_ivp(system, (0, t_end), system.y(1), method=Tsit5).y[0, -1]
        assert end == pytest.approx(math.exp(-area), rel=1e-5)


def test_a_pulse_is_seen_after_the_implicit_method_has_taken_over():
    net = Network(Shunting([1e7, 0] + [0, 1] * PULSE), Lattice(2))
    run = simulate(net, [1e7, 0], 1000, x0=[0, 1])
    assert "ESDIRK4" in run.stats.method
    assert run.state[-1] == pytest.approx([1, math.exp(-math.sqrt(math.pi))], rel=2e-5)


@dataclass(frozen=True)
class Flashed(Cell):
    at: float = 0.0

    def rate(self, x, t):
        return sympy.exp(-1e4 * (t - self.at) ** 2)


def test_each_cell_sees_its_own_pulse_in_a_rate():
    run = simulate(Network(Flashed(np.linspace(10, 90, 100)), Lattice(100)), 0, 1000)
    assert run.state[-1] == pytest.approx(math.sqrt(math.pi) / 100, rel=1e-5)


@pytest.mark.parametrize("weights", [CLOCK, lambda t: [0, 0.5 * (math.sin(40 * t) > 0), 0]])
def test_a_clock_in_a_weight_is_not_aliased(weights):
    run = simulate(Network(Shunting(0), Lattice(1), inhibition=weights), 0, math.pi, x0=1)
    assert run.state[-1, 0] == pytest.approx(1 / (1 + math.pi / 4), abs=1e-6)


@pytest.mark.parametrize(
    ("interpolation", "area"), [("hold", 0.5 + 0.2), ("linear", 0.25 + 0.15 + 0.2 + 0.2)]
)
def test_frames_of_a_parameter_run_in_compiled_code(interpolation, area, compiled_only):
    decay = Frames(
        [1, 2, 3], [0.25, 0.05, 0.35] if interpolation == "linear" else [0.25, 0.2, 0], interpolation
    )
    assert decayed(decay, 3 + 0.2 / 0.35) == pytest.approx(area, abs=1e-6)


def test_linear_frames_of_a_kernel_run_in_compiled_code(compiled_only):
    kernel = Frames([0, 2], [[0, 0, 0], [1, 2, 1]], "linear")
    run = simulate(Network(Shunting(0), Lattice(4), inhibition=kernel), 0, 3, x0=1)
    assert run.state[-1] == pytest.approx(1 / (1 + 4 + 4), abs=1e-6)


def test_a_signal_as_the_input_runs_in_compiled_code(compiled_only):
    picture = np.arange(12.0).reshape(3, 4)
    net = Network(ChuaYang(), Lattice((3, 4), 2), control=[[1, 0, 0]])
    run = simulate(net, picture * Signal("sin(t)"), 6)
    wave = (np.sin(run.t) - np.cos(run.t) + np.exp(-run.t)) / 2
    assert run.state[:, :, 1:] == pytest.approx(wave[:, None, None] * picture[:, :-1], abs=2e-5)
    assert run.state[:, 0, 0] == pytest.approx(2 - 2 * np.exp(-run.t), abs=2e-5)


def test_a_travelling_wave_gives_each_cell_its_own_phase():
    phase = np.linspace(0, 9, 200)
    run = simulate(Network(Shunting(), Lattice(200)), Signal("sin(2*(t - p)) + cos(p + t)", p=phase), 4)
    t = run.t[:, None]
    forced = (np.exp(2j * (t - phase)) / (1 + 2j)).imag + (np.exp(1j * (t + phase)) / (1 + 1j)).real
    assert run.state == pytest.approx(forced - forced[0] * np.exp(-t), abs=1e-5)


def test_the_output_follows_its_own_parameters_after_pickling():
    net = Network(Shunting(activation="beta*x", beta=Signal("1 + t")), Lattice(2))
    run = pickle.loads(pickle.dumps(simulate(pickle.loads(pickle.dumps(net)), Signal("1 + t"), 2)))
    assert run.output[:, 0] == pytest.approx((1 + run.t) * run.t, abs=1e-5)


def test_a_thin_lattice_takes_signals():
    ramp = np.linspace(0, 1, 3000).reshape(1500, 2)
    net = Network(Shunting(ramp * Signal("2*t"), "beta*x", beta=Signal("1 + t")), Lattice(ramp.shape))
    run = simulate(net, ramp * Signal("2*t"), 1, t_eval=[1])
    assert run.output[0] == pytest.approx(2 - 2 * np.exp(-ramp), abs=1e-5)


def test_mixed_and_joined_cells_keep_their_signals():
    wave = Signal("a*(1 + cos(t))", a=0.5)
    mixed = Network(mix_cells(Shunting(wave), ChuaYang(Signal("t")), [0, 1]), Lattice(2))
    assert simulate(mixed, 0, 2, x0=1).state[-1] == pytest.approx(
        [np.exp(-1 - np.sin(2) / 2), 1 + 2 / np.e**2], rel=1e-5
    )
    joined = join([Network(Shunting(Signal("a*(1 + cos(t))", a=a)), Lattice(1)) for a in (0.5, 1)])
    expected = np.exp(-np.array([0.5, 1]) * (2 + np.sin(2)))
    assert simulate(joined, 0, 2, x0=1).state[-1] == pytest.approx(expected, rel=1e-5)


def test_a_membrane_and_its_normalised_form_vary_alike():
    net = Network(
        Shunting(Signal("2 + sin(t)") * Signal(Frames([0, 2], [1, 2], "linear"))),
        Lattice(3),
        inhibition=[1, 0, 2] * Signal("1 + cos(t)/2"),
        delays={"inhibition": 0.5},
    )
    u = [1, 2, 3] * Signal("1 + step(t - 1)")
    expected = simulate(net, u, 4).state
    membrane, current = to_membrane(net, u, v_scale=0.1, v_rest=0.3)
    assert simulate(membrane, current, 4e-6).state == pytest.approx(0.3 + 0.1 * expected, abs=1e-6)
    assert simulate(*to_shunting(membrane, current), 4).state == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("cell", "weights", "u", "message"),
    [
        (Shunting(Signal("1 + 2*sin(t)")), 0, 1, r"decay: cannot be negative, got -\S+ at t = 4\.7"),
        (Shunting(Frames([0, 3, 3.001], [1, -1, 1])), 0, 1, "decay: cannot be negative, got -1 at t = 3"),
        (Shunting(Signal("sqrt(2 - t)")), 0, 1, "decay: .* is not a finite real number at t = 2"),
        (Shunting(lambda t: 1 if t < 2 else math.nan), 0, 1, "decay at t = .*: must be finite"),
        (Shunting(lambda t: 1 if t < 2 else [1, 2]), 0, 1, r"decay at t = .*: shape \(2,\) does not fit"),
        (Shunting(), [1, 0, 1] * Signal("cos(t)"), 1, "inhibition: weights are conductances .* at t = 3.1"),
        (Shunting(), [1, 0, 1] + [2, 0, -1] * Signal("sin(t)"), 1, "inhibition: weights are conductances"),
        (
            Shunting(),
            lambda t: 1 if t < 2 else [1, 0, 1],
            1,
            r"inhibition at t = .*: expected the shape \(\)",
        ),
        (Membrane(v_excite=1), 0, Signal("cos(t)"), "input: a conductance cannot be negative"),
        (Shunting(), 0, Signal("t*a", a=[1, 2]), r"input: shape \(2,\) does not fit"),
    ],
)
def test_a_value_that_goes_bad_is_named_with_its_time(cell, weights, u, message):
    with pytest.raises(ValueError, match=message):
        simulate(Network(cell, Lattice(3), inhibition=weights), u, 6)


@pytest.mark.parametrize("solver", [settle, iterate])
def test_chunks_need_a_constant_network(solver):
    with pytest.raises(ValueError, match="varies in time"):
        solver(Network(Shunting(CLOCK), Lattice((8, 8))), da.ones((8, 8), chunks=4))
