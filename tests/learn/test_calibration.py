import pickle

import networkx as nx
import numpy as np
import pytest
from scipy import ndimage

from cnnsim import Lattice, Network, Shunting, hardware, learn, settle, templates

KERNEL = np.array([[0, 0.3, 0], [0.5, 0, 0.1], [0, 0.2, 0]])
NET = Network(Shunting(0.5), Lattice((5, 5)), inhibition=KERNEL)
FLAWS = {"mismatch": {"inhibition": 0.1, "decay": 0.1}, "offsets": {"decay": 0.02}, "seed": 3}


def error(chip, net, u):
    return np.abs(settle(chip, u).output - settle(net, u).output).max()


def test_trimming_each_cell_undoes_its_gain_and_offset(rng):
    chip, us = hardware.fabricate(NET, **FLAWS), rng.uniform(0.2, 2, (13, 5, 5))
    fit = learn.calibrate(
        pickle.loads(pickle.dumps(chip)), us[1:], free=["inhibition", "decay"], each_cell=True
    )
    assert error(fit.network, NET, us[0]) < 0.01 * error(chip, NET, us[0])
    again = hardware.fabricate(NET.replace(**fit.values), **FLAWS)
    assert error(again, fit.network, us[0]) < 1e-7


@pytest.mark.parametrize("t_end", [None, 1.0])
def test_a_shared_value_is_the_least_squares_one_for_the_chip(t_end):
    # Uncoupled cells with the decay g·a follow (1 - exp(-g·a·t)) / (g·a).
    net = Network(Shunting(2.0), Lattice(6))
    chip = hardware.fabricate(net, {"decay": 0.3}, seed=1)
    rates = np.linspace(1, 4, 30001)[:, None] * chip.cell.decay / 2
    output = lambda rate: -np.expm1(-rate * (t_end or np.inf)) / rate  # noqa: E731
    best = np.linspace(1, 4, 30001)[((output(rates) - output(2.0)) ** 2).sum(axis=1).argmin()]
    with pytest.warns(UserWarning, match="not learnt"):
        fit = learn.calibrate(chip, 1.0, free="decay", t_end=t_end)
    assert fit.values["decay"] == pytest.approx(best, abs=1e-3)
    assert fit.network.nominal.cell.decay == fit.values["decay"]


def test_a_measured_graph_is_calibrated_against_its_nominal(rng):
    net = Network(Shunting(), nx.cycle_graph(5), inhibition=0.4)
    chip = net.replace(inhibition=net.matrix("inhibition") * 1.25)
    fit = learn.calibrate(chip, rng.uniform(0.5, 2, (6, 5)), nominal=net)
    np.testing.assert_allclose(
        fit.values["inhibition"].toarray(), net.matrix("inhibition").toarray() / 1.25, atol=1e-4
    )


def test_the_weights_keep_the_bits_of_the_chip(rng):
    chip = hardware.fabricate(NET, {"inhibition": 0.02}, bits=3, seed=0)
    weights = learn.calibrate(chip, rng.uniform(0.2, 2, (3, 5, 5))).values["inhibition"]
    levels = 7 * weights / weights.max()
    np.testing.assert_allclose(levels, levels.round(), atol=1e-9)
    assert not weights[KERNEL == 0].any()


@pytest.mark.parametrize(
    ("how", "share"),
    [({"max_evaluations": 5}, 0.7), ({"each_cell": "bias"}, 0.25), ({"each_cell": True}, 0)],
)
@pytest.mark.filterwarnings("ignore:train. the task was not learnt")
def test_a_template_chip_makes_fewer_errors_on_unseen_pictures(how, share, rng):
    black = ndimage.gaussian_filter(rng.normal(size=(60, 12, 12)), (0, 1, 1)) > -0.1
    us = np.where(black, 1.0, -1.0)
    edges = black & ~ndimage.minimum_filter(black, (1, 3, 3))
    net = templates.load("edge").network((12, 12))
    chip = hardware.fabricate(net, {"control": 0.1, "feedback": 0.1}, offsets={"bias": 0.3}, seed=2)

    def wrong(chip):
        return np.sum((np.array([settle(chip, u).output for u in us[40:]]) > 0) != edges[40:])

    fit = learn.calibrate(chip, us[:40], edges[:40], **how)
    assert wrong(chip) > 50
    assert wrong(fit.network) <= share * wrong(chip)


@pytest.mark.parametrize(
    ("chip", "options", "cause"),
    [
        (NET, {}, "as hardware.fabricate returned it"),
        (hardware.fabricate(NET, **FLAWS), {"each_cell": "decay"}, "'decay' is not free"),
        (hardware.fabricate(NET, **FLAWS), {"mismatch": {"decay": 0.1}}, "has its errors already"),
        (hardware.fabricate(NET.replace(inhibition=0), **FLAWS), {}, "has no inhibition weights"),
    ],
)
def test_a_bad_argument_is_named(chip, options, cause):
    with pytest.raises(ValueError, match=cause):
        learn.calibrate(chip, 1.0, **options)
