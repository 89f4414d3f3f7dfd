"""What is claimed as proven holds on random networks."""

import mpmath
import numpy as np
from examples import chua_yang, shunting
from hypothesis import assume, given
from hypothesis import strategies as st

import cnnsim
from cnnsim import analysis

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
    assume(rest.error_bound is not None or rtol > 1e-9)
    low, high = analysis.brackets(net, u, int(rng.integers(2, 400)))

    def rates(*x):
        sums = mpmath.matrix(weights) * mpmath.matrix([EXACT[kind](v) for v in x])
        return [u[i] - (net.cell.decay[i] + sums[i]) * x[i] for i in range(len(x))]

    with mpmath.workdps(40):
        exact = mpmath.findroot(rates, rest.state.tolist())
        for i in np.flatnonzero(u):
            assert abs(rest.state[i] / exact[int(i)] - 1) <= rest.error_bound <= rtol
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
    assert np.diff(values).max() <= 1e-7 * (1 + np.abs(values).max())
