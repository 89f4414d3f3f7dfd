"""The theorems under delays and varying coefficients: their verdicts, rates and Lyapunov functions."""

import importlib
from dataclasses import dataclass

import numpy as np
import pytest
import sympy
from examples import ONE_WAY_RING, PAIR, RING8, chua_yang, shunting
from scipy import integrate, optimize, sparse, special

import cnnsim
from cnnsim import (
    ChuaYang,
    ExponentialDelay,
    Frames,
    FullRange,
    HopfieldTank,
    Lattice,
    Network,
    Shunting,
    Signal,
    UniformDelay,
    simulate,
)
from cnnsim.analysis import energy, lyapunov_function, stability
from cnnsim.analysis.convergence import diagonal
from cnnsim.model.activations import activate, clip, with_clips


@dataclass(frozen=True)
class TwoPaths(cnnsim.Cell):
    activation: str = "clip"
    couplings = ("prompt", "late")

    def rate(self, x, u, prompt, late):
        return u - x + prompt + late

    def output(self, x):
        return activate(self.activation, x)


def halanay(decay, strength, delay):
    """The root of rate + strength × exp(rate × delay) = decay."""
    return decay - special.lambertw(strength * delay * np.exp(decay * delay)).real / delay


def late(net, delay):
    return net.replace(delays={net.cell.couplings[0]: delay})


@pytest.mark.parametrize(
    ("delay", "rate"),
    [
        (2.0, halanay(1, 0.3, 2)),
        ([0.5, 2.0], halanay(1, 0.3, 2)),
        (Signal("1 + sin(t)"), halanay(1, 0.3, 2)),
        (Frames([-2, -1, 5], [9, 1, 2]), halanay(1, 0.3, 2)),
        (UniformDelay(0, 2), optimize.brentq(lambda r: r + 0.3 * np.expm1(2 * r) / (2 * r) - 1, 0.01, 1)),
        (ExponentialDelay(2), min(np.roots([2, -3, 0.7]))),
        (1e9, np.log(1 / 0.3) / 1e9),
    ],
)
def test_the_m_matrix_test_has_halanays_rate_under_each_kind_of_delay(delay, rate):
    report = stability(late(chua_yang(-0.3 * PAIR), delay), 0)
    assert (report.verdict, report.certificate.tolist()) == ("globally stable", [1, 1])
    assert report.rate == pytest.approx(rate, rel=1e-6)
    assert report.rate <= rate


@pytest.mark.parametrize("delay", [Signal("t/2"), Signal("1 + 2*sin(t)"), lambda t: 1.0])
@pytest.mark.parametrize(
    "net", [chua_yang(0.3 * PAIR), shunting(PAIR), shunting([[0, 0], [1, 0]], 1, "x**4")]
)
def test_a_delay_must_be_bounded_and_not_negative(net, delay):
    report = stability(late(net, delay), 1)
    assert (report.proven, report.rate, report.certificate) == (False, None, None)


def test_a_negative_self_weight_is_harmless_only_if_it_is_prompt():
    net = Network.from_matrices(TwoPaths(), prompt=[[-5.0]], late=[[-0.5]], delays={"late": 1})
    assert stability(net, 0).rate == pytest.approx(halanay(1, 0.5, 1), rel=1e-6)
    assert not stability(net.replace(delays={"prompt": 1}), 0).proven
    assert not stability(net.replace(prompt=[[0.5]]), 0).proven
    assert not stability(late(chua_yang([[-2, 0], [1, 0]]), 2), 0).proven


@pytest.mark.parametrize("copies", [1, 1500])
@pytest.mark.parametrize("product", [0.9, 1.0, 1.1])
def test_the_m_matrix_test_weights_the_cells(product, copies):
    weights = sparse.block_diag([np.array([[0, 4], [-product / 4, 0]])] * copies)
    report = stability(late(chua_yang(weights), 1), 0)
    assert report.proven == (product < 1)
    assert not report.proven or (abs(weights) @ report.certificate < report.certificate).all()


def test_the_m_matrix_test_reads_the_assembled_matrix():
    # On a ring of two cells, both taps reach the same neighbour and cancel.
    for size in (2, 3):
        net = Network(ChuaYang(), Lattice(size, "wrap"), feedback=[0.6, 0, -0.6], delays={"feedback": 1})
        assert stability(net, 0).proven == (size == 2)


