"""Delays that vary in time and from cell to cell, pasts that are functions, and runs that go on."""

import bisect
import pickle
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from examples import gap
from scipy.integrate import solve_ivp

import cnnsim
from cnnsim import Frames, Lattice, Network, Shunting, Signal, settle, simulate

STORED = Path(__file__).parent / "stored"


@dataclass(frozen=True)
class Linear(cnnsim.Cell):
    leak: float = 1.0

    couplings = ("echo", "drive")

    def rate(self, x, echo, drive):
        return -self.leak * x + echo + drive

    def send(self, x, u):
        return x, u


def lone(delay, echo=-0.9, leak=1.0, **delays):
    return Network(Linear(leak), Lattice(1), echo=echo, drive=1, delays={"echo": delay, **delays})


def method_of_steps(rate, history, times, stretch):
    """SciPy's DOP853 on ``rate(t, x, past)``, in stretches that are no longer than the shortest delay."""
    ends, parts = [0.0], [history]

    def past(t):
        return parts[min(bisect.bisect_left(ends, t), len(parts) - 1)](t)

    while (t := ends[-1]) < times[-1]:
        options = {"method": "DOP853", "rtol": 1e-10, "atol": 1e-12, "dense_output": True}
        parts.append(solve_ivp(rate, (t, t + stretch), past(t), args=(past,), **options).sol)
        ends.append(t + stretch)
    return np.array([past(t) for t in times])


KERNEL = np.array([[0.1, 0.2, 0.1], [0.3, 0.0, 0.2], [0.0, 0.4, 0.1]])
RATES = np.arange(1, 10).reshape(3, 3) ** 0.5


def neighbours(x):
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x.reshape(3, 3), 1), (3, 3))
    return (windows * KERNEL).sum(axis=(2, 3)).ravel()


def wavy_past(t):
    return 0.5 + 0.4 * np.cos(3 * RATES * t + 1)


@pytest.mark.parametrize("formulas", [True, False], ids=["formulas", "functions"])
def test_an_almost_periodic_array_agrees_with_the_method_of_steps(formulas):
    decay, gain = lambda t: 2 + np.sin(RATES * t), lambda t: 1 + np.cos(np.sqrt(2) * t) / 2
    u, delay = lambda t: 3 + np.sin(t) + np.cos(np.pi * RATES * t), lambda t: 1 + np.sin(np.sqrt(3) * t) / 2

    def rate(t, x, past):
        return u(t).ravel() - (decay(t).ravel() + gain(t) * neighbours(np.tanh(past(t - delay(t))))) * x

    given = decay, Signal(gain), u, delay
    if formulas:
        texts = "2 + sin(r*t)", "1 + cos(sqrt(2)*t)/2", "3 + sin(t) + cos(pi*r*t)", "1 + sin(sqrt(3)*t)/2"
        given = [Signal(text, r=RATES) for text in texts]
    cell = Shunting(given[0], activation="tanh")
    net = Network(cell, Lattice((3, 3), 0), inhibition=KERNEL * given[1], delays={"inhibition": given[3]})
    run = simulate(net, given[2], 6, history=wavy_past)
    expected = method_of_steps(rate, lambda t: wavy_past(t).ravel(), run.t, 0.5)
    assert run.state.reshape(-1, 9) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("delay", [Signal("t/2"), lambda t: t / 2], ids=["formula", "function"])
def test_a_delay_that_starts_at_zero_and_has_no_bound(delay):
    run = simulate(lone(delay, echo=1, leak=0.0), 0, 5, x0=1)
    k = np.arange(1, 30)
    exact = 1 + np.cumprod(run.t[:, None] / k / 2.0 ** (k - 1), axis=1).sum(axis=1)
    assert gap(run.state[:, 0], exact) < 1e-6


@pytest.mark.parametrize("formula", ["1 + sin(t)", "1 + cos(4*t)", "abs(sin(t))"])
def test_a_delay_touches_zero_or_outruns_the_time(formula):
    # The input is chosen so that cos(t) is the solution.
    delay = Signal(formula)
    run = simulate(
        lone(delay), lambda t: np.cos(t) - np.sin(t) + 0.9 * np.cos(t - delay(t)), 8, history=np.cos
    )
    assert run.state[:, 0] == pytest.approx(np.cos(run.t), abs=1e-6)


