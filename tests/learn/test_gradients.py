"""Gradients against closed forms, and against finite differences of SciPy's solvers."""

import tracemalloc
from dataclasses import dataclass
from typing import ClassVar

import networkx as nx
import numpy as np
import pytest
import sympy
from cases import CELLS, TOPOLOGIES, VARIANTS, build
from examples import RING8
from scipy import sparse

import cnnsim
from cnnsim import ChuaYang, Frames, Lattice, Membrane, Network, Shunting, Signal, hardware, learn
from cnnsim.solvers.adjoint import recording

approx = pytest.approx
CASES = [("shunting", *topology) for topology in TOPOLOGIES]
CASES += [(cell, "2-D", "clamp") for cell in CELLS | VARIANTS if cell != "shunting"]
CASES += [
    ("reversal potentials", "directed", ""),
    ("chua-yang", "directed", ""),
    ("two states", "1-D", "wrap"),
]


def reference_loss(net, u, x0, target, t_end, t_eval=None, method="DOP853"):
    if t_end is None:
        return np.mean((cnnsim.settle(net, u, x0=x0, rtol=1e-13).output - target) ** 2)
    times = [t_end] if t_eval is None else t_eval
    # SciPy's solver takes seconds to pass corners at this tolerance, so there the compiled one stands in.
    method = method if net.cell.equation.smooth or type(net.cell) is ChuaYang else "Tsit5"
    run = cnnsim.simulate(net, u, t_end, x0=x0, t_eval=times, method=method, rtol=1e-12)
    return np.mean((run.output - target) ** 2)


def value_of(net, u, x0, name):
    if name in ("input", "x0"):
        value = u if name == "input" else net.unpack(net.pack(x0))
        return np.broadcast_to(value, np.shape(value) or net.shape)
    if name in net.weights:
        weights = net.weights[name]
        return weights.kernel if isinstance(net.topology, Lattice) else weights.matrix.toarray()
    return np.asarray(getattr(net.cell, name))


def assert_slopes(
    net, u, target, t_end, x0=None, unit=None, skip=(), t_eval=None, method="DOP853", **options
):
    """Each slope along a random direction, against a one-sided difference, since a zero may not go below."""
    rng, base = np.random.default_rng(1), reference_loss(net, u, x0, target, t_end, t_eval, method)
    loss, slopes = learn.gradient(net, u, target, t_end, x0=x0, t_eval=t_eval, **options)
    assert loss == approx(base, rel=1e-6)
    for name in slopes.keys() - {*skip}:
        slope = slopes[name].toarray() if sparse.issparse(slopes[name]) else np.asarray(slopes[name])
        value = value_of(net, 0.0 if callable(u) else u, x0, name)
        assert slope.shape == value.shape, name
        size = (unit or {}).get(name) or np.abs(value).max() or 1
        direction = size * np.where(
            value == 0, rng.uniform(0.2, 1, value.shape), rng.uniform(-1, 1, value.shape)
        )

        def loss_at(step, name=name, value=value, direction=direction):
            moved = value + step * direction
            if name == "input":
                input = (lambda t: u(t) + moved) if callable(u) else moved
                return reference_loss(net, input, x0, target, t_end, t_eval, method)
            changed = net if name == "x0" else net.replace(**{name: moved})
            return reference_loss(changed, u, moved if name == "x0" else x0, target, t_end, t_eval, method)

        expected = (4 * loss_at(3e-5) - loss_at(6e-5) - 3 * base) / 6e-5
        allowed = 1e-5 * np.linalg.norm(slope) * np.abs(direction).max() + 1e-6 * base
        assert np.vdot(slope, direction) == approx(expected, abs=allowed), name
    return slopes


@pytest.mark.parametrize("transient", [True, False], ids=["transient", "at rest"])
@pytest.mark.parametrize("case", CASES, ids=" ".join)
def test_every_slope_is_the_finite_difference(case, transient, rng):
    net, u, tau = build(*case, rng)
    unit = dict.fromkeys(["x0", "v_rest", "v_shunt", "v_excite"], 0.01) if net.cell.physical else {}
    # Which type a cell has is no number that can change a little.
    assert_slopes(net, u, rng.uniform(0, 1, net.shape), 2 * tau if transient else None, None, unit, ["where"])


@pytest.mark.parametrize("t_end", [3, None])
@pytest.mark.parametrize("topology", [Lattice((4, 5), -1), Lattice((4, 5)), nx.cycle_graph(7)], ids=str)
@pytest.mark.parametrize("cell", [Shunting(0.5, "tanh"), ChuaYang(0.1), cnnsim.FullRange(0.1)], ids=str)
def test_zero_weights_have_slopes(cell, topology, t_end, rng):
    zero = np.zeros((3, 3)) if isinstance(topology, Lattice) else 0.0
    net = Network(cell, topology, **dict.fromkeys(cell.couplings, zero))
    u, x0, target = rng.uniform(0.1, 1, (3, *net.shape))
    # A Chua-Yang cell passes a corner, which no weight makes the run notice.
    slopes = assert_slopes(net, u, target, t_end, x0=(3 if type(cell) is ChuaYang else 1) * x0)
    assert all(abs(slopes[name]).min() > 0 for name in cell.couplings)