@pytest.mark.parametrize(
    ("activation", "slope"),
    [("tanh(3*x)", 3), ("1/(1 + exp(-x))", 0.25), ("x/(1 + abs(x))", 1), ("sin(x)", 1), ("abs(x)/2", 0.5)],
)
def test_any_output_with_a_bounded_slope_is_covered(activation, slope):
    net = Network.from_matrices(TwoPaths(activation), late=PAIR / slope / 2)
    assert 0.5 - 1e-3 < stability(net, 0).rate <= 0.5


@pytest.mark.parametrize("activation", ["x**3", "sign", "1/x", "sqrt(abs(x))", "x + 1e-30*x**3"])
def test_an_unbounded_slope_proves_nothing(activation):
    assert not stability(Network.from_matrices(TwoPaths(activation), late=ONE_WAY_RING / 100), 1).proven


def test_the_contraction_holds_under_delays_with_the_equilibrium_as_its_certificate():
    # x* = 2, so the inhibition there is 2.
    assert stability(shunting(ONE_WAY_RING), 6).rate == 1
    report = stability(net := late(shunting(ONE_WAY_RING), 1.5), 6)
    assert report.contracts
    assert report.rate == pytest.approx(halanay(3, 2, 1.5), rel=1e-5)
    assert report.certificate == pytest.approx([2, 2, 2])
    run = simulate(net, 6, 30, x0=[1, 2, 8], t_eval=np.linspace(0, 30, 1201), rtol=1e-9)
    values = energy(net, 6, run)
    assert values[0] == pytest.approx(np.log(4))
    assert np.diff(values).max() <= 0
    assert (np.expm1(values) <= 3 * np.exp(-report.rate * (run.t - 1.55))).all()
    assert np.diff(np.abs(np.log(run.state / 2)).max(axis=1)).max() > 1e-3
    with pytest.raises(ValueError, match="pass the whole Run"):
        energy(net, 6, run.state)


def test_under_an_exponential_delay_earlier_distances_fade_at_the_proven_rate():
    net, t = late(shunting(ONE_WAY_RING), ExponentialDelay(1)), np.linspace(0, 9, 91)
    # The rate solves rate + 2 (1 / (1 - rate) - 1) = 1.
    assert (rate := stability(net, 6).rate) == pytest.approx(2 - 3**0.5, rel=1e-5)
    run = simulate(net, 6, 9, x0=[1, 2, 8], t_eval=t)
    assert energy(net, 6, run) == pytest.approx(3 * np.exp(-rate * t))
    run.state[50] = 20
    assert energy(net, 6, run)[50:] == pytest.approx(9 * np.exp(-rate * (t[50:] - 5)))


def test_the_contraction_has_no_rate_while_a_cell_without_input_decays():
    # The first cell falls as exp(-t), so through the root the second follows only as exp(-t/2).
    net = shunting([[0, 0], [1, 0]], 1, "sqrt(x)")
    assert (stability(net, [0, 1]).rate, stability(net, [0, 1], x0=1).rate) == (1, None)
    assert "if the cells without input start at zero" in stability(net, [0, 1]).reason


@pytest.mark.parametrize(("sharpness", "rate"), [(100, halanay(1, 0.3, 2)), (0.1, 0.1)])
def test_a_full_range_cell_passes_the_m_matrix_test_no_faster_than_its_limiter(sharpness, rate):
    net = Network.from_matrices(FullRange(0, sharpness), feedback=0.3 * PAIR, delays={"feedback": 2})
    assert stability(net, 0).rate == pytest.approx(rate, rel=1e-6)


@pytest.mark.parametrize("boundary", [0, 1.5, "wrap", "reflect"])
def test_a_large_array_has_the_rate_of_a_small_one(boundary):
    def rate(side):
        net = Network(Shunting(3, "tanh"), Lattice((side, side), boundary), inhibition=RING8)
        return stability(net, Signal("sin(t)")).rate

    assert rate(200) == pytest.approx(rate(40), rel=0.02)


