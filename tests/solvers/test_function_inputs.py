"""No solver steps over a part of an input that is a function of time."""

import math

import numpy as np
import pytest

import cnnsim
from cnnsim import Lattice, Membrane, Network, Shunting, hardware

CELL = Network(Shunting(decay=1.0), Lattice(1))


def after_clock(rise, fall, period=1.0):
    """The periodic state of dx/dt = u - x at the end of a period in which u is 1 from `rise` to `fall`."""
    return (math.exp(fall - period) - math.exp(rise - period)) / -math.expm1(-period)


def end(net, function, t_end, **options):
    return cnnsim.simulate(net, function, t_end, t_eval=[t_end], **options).state[0]


@pytest.mark.parametrize("method", ["auto", "RK45", "LSODA"])
def test_a_clock_in_step_with_the_solver(method):
    found = end(CELL, lambda t: float(0.4 <= t % 1 < 0.8), 100, method=method)
    assert found == pytest.approx(after_clock(0.4, 0.8), rel=1e-6)


@pytest.mark.parametrize(("width", "periods"), [(1e-2, 100), (1e-3, 50), (0.1, 610)])
def test_narrow_pulses_are_all_found(width, periods):
    counter = Network(Shunting(decay=0.0), Lattice(1))
    assert end(counter, lambda t: 0.5 <= t % 1 < 0.5 + width, periods) == pytest.approx(periods * width)


def test_a_smooth_pulse_and_a_small_one_on_a_ramp():
    counter = Network(Shunting(decay=0.0), Lattice(1))
    bump = end(counter, lambda t: math.exp(-(((t - 61.55) / 0.01) ** 2)), 100)
    assert bump == pytest.approx(0.01 * math.sqrt(math.pi), rel=1e-5)
    assert end(counter, lambda t: t / 100 + 0.01 * (0.4 <= t % 1 < 0.8), 100) == pytest.approx(50.4)


def test_the_clock_of_one_dim_cell_among_bright_ones():
    image = np.full((8, 8), 1e8)

    def scene(t):
        image[3, 4] = 0.4 <= t % 1 < 0.8
        return image

    found = end(Network(Shunting(decay=1.0), Lattice((8, 8))), scene, 100)
    assert found[3, 4] == pytest.approx(after_clock(0.4, 0.8), rel=1e-5)


def test_a_clock_in_a_noisy_run():
    net = Network(Membrane(), Lattice(1))
    run = hardware.simulate_noise(net, lambda t: 1e-6 * (0.4 <= t * 1e6 % 1 < 0.8), 1e-4, seed=0)
    assert run.state[-1] == pytest.approx(after_clock(0.4, 0.8), rel=2e-3)


@pytest.mark.parametrize("decay", [1.0, 1e6])
def test_a_function_may_fill_the_same_array_each_time(decay):
    buffer = np.empty(3)

    def wave(t):
        buffer[:] = math.sin(t)
        return buffer

    exact = (decay * math.sin(5) - math.cos(5) + math.exp(-5 * decay)) / (1 + decay**2)
    assert end(Network(Shunting(decay=decay), Lattice(3)), wave, 5) == pytest.approx(exact, rel=1e-6)


def test_what_cannot_be_followed_is_refused(rng):
    with pytest.raises(ValueError, match="two different values"):
        end(CELL, lambda t: rng.random(), 1)
    with pytest.raises(ValueError, match="too short to find them all"):
        end(CELL, lambda t: float(t * 1e5 % 1 < 1e-3), 1)


def test_a_mask_is_never_dropped():
    frame = np.ma.masked_array([1.0, 2.0], [False, True])
    for frames in ([frame, frame], [frame, 0], [[frame], [frame]]):
        with pytest.raises(ValueError, match="masked"):
            cnnsim.Frames([0, 1], frames)


def test_a_dim_pulse_long_after_a_flash():
    found = end(CELL, lambda t: 1e8 if t < 20 else float(98.41 < t < 98.46), 100)
    assert found == pytest.approx(math.exp(-1.54) - math.exp(-1.59), rel=1e-5)