@pytest.mark.parametrize("delay", [Signal("1 + 0*t"), Signal("1 + t/2"), Signal("2 - t/2")])
def test_a_jump_at_the_start_arrives_on_time(delay):
    net = lone(delay, echo=1, leak=0.0)
    arrival = 1 / (1 - (delay(1.0) - delay(0.0))) * delay(0.0)
    run = simulate(net, 0, 1.4 * arrival, x0=1, history=lambda t: 0)
    assert run.state[:, 0] == pytest.approx(1 + np.maximum(run.t - arrival, 0), abs=1e-10)
    assert run.stats.rejected == 0


def test_a_jump_is_passed_again_when_the_delay_jumps_back_over_it():
    net = lone(Frames([0, 1.5], [1, 3]), echo=1, leak=0.0)
    run = simulate(net, 0, 4, x0=1, history=lambda t: 0)
    assert run.state[:, 0] == pytest.approx(
        1 + np.clip(run.t - 1, 0, 0.5) + np.maximum(run.t - 3, 0), abs=1e-9
    )


def test_a_short_pulse_in_the_history_arrives():
    run = simulate(lone(2.0, echo=1, leak=0.0), 0, 2, history=lambda t: float(-1.3 < t < -1.25))
    assert run.state[:, 0] == pytest.approx(np.clip(run.t - 0.7, 0, 0.05), abs=1e-9)


@pytest.mark.parametrize("delay", [Signal("1 - t/3"), lambda t: 1 - t / 3], ids=["formula", "function"])
def test_a_negative_delay_is_refused_with_its_time(delay):
    with pytest.raises(ValueError, match=r"delays\['echo'\]: a delay cannot be negative, got .* at t = 3\.0"):
        simulate(lone(delay), 1, 5)


@pytest.mark.parametrize(
    "delays", [0.4 + RATES / 4, Signal("0.7 + sin(r*t)/4", r=RATES)], ids=["fixed", "varying"]
)
def test_each_cell_has_its_own_delay(delays):
    def rate(t, x, past):
        late = (delays(t) if callable(delays) else delays).ravel()
        return RATES.ravel() - (1 + np.array([neighbours(past(t - late[i]))[i] for i in range(9)])) * x

    net = Network(Shunting(), Lattice((3, 3), 0), inhibition=KERNEL, delays={"inhibition": delays})
    run = simulate(net, RATES, 1.6, history=wavy_past)
    expected = method_of_steps(rate, lambda t: wavy_past(t).ravel(), run.t, 0.4)
    assert run.state.reshape(-1, 9) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("cells", [3, 20])
@pytest.mark.parametrize("u", [Frames([0, 0.5], [1, 3]), np.cos], ids=["frames", "function"])
def test_each_cell_receives_the_input_with_its_own_delay(cells, u):
    late = np.linspace(0, 2, cells)
    run = simulate(Network(Linear(0.0), Lattice(cells), drive=1, delays={"drive": late}), u, 3)
    since = np.maximum(run.t[:, None] - late, 0)
    extra = 2 * np.maximum(since - 0.5, 0) if isinstance(u, Frames) else np.sin(since) - since
    assert run.state == pytest.approx(run.t[:, None] + extra, abs=1e-5)


def test_settle_takes_delays_that_vary():
    for delay in (Signal("1 + sin(t)/2"), np.array([0.5, 1.0])):
        net = Network(Linear(), Lattice(2), echo=-0.5, drive=1, delays={"echo": delay})
        assert settle(net, 3.0).state == pytest.approx([2, 2], rel=1e-7)


def test_the_compiled_loop_takes_the_steps_that_python_takes(monkeypatch):
    net = lone(Signal("1 + sin(t)"))
    compiled = simulate(net, 1.0, 6, x0=1, history=lambda t: 0)
    monkeypatch.setenv("CNNSIM_BACKEND", "numpy")
    plain = simulate(net, 1.0, 6, x0=1, history=lambda t: 0)
    assert plain.stats.steps == compiled.stats.steps
    assert gap(plain.state, compiled.state) < 1e-9


