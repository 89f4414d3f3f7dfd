"""Gradients and training on characterised transistor arrays. ngspice judges the trained circuits."""

import numpy as np
import pytest
from scipy import ndimage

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


def error_in_ngspice(design, u, target):
    return np.abs(spice.simulate(design, u, 30, t_eval=[30]).output[0] - target).max() / target.max()


def test_a_trained_design_is_nearer_to_the_ideal_array_in_ngspice(rng):
    net = Network(Shunting(1.0), Lattice(8), inhibition=[0.5, 0, 0.25])
    design = spice.design(net, (0, 1), circuit="log-domain").at(temperature=60)
    us = rng.uniform(0.2, 1, (5, 8))
    targets = [cnnsim.settle(net.replace(inhibition=[0.2, 0, 0.6]), u).output for u in us]
    fit = learn.train(spice.characterise(design), us[1:], targets[1:], ["inhibition", "decay"])
    assert (
        error_in_ngspice(fit.design, us[0], targets[0])
        < 0.005
        < 0.02
        < error_in_ngspice(design, us[0], targets[0])
    )


def test_one_chip_is_trimmed_and_keeps_its_mismatch(subthreshold_design, rng):
    chip, us = subthreshold_design.at(seed=7), rng.uniform(0.2, 0.9, (9, 6, 6))
    targets = [cnnsim.settle(chip.net, u).output for u in us]
    fit = learn.train(chip, us[1:], targets[1:], "decay")
    assert fit.design.seed == chip.seed
    assert fit.values["decay"].shape == (6, 6)
    assert error_in_ngspice(fit.design, us[0], targets[0]) < error_in_ngspice(chip, us[0], targets[0]) / 2


def test_a_template_is_learnt_for_the_ota_cell(rng):
    net = Network(ChuaYang(), Lattice((4, 4), -1), feedback=2, control=np.full((3, 3), 0.1))
    black = rng.random((20, 4, 4)) < 0.3
    grown = ndimage.binary_dilation(black, ndimage.generate_binary_structure(2, 1)[None])
    fit = learn.train(spice.design(net, (-1, 1), circuit="ota"), black[1:], grown[1:])
    run = spice.simulate(fit.design, np.where(black[0], 1.0, -1.0), 20, t_eval=[20])
    assert fit.learnt
    assert np.array_equal(run.output[0] > 0, grown[0])
