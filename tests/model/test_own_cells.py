"""A user's cell means what its Python says, however its values are stored and tested."""

import math
import pickle
from dataclasses import dataclass, field

import numpy as np
import pytest
import sympy
from scipy.constants import Boltzmann

import cnnsim
from cnnsim import Cell, Lattice, Network, hardware
from cnnsim.hardware.fingerprints import fingerprint
from cnnsim.model.structure import capacitance_of


@dataclass(frozen=True)
class Derived(Cell):
    tau: float = 1.0

    def __post_init__(self):
        object.__setattr__(self, "_k", np.exp(-np.log(self.tau)))

    def rate(self, x, u):
        return u - self._k * x


@dataclass(frozen=True)
class DerivedField(Cell):
    tau: float = 1.0
    k: float = field(init=False, default=7.0)

    def __post_init__(self):
        super().__post_init__()
        object.__setattr__(self, "k", 1 / self.tau)

    def rate(self, x, u):
        return u - self.k * x


class Plain(Cell):
    def __init__(self, tau=1.0):
        self.k = 1 / tau

    def rate(self, x, u):
        return u - self.k * x


class Tabulated(Cell):
    def __init__(self, tau=1.0):
        self.table, self.log = np.array([1.0, -1 / tau]), math.log(tau)

    def rate(self, x, u):
        return self.table[0] * u - math.exp(-self.log) * x


def rest(cell, u=1.0, shape=1):
    return cnnsim.settle(Network(cell, Lattice(shape)), u).state


@pytest.mark.parametrize("kind", [Derived, DerivedField, Plain, Tabulated])
def test_a_value_that_the_cell_computes_is_its_own(kind):
    assert [rest(kind(tau))[0] for tau in (1, 2, 3)] == pytest.approx([1, 2, 3])
    assert fingerprint(kind(1.0)) != fingerprint(kind(2.0))


@pytest.mark.parametrize("kind", [Derived, DerivedField, Plain, Tabulated])
def test_it_survives_every_copy_of_the_cell(kind):
    net = Network(kind(2.0), Lattice((1000, 3)))
    chip = hardware.fabricate(net, swing=(-9, 9))
    for copy in (net, net.replace(), chip, pickle.loads(pickle.dumps(chip))):
        assert cnnsim.settle(copy, 1.0).state == pytest.approx(2)
    assert rest(cnnsim.mix_cells(kind(2.0), kind(3.0), [0, 1]), shape=2) == pytest.approx([2, 3])


@pytest.mark.parametrize("kind", [Derived, DerivedField])
def test_it_follows_the_field_that_it_comes_from(kind):
    net = Network(kind(2.0), Lattice(5))
    assert net.replace(tau=3.0).cell.equation is net.cell.equation
    assert cnnsim.settle(net.replace(tau=3.0), 1.0).state == pytest.approx(3)
    chip = hardware.fabricate(net, {"tau": 0.1}, swing=(-9, 9), seed=1)
    assert np.ptp(chip.cell.tau) > 0.1
    assert cnnsim.settle(chip, 1.0).state == pytest.approx(chip.cell.tau)
    assert hardware.sensitivity(chip, 3.0, 1).derivative("tau") == pytest.approx([0, 3, 0, 0, 0])
    mixed = Network(cnnsim.mix_cells(kind(2.0), kind(3.0), [0, 1]), Lattice(2))
    assert cnnsim.settle(mixed.replace(second_tau=5.0), 1.0).state == pytest.approx([2, 5])


def test_a_value_that_only_init_knows_how_to_renew_is_not_varied():
    with pytest.raises(ValueError, match="k is not both a dataclass field"):
        hardware.fabricate(Network(Plain(2.0), Lattice(3)), {"k": 0.1})


def test_a_network_takes_the_cell_as_it_is_when_built():
    settings, cell = {"gain": 1.0}, type("Own", (Plain,), {"rate": lambda s, x: settings["gain"] - s.k * x})()
    first = Network(cell, Lattice(1))
    settings["gain"], cell.k = 3.0, 0.5
    assert [cnnsim.settle(n, 0).state[0] for n in (first, Network(cell, Lattice(1)))] == pytest.approx([1, 6])


def gained(drive, gain):
    @dataclass(frozen=True)
    class Gained(Cell):
        gain: float

        def rate(self, x, u):
            return drive(self.gain, u) - x

    return Gained(gain)


