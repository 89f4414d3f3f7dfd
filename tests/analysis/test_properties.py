"""What is claimed as proven holds on random networks."""

import mpmath
import numpy as np
import pytest
from examples import chua_yang, shunting
from hypothesis import assume, given
from hypothesis import strategies as st

import cnnsim
from cnnsim import ChuaYang, Lattice, Membrane, Network, Shunting, analysis

EXACT = {
    "linear": lambda x: x,
    "saturating": lambda x: x / (1 + x),
    "tanh": mpmath.tanh,
    "exponential": lambda x: -mpmath.expm1(-x),
}
seeds = st.integers(0, 2**32).map(np.random.default_rng)


def draw(rng, kind, symmetric):
    """A network of up to six cells, its input, and a maker of admissible starts."""
    size = rng.integers(2, 7)
    weights = rng.random((size, size)) * (rng.random((size, size)) < 0.6) * 10 ** rng.uniform(-1.3, 0.7)
    if kind == "chua-yang":
        weights *= rng.choice([-1, 1], weights.shape)
    weights = (weights + weights.T) / 2 if symmetric else weights
    if kind == "chua-yang":
        return chua_yang(weights, rng.uniform(-1, 1, size)), 0, lambda: rng.uniform(-3, 3, size)
    u = 10 ** rng.uniform(-1, 1.5, size) * (rng.random(size) < 0.85)
    return (
        shunting(weights, 10 ** rng.uniform(-1, 0.5, size), kind),
        u,
        lambda: 10 ** rng.uniform(-2, 1.3, size),
    )


def allowed_error(found, rtol):
    """The proven bound. Near the rounding there may be none, and then `rtol` must be met all the same."""
    if found.error_bound is None:
        assert rtol <= 1e-9
        return rtol
    return found.error_bound


kinds = st.sampled_from([*EXACT, "x**2", "chua-yang", "chua-yang"])


@given(seeds, kinds, st.booleans())
def test_a_proven_verdict_is_never_contradicted_by_simulation(rng, kind, symmetric):
    net, u, start = draw(rng, kind, symmetric)
    report = analysis.stability(net, u)
    assume(report.proven)
    for _ in range(3):
        x0 = start()
        run = cnnsim.simulate(net, u, 3000, x0=x0, t_eval=[0.1, 1, 10, 2500, 3000], rtol=1e-8)
        assert np.abs(run.state).max() <= analysis.stability(net, u, x0=x0).state_bound * (1 + 1e-6)
        end = report.equilibrium if report.verdict == "globally stable" else run.state[-2]
        assert np.abs(run.state[-1] - end).max() < 1e-5 * max(1, np.abs(end).max())


@given(seeds, st.sampled_from(list(EXACT)), st.sampled_from([1e-2, 1e-5, 1e-8, 1e-11]))
def test_the_true_error_never_passes_the_bound_or_the_brackets(rng, kind, rtol):
    net, u, _ = draw(rng, kind, symmetric=False)
    rest, weights = cnnsim.settle(net, u, rtol=rtol), net.matrix("inhibition").toarray()
    bound = allowed_error(rest, rtol)
    low, high = analysis.brackets(net, u, int(rng.integers(2, 400)))

    def rates(*x):
        sums = mpmath.matrix(weights) * mpmath.matrix([EXACT[kind](v) for v in x])
        return [u[i] - (net.cell.decay[i] + sums[i]) * x[i] for i in range(len(x))]

    with mpmath.workdps(40):
        exact = mpmath.findroot(rates, rest.state.tolist())
        for i in np.flatnonzero(u):
            assert abs(rest.state[i] / exact[int(i)] - 1) <= bound <= rtol
            assert low[i] <= exact[int(i)] <= high[i]
    assert not rest.state[u == 0].any()


@given(seeds, kinds, st.booleans())
def test_the_lyapunov_function_never_rises(rng, kind, symmetric):
    net, u, start = draw(rng, kind, symmetric)
    report = analysis.stability(net, u)
    assume(symmetric or (report.proven and "ontraction" in report.theorems[-1].name))
    x0 = start() * (1 if symmetric or kind == "chua-yang" else u > 0)
    run = cnnsim.simulate(net, u, 20, x0=x0, t_eval=np.geomspace(1e-4, 20, 200), rtol=1e-11)
    values = analysis.energy(net, u, run.state)
    assert np.isfinite(values).all()
    assert np.diff(values).max() <= 1e-7 * (1 + np.abs(values).max())