@pytest.mark.parametrize("boundary", [0, "wrap", "reflect"])
@pytest.mark.parametrize("size", [10, 300, 100_000])
def test_an_opposite_sign_template_is_diagonally_stable(size, boundary):
    report = stability(Network(ChuaYang(), Lattice(size, boundary), feedback=[0.6, 0.1, -0.6]), 0)
    assert report.verdict == "globally stable"
    # The boundary adds 0.6 to one cell's weight on itself.
    assert report.rate == pytest.approx(0.3 if boundary == "reflect" else 0.5, rel=0.03)


def test_the_search_finds_a_diagonal_where_the_identity_fails():
    a = np.array([[0.5, -20], [0.1, 0.5]])
    report = stability(net := chua_yang(a, [0.3, 0]), 0)
    product = np.diag(report.certificate) @ (np.eye(2) - a)
    assert np.linalg.eigvalsh(product + product.T).min() > 0
    run = simulate(net, 0, 8, x0=[3, -2], rtol=1e-9)
    values = energy(net, 0, run)
    assert np.diff(values).max() < 0
    assert (values <= values[0] * np.exp(-2 * report.rate * run.t)).all()
    assert not stability(late(net, 0.1), 0).proven
    assert not stability(net, Signal("sin(t)")).proven


@pytest.mark.parametrize("boundary", [0, "wrap", "reflect", "nearest"])
@pytest.mark.parametrize(("shape", "box"), [((23, 21), (3, 3)), ((400,), (5,))])
def test_the_margin_of_a_large_lattice_is_a_bound_on_that_of_its_matrix(shape, box, boundary, monkeypatch):
    monkeypatch.setattr(diagonal, "_MOST_DENSE", 64)
    monkeypatch.setattr(diagonal, "_MOST_CELLS", 200)
    for kernel in np.random.default_rng(1).normal(0, 0.28, (4, *box)):
        weights, size = Lattice(shape, boundary).connect(kernel, "feedback"), np.prod(shape)
        d, margin = diagonal.certificate([(np.ones(()), weights)], np.ones(()), np.ones(1), size)
        scaled = np.eye(size) - np.sqrt(d)[:, None] * weights.matrix[:, :size].toarray() / np.sqrt(d)
        exact = np.linalg.eigvalsh(scaled + scaled.T)[0] / 2
        assert margin <= 0 or exact - 0.15 < margin <= exact


@pytest.mark.parametrize(
    ("decay", "least"),
    [
        (Signal("3 + sin(t) + cos(sqrt(2)*t)"), 1),
        (Signal("3 + sin(t) + cos(t)"), 3 - 2**0.5),
        (Signal(["3 + sin(t)", "4 + exp(-t)"]), 2),
        (Signal("3 - t/(1 + t)"), 2),
        (Signal("3 - mod(t, 0.7)"), 2.3),
        (Signal("3 - 2*step(sin(t))"), 1),
        (Frames([0, 1e9], [[5, 4], [3, 6]]), 3),
    ],
)
def test_a_varying_decay_is_bounded_for_all_times(decay, least):
    assert least - 0.06 < stability(Network(Shunting(decay), Lattice(2)), 1).rate <= least


def test_a_formula_that_fails_only_late_proves_nothing():
    for decay in (Signal("2 - t/1e12"), Signal("2 - 3*exp(-(t - 1e6)**2)"), Frames([0, 1e9], [2, 0])):
        assert stability(Network(Shunting(decay), Lattice(2)), 1).verdict == "undecided"


def test_a_plain_function_needs_a_signal_where_its_size_matters():
    for net, u in ((shunting(PAIR / 9, lambda t: 2.0), 1), (shunting(PAIR / 9), lambda t: 1.0)):
        report = stability(net, u)
        assert (report.verdict, report.equilibrium, report.abscissa) == ("undecided", None, None)
        assert "write it as a Signal" in report.reason
    # The input of an additive cell cancels in the difference of two runs.
    assert stability(Network(ChuaYang(), Lattice(2), feedback=0.5, control=1), np.exp).rate == pytest.approx(
        0.5
    )