def test_a_lone_cell_has_the_closed_form(each_backend):
    a, u, x0, t = 2.0, 3.0, 0.5, 0.7
    loss, slopes = learn.gradient(Network(Shunting(a), Lattice(1)), u, None, t, x0=x0, loss="y")
    fade = np.exp(-a * t)
    assert loss == approx(u / a + (x0 - u / a) * fade, rel=1e-6)
    assert slopes["x0"] == approx([fade], rel=1e-6)
    assert slopes["input"] == approx([(1 - fade) / a], rel=1e-6)
    assert slopes["decay"] == approx(-u / a**2 * (1 - fade) - t * (x0 - u / a) * fade, rel=1e-6)


@pytest.mark.parametrize(
    "case", [("reversal potentials", "2-D", "per-cell weights"), ("chua-yang", "directed", "")]
)
def test_the_back_ends_agree(case, rng, monkeypatch):
    net, u, tau = build(*case, rng)
    ours = learn.gradient(net, u, 0.3, tau)[1]
    monkeypatch.setenv("CNNSIM_BACKEND", "numpy")
    for name, slope in learn.gradient(net, u, 0.3, tau)[1].items():
        assert np.max(abs(slope - ours[name])) <= 1e-6 * np.max(abs(slope)), name


@pytest.mark.parametrize(
    "topology", [Lattice((37, 41)), Lattice((3, 700), "wrap"), nx.grid_2d_graph(30, 30)], ids=str
)
def test_an_array_of_several_blocks(topology, rng):
    weights = rng.random((5, 3)) / 8 if isinstance(topology, Lattice) else 0.2
    net = Network(Shunting(0.3), topology, inhibition=weights)
    u, target = rng.random((2, *net.shape))
    slopes = assert_slopes(net, u, target, 2, skip=() if isinstance(topology, Lattice) else ["inhibition"])
    above, below = (net.replace(inhibition=net.weights["inhibition"].scaled(f)) for f in (1.0001, 0.9999))
    change = reference_loss(above, u, None, target, 2) - reference_loss(below, u, None, target, 2)
    assert (slopes["inhibition"] * weights).sum() == approx(change / 2e-4, rel=1e-5)


def test_several_times_an_input_that_steps_and_a_parameter_that_varies(rng):
    net = Network(Shunting(Signal("1 + sin(3*t)/2"), "tanh"), Lattice(5), inhibition=[0.5, 0, 0.2])
    u = Frames([0, 0.7, 1.3], rng.random((3, 5)))
    slopes = assert_slopes(net, u, rng.random((4, 5)), 2, t_eval=[0, 0.3, 1.3, 2])
    assert "decay" not in slopes


def test_a_brief_pulse_reaches_the_slope_of_a_zero_weight():
    net = Network(Shunting([0.1, 300.0]), Lattice(2, 0), inhibition=[0, 0, 0])
    u = Signal("a + b*exp(-(100*(t - 5))**2)", a=np.array([1.0, 0]), b=np.array([0, 300.0]))
    _, slopes = learn.gradient(net, u, None, 10, loss=lambda y, _: (y[0], [1, 0]), free="inhibition")
    area = np.sqrt(np.pi) / 100
    assert slopes["inhibition"][2] == approx(-area * 10 * (1 - np.exp(-0.5)) * np.exp(-0.5), rel=1e-3)


def test_a_stiff_network_goes_back_in_implicit_steps(rng):
    net = Network(Shunting(np.array([0.3, 1e6, 1, 1e5])), Lattice(4), inhibition=[0.5, 0, 0.3])
    u = rng.uniform(0.5, 1, 4) * net.cell.decay
    assert_slopes(net, u, 0.1, 3, method="LSODA", free=["inhibition", "x0"])
    assert "ESDIRK4" in cnnsim.simulate(net, u, 3).stats.method


@dataclass(frozen=True)
class Bounded(cnnsim.Cell):
    top: float = 0.6
    couplings = ("pull",)
    limits: ClassVar = {"x": (-1, "top")}

    def rate(self, x, u, pull):
        return u - x / 2 + pull


@pytest.mark.parametrize("t_end", [1.5, 4, None])
def test_a_state_at_a_hard_limit_forgets_its_past(t_end):
    net = Network(Bounded(), Lattice(3), pull=[-0.2, 0, 0.1])
    u = np.array([0.9, 0.2, -0.1])
    slopes = assert_slopes(net, Frames([0, 2], [u, -u / 9]) if t_end else u, 0.1, t_end, x0=0.1)
    assert slopes["top"] != 0