def draw_line(rng, kind, symmetric):
    """Membranes or feedforward cells with any boundary, their input, rest, and units of state and time."""
    size, kernel = int(rng.integers(3, 6)), rng.random(3) * 10 ** rng.uniform(-1, 0.5)
    kernel = kernel + kernel[::-1] if symmetric else kernel
    u, decay = 10 ** rng.uniform(-3, 1, size), 10 ** rng.uniform(-0.5, 0.5)
    if rng.random() < 0.35:
        cell, rest, volt, siemens, second = Shunting(decay, kind, feedforward=True), 0, 1, 1, 1
    else:
        rest, volt, siemens, second = rng.uniform(-1, 1), 10 ** rng.uniform(-3, 0), 1e-6, 1e-6
        cell = Membrane(1e-12, decay * siemens, rest, v_scale=volt, activation=kind)
    boundary = ["wrap", "reflect", rest + volt * rng.random()][rng.integers(3)]
    net = Network(cell, Lattice(size, boundary), inhibition=kernel * siemens)
    return net, u * volt * siemens, rest, volt, second


@given(seeds, st.sampled_from(["linear", "tanh"]), st.sampled_from([1e-3, 1e-6, 1e-9]))
def test_the_bounds_hold_for_membranes_clamps_and_feedforward_cells(rng, kind, rtol):
    net, u, rest, volt, _ = draw_line(rng, kind, symmetric=False)
    found, (low, high) = cnnsim.settle(net, u, rtol=rtol), analysis.brackets(net, u, 300)
    bound = allowed_error(found, rtol)
    weights, membrane = (
        mpmath.matrix(net.weights["inhibition"].matrix.toarray()),
        isinstance(net.cell, Membrane),
    )
    leak = net.cell.leak if membrane else net.cell.decay
    with mpmath.workdps(40):
        outside = [mpmath.mpf(float(c.state if membrane else c.input)) - rest for c in net.topology.clamps]

        def errors(*x):
            sent = [*(x if membrane else u), *outside]
            sums = weights * mpmath.matrix([EXACT[kind](mpmath.mpf(v) / volt) for v in sent])
            return [u[i] / (leak + sums[i]) - x[i] for i in range(len(x))]

        for i, swing in enumerate(mpmath.findroot(errors, (found.state - rest).tolist())):
            assert abs((mpmath.mpf(found.state[i]) - rest) / swing - 1) <= bound <= rtol
            assert low[i] <= rest + swing <= high[i]


@given(seeds, st.sampled_from(["tanh", "x**8", "exp(x) - 1", "clip(x, 0.5, 0.6)"]))
def test_the_energy_of_membranes_clamps_and_feedforward_cells_never_rises(rng, kind):
    net, u, rest, volt, second = draw_line(rng, kind, symmetric=True)
    x0, times = rest + volt * rng.uniform(0.1, 1.5, net.size), second * np.geomspace(1e-4, 5, 100)
    report = analysis.stability(net, u, x0=x0)
    run = cnnsim.simulate(net, u, times[-1], x0=x0, t_eval=times, rtol=1e-11)
    values = analysis.energy(net, u, run.state)
    assert report.proven
    assert np.abs(run.state - rest).max() <= report.state_bound * (1 + 1e-6)
    assert np.isfinite(values).all()
    assert np.diff(values).max() <= 1e-7 * np.abs(values).max()


@given(seeds)
def test_an_asymmetric_lattice_has_the_abscissa_of_its_toeplitz_factors(rng):
    shape = [(int(rng.integers(40, 160)), 1), (int(rng.integers(20, 40)), 4)][rng.integers(2)]
    north, south, west, east = rng.choice([-1, 1], 4) * 10 ** rng.uniform(-2.5, 0.3, 4)
    net = Network(ChuaYang(), Lattice(shape, 0), feedback=[[0, north, 0], [west, 0, east], [0, south, 0]])
    reach = 2 * np.sqrt(np.maximum([north * south, west * east], 0)) * np.cos(np.pi / np.add(shape, 1))
    report = analysis.stability(net, 0)
    assert (report.abscissa, report.abscissa_is_bound) == (pytest.approx(reach.sum() - 1, rel=2e-4), False)
