import numpy as np
import pytest
from examples import PAIR, RING8, Adapting, array, gap, shunting
from scipy import ndimage

from cnnsim import ChuaYang, Lattice, Network, NotSettled, iterate


@pytest.mark.parametrize(
    ("steps", "value"), [(0, 5), (1, 5 / 11), (2, 55 / 21), (20, 1.35392045), (None, 1.35078106)]
)
def test_the_constant_example_of_pontecorvo_4_2_1_2(steps, value):
    assert iterate(array(9, [1, 0, 1], decay=1), 5, steps) == pytest.approx(value, abs=1e-8)


def test_the_step_example_of_pontecorvo_4_2_1_3():
    x = iterate(array(50, [1, 0, 0], decay=0.1), np.repeat([5, 10], 25), steps=1)
    assert x[24:27] == pytest.approx([0.980, 1.96, 0.990], abs=1e-3)


@pytest.mark.parametrize("steps", [1, 6, 7, 8, 15])
def test_each_step_is_equation_4_3(steps, rng):
    expected = u = rng.uniform(0, 9, (140, 150))
    for _ in range(steps):
        expected = u / (0.1 + ndimage.correlate(np.tanh(expected), RING8))
    assert gap(iterate(array(u.shape, activation="tanh"), u, steps), expected) < 1e-13


def test_a_chua_yang_step_starts_from_rest():
    net = Network(ChuaYang(bias=0.5), Lattice(1), feedback=2, control=1)
    assert [iterate(net, 0.25, steps)[0] for steps in range(4)] == [0, 0.75, 2.25, 2.75]


def test_a_cell_that_is_not_linear_in_its_state_takes_the_root():
    # 7/3 - v - v³/3 - w = 0 and w = v.
    assert iterate(Network(Adapting(), Lattice(2)), 7 / 3, steps=1) == pytest.approx(np.ones((2, 2)))


def test_black_pixels_without_decay_stay_black():
    assert iterate(array(5, [1, 0, 1], decay=0), [0, 0, 0, 2, 2], steps=1).tolist() == [0, 0, 0, 1, 0.5]


def test_a_cycle_is_reported_with_its_period():
    with pytest.raises(NotSettled, match="cycle of 2") as caught:
        iterate(shunting(PAIR, decay=0), 5)
    assert (caught.value.reason, caught.value.period) == ("oscillates", 2)


def test_a_division_by_zero_is_an_error_not_an_infinity():
    with pytest.raises(NotSettled, match="divides by zero"):
        iterate(shunting(PAIR, decay=0), 5, steps=1, x0=0)


def test_slow_alternation_still_reaches_its_limit():
    assert iterate(shunting(PAIR, decay=0.01), 256) == pytest.approx(
        (np.sqrt(1024.0001) - 0.01) / 2, rel=1e-9
    )


@pytest.mark.parametrize("steps", [-1, 1.5, True])
def test_steps_must_be_a_whole_number(steps):
    with pytest.raises(ValueError, match="steps"):
        iterate(shunting(PAIR), 5, steps)
