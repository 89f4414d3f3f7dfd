"""Gradients and training on characterised transistor arrays. ngspice judges the trained circuits."""

import numpy as np
import pytest

import cnnsim
from cnnsim import ChuaYang, Lattice, Network, Shunting, learn, spice

pytestmark = [pytest.mark.extras, pytest.mark.usefixtures("ngspice")]
approx = pytest.approx


def assert_slopes(array, u, x0, t_end, rng):
    """Each slope along a random direction, against central differences."""
    target = rng.random(array.shape)

    def loss(input=u, x0=x0, **changes):
        net = array.replace(**changes)
        if t_end is None:
            return np.mean((cnnsim.settle(net, input, rtol=1e-13).output - target) ** 2)
        run = cnnsim.simulate(net, input, t_end, x0=x0, t_eval=[t_end], rtol=1e-11)
        return np.mean((run.output - target) ** 2)

    value, slopes = learn.gradient(array, u, target, t_end, x0=x0, rtol=1e-8)
    assert value == approx(loss(), rel=1e-7)
    slopes["x0"] = slopes["x0"].reshape(*array.shape, -1)[..., 0]
    values = array.cell.parameters | {name: weights.kernel for name, weights in array.weights.items()}
    values |= {"input": u, "x0": x0}
    assert slopes.keys() == values.keys()
    for name, given in values.items():
        step = 1e-5 * given * rng.uniform(-1, 1, given.shape)
        change = (loss(**{name: given + step}) - loss(**{name: given - step})) / 2
        assert np.sum(slopes[name] * step) == approx(change, rel=1e-5, abs=1e-11 * value), name


@pytest.mark.parametrize("t_end", [None, 1.5])
@pytest.mark.parametrize("seed", [None, 7])
def test_slopes_through_tables_and_the_operating_point(seed, t_end, subthreshold_design, rng):
    array = spice.characterise(subthreshold_design.at(seed=seed))
    assert_slopes(array, *rng.uniform(0.2, 0.9, (2, 6, 6)), t_end, rng)


@pytest.mark.parametrize("circuit", ["triode", "log-domain", "ota"])
def test_slopes_of_each_circuit_with_virtual_cells(circuit, rng):
    cell, name = (ChuaYang(0.1), "feedback") if circuit == "ota" else (Shunting(1.0), "inhibition")
    weights = {name: [0.5, 0, 0.25]} | ({"control": 1} if circuit == "ota" else {})
    design = spice.design(Network(cell, Lattice(11, 0.4), **weights), (0, 1), circuit=circuit)
    assert_slopes(spice.characterise(design.at(temperature=40)), *rng.uniform(0.1, 0.4, (2, 11)), 1.0, rng)


def test_a_start_below_the_floor_of_a_logarithm_has_no_slope(subthreshold_design):
    array, x0 = spice.characterise(subthreshold_design), np.eye(6) / 2
    slopes = learn.gradient(array, 0.5, 0.0, 0.5, x0=x0, free="x0")[1]["x0"][..., 0]
    assert np.array_equal(slopes != 0, x0 != 0)
