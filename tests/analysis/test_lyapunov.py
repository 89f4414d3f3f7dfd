import numpy as np
import pytest
from examples import CHAOS, CYCLE, ONE_WAY_RING, PAIR, RING8, Adapting, array, chua_yang, shunting
from scipy import integrate

import cnnsim
from cnnsim import Lattice, Membrane, Network, NotSettled, Shunting, analysis

CHAIN = 0.5 * (np.eye(3, k=1) + np.eye(3, k=-1))


@pytest.mark.parametrize(
    ("activation", "value", "slope"),
    [
        ("linear", 3.61370564, -0.125),
        ("saturating", 1.65353, -0.211419753),
        ("tanh", 2.74453648, -0.219956901),
    ],
)
def test_equation_3_9_and_its_rate_of_fall(activation, value, slope):
    net, u, x = shunting(CHAIN, activation=activation), [2, 3, 1], np.array([1, 2, 0.5])
    step = 1e-4 * cnnsim.System(net, u)(0, x)
    before, here, after = analysis.energy(net, u, [x - step, x, x + step])
    assert here == pytest.approx(value, abs=1e-6)
    assert (after - before) / 2e-4 == pytest.approx(slope, abs=1e-6)


@pytest.mark.parametrize("x", [1e-200, 1e-3, 1.99, 2.01, 1e5])
def test_the_integral_is_right_across_a_corner_and_at_extremes(x):
    found = analysis.energy(shunting([[0]], decay=0, activation="min(x, 2)"), 1, [x])
    assert found == pytest.approx(-np.log(min(x, 2)), rel=1e-9)


def test_each_cell_may_have_its_own_activation():
    net = Network(Shunting(0, "exponential", beta=[0.5, 2]), Lattice(2))
    parts = [integrate.quad(lambda s, b=b: np.exp(-s / b) / b / s, 1, 3)[0] for b in (0.5, 2)]
    assert analysis.energy(net, 1, [3, 3]) == pytest.approx(-sum(parts), rel=1e-9)


@pytest.mark.parametrize("boundary", ["reflect", 0.7])
@pytest.mark.parametrize(
    "f", ["linear", "rectified", "saturating", "tanh", "exponential", "clip", "sign", "x**2"]
)
def test_the_energy_falls_from_rest_with_black_pixels_and_is_never_nan(f, boundary, rng):
    u = 3 * rng.random((5, 6)) * (rng.random((5, 6)) < 0.7)
    net = array(u.shape, activation=f, boundary=boundary)
    values = analysis.energy(net, u, cnnsim.simulate(net, u, 5, rtol=1e-9).state)
    assert np.isfinite(values[1:]).all()
    assert np.isposinf(values[0]) == (f != "x**2")
    assert values[0] > values[1]
    assert np.diff(values[1:]).max() < 1e-8


def test_with_no_input_the_energy_decays_to_zero():
    net = shunting(PAIR)
    values = analysis.energy(net, 0, cnnsim.simulate(net, 0, 40, x0=[1, 2]).state)
    assert values[0] == 5
    assert values[-1] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    ("net", "u", "x0", "t_end"),
    [
        (shunting(PAIR, decay=0), [5, 6], 0.1, 50),
        (shunting(PAIR, activation="x**2"), [-3, 4], [2, -1], 3),
        (Network(Shunting(feedforward=True), Lattice(3), inhibition=[1, 0, 0]), [1, 2, 3], 0, 2),
        (
            Network(
                Membrane([1e-12, 3e-12], v_rest=0.9, v_scale=0.01), Lattice(2), inhibition=[1e-6, 0, 1e-6]
            ),
            2e-8,
            0.901,
            3e-6,
        ),
    ],
)
def test_the_energy_falls_strictly_outside_the_usual_case(net, u, x0, t_end):
    assert np.diff(analysis.energy(net, u, cnnsim.simulate(net, u, t_end, x0=x0, rtol=1e-9).state)).max() < 0


def test_asymmetric_weights_get_the_contraction_distance():
    function = analysis.lyapunov_function(shunting(ONE_WAY_RING), 6)
    assert function.name == "distance"
    assert function([[2, 2, 2], [2, 1, 8], [0, 2, 2]]) == pytest.approx([0, np.log(4), np.inf], abs=1e-10)


@pytest.mark.parametrize(
    ("net", "u", "state", "message"),
    [
        (shunting(ONE_WAY_RING, activation="x**4"), 10, [1, 1, 1], r"no Lyapunov.*symmetric"),
        (chua_yang(CYCLE), 0, [1, 1], r"no Lyapunov.*symmetric"),
        (shunting(PAIR), -5, [1, 1], r"no Lyapunov.*input ≥ 0"),
        (shunting(PAIR), 5, [-1, 1], "below rest"),
        (shunting(PAIR), 5, [1, 1, 1], "last axes"),
        (Network(Adapting(), Lattice(1)), 1, [[1, 1]], "no Lyapunov"),
    ],
)
def test_where_none_applies_it_says_so(net, u, state, message):
    with pytest.raises(ValueError, match=message):
        analysis.energy(net, u, state)


def test_brackets_are_the_iterates_from_rest():
    assert np.concatenate(analysis.brackets(shunting(PAIR), 6, steps=3)) == pytest.approx(
        [6 / 7] * 2 + [42 / 13] * 2
    )
    with pytest.raises(ValueError, match="decay > 0"):
        analysis.brackets(shunting(PAIR, decay=0), 6)


