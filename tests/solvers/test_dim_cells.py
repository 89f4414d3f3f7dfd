"""A dim cell is as accurate, on its own scale, as it would be without its bright neighbours."""

import math
from dataclasses import dataclass

import numpy as np
import pytest
import sympy

import cnnsim
from cnnsim import ChuaYang, Frames, Lattice, Network, NotSettled, Shunting, hardware

#: The roots of x² - 10 x + 1, where two x² cells with input 10 that inhibit each other come to rest.
LOSER, WINNER = 5 - math.sqrt(24), 5 + math.sqrt(24)
RIVALS = [[0, 1, 0], [1, 0, 0], [0, 0, 0]]


def rivals(**fields):
    return Network.from_matrices(Shunting(activation="x**2", **fields), inhibition=RIVALS)


@pytest.mark.parametrize("bright", [1e8, 1e14])
def test_rivals_beside_a_bright_cell(bright):
    u, x0 = [10, 10, bright], [1, 1.01, 0]
    ends = (
        cnnsim.simulate(rivals(), u, 60, x0=x0).state[-1],
        cnnsim.settle(rivals(), u, x0=x0).state,
        cnnsim.iterate(rivals().replace(inhibition=np.array(RIVALS) / 100), u, x0=x0),
    )
    assert ends[0] == pytest.approx([LOSER, WINNER, bright], rel=3e-6)
    assert ends[1] == pytest.approx([LOSER, WINNER, bright], rel=1e-8)
    assert ends[2][0] * (1 + ends[2][1] ** 2 / 100) == pytest.approx(10, rel=1e-9)


@pytest.mark.parametrize("method", ["auto", "RK45", "BDF", "LSODA", "Radau"])
def test_a_fast_dim_cell_beside_a_slow_bright_one(method):
    decay, u = np.array([30, 0.1]), np.array([30e-8, 0.1])
    times = np.linspace(0.02, 1, 50)
    run = cnnsim.simulate(Network(Shunting(decay), Lattice(2)), u, 1, t_eval=times, method=method)
    assert run.state == pytest.approx(-np.expm1(-decay * times[:, None]) * u / decay, rel=3e-6, abs=0)


def test_they_are_as_accurate_in_ngspice(ngspice):
    decay, u, times = np.array([30, 0.1]), np.array([30e-8, 0.1]), np.linspace(0.02, 1, 20)
    run = cnnsim.spice.simulate(Network(Shunting(decay), Lattice(2)), u, 1, t_eval=times)
    exact = -np.expm1(-decay * times[:, None]) * u / decay
    assert (np.abs(run.state - exact).max(axis=0) < 1e-4 * exact.max(axis=0)).all()


def test_they_stay_accurate_in_an_implicit_run():
    run = cnnsim.simulate(rivals(decay=[1, 1, 1e7]), [10, 10, 1e15], 60, x0=[1, 1.01, 0], t_eval=[3, 60])
    alone = cnnsim.simulate(rivals(), 10, 3, x0=[1, 1.01, 0], method="DOP853", rtol=1e-11)
    assert "ESDIRK" in run.stats.method
    assert run.state[:, :2] == pytest.approx(np.array([alone.state[-1, :2], [LOSER, WINNER]]), rel=5e-5)


def test_a_cell_that_has_dimmed_is_measured_on_its_new_scale():
    net = Network(Shunting(decay=1.0), Lattice(1))
    run = cnnsim.simulate(net, Frames([0, 20], [1e8, 1]), 50, t_eval=[40, 50])
    exact = 1 + (1e8 * -math.expm1(-20) - 1) * np.exp(20 - run.t)
    assert run.state[:, 0] == pytest.approx(exact, rel=2e-5)
    assert cnnsim.settle(rivals(), 10, x0=[1e8, 2e8, 0]).state == pytest.approx([LOSER, WINNER, 10], rel=1e-8)


@dataclass(frozen=True)
class Oscillator(cnnsim.Cell):
    omega: float = 1.0
    damping: float = 0.0
    states = ("x", "y")

    def rate(self, x, y, u):
        return u - self.damping * x + self.omega * y, -self.omega * x - self.damping * y


def test_a_dim_oscillator_beside_a_bright_cell_at_rest():
    net, x0 = Network(Oscillator([1, 1], [0, 1]), Lattice(2)), [[1e-8, 0], [1, -1]]
    run = cnnsim.simulate(net, [0, 2], 20, x0=x0)
    assert run.state[:, 0, 0] == pytest.approx(1e-8 * np.cos(run.t), abs=3e-13)
    with pytest.raises(NotSettled, match="oscillates"):
        cnnsim.settle(net, [0, 2], x0=x0, t_max=3000)