def test_a_shunting_array_forgets_its_start():
    cell, u = Shunting(Signal("3 + sin(t)")), Signal("1 + cos(sqrt(2)*t)")
    net = Network(cell, Lattice((3, 3)), inhibition=RING8 * Signal("0.5 + 0.5*cos(t)"))
    report = stability(net, u)
    # The state is at most 2/2, and the weights sum to at most 1.
    assert (report.verdict, report.rate) == ("globally stable", pytest.approx(2 - 1))
    assert "any two runs approach each other, from every start x ≥ 0" in report.reason
    assert stability(late(net, Signal("abs(sin(t))")), u).rate == pytest.approx(halanay(2, 1, 1), rel=1e-6)
    assert not stability(net, u, x0=-1).proven
    assert not stability(net, u - 0.1).proven
    first, second = (simulate(net, u, 4, x0=x0, rtol=1e-9) for x0 in (0, np.eye(3) * 1.5))
    values = energy(net, u, first, second)
    assert values == pytest.approx(np.abs(first.state - second.state).max(axis=(1, 2)))
    assert np.diff(values).max() < 0
    with pytest.raises(ValueError, match="pass a second run"):
        energy(net, u, first)
    with pytest.raises(ValueError, match="keep only later frames"):
        energy(net, u, first, second.state + 9)
    with pytest.raises(ValueError, match="use simulate"):
        _ = report.discrete


def test_a_bounded_activation_allows_inputs_of_either_sign():
    # The decay with its inhibition is at least 3 - 1, so |x| ≤ 1/2, where |f| ≤ tanh(1/2).
    report = stability(shunting(PAIR, 3, "tanh"), Signal("sin(t)"))
    assert report.rate == pytest.approx(3 - np.tanh(0.5) - 0.5)
    assert "from every start," in report.reason


def test_strong_inhibition_forgets_if_the_input_varies_little():
    assert stability(shunting(PAIR), Signal("6 + sin(t)/10")).proven
    assert not stability(shunting(PAIR), Signal("6 + 6*sin(t)")).proven


@dataclass(frozen=True)
class Clipped(ChuaYang):
    limit: float = 1.0
    exact: bool = True

    def rate(self, x, feedback):
        top = 1 if self.exact else self.limit
        return clip(feedback - x + self.bias, -20 * (1 + x), 20 * (top - x))


@pytest.mark.parametrize("cell", [FullRange(0.2, 10), Clipped(0.2), HopfieldTank([0.1, 0.5])])
def test_symmetric_full_range_and_hopfield_arrays_descend_their_energy(cell):
    net = Network.from_matrices(cell, feedback=[[1, -2], [-2, 1.5]])
    assert stability(net, 0.3).verdict == "convergent"
    assert lyapunov_function(net, 0.3).name == "energy"
    values = energy(net, 0.3, simulate(net, 0.3, 5, x0=[0.6, 1.5], rtol=1e-9))
    assert np.diff(values).max() < 1e-8 < 0.1 < values[0] - values[-1]
    assert not stability(net.replace(feedback=[[1, -2], [2, 1.5]]), 0.3).proven
    assert not stability(late(net, 1), 0.3).proven


def test_another_limiter_is_not_taken_for_a_full_range_cell():
    assert stability(Network.from_matrices(Clipped(exact=False), feedback=2 * PAIR), 0).subject is None
    assert not stability(Network.from_matrices(TwoPaths("linear"), late=2 * PAIR), 0).proven


@pytest.mark.parametrize("x", [-30, -0.01, 0.2, 4])
def test_hopfields_energy_matches_its_integral(x):
    y, s = (1 + np.tanh(x / 0.1)) / 2, sympy.Symbol("s")
    slope = sympy.lambdify(s, s * sympy.diff(sympy.tanh(10 * s) / 2))
    stored = integrate.quad(slope, 0, np.clip(x, -3, 3), epsabs=1e-13)[0]
    net = Network.from_matrices(HopfieldTank(0.1), feedback=[[3]])
    assert energy(net, 0.5, [x]) == pytest.approx(stored - 0.5 * y - 1.5 * y * y, abs=1e-9)


