"""Impulses, and SciPy's solvers under delays, against closed forms."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pytest

from cnnsim import Cell, ChuaYang, GammaDelay, Lattice, Membrane, Network, Shunting, Signal, simulate

SCIPY = ["RK23", "RK45", "DOP853", "Radau", "BDF", "LSODA"]


@dataclass(frozen=True)
class Linear(Cell):
    leak: float = 1.0
    couplings = ("w",)

    def rate(self, x, u, w):
        return u - self.leak * x + w


class Bounded(Linear):
    limits: ClassVar = {"x": (-1, 1)}


def linear(delay, w=-1.0, leak=0.0, cells=1):
    return Network(Linear(leak), Lattice(cells), w=w, delays={"w": delay})


def after_jump(t, delay=1.0):
    """The solution of dx/dt = -x(t - delay) that jumps from 0 to 1 at time 0."""
    return sum((t >= k * delay) * (k * delay - t) ** k / math.factorial(k) for k in range(20))


@pytest.mark.parametrize("method", ["auto", "ESDIRK4", "BDF"])
def test_a_frame_at_an_impulse_shows_the_state_after_it(method):
    impulses = {0: [1, 2], 0.1 * 3: lambda t, x: -x / 2, 1: 1, 7: 5}
    run = simulate(
        Network(Shunting(), Lattice(2)), 0, 1, t_eval=[0, 0.2, 0.3, 1], impulses=impulses, method=method
    )
    expected = np.outer(np.exp(-run.t) * [1, 1, 0.5, 0.5], [1, 2]) + (run.t == 1)[:, None]
    assert run.state == pytest.approx(expected, abs=3e-6)


def test_an_impulse_stops_at_a_limit():
    run = simulate(Network(Bounded(), Lattice(1)), 0, 2, impulses={1: 5})
    assert run.state[-1] == pytest.approx([1 / np.e], rel=1e-5)


def test_a_function_gets_the_state_in_volts():
    net = Network(Membrane(1.0, 1.0, v_rest=0.5), Lattice(1))
    assert simulate(net, 0, 2, impulses={1: lambda t, v: v}).state[-1] == pytest.approx([0.5 + 0.5 / np.e])


@pytest.mark.parametrize("method", ["auto", "RK45", "LSODA"])
def test_an_impulse_arrives_again_through_a_delay(method):
    run = simulate(linear(1.0), 0, 6, x0=0, impulses={0: 1, 1.5: -2}, method=method)
    assert run.state[:, 0] == pytest.approx(after_jump(run.t) - 2 * after_jump(run.t - 1.5), abs=5e-6)


@pytest.mark.parametrize("delay", [1.0, GammaDelay(1.0, 2)], ids=str)
def test_an_impulse_where_two_runs_meet_counts_once(delay):
    net, options = linear(delay), {"impulses": {1.5: 1, 2: -2}, "rtol": 1e-9}
    second = simulate(net, 0, 5, history=simulate(net, 0, 2, **options), **options)
    assert second.state[-1] == pytest.approx(simulate(net, 0, 5, **options).state[-1], abs=1e-7)


def test_impulses_go_on_after_the_implicit_method_has_taken_over():
    net = Network(Shunting([1e7, 1]), Lattice(2))
    run = simulate(net, [1e7, 0], 3, t_eval=[2, 2 + 1e-7, 3], x0=1, impulses={2: 1})
    assert "ESDIRK4" in run.stats.method
    expected = [[2, 1 + np.e**-2], [1 + 1 / np.e, 1 + np.e**-2], [1, np.e**-3 + 1 / np.e]]
    assert run.state == pytest.approx(np.array(expected), abs=1e-5)


def test_a_thin_lattice_takes_impulses_in_its_own_shape():
    kick = np.arange(3000.0).reshape(1500, 2)
    run = simulate(Network(Shunting(), Lattice(kick.shape)), 0, 2, t_eval=[2], impulses={1: kick})
    assert run.state[0] == pytest.approx(kick / np.e, rel=1e-5)


@pytest.mark.parametrize(
    ("impulses", "message"),
    [
        ([1, 2], "expected a dict from time to change"),
        ({-1: 1}, "a time: cannot be negative"),
        ({1: [1, 2, 3]}, r"impulses at t = 1: shape \(3,\) does not fit"),
        ({1: lambda t, x: np.nan}, "impulses at t = 1: must be finite"),
    ],
)
def test_a_bad_impulse_is_named(impulses, message):
    with pytest.raises(ValueError, match=message):
        simulate(Network(Shunting(), Lattice(2)), 0, 2, impulses=impulses)


@pytest.mark.parametrize("method", SCIPY)
def test_scipys_solvers_follow_a_delay(method):
    run = simulate(linear(1.0), 0, 8, x0=1, method=method)
    assert run.state[:, 0] == pytest.approx(after_jump(run.t + 1), abs=5e-6)


@pytest.mark.parametrize("method", ["RK45", "DOP853", "Radau", "BDF", "LSODA"])
@pytest.mark.parametrize("delay", [1e-6, Signal("abs(sin(t))"), np.array([0.3, 1.1])], ids=str)
def test_scipys_solvers_take_delays_that_are_tiny_vanish_or_differ(delay, method):
    """The input is chosen so that x = cos(t) solves the equation at all times."""
    late = Signal("cos(t - abs(sin(t)))") if callable(delay) else Signal("cos(t - d)", d=delay)
    u = Signal("cos(t) - sin(t)") + late / 2
    run = simulate(linear(delay, -0.5, 1, 2), u, 5, history=np.cos, method=method, rtol=5e-5)
    assert run.state == pytest.approx(np.cos(run.t)[:, None].repeat(2, 1), abs=5e-6)
    assert run.stats.steps < 1500


@pytest.mark.parametrize("method", ["Radau", "BDF"])
def test_a_stiff_network_with_a_delay_takes_few_steps(method):
    u = Signal("1e8*(cos(t) + cos(t - 1)/2) - sin(t)")
    run = simulate(linear(1.0, -5e7, 1e8), u, 5, history=np.cos, method=method, rtol=1e-5)
    assert run.state[:, 0] == pytest.approx(np.cos(run.t), abs=2e-5)
    assert run.stats.steps < 600


def test_a_run_of_scipys_goes_on_with_another_method():
    net = Network(ChuaYang(), Lattice(1), feedback=-0.5, control=1, delays={"feedback": 1, "control": 0.7})
    second = simulate(net, np.sin, 6, history=simulate(net, np.sin, 3, method="DOP853"))
    assert second.state[-1] == pytest.approx(simulate(net, np.sin, 6).state[-1], abs=3e-6)