@pytest.mark.parametrize(
    "drive",
    [
        lambda gain, u: u if gain == 0 else gain * u,
        lambda gain, u: gain * u if gain else u,
        lambda gain, u: gain * u if 2 * gain + 1 != 1.0 else u,
        lambda gain, u: u if gain in {0, 9} else gain * u,
        lambda gain, u: (gain or 1) * u,
        lambda gain, u: sympy.Piecewise((u, gain == 0), (gain * u, u > -9), (0, True)),
    ],
)
def test_a_condition_on_a_parameter_follows_its_value(drive):
    assert [rest(gained(drive, gain))[0] for gain in (3, 0, 2)] == pytest.approx([3, 1, 2])


def test_a_condition_that_differs_between_cells_needs_piecewise():
    each = gained(lambda gain, u: sympy.Piecewise((u, gain == 0), (gain * u, True)), [0, 2])
    assert rest(each, shape=2) == pytest.approx([1, 2])
    with pytest.raises(ValueError, match="Piecewise"):
        rest(gained(lambda gain, u: u if gain == 0 else gain * u, [0, 2]), shape=2)
    for drive in (lambda gain, u: 1 if u == 0 else u, lambda gain, u: u or 1):
        with pytest.raises(ValueError, match="Piecewise"):
            rest(gained(drive, 1))


@pytest.mark.parametrize(
    "drive",
    [
        lambda gain, u: u if sympy.sqrt(gain).is_zero else gain * u,
        lambda gain, u: u if isinstance(gain, float) else 0,
        lambda gain, u: u if sympy.sin(gain) == 0 else gain * u,
    ],
)
def test_a_condition_that_symbols_cannot_follow_is_refused(drive):
    with pytest.raises(ValueError, match="for symbols but"):
        rest(gained(drive, 0.0))


@pytest.mark.parametrize(
    "drive",
    [
        lambda gain, u: sympy.diff(gain * u**2 / 2, u),
        lambda gain, u: sympy.integrate(gain, u),
        lambda gain, u: (gain * u**2).subs({u: 1}),
        lambda gain, u: (sympy.Matrix([[gain, 0]]) * sympy.Matrix([u, u]))[0],
        lambda gain, u: sympy.Max(gain, 0) * sympy.sign(u) * sympy.Heaviside(u),
        lambda gain, u: np.dot(np.array([1.0, 0.0]), [gain * u, u]),
    ],
)
def test_the_symbols_go_wherever_sympys_do(drive):
    assert rest(gained(drive, 3))[0] == pytest.approx(3)


def physical(rate, **members):
    fields = {"c": 1e-12, "d": 2e-12, "g": 1e-6}
    members |= fields | {"rate": rate, "physical": True, "__annotations__": dict.fromkeys(fields, float)}
    return Network(dataclass(frozen=True)(type("Own", (Cell,), members))(), Lattice(20_000))


@pytest.mark.parametrize(
    ("rate", "picofarads"),
    [
        (lambda s, x, u: (u - s.g * x) / (4 * s.c), 4),
        (lambda s, x, u: (u - s.g * x) / 4.0 / s.c, 4),
        (lambda s, x, u: (u - 2 * s.g * x) / (4 * s.c), 4),
        (lambda s, x, u: (u - x / s.g) / (s.c + s.d), 3),
        (lambda s, x, u: u / s.c - s.g * x / (2 * s.c), 1),
        (lambda s, x, u: (2 * u - s.g * x) / s.c, 1),
        (lambda s, x, u: s.g * (u - x) / s.c, 1),
        (lambda s, x, u: (u * (1 - x) - 1e-6 * x) / (2 * s.d), 4),
    ],
)
def test_the_capacitance_is_all_that_divides_the_currents(rate, picofarads):
    for net in (physical(rate), hardware.fabricate(physical(rate), swing=(-1, 1), dead=0.1, seed=0)):
        assert net.evaluate((capacitance_of(net, 0),))[0] == pytest.approx(picofarads * 1e-12, abs=0)


@pytest.mark.parametrize(
    "net",
    [
        physical(lambda s, x, u: (u - s.g * x) / (4 * s.c)),
        physical(lambda s, x, u: u / (4 * s.c) - x / 4e-6, capacitances=lambda s: 4 * s.c),
    ],
)
def test_noise_and_stored_energy_are_those_of_the_whole_capacitance(net):
    noise = hardware.simulate_noise(net, 0.0, 1e-4, seed=0, t_eval=[1e-4]).state.std()
    assert noise == pytest.approx(math.sqrt(Boltzmann * 300 / 4e-12), rel=0.02)
    power = hardware.power(Network(net.cell, Lattice(1)), 1e-6, 1e-4)
    assert power.stored == pytest.approx(4e-12 / 2, rel=1e-4, abs=0)
    assert power.total_dissipation[-1] == pytest.approx(1e-6, rel=1e-4)


