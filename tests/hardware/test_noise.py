import functools
from dataclasses import dataclass

import numpy as np
import pytest
from examples import gap
from scipy import sparse
from scipy.constants import Boltzmann, elementary_charge
from scipy.linalg import solve_continuous_lyapunov

import cnnsim
from cnnsim import Lattice, Membrane, Network, hardware
from cnnsim.model.graph import Nodes

C, LEAK = 1e-12, 1e-6
KT = Boltzmann * 300
MANY = Lattice(50_000)
simulate_noise = functools.partial(hardware.simulate_noise, seed=0)


def last(net, input, t_end, **options):
    return simulate_noise(net, input, t_end, t_eval=[t_end], **options).state[0]


@pytest.mark.parametrize(("leak", "farads", "kelvin"), [(LEAK, C, 300), (1e3, 10e-15, 77)])
def test_a_passive_cell_has_kt_over_c_however_stiff(leak, farads, kelvin):
    net = Network(Membrane(farads, leak, v_rest=0.9), MANY)
    run = simulate_noise(net, 0.0, 1e-5, temperature=kelvin, t_eval=[1e-5])
    assert run.state.var() == pytest.approx(Boltzmann * kelvin / farads, rel=0.02, abs=0)
    assert run.state.mean() == pytest.approx(0.9, abs=1e-5)
    assert run.stats.steps < 5


def test_noise_builds_up_and_forgets_with_the_time_constant():
    early, late, later = simulate_noise(Network(Membrane(), MANY), 0, 11e-6, t_eval=[3e-7, 1e-5, 11e-6]).state
    assert early.var() / (KT / C) == pytest.approx(1 - np.exp(-0.6), rel=0.02)
    assert np.corrcoef(late, later)[0, 1] == pytest.approx(np.exp(-1), abs=0.015)


def test_shot_noise_adds_qi_over_2gc_and_can_be_turned_off():
    net, current = Network(Membrane(), MANY), -2e-7
    expected = KT / C + elementary_charge * abs(current) / (2 * LEAK * C)
    assert last(net, current, 1e-5).var() / expected == pytest.approx(1, rel=0.02)
    assert last(net, current, 1e-5, shot=False).var() / (KT / C) == pytest.approx(1, rel=0.02)


def test_an_integrator_counts_electrons():
    electrons = last(Network(Membrane(leak=0), MANY), 1e-9, 1e-6) * C / elementary_charge
    assert electrons.var() / electrons.mean() == pytest.approx(1, rel=0.02)


def test_shunting_and_excitatory_conductances_bring_their_own_noise():
    # Each cell hears only a clamped one, so its shunt is a fixed 3 µS.
    graph = Nodes(range(20_000), (20_000,), (cnnsim.Clamp(1.0),))
    weights = sparse.csr_array((np.full(20_000, 3e-6), (np.arange(20_000), np.full(20_000, 20_000))))
    shunted = last(Network(Membrane(), graph, inhibition=weights), 4e-7, 5e-6)
    expected = KT / C + elementary_charge * 4e-7 / (2 * 4e-6 * C)
    assert shunted.var() / expected == pytest.approx(1, rel=0.03)
    excited = last(Network(Membrane(v_excite=0.5), MANY), 4e-6, 5e-6)
    assert excited.mean() == pytest.approx(0.4, rel=1e-4)
    assert excited.var() / (KT / C) == pytest.approx(1, rel=0.02)


