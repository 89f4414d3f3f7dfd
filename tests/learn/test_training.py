"""Training by gradient. The targets come from hidden networks, run by SciPy, or from closed forms."""

import networkx as nx
import numpy as np
import pytest
from scipy import ndimage
from scipy.integrate import solve_ivp

from cnnsim import ChuaYang, Lattice, Network, Shunting, hardware, learn

ZEROS = np.zeros((3, 3))


def shunting_rest(u, kernel, decay=1.0):
    x = np.zeros(u.shape)
    for _ in range(400):
        x = (x + u / (decay + ndimage.correlate(x, kernel, mode="reflect"))) / 2
    return x


def hidden_shunting(seed, side=10, pairs=3):
    rng = np.random.default_rng(seed)
    kernel, us = rng.random((3, 3)) * (rng.random((3, 3)) > 0.3) / 2, 3 * rng.random((pairs, side, side))
    net = Network(Shunting(decay=1.0), Lattice((side, side)), inhibition=ZEROS)
    return net, us, np.array([shunting_rest(u, kernel) for u in us]), kernel


def linear_filter(kernel):
    """A Chua-Yang line, and pairs from a filter that stays in the linear range."""
    us = np.random.default_rng(0).uniform(-0.3, 0.3, (3, 40))
    return Network(ChuaYang(), Lattice(40, "wrap")), us, ndimage.correlate1d(us, kernel, mode="wrap")


@pytest.mark.parametrize("seed", range(3))
def test_a_hidden_shunting_kernel_is_recovered(seed):
    net, us, ys, kernel = hidden_shunting(seed)
    fit = learn.train(net, us, ys, free=["inhibition"])
    assert np.abs(fit.network.weights["inhibition"].kernel - kernel).max() < 1e-4
    assert fit.learnt
    assert fit.losses[-1] < 1e-9 * fit.losses[0]
    assert (np.diff(fit.losses) <= 0).all()


def test_a_parameter_is_fitted_to_a_waveform():
    t = np.linspace(0.2, 2, 8)
    wave = np.outer(1 - np.exp(-2.5 * t), [1, 2, 3]) / 2.5
    fit = learn.train(Network(Shunting(decay=1.0), Lattice(3)), [1.0, 2, 3], wave, "decay", t_eval=t)
    assert fit.values["decay"] == pytest.approx(2.5, rel=1e-5)
    assert fit.plot().axes[1].get_xlabel() == "time"


def test_the_edges_of_a_graph_are_recovered():
    rng, graph = np.random.default_rng(0), nx.cycle_graph(6)
    hidden, us = nx.to_numpy_array(graph) * rng.uniform(0.1, 0.5, (6, 6)), rng.uniform(0.5, 3, (5, 6))
    runs = [solve_ivp(lambda t, x, u=u: u - (1 + hidden @ x) * x, (0, 40), 0 * u, rtol=1e-10) for u in us]
    fit = learn.train(Network(Shunting(decay=1.0), graph, inhibition=0.2), us, [run.y[:, -1] for run in runs])
    assert np.abs(fit.network.matrix("inhibition").toarray() - hidden).max() < 1e-4


def test_a_loss_needs_no_targets():
    fit = learn.train(Network(Shunting(decay=1.0), Lattice(3)), 6.0, free="decay", loss="(y - 2)**2")
    assert fit.values["decay"] == pytest.approx(3, rel=1e-5)


@pytest.mark.parametrize(
    ("options", "holds"),
    [
        ({"signs": {"control": 1}}, lambda b: b[0] == 0 < b[2]),
        ({"signs": {"control": [np.nan, 0, 1]}}, lambda b: b[0] < 0 == b[1]),
        ({"bounds": {"control": (-0.2, 0.5)}}, lambda b: (b[0], b[1]) == (-0.2, 0.5)),
        ({"symmetry": "mirror"}, lambda b: b[0] == b[2] != 0),
    ],
)
@pytest.mark.filterwarnings("ignore:train. the task was not learnt")
def test_constraints_hold(options, holds):
    fit = learn.train(*linear_filter([-0.4, 1.0, 0.25]), "control", max_evaluations=40, **options)
    assert holds(fit.values["control"])


def test_quantised_weights_are_those_that_a_chip_keeps():
    fit = learn.train(*linear_filter([-0.4, 1.0, 0.25]), "control", bits=3)
    assert fit.values["control"] == pytest.approx([-1 / 3, 1, 1 / 3], abs=0.05)
    chip = hardware.fabricate(fit.network, bits=3)
    assert chip.weights["control"].kernel == pytest.approx(np.broadcast_to(fit.values["control"], (40, 3)))


def test_the_last_examples_are_held_out():
    net, us, ys = linear_filter([0, 1.0, 0])
    ys[-1] += 0.1
    fit = learn.train(net, us, ys, "control", held_out=0.3)
    assert (fit.loss, fit.held_out_loss) == pytest.approx((0, 0.01), abs=1e-8)


def test_a_task_that_cannot_be_learnt_gives_a_warning():
    net, us, ys = linear_filter([1.0, 0, 0, 0, 0, 0, 0])
    with pytest.warns(UserWarning, match="not learnt.*a wider kernel"):
        assert not learn.train(net, us, ys, "control", max_evaluations=30).learnt


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"targets": np.zeros((2, 40))}, "there are 3 inputs, so expected as many, got 2"),
        ({"inputs": [np.zeros(40), np.zeros(39)]}, r"inputs\[1\]: has the shape \(39,\)"),
        ({"targets": [np.zeros(40), np.full(40, np.nan), np.zeros(40)]}, r"targets\[1\].*(finite|NaN)"),
        ({"inputs": []}, "at least one example"),
        ({"targets": None}, "needs the wanted outputs"),
        ({"free": "gain"}, "'gain' is none of"),
        ({"signs": {"control": 1}, "bounds": {"control": (-2, -1)}}, "leave no value"),
        ({"symmetry": "round"}, "isotropic"),
        ({"x0": np.zeros((2, 40))}, "x0: there are 3 inputs"),
        ({"loss": lambda y, target: 1.0}, "its value and its slope"),
        ({"mismatch": {"decay": 0.1}}, "'decay' is none of"),
    ],
)
def test_bad_arguments_are_named(change, message):
    net, us, ys = linear_filter([1.0])
    with pytest.raises(ValueError, match=message):
        learn.train(net, **{"inputs": us, "targets": ys} | change)