def test_memory_does_not_grow_under_a_delay_that_varies():
    net, peaks = Network(Linear(0.0), Lattice(2000), echo=-1.6, delays={"echo": Signal("1 + sin(t)/9")}), []
    for t_end in (1, 10, 80):
        tracemalloc.start()
        simulate(net, 0, t_end, x0=1, t_eval=[t_end], max_step=1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.3 * peaks[1]


STEPS = Frames([0, 0.4, 2.5], [1, -2, 0.5])


@pytest.mark.parametrize(
    ("net", "u"),
    [
        (lone(0.0), np.cos),
        (lone(1.3), STEPS),
        (lone(Signal("1 + sin(t)")), 1.0),
        (lone(0.0, drive=1.9), STEPS),
        (lone(0.7, drive=1.9), np.cos),
        (Network(Linear(), Lattice(2), echo=[0.4, -1, 0], drive=1, delays={"echo": [0.3, 1.4]}), 1.0),
    ],
    ids=["no delay", "constant", "varying", "late frames", "late function", "per cell"],
)
def test_a_run_goes_on_as_if_it_had_not_stopped(net, u, tmp_path):
    whole = simulate(net, u, 5, history=np.sin, t_eval=np.linspace(1.5, 5, 101), rtol=1e-8)
    simulate(net, u, 1, history=np.sin, t_eval=[0.2]).save(tmp_path / "first")
    second = simulate(net, u, 1.5, history=cnnsim.load(tmp_path / "first"), t_eval=[1.5])
    before = pickle.dumps(second)
    for _ in range(2):
        third = simulate(net, u, 5, history=second)
        assert third.t == pytest.approx(whole.t)
        assert gap(third.state, whole.state) < 1e-5
    assert pickle.dumps(second) == before


def test_the_earlier_input_is_still_on_its_way():
    net = lone(0.0, echo=0, leak=0.0, drive=2.0)
    run = simulate(net, 5.0, 6, history=simulate(net, 1.0, 3), x0=0)
    assert run.state[:, 0] == pytest.approx(run.t - 3 + 4 * np.maximum(run.t - 5, 0), abs=1e-9)


def test_a_run_goes_on_from_a_thin_lattice_and_with_another_resting_state(rng):
    cell, x0 = cnnsim.Membrane(1.0, 1.0, v_rest=0.2), rng.uniform(0.2, 1, (700, 3))
    net = Network(cell, Lattice((700, 3)), inhibition=KERNEL, delays={"inhibition": 0.5})
    first = simulate(net, 1.0, 1, x0=x0, t_eval=[0])
    assert gap(simulate(net, 1.0, 2, history=first).state[-1], simulate(net, 1.0, 2, x0=x0).state[-1]) < 1e-5
    with pytest.raises(ValueError, match="would have sent something else"):
        simulate(net.replace(v_rest=0.1), 1.0, 1.1, history=first)
    moved = simulate(net.replace(v_rest=0.1, inhibition_delay=0.0), 1.0, 1.1, history=first)
    assert gap(moved.state[0], simulate(net, 1.0, 1, x0=x0).state[-1]) < 1e-9


@pytest.mark.parametrize("history", [None, np.cos])
def test_a_past_that_was_not_kept_is_not_taken_for_constant(history):
    first = simulate(lone(1.0, echo=0), 1.0, 2, history=history)
    with pytest.raises(ValueError, match="the past is known only from t = 2"):
        simulate(lone(1.0), 1.0, 3, history=first)


def test_a_later_run_cannot_change_what_is_already_on_its_way(tmp_path):
    cell = Shunting(activation="exponential")
    net = Network(cell, Lattice(3), inhibition=[1, 0, 1], delays={"inhibition": 1.0})
    (first := simulate(net, 1.0, 2)).save(tmp_path / "first.npz")
    for earlier in (first, cnnsim.load(tmp_path / "first.npz")):
        for change in ({"beta": 0.3}, {"activation": "tanh"}, {"beta": Frames([0, 1.5], [0.3, 1])}):
            with pytest.raises(ValueError, match="would have sent something else"):
                simulate(net.replace(**change), 1.0, 4, history=earlier)
    switched = net.replace(beta=Frames([0, 2], [1, 0.3]))
    second = simulate(switched, 1.0, 4, history=first)
    third = simulate(net.replace(beta=0.3), 1.0, 5, history=second)
    assert gap(third.state[-1], simulate(switched, 1.0, 5).state[-1]) < 1e-5


def test_stored_runs_go_on():
    run = simulate(Network(Shunting(), Lattice(2)), 1.0, 9, history=cnnsim.load(STORED / "run-1.npz"))
    assert run.state[:, 0] == pytest.approx(-np.expm1(-run.t), abs=1e-6)
    # dx/dt = -x(t - 1) from x = 1, stored at t = 1.5.
    run = simulate(lone(1.0, echo=-1, leak=0.0), 0, 3, history=cnnsim.load(STORED / "run-2.npz"))
    assert run.state[-1, 0] == pytest.approx(-1 / 6, abs=1e-9)


@pytest.mark.parametrize(
    ("net", "t_end", "message"),
    [
        (lone(0.5), 9, r"reads the state at t = 1\.5, and the past is known only from t = 2"),
        (lone(0.0, drive=0.5), 9, r"reads the input at t = 1\.5"),
        (lone(0.0), 2, "t_end: must be later than the end of the earlier run, 2"),
        (Network(Linear(), Lattice(2)), 9, "the earlier run has the shape"),
    ],
)
def test_a_run_that_cannot_be_continued_is_refused(net, t_end, message):
    with pytest.raises(ValueError, match=message):
        simulate(net, 1.0, t_end, history=simulate(lone(0.0), 1.0, 2))


@pytest.mark.parametrize(
    ("history", "message"),
    [
        (1.0, "pass a constant past as x0"),
        (lambda t: np.nan if t < -0.5 else 0, "history at t = -1: must be finite"),
    ],
)
def test_a_bad_history_is_named(history, message):
    with pytest.raises(ValueError, match=message):
        simulate(lone(1.0), 1.0, 2, history=history)


def test_every_cell_of_a_large_array_reads_its_own_past(rng):
    # dx/dt = -x(t - 1) from a constant past reaches -1/6 of it at t = 3.
    net, x0 = Network(Linear(0.0), Lattice(5001), echo=-1, delays={"echo": 1.0}), rng.uniform(1, 2, 5001)
    assert simulate(net, 0, 3, x0=x0, t_eval=[3]).state[0] == pytest.approx(-x0 / 6, abs=1e-8)


@pytest.mark.parametrize("delay", [0.0, 1.0])
def test_a_run_depends_on_no_earlier_run_and_on_no_other_thread(delay):
    def run(net, k):
        return simulate(net, 10.0**-k, 3 + k, x0=(-1) ** k * 100.0**-k)

    net, order = lone(delay), [0, 3, 1, 2] * 10
    fresh = [run(lone(delay), k) for k in range(4)]
    with ThreadPoolExecutor(4) as pool:
        again = list(pool.map(run, [net] * len(order), order))
    for k, found in zip(order, again, strict=True):
        assert np.array_equal(found.state, fresh[k].state)
        assert found.stats == fresh[k].stats
        assert not delay or np.array_equal(found.past.x, fresh[k].past.x)


def test_a_delay_that_is_a_function_is_read_again_in_the_next_run():
    late = [1.0]
    net = lone(lambda t: late[0])
    simulate(net, 0, 1e-3, history=np.cos, max_step=1)
    late[0] = 2.0
    found, expected = (simulate(n, 0, 1e-3, history=np.cos) for n in (net, lone(lambda t: 2.0)))
    assert np.array_equal(found.state, expected.state)


def test_a_large_network_is_not_kept_after_its_run():
    net = Network(Linear(), Lattice(20_000), echo=-0.9, drive=1, delays={"echo": 1.0})
    simulate(net, 1.0, 1, t_eval=[1])
    kept = weakref.ref(net)
    del net
    assert kept() is None


@pytest.mark.parametrize("delay", [100.0, 1e6])
def test_a_run_reads_a_short_part_of_a_long_history(delay):
    net = lone(delay, echo=1.0, leak=0.0)
    run = simulate(net, 0, 2, history=np.cos)
    assert run.state[:, 0] == pytest.approx(1 + np.sin(run.t - delay) + np.sin(delay), abs=1e-6)
    if delay < 1e6:
        later = simulate(net, 0, 9, history=run)
        assert later.state[:, 0] == pytest.approx(1 + np.sin(later.t - delay) + np.sin(delay), abs=1e-5)
    else:
        with pytest.raises(ValueError, match="make one longer run"):
            simulate(net, 0, 9, history=run)


def test_a_rate_that_is_not_finite_at_the_start_is_named():
    with pytest.raises(ValueError, match="not finite at the start"):
        simulate(lone(1.0, echo=1e300), 0, 1, x0=1e300)
