import matplotlib.pyplot as plt
import numpy as np
import pytest
from examples import PAIR, RING4, Adapting, array, gap, shunting
from scipy import optimize

import cnnsim
from cnnsim import analysis

approx = pytest.approx
RECTANGLE = np.r_[np.ones(5), 0, np.ones(5)] / 10


def line(kernel=RECTANGLE, activation="linear", feedforward=True, size=64):
    cell = cnnsim.Shunting(1.0, activation, feedforward)
    return cnnsim.Network(cell, cnnsim.Lattice(size, "wrap"), inhibition=kernel)


def chua_yang(feedback, control):
    return cnnsim.Network(cnnsim.ChuaYang(), cnnsim.Lattice(41), feedback=feedback, control=control)


# Pontecorvo 1998, eqs. 4.9, 4.13, 4.14, 4.17 and 4.21, for I0 = 10, a = 1 and r = 5.
@pytest.mark.parametrize(
    ("activation", "expected"),
    [
        (
            "linear",
            [0.90909091, 0.090909091, -0.0082644628, 0.0082644628, 0.11485481, 0.0089474763, 1.0826446],
        ),
        ("saturating", [5.2380952, 0.52380952, -0.0022675737, 0.50113379, 0.53037966, 0.27442784, 1.0001874]),
    ],
)
def test_the_thesis_closed_forms(activation, expected):
    s = analysis.small_signal(line(activation=activation), 10)
    assert s.impulse_response.shape == (11,)
    found = [s.operating_point, *s.impulse_response[5:7], s.dc_gain, s.frequency_response(0.7)]
    assert [*found, s.variance_ratio, s.noise_figure] == approx(expected, rel=1e-7)