def test_a_dim_cycle_of_the_iteration_is_seen():
    net = Network.from_matrices(Shunting(decay=[0, 0, 1]), inhibition=RIVALS)
    with pytest.raises(NotSettled, match="cycle of 2"):
        cnnsim.iterate(net, [5, 5, 1e14])


@dataclass(frozen=True)
class SquareLaw(cnnsim.Cell):
    beta: float
    c: float = 1e-12
    physical = True

    def rate(self, x, u):
        return (u - self.beta * x**2) / self.c


def test_a_dim_cell_in_a_noisy_run():
    # 0.1 pA into 1 pF against 1000 A/V² gives 10 nV times tanh(t / 0.1 µs).
    net = Network(SquareLaw([1e3, 0]), Lattice(2))
    run = hardware.simulate_noise(net, [1e-13, 1e-5], 1e-7, temperature=0, shot=False, t_eval=[1e-7])
    assert run.state[0, 0] == pytest.approx(1e-8 * math.tanh(1), rel=1e-3, abs=0)


def test_rounding_in_terms_that_cancel_does_not_stall_a_run():
    diode = type("Diode", (cnnsim.Cell,), {"rate": lambda self, x: 1 - sympy.exp(x)})()
    run = cnnsim.simulate(Network(diode, Lattice(1)), 0, 100, x0=1, rtol=1e-9)
    assert run.state[:, 0] == pytest.approx(-np.log1p(np.exp(-run.t) * math.expm1(-1)), abs=1e-8)
    assert run.stats.steps < 1000


def test_a_jump_may_start_a_cell_that_was_still():
    switch = type(
        "Switch",
        (cnnsim.Cell,),
        {"couplings": ("w",), "rate": lambda s, x, u, w: u + sympy.Heaviside(w - 0.5) - x},
    )()
    net = Network.from_matrices(switch, w=[[0, 0], [1, 0]])
    for method in ("auto", "RK45"):
        run = cnnsim.simulate(net, [1, 0], 3, method=method)
        assert run.state[-1, 1] == pytest.approx(1 - 2 * math.exp(-3), rel=1e-5)


TIE = Network.from_matrices(ChuaYang(), feedback=[[2, 1], [-2, 3]], control=np.eye(2))


@pytest.mark.parametrize("t_end", [60, 1e7])
def test_on_an_exact_tie_the_run_follows_the_equation_and_settle_says_so(t_end):
    # Both outputs are -1 from the time that the first gets there, and then the second state tends to -1.
    start = {"input": [-0.5, 0], "x0": [0, -1]}
    assert cnnsim.simulate(TIE, t_end=t_end, **start).state[-1] == pytest.approx([-3.5, -1])
    assert cnnsim.settle(TIE, allow_unstable=True, **start).state == pytest.approx([-3.5, -1])
    with pytest.raises(NotSettled, match="tie") as caught:
        cnnsim.settle(TIE, **start)
    assert caught.value.reason == "unstable"


def test_a_corner_that_holds_on_all_sides_is_no_tie():
    # The mode that grows needs one cell inside and one outside, and the one outside does not answer.
    net = Network.from_matrices(ChuaYang(bias=3), feedback=[[0, -2], [-2, 0]])
    assert cnnsim.settle(net, 0, x0=[2, 2]).state == pytest.approx([1, 1])


@pytest.mark.parametrize(("feedback", "reason"), [(1 - 1e-9, "slow"), (1, "slow"), (-1 + 1e-9, "oscillates")])
def test_only_an_iteration_that_turns_back_oscillates(feedback, reason):
    with pytest.raises(NotSettled) as caught:
        cnnsim.iterate(Network(ChuaYang(bias=1e-10), Lattice(1), feedback=feedback), 0)
    assert caught.value.reason == reason


def test_a_corner_in_the_cells_own_feedback_is_not_overshot():
    own = type("Own", (cnnsim.Cell,), {"rate": lambda self, x, u: u - x + 2 * cnnsim.clip(x, 0, 1)})()
    net = Network(own, Lattice(2))
    assert cnnsim.simulate(net, [0, 1], 200, x0=[-1, 0]).state[-1] == pytest.approx([0, 3])
    with pytest.raises(NotSettled, match="tie"):
        cnnsim.settle(net, [0, 1], x0=[-1, 0])


def test_dim_chua_yang_cells_turn_as_they_would_alone():
    # In their linear range the first two cells are an undamped oscillator.
    net = Network.from_matrices(ChuaYang([0, 0, 5]), feedback=[[1, 1, 0], [-1, 1, 0], [0, 0, 2]])
    run = cnnsim.simulate(net, 0, 30, x0=[1e-8, 0, 7])
    assert run.state[:, 0] == pytest.approx(1e-8 * np.cos(run.t), abs=3e-11)