@pytest.mark.parametrize(
    "rate",
    [
        lambda s, x, u: (u - x) / s.g,
        lambda s, x, u: (u - s.d / s.c * x) / s.g,
        lambda s, x, u: (u - x) / (s.g * s.c),
        lambda s, x, u: u / s.c - x / s.g,
        lambda s, x, u: 0.5 * s.g * (u - x) / s.c,
        lambda s, x, u: (u / 4 - s.g * x / 2) / s.c,
        lambda s, x, u: (u - s.g * x) / (s.c * (1 + x**2)),
    ],
)
def test_a_rate_that_does_not_tell_its_capacitance_is_refused(rate):
    for analysis in (hardware.simulate_noise, hardware.power):
        with pytest.raises(ValueError, match="define capacitances"):
            analysis(physical(rate), 0.0, 1e-6)


@dataclass(frozen=True)
class Optional(Cell):
    tau: float = 1.0
    k: float | None = None

    def __post_init__(self):
        if self.k is None:
            object.__setattr__(self, "k", 1 / self.tau)

    def rate(self, x, u):
        return u - self.k * x


@dataclass(frozen=True)
class Percent(Cell):
    gain: float = 100.0
    tau: float = 1.0

    def __post_init__(self):
        object.__setattr__(self, "gain", self.gain / 100)

    def rate(self, x, u):
        return self.gain * u - x / self.tau


@dataclass(frozen=True)
class Shortcut(Cell):
    extra: float = 0.0

    def rate(self, x, u):
        return (u + self.extra * u if self.extra else u) - x


def test_a_default_that_post_init_fills_in_follows_its_source():
    net = Network(Optional(2.0), Lattice(3))
    assert cnnsim.settle(net.replace(tau=3).replace(tau=4), 1.0).state == pytest.approx(4)
    assert cnnsim.settle(net.replace(k=0.2).replace(tau=4), 1.0).state == pytest.approx(5)
    chip = hardware.fabricate(net, mismatch={"tau": 0.1}, seed=1)
    assert cnnsim.settle(chip, 1.0).state == pytest.approx(chip.cell.tau)
    assert np.ptp(chip.cell.tau) > 0.1
    slopes = hardware.sensitivity(net, 1.0, 0)
    assert [slopes.derivative(name)[0] for name in ("tau", "k")] == pytest.approx([1, -4])


def test_a_change_of_units_in_post_init_is_made_once():
    net = Network(Percent(50.0), Lattice(2))
    assert cnnsim.settle(net.replace(tau=4), 1.0).state == pytest.approx(2)
    mixed = cnnsim.mix_cells(Percent(50.0), Percent(25.0), [0, 1]).replace(first_tau=4)
    assert rest(mixed, shape=2) == pytest.approx([2, 0.25])
    study = hardware.monte_carlo(net, 1.0, mismatch={"tau": 0.01}, runs=20, seed=0)
    assert study.mean == pytest.approx(0.5, rel=0.01)
    ranking = hardware.sensitivity(net, 1.0, 0).ranking
    assert [ranking[name].common for name in ("gain", "tau")] == pytest.approx([0.5, 0.5])
    with pytest.raises(ValueError, match="overwrites 'gain'"):
        hardware.fabricate(net, mismatch={"gain": 0.1})


def test_an_if_on_a_parameter_hides_no_slope_and_stops_no_bifurcation():
    net = Network(Shortcut(), Lattice(1))
    slopes = hardware.sensitivity(net, 1.0)
    assert list(slopes.ranking) == ["input"]
    with pytest.raises(ValueError, match="no slope by extra"):
        slopes.derivative("extra")
    assert hardware.sensitivity(net.replace(extra=1), 1.0).derivative("extra") == pytest.approx(1)
    (branch,) = cnnsim.analysis.bifurcation(net, 1.0, "extra", [-0.5, 0, 1]).branches
    assert branch.states.ravel() == pytest.approx([0.5, 1, 2])


def test_cells_with_different_stored_values_are_not_equal():
    assert Plain(1) != Plain(2)


def test_a_time_constant_is_not_taken_for_a_capacitance():
    @dataclass(frozen=True)
    class Lagging(Cell):
        tau: float = 1e-6
        a: float = 2.0
        physical = True

        def rate(self, x, u):
            return (u - self.a * x) / self.tau

    with pytest.raises(ValueError, match="define capacitances"):
        hardware.power(Network(Lagging(), Lattice(1)), 1.0)