def test_a_chip_with_stuck_cells(rng):
    net = Network(Shunting(0.3), Lattice(8), inhibition=[0.5, 0, 0.3])
    chip = hardware.fabricate(net, mismatch={"decay": 0.1, "inhibition": 0.1}, dead=0.3, seed=1)
    assert chip.cell.stuck.any()
    assert_slopes(chip, rng.random(8), 0.2, 2, x0=0.5)


@dataclass(frozen=True)
class Switched(cnnsim.Cell):
    after: float = 1.0

    def rate(self, x, u):
        return sympy.Piecewise((u, x < 1), (self.after * u, True))


def test_a_jump_in_the_rate_gives_no_wrong_slope():
    # After x = 1 the speed doubles, so x(t) = 2 u t - 1. Leaving out the moving switch would give 2.5.
    with pytest.raises(cnnsim.SimulationError, match="jump in its equation"):
        learn.gradient(Network(Switched(2.0), Lattice(1)), 2.0, None, 1.5, loss="y", free="input")
    assert learn.gradient(Network(Switched(), Lattice(1)), 2.0, None, 1.5, loss="y", free="input")[
        1
    ] == approx({"input": 1.5})


def test_slopes_that_cancel_by_symmetry_cost_no_extra_steps():
    net = Network(cnnsim.Polynomial(), Lattice(8, "wrap"), feedback=[0.1, 0, 0.1], control=[0.3])
    u = np.array([0.3, 0.7, 0.1, 0.2, -0.3, -0.7, -0.1, -0.2])
    slopes = learn.gradient(net, u, 0, 2)[1]
    assert abs(slopes["bias"]) < 1e-12 < abs(slopes["cubic"])


def test_a_batch_gives_the_mean_of_its_examples(rng):
    net = Network(Shunting(0.3), Lattice((4, 4)), inhibition=RING8)
    inputs, targets = rng.random((2, 4, 4, 4))
    loss, slopes = learn.gradient(net, inputs, targets, 2, x0=inputs[0])
    alone = [learn.gradient(net, *pair, 2, x0=inputs[0]) for pair in zip(inputs, targets, strict=True)]
    assert loss == approx(np.mean([value for value, _ in alone]))
    assert slopes["inhibition"] == approx(np.mean([one["inhibition"] for _, one in alone], axis=0))
    assert slopes["input"] == approx(np.array([one["input"] for _, one in alone]) / 4)


def test_checkpoints_give_the_same_slopes_in_bounded_memory(rng, monkeypatch):
    net = Network(Shunting(0.1), Lattice((24, 24)), inhibition=RING8)
    u, peaks = Signal("a * (2 + sin(5*t))", a=rng.random(net.shape)), []
    whole = learn.gradient(net, u, 0.5, 20)[1]
    monkeypatch.setattr(recording, "_KEPT_BYTES", 0)
    for t_end in (20, 80, 20):
        tracemalloc.start()
        found = learn.response(net, u, t_end)
        slopes = found.slopes(2 * (found.output - 0.5) / net.size)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[2]
    again = found.slopes(2 * (found.output - 0.5) / net.size)
    for name in ("inhibition", "input"):
        assert slopes[name] == approx(whole[name], abs=1e-5 * abs(whole[name]).max())
        assert again[name] == approx(slopes[name], abs=1e-5 * abs(whole[name]).max())


def test_the_slopes_of_the_state_are_those_of_sensitivity(rng):
    net = Network(Membrane(v_rest=0.5, v_scale=0.1), Lattice(5), inhibition=[1e-6, 0, 2e-6])
    u, weights = rng.random((2, 5)) * [[1e-7], [1]]
    ours, theirs = learn.response(net, u).slopes(by_state=weights), hardware.sensitivity(net, u, weights)
    assert ours["v_rest"] == approx(weights.sum())
    assert ours["inhibition"] == approx(theirs.derivative("inhibition").sum(axis=0))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": np.zeros(4)}, r"target: expected one number or the output's shape \(3,\)"),
        ({"target": [0, np.nan, 0]}, "target"),
        ({"target": None}, "the default loss needs"),
        ({"input": np.ones((2, 3)), "target": np.ones((4, 3))}, "there are 2 inputs"),
        ({"free": ["leak"]}, "'leak' is none of inhibition, decay"),
        ({"loss": lambda y, target: 1.0}, "its value and its slope"),
        ({"loss": "y - z"}, "loss: "),
        ({"t_end": -1}, "t_end"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        learn.gradient(Network(Shunting(), Lattice(3)), **{"input": 1, "target": 0} | options)