@pytest.mark.parametrize(
    ("net", "u", "x0", "expected", "slack"),
    [
        (shunting(PAIR), 6, None, -1, 1e-6),
        (chua_yang(CYCLE), 0, 0.1, 0, 0.005),
        (shunting(ONE_WAY_RING, activation="x**4"), 10, [1, 2, 3], 0, 0.02),
        (chua_yang(CHAOS), 0, 0.1, 0.15, 0.04),
    ],
)
def test_the_largest_lyapunov_exponent(net, u, x0, expected, slack):
    assert analysis.lyapunov_exponent(net, u, x0=x0) == pytest.approx(expected, abs=slack)


def test_a_bright_cell_does_not_change_the_exponent_of_dim_ones():
    net = chua_yang(np.pad(CHAOS, (0, 1)), [0, 0, 0, 1e5])
    assert analysis.lyapunov_exponent(net, 0, x0=0.1, t_end=1500) == pytest.approx(0.15, abs=0.04)


def test_a_diverging_run_has_no_exponent():
    with pytest.raises(NotSettled, match="diverges"):
        analysis.lyapunov_exponent(shunting(PAIR), -5)


@pytest.mark.parametrize("size", [30, 900])
def test_the_slowest_modes_of_a_line_are_its_shortest_cosines(size):
    modes = analysis.slowest_modes(array(size, [0.5, 0, 0.5], decay=1), 6, k=3)
    angles = np.pi * (size - np.arange(1, 4)) / size
    assert modes.eigenvalues == pytest.approx(-3 - 2 * np.cos(angles), rel=1e-7)
    cosine = np.abs(np.cos(angles[0] * (np.arange(size) + 0.5)))
    assert np.abs(modes.shapes[0]) == pytest.approx(cosine / cosine.max(), abs=1e-3)


@pytest.mark.parametrize("net", [array((21, 22)), Network(Adapting(2.0), Lattice((3, 4)), inhibition=RING8)])
def test_modes_are_eigenvectors_of_the_jacobian(net, rng):
    u = rng.uniform(0.1, 1, net.shape)
    modes, system = analysis.slowest_modes(net, u), cnnsim.System(net, u)
    jacobian = system.jacobian(0, system.y(cnnsim.settle(net, u).state)).toarray()
    assert modes.eigenvalues.real == pytest.approx(
        np.sort(np.linalg.eigvals(jacobian).real)[:-5:-1], rel=1e-6
    )
    for value, shape in zip(modes.eigenvalues, modes.shapes, strict=True):
        assert jacobian @ shape.ravel() == pytest.approx(value * shape.ravel(), abs=1e-5)
    assert len(modes.plot().axes) == 4


def test_settling_times_are_each_cells_own_in_seconds():
    capacitance = np.array([1e-12, 1e-11, 1e-7])
    settling = analysis.settling_time(
        Network(Membrane(capacitance, v_rest=0.9), Lattice(3)), 1e-9, tolerance=1e-3
    )
    assert settling.map == pytest.approx(np.log(1000) * capacitance / 1e-6, rel=1e-3)
    assert settling.time == settling.map[2]
    assert settling.plot().axes


def test_a_ringing_cell_settles_when_it_last_leaves_the_band():
    net, times = chua_yang([[0.9, -1], [1, 0.9]]), np.linspace(0, 60, 60_001)
    exact = np.exp(-0.1 * times) * np.maximum(np.abs(np.cos(times)), np.abs(np.sin(times)))
    assert analysis.settling_time(net, 0, x0=[0.5, 0]).time == pytest.approx(
        times[exact > 0.01][-1], rel=0.02
    )


@pytest.mark.parametrize(("low", "high"), [(5, 6), (7, 7.0001), (1e-3, 2e-3)])
def test_the_integral_misses_no_bump_in_the_slope(low, high):
    net, x = shunting([[0]], decay=0, activation=f"clip(x, {low}, {high})"), np.geomspace(1e-4, 50, 400)
    exact = np.log(np.clip(x, low, high) / np.clip(1, low, high))
    assert analysis.energy(net, 1, x[:, None]) == pytest.approx(-exact, abs=1e-9)


@pytest.mark.parametrize(("f", "v_scale"), [("exp(x) - 1", 0.025), ("exp(x) - 1", 1e-3), ("x**8", 0.01)])
def test_a_membranes_energy_keeps_its_digits_from_call_to_call(f, v_scale):
    net = Network.from_matrices(Membrane(v_scale=v_scale, activation=f), inhibition=1e-6 * PAIR)
    states = cnnsim.simulate(net, u := 2e-6 * v_scale, 1e-6, x0=[v_scale / 2, v_scale], rtol=1e-10).state
    values = analysis.energy(net, u, states)
    assert np.diff(values).max() < 0
    assert analysis.energy(net, u, states[0]) == pytest.approx(values[0], rel=1e-13, abs=0)


def test_the_settling_time_under_a_delay():
    # dx/dt = -x + x(t - τ)/2 with x = 1/2 before the start is (1 + exp(-t))/4 until t = τ.
    net = cnnsim.Network(cnnsim.ChuaYang(), cnnsim.Lattice(1), feedback=0.5, delays={"feedback": 5.0})
    assert analysis.settling_time(net, 0, x0=0.5, tolerance=0.75).time == pytest.approx(np.log(2), rel=1e-3)


@pytest.mark.parametrize("delay", [1.0, 30.0, cnnsim.GammaDelay(2.0, 2)])
def test_a_delayed_cell_has_settled_only_when_it_leaves_the_band_no_more(delay):
    net = cnnsim.Network(cnnsim.ChuaYang(0.3), cnnsim.Lattice(1), feedback=-0.5, delays={"feedback": delay})
    run = cnnsim.simulate(net, 0, 300, t_eval=np.linspace(0, 300, 100_001), rtol=1e-9)
    last = run.t[np.abs(run.state[:, 0] / 0.2 - 1) > 0.01][-1]
    assert analysis.settling_time(net, 0).time == pytest.approx(last, rel=3e-3)
