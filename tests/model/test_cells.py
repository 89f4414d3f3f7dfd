from dataclasses import dataclass

import numpy as np
import pytest
import sympy
from examples import gap

import cnnsim
from cnnsim import Cell, Lattice, Network, Shunting

X = np.r_[-np.geomspace(0.9, 1e-12, 40), 0, np.geomspace(1e-12, 800, 90)]


@pytest.mark.parametrize(
    ("activation", "f"),
    [
        ("linear", lambda x: x),
        ("rectified", lambda x: np.maximum(x, 0)),
        ("saturating", lambda x: x / (1 + x)),
        ("Tanh ", np.tanh),
        ("exponential", lambda x: -np.expm1(-x / 0.5)),
        ("clip", lambda x: np.clip(x, -1, 1)),
        ("sign", np.sign),
        ("x^3 / (1 + x**2)", lambda x: x**3 / (1 + x**2)),
        ("2 - 2*exp(-x) + log(1 + x)", lambda x: np.log1p(x) - 2 * np.expm1(-x)),
        (
            "exp(-x/2) * sqrt(abs(x)) / max(x, beta)",
            lambda x: np.exp(-x / 2) * abs(x) ** 0.5 / np.maximum(x, 0.5),
        ),
    ],
)
def test_activations_keep_their_digits_in_numpy_and_compiled(activation, f):
    @dataclass(frozen=True)
    class Follower(Cell):
        def rate(self, x, u):
            return cnnsim.activate(activation, u, 0.5) - x

    expected = pytest.approx(f(X), rel=2e-15, abs=0)
    assert Network(Shunting(activation=activation, beta=0.5), Lattice(len(X))).output(X) == expected
    assert cnnsim.iterate(Network(Follower(), Lattice(len(X))), X, steps=1) == expected


@pytest.mark.parametrize(
    "formula",
    [
        "open('f')",
        "x.real",
        "y",
        "x +",
        "",
        "[x]",
        "'a'",
        "1/0",
        "9**9**9**9",
        "(x**60)**60",
        "-" * 99 + "x",
        "x+" * 999 + "x",
    ],
)
def test_anything_but_plain_arithmetic_is_refused(formula):
    with pytest.raises(ValueError, match="activation"):
        Shunting(activation=formula)


@dataclass(frozen=True)
class Resonator(Cell):
    omega: float = 1.0
    order: int = 2

    states = ("x", "y")

    def rate(self, x, y, u):
        return y, u - self.omega**self.order * x


@pytest.mark.parametrize("method", ["auto", "Radau"])
def test_a_users_cell_with_two_states_and_per_cell_parameters(method):
    omega = np.array([1.0, 2.0, 3.0])
    run = cnnsim.simulate(Network(Resonator(omega), Lattice(3)), 1, 5, method=method)
    assert gap(run.output, (1 - np.cos(omega * run.t[:, None])) / omega**2) < 1e-5


def test_a_users_cell_gets_its_discrete_map_and_formula():
    assert cnnsim.iterate(Network(Resonator(2), Lattice(1)), 8, steps=1).tolist() == [[2, 0]]
    assert r"\omega^{2} x" in Resonator()._repr_latex_()


@pytest.mark.parametrize(
    ("rate", "message"),
    [
        (lambda self, x: np.tanh(x), "SymPy"),
        (lambda self, x: 1 if x > 0 else 0, "SymPy"),
        (lambda self, x, v: x, "argument 'v'"),
        (lambda self, x: (x, x), "1 expression"),
        (lambda self, x: sympy.Symbol("k") * x, "symbol k"),
    ],
)
def test_mistakes_in_a_users_equation_are_explained(rate, message):
    with pytest.raises(ValueError, match=message):
        Network(type("Faulty", (Cell,), {"rate": rate})(), Lattice(1))


def own(rate):
    return type("Own", (Cell,), {"rate": rate})()


@pytest.mark.parametrize("method", ["auto", "BDF"])
def test_special_functions_work_on_every_path(method):
    net = Network(own(lambda self, x, u: u - sympy.erf(x)), Lattice(2))
    assert cnnsim.simulate(net, 0.5, 40, method=method).state[-1] == pytest.approx(0.4769362762, rel=1e-5)


@pytest.mark.parametrize("method", ["auto", "BDF"])
def test_an_unknown_function_is_refused_by_name(method):
    with pytest.raises(ValueError, match="zeta"):
        cnnsim.simulate(Network(own(lambda self, x: sympy.zeta(x)), Lattice(2)), 0, 1, method=method)


@pytest.mark.parametrize(
    ("rate", "u", "root"),
    [
        (lambda self, x, u: u - x**3, [0, 1, -8], [0, 1, -2]),
        (
            lambda self, x, u: (u - 1e-14 * (sympy.exp(x / 0.026) - 1)) / 1e-12,
            [1e-9] * 3,
            0.026 * np.log1p(1e5),
        ),
    ],
)
def test_the_discrete_map_finds_roots_that_plain_newton_misses(rate, u, root):
    assert cnnsim.iterate(Network(own(rate), Lattice(3)), u, steps=1) == pytest.approx(root, rel=1e-10)


@pytest.mark.parametrize("shape", [(2,), (64, 64)])
def test_chatter_is_named(shape, rng):
    net = Network(own(lambda self, x, u: u - sympy.sign(x)), Lattice(shape))
    with pytest.raises(cnnsim.SimulationError, match="chatters"):
        cnnsim.simulate(net, 0.5, 10, x0=rng.uniform(0.1, 1, shape))


def test_an_output_outside_its_domain_is_an_error_and_the_state_is_kept(tmp_path):
    run = cnnsim.simulate(Network(Shunting(activation="sqrt(x)"), Lattice(2)), -1, 1)
    run.save(tmp_path / "run.npz")
    with pytest.raises(cnnsim.SimulationError, match="domain"):
        _ = cnnsim.load(tmp_path / "run.npz").output
