"""Error bounds and brackets hold for the very numbers that are returned."""

from fractions import Fraction

import pytest

from cnnsim import ChuaYang, Lattice, Membrane, Network, Shunting, analysis, settle

REST, BIAS, INPUT = Fraction(-0.07), -0.6 + 1e-9, Fraction(0.3) - Fraction(1, 2**30)
NEURON = Network(Membrane(v_rest=-0.07), Lattice(1))


@pytest.mark.parametrize("rtol", [1e-3, 1e-8])
@pytest.mark.parametrize(
    ("net", "u", "rest", "swing"),
    [
        *((NEURON, i, REST, Fraction(i) / Fraction(1e-6)) for i in (1e-9, 1e-12, 1e-17)),
        (
            Network(ChuaYang(BIAS), Lattice(1), control=[0.1, 0.2, 0.3]),
            1,
            0,
            sum(map(Fraction, (0.1, 0.2, 0.3, BIAS))),
        ),
        (
            Network(Shunting(0.1, "-x/3", feedforward=True), Lattice(1), inhibition=1),
            float(INPUT),
            0,
            INPUT / (Fraction(0.1) - INPUT / 3),
        ),
    ],
)
def test_a_resting_voltage_or_a_cancelling_sum_widens_them(net, u, rest, swing, rtol):
    found, (low, high) = settle(net, u, rtol=rtol), analysis.brackets(net, u, steps=3)
    error = abs((Fraction(found.state[0]) - rest) / swing - 1)
    assert error <= (found.error_bound or 1)
    assert found.error_bound is not None or rtol < 1e-3
    assert Fraction(low[0]) <= rest + swing <= Fraction(high[0])


def test_a_sum_that_cancels_altogether_proves_nothing():
    net = Network(ChuaYang(-0.6), Lattice(1), control=[0.1, 0.2, 0.3])
    assert settle(net, 1).error_bound is None
    with pytest.raises(ValueError, match="cancels"):
        analysis.brackets(net, 1)