@pytest.mark.parametrize("kernel", [[1, 0, 1], [2, 0, 0]])
def test_a_coupled_array_has_the_covariance_of_the_lyapunov_equation(kernel):
    rings, size, current, scale = 20_000, 4, 3e-7, 0.05
    weights = LEAK * np.array([kernel])
    net = Network(Membrane(v_scale=scale), Lattice((rings, size), "wrap"), inhibition=weights)
    v = scale * (np.sqrt(1 + 8 * current / (LEAK * scale)) - 1) / 4
    conductance = LEAK * (1 + 2 * v / scale)
    matrix = sum(w * np.roll(np.eye(size), k - 1, axis=1) for k, w in enumerate(weights[0]))
    jacobian = -(conductance * np.eye(size) + v / scale * matrix) / C
    diffusion = (2 * KT * conductance + elementary_charge * current) / C**2
    expected = solve_continuous_lyapunov(jacobian, -diffusion * np.eye(size))
    frames = simulate_noise(net, current, 8e-6, x0=v, t_eval=np.arange(3, 9) * 1e-6).state
    assert gap(np.cov(frames.reshape(-1, size).T), expected) < 0.015


@pytest.mark.parametrize(
    "input",
    [
        np.linspace(0, 4e-8, 8),
        cnnsim.Frames([0, 2e-6, 2.01e-6], [0, 3e-6, 1e-8]),
        lambda t: 2e-8 * (1 + np.sin(3e6 * t)),
    ],
    ids=["constant", "flash", "sine"],
)
@pytest.mark.parametrize("activation", ["linear", "max(0, x - 1)"])
def test_without_noise_it_follows_the_equation(input, activation):
    cell = Membrane(v_rest=0.9, v_shunt=0.895, v_scale=0.01, activation=activation)
    net, times = Network(cell, Lattice(8), inhibition=[2e-6, 0, 1e-6]), np.linspace(0, 5e-6, 8)
    quiet = simulate_noise(net, input, 5e-6, temperature=0, shot=False, t_eval=times)
    assert gap(quiet.state - 0.9, cnnsim.simulate(net, input, 5e-6, t_eval=times).state - 0.9) < 1.5e-3


def test_the_seed_alone_decides_the_run():
    net = Network(Membrane(v_scale=0.01), Lattice((200, 200)), inhibition=np.full((3, 3), 1e-7))
    first = last(net, 1e-8, 5e-7, seed=1)
    with cnnsim.threads(1):
        assert np.array_equal(last(net, 1e-8, 5e-7, seed=1), first)
    assert not np.array_equal(last(net, 1e-8, 5e-7, seed=2), first)


def test_a_chip_with_dead_cells_and_a_clamp_keeps_kt_over_c():
    chip = hardware.fabricate(Network(Membrane(), MANY), dead=0.5, swing=(-1, 1), seed=0)
    assert last(chip, 0.0, 1e-5).var() / (KT / C) == pytest.approx(1, rel=0.02)


def test_a_blow_up_raises():
    net = Network(Membrane(v_scale=0.01), Lattice(2), inhibition=[1e-6, 0, 1e-6])
    with pytest.raises(cnnsim.SimulationError, match="blows up"):
        simulate_noise(net, -5e-8, 1e-5)


@dataclass(frozen=True)
class NoCapacitor(cnnsim.Cell):
    physical = True

    def rate(self, x, u):
        return u - x


@pytest.mark.parametrize(
    ("cell", "options", "message"),
    [
        (cnnsim.Shunting(), {}, "to_membrane"),
        (cnnsim.ChuaYang(), {}, "physical = True"),
        (NoCapacitor(), {}, "no capacitance"),
        (Membrane(), {"temperature": -1}, "kelvin"),
        (Membrane(), {"seed": 0.5}, "seed"),
        (Membrane(), {"max_step": 0}, "max_step"),
    ],
)
def test_bad_arguments_are_explained(cell, options, message):
    with pytest.raises(ValueError, match=message):
        simulate_noise(Network(cell, Lattice(2)), 0.0, 1e-6, **options)


@pytest.mark.parametrize("t_end", [2e-5, 1.3e-5, 3.1e-5, 7e-5])
def test_a_long_step_does_not_pass_through_a_limit(t_end):
    chip = hardware.fabricate(Network(Membrane(), Lattice(500)), swing=(-0.06, 0.06))
    assert last(chip, 1e-7, t_end) == pytest.approx(0.06, abs=4e-4)