def test_simulation_refutes_no_rate_of_a_seeded_sample_unless_the_theorem_is_wrong(request, monkeypatch):
    monkeypatch.syspath_prepend(request.config.rootpath)
    benchmark = importlib.import_module("benchmarks.theorems")
    families = (benchmark.delayed_chua_yang, benchmark.diagonally_stable, benchmark.delayed_shunting)
    found = list(benchmark.trials(24, families))
    assert len({theorem for _, theorem, _ in found} - {None}) == 3
    assert not any(refuted for *_, refuted in found)
    with benchmark.loosened()["slopes count as 10% smaller"][0]:
        assert any(refuted for *_, refuted in benchmark.trials(24, families))
    assert benchmark.proven_share((8, 8), 0, 40) >= 0.75


@pytest.mark.parametrize("delay", [*map(Signal, ["t", "sin(t)", "log(1 + t)", "exp(t)"]), lambda t: t / 2])
def test_a_delay_that_grows_or_turns_negative_gives_no_steady_state(delay):
    net = late(shunting(PAIR), delay)
    for function in (cnnsim.settle, cnnsim.analysis.brackets, cnnsim.analysis.settling_time):
        with pytest.raises(ValueError, match=r"the delay of inhibition (grows|is negative)"):
            function(net, 1)
    assert stability(net, 1).verdict == "undecided"


def test_a_delay_without_proven_bounds_gives_no_error_bound():
    net = late(shunting(PAIR), lambda t: 1.0)
    assert cnnsim.settle(net, 1).error_bound is None
    assert cnnsim.settle(late(net, Signal("1 + sin(t)")), 1).error_bound < 1e-8
    with pytest.raises(ValueError, match="the delays are bounded"):
        cnnsim.analysis.brackets(net, 1)


def test_verify_follows_a_proportional_delay_for_a_limited_time():
    assert cnnsim.verify(late(shunting(PAIR), Signal("t/2")), 1, window=0).passed


@pytest.mark.parametrize("formula", ["(abs(x+1) - abs(x-1))/2", "0.5*(abs(1+x) - abs(1-x))"])
def test_the_clip_is_recognised_as_papers_write_it(formula):
    nets = (shunting(0.01 * PAIR, 1, activation) for activation in (formula, "clip"))
    theirs, ours = (stability(late(net, 1.0), Signal("sin(t)/10")) for net in nets)
    assert theirs.proven
    assert theirs.rate == ours.rate


@pytest.mark.parametrize(
    "text", ["abs(x-3) - abs(x+1) + x", "3*abs(2*x) - 3*abs(1-2*x)", "abs(x) - abs(2*x)"]
)
def test_a_difference_of_magnitudes_keeps_its_values_as_a_clip(text):
    x = sympy.Symbol("x", real=True)
    formula = activate(text, x)
    assert all(
        with_clips(formula).subs(x, k / 4) == formula.subs(x, k / 4) for k in map(sympy.S, range(-8, 16))
    )


@pytest.mark.parametrize(("activation", "proven"), [("rectified", True), ("linear", False)])
def test_a_membrane_stays_above_its_shunt_potential_if_its_inhibition_is_not_negative(activation, proven):
    cell = cnnsim.Membrane(1.0, 1.0, 0.0, v_shunt=-0.4, activation=activation)
    report = stability(Network(cell, Lattice(3), inhibition=[0.01, 0, 0.01]), Signal("1 + sin(t)/2"))
    assert report.proven == proven
    if proven:
        assert report.theorems[-1].states[[0, 1], 0] == pytest.approx([-0.4, 1.5])


def test_an_activation_may_vary_beside_a_boundary_that_still_sends_a_constant():
    cell = Shunting(activation="exponential", beta=Signal("1 + sin(t)/2"))
    net = Network(cell, Lattice(2, 0), inhibition=[1, 0, 1])
    alone = Network.from_matrices(cell, inhibition=PAIR)
    ours, theirs = (simulate(n, 1, 3, method="RK45").state for n in (net, alone))
    assert ours == pytest.approx(theirs)
    assert "an activation that varies in time" in stability(late(net, 1.0), 1).reason
    with pytest.raises(ValueError, match="a clamped boundary sends a constant"):
        simulate(Network(cell, Lattice(2, 0.5), inhibition=[1, 0, 1]), 1, 3, method="RK45")