@pytest.mark.parametrize(
    ("cell", "couplings", "level"),
    [
        (cnnsim.Shunting(feedforward=True), {"inhibition": [1, 0, 0]}, 3.0),
        (cnnsim.Shunting(activation="tanh"), {"inhibition": [[0.3, 0.5, 0], [0, 0, 0.1], [0, 0, 0]]}, 1.0),
        (cnnsim.Shunting(), {"inhibition": np.arange(27).reshape(3, 3, 3) / 2000}, 1.0),
        (cnnsim.Membrane(v_rest=-0.07, v_excite=0, v_scale=0.01), {"inhibition": [5e-7, 0, 1e-7]}, 2e-7),
        (cnnsim.ChuaYang(0.1), {"feedback": [0.4, 0.1, 0], "control": [0, 1, -0.5]}, 0.2),
        (Adapting(), {"inhibition": [0.8, 0, 0.1]}, 2.0),
    ],
    ids=["feedforward", "2-D", "3-D", "membrane", "Chua-Yang", "two states"],
)
def test_the_impulse_response_is_what_settles(cell, couplings, level):
    ndim = np.ndim(next(iter(couplings.values())))
    theory = analysis.small_signal(cnnsim.Network(cell, cnnsim.Lattice((1,) * ndim), **couplings), level)
    expected = np.pad(theory.impulse_response, 1)
    net = cnnsim.Network(cell, cnnsim.Lattice(expected.shape, "wrap"), **couplings)
    impulse = np.zeros(net.shape)
    impulse.flat[net.size // 2] = step = 1e-4 * level
    ends = [cnnsim.settle(net, level + sign * impulse, rtol=1e-12).state for sign in (1, -1)]
    above, below = (end.reshape(*net.shape, -1)[..., 0] for end in ends)
    assert gap((above - below) / (2 * step), expected) < 1e-6
    assert above.flat[0] == approx(theory.operating_point, rel=1e-6)


@pytest.mark.parametrize(
    ("cell", "weight", "level", "omega", "state"),
    [(cnnsim.Membrane(v_scale=0.01), 1e-6, 2e-8, 2e6, 0), (Adapting(), 0.5, 2.0, 1.0, 1)],
    ids=["membrane", "second state"],
)
def test_a_travelling_wave_has_the_predicted_gain_and_phase(cell, weight, level, omega, state):
    net = cnnsim.Network(cell, cnnsim.Lattice(8, "wrap"), inhibition=[weight, 0, 0])
    k, t_end, step = np.pi / 4, 30 / omega, 1e-4 * level
    theory = analysis.small_signal(net, level, state=cell.states[state])

    def wave(t):
        return step * np.exp(1j * (k * np.arange(8) + omega * t))

    run = cnnsim.simulate(net, lambda t: level + wave(t).real, t_end, rtol=1e-8)
    found = run.state[-1].reshape(8, -1)[:, state] - theory.operating_point
    assert gap(found, (theory.frequency_response(k, omega=omega) * wave(t_end)).real) < 1e-3


@pytest.mark.parametrize("feedforward", [True, False])
@pytest.mark.parametrize("activation", ["linear", "saturating"])
@pytest.mark.parametrize("kernel", [RECTANGLE, [0.5, 0.5, 0, 0, 0]], ids=["symmetric", "one-sided"])
def test_simulated_noise_at_20_db_is_within_5_percent(kernel, activation, feedforward, rng):
    net = line(kernel, activation, feedforward, size=100_000)
    theory, state = analysis.small_signal(net, 10), cnnsim.settle(net, rng.normal(10, 1, net.shape)).state
    assert state.var() == approx(theory.noise_variance(1), rel=0.05)
    assert 100 * state.var() / state.mean() ** 2 == approx(theory.noise_figure, rel=0.05)


def test_a_long_recurrent_tail_is_summed_whole():
    # x_n = u_n + 0.999 x_(n-1)
    assert analysis.small_signal(chua_yang([0.999, 0, 0], 1), 0).variance_ratio == approx(1 / (1 - 0.999**2))


def test_ripple_and_cutoff_follow_the_thesis():
    def gain(k):
        return (1 - 10 / 11 * 0.2 * np.cos(np.multiply.outer(k, np.arange(1, 6))).sum(axis=-1)) / 11

    passed = gain(np.linspace(0.8, np.pi, 100_000))
    s = analysis.small_signal(line(), 10)
    assert s.ripple == approx(np.ptp(passed), rel=1e-5)
    assert s.cutoff == approx(optimize.brentq(lambda k: gain(k) - passed.min(), 0, 0.8), rel=1e-5)


@pytest.mark.parametrize(
    ("control", "cutoff"),
    [
        ([-1, 2, -1], 2 * np.arcsin(2**-0.25)),
        ([1, 2, 1], 2 * np.arccos(2**-0.25)),
        ([-1, 0, 1], np.pi / 4),
        ([1, 0, 0], None),
    ],
    ids=["high-pass", "low-pass", "band-pass", "all-pass"],
)
def test_without_ripple_the_cutoff_is_at_half_power(control, cutoff):
    assert analysis.small_signal(chua_yang(0, control), 0).passband() == approx((cutoff, 0), abs=1e-6)


def test_the_passband_is_read_along_the_kernel():
    flat = analysis.small_signal(line([1, 0, 0], feedforward=False), 10)
    upright = analysis.small_signal(array((8, 8), [[1], [0], [0]], decay=1.0), 10)
    assert upright.passband() == approx(flat.passband())
    assert upright.passband(axis=1) == (None, 0)


def test_x0_chooses_the_uniform_state():
    assert analysis.small_signal(chua_yang(2, 1), 0, x0=-0.1).operating_point == approx(-2)


@pytest.mark.parametrize(
    ("net", "level", "message"),
    [
        (shunting(PAIR), 1, "a graph"),
        (array(3, [1, 0, 1], decay=[1, 2, 3]), 1, "decay differs"),
        (array(2, [[1, 0, 1], [1, 0, 2]]), 1, "inhibition differs"),
        (line([0.5, 0, 0.5], "x**2", False), 10, r"unstable: a wave of \(3.14\) rad/cell .* rate \+3"),
        (array(4, [1, 0, 1], decay=0), 1, "unstable"),
        (line([1, 0, 1], feedforward=False), -5, "no stable uniform state"),
        (chua_yang(0.5, 1), 0.5, "corner"),
        (line(), [1, 2], "one number"),
    ],
)
def test_what_the_theory_does_not_cover_is_refused(net, level, message):
    with pytest.raises(ValueError, match=message):
        analysis.small_signal(net, level)


def test_there_is_no_noise_figure_without_a_signal():
    with pytest.raises(ValueError, match="needs a signal"):
        _ = analysis.small_signal(line(), 0).noise_figure


@pytest.mark.parametrize("net", [line(), array((8, 8), RING4), array((4, 4, 4), np.full((3, 3, 3), 0.01))])
def test_the_figure_marks_the_cutoff(net):
    s = analysis.small_signal(net, 10)
    figure = s.plot()
    assert figure.axes[1].lines[-1].get_xdata() == approx([s.cutoff])
    plt.close(figure)
