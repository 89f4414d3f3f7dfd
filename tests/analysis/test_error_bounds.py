"""Error bounds and brackets hold for the very numbers that are returned."""

from fractions import Fraction

import pytest

from cnnsim import ChuaYang, Lattice, Membrane, Network, Shunting, analysis, settle

REST, BIAS, INPUT = Fraction(-0.07), -0.6 + 1e-9, Fraction(0.3) - Fraction(1, 2**30)
NEURON = Network(Membrane(v_rest=-0.07), Lattice(1))


@pytest.mark.parametrize("rtol", [1e-3, 1e-8])
@pytest.mark.parametrize(
    ("net", "u", "rest", "swing", "condition"),
    [
        *((NEURON, i, REST, Fraction(i) / Fraction(1e-6), 0.07e-6 / i) for i in (1e-9, 1e-12, 1e-17)),
        (
            Network(ChuaYang(BIAS), Lattice(1), control=[0.1, 0.2, 0.3]),
            1,
            0,
            sum(map(Fraction, (0.1, 0.2, 0.3, BIAS))),
            1.2 / 1e-9,
        ),
        (
            Network(Shunting(0.1, "-x/3", feedforward=True), Lattice(1), inhibition=1),
            float(INPUT),
            0,
            INPUT / (Fraction(0.1) - INPUT / 3),
            0.2 * 3 * 2**30,
        ),
    ],
)
def test_a_resting_voltage_or_a_cancelling_sum_widens_them(net, u, rest, swing, condition, rtol):
    # The condition is the size of the terms over that of their sum, which multiplies the rounding.
    rounding = 2.0**-53 * (1 + condition)
    found, (low, high) = settle(net, u, rtol=rtol), analysis.brackets(net, u, steps=3)
    error = abs((Fraction(found.state[0]) - rest) / swing - 1)
    if rounding > rtol:
        assert found.error_bound is None
        assert error <= 4 * rounding
    else:
        assert error <= found.error_bound <= rtol
    assert Fraction(low[0]) <= rest + swing <= Fraction(high[0])
    assert high[0] - low[0] <= 2000 * rounding * swing


def test_a_sum_that_cancels_altogether_proves_nothing():
    net = Network(ChuaYang(-0.6), Lattice(1), control=[0.1, 0.2, 0.3])
    assert settle(net, 1).error_bound is None
    with pytest.raises(ValueError, match="cancels"):
        analysis.brackets(net, 1)
