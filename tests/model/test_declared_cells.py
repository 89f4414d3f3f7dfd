"""Cells that declare their currents and capacitances, against the closed forms of a varactor."""

import abc
import math
import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from scipy.constants import Boltzmann, elementary_charge

import cnnsim
from cnnsim import Cell, Lattice, Membrane, Network, hardware, spice
from cnnsim.model.structure import capacitance_of

C, G, REST = 1e-12, 1e-6, 0.5


@dataclass(frozen=True)
class Varactor(Cell):
    """With w = v - REST, the capacitance is c (1 + w). 1 µA charges it to 1 V above rest, at 2 pF."""

    c: float = C
    g: float = G
    v_rest: float = REST

    states = ("v",)
    physical = True

    def currents(self, v, u):
        return u + self.g * (self.v_rest - v)

    def capacitances(self, v):
        return self.c * (1 + v - self.v_rest)

    def rest(self):
        return self.v_rest


def time_to_reach(w):
    """The integral of C (1 + w) / (G (1 - w)) from 0."""
    return C / G * (-w - 2 * np.log1p(-w))


def varactor(size=1):
    return Network(Varactor(), Lattice(size))


@pytest.mark.parametrize("simulator", [cnnsim, spice])
def test_the_transient_follows_the_state_dependent_capacitance(simulator, request):
    if simulator is spice:
        request.getfixturevalue("ngspice")
    w = np.array([0.3, 0.6, 0.9])
    t = time_to_reach(w) - time_to_reach(0.2)
    run = simulator.simulate(varactor(), 1e-6, t_end=t[-1], t_eval=t, x0=REST + 0.2)
    assert run.state[:, 0] - REST == pytest.approx(w, rel=1e-3)


@pytest.mark.parametrize("flaws", [{}, {"swing": (-5, 5)}])
def test_the_stored_energy_is_the_integral_of_voltage_over_charge(flaws):
    net = hardware.fabricate(varactor(), seed=0, **flaws)
    power = hardware.power(net, 1e-6, time_to_reach(0.9))
    assert power.stored == pytest.approx(C * (0.9**2 / 2 + 0.9**3 / 3), rel=1e-4, abs=0)
    assert power.energy == pytest.approx(power.heat + power.stored, rel=1e-4, abs=0)


def test_the_thermal_noise_is_that_of_the_capacitance_at_the_operating_point():
    options = {"shot": False, "seed": 0, "x0": REST + 1, "t_eval": [3e-5]}
    run = hardware.simulate_noise(varactor(20_000), 1e-6, 3e-5, **options)
    assert run.state.std() == pytest.approx(math.sqrt(Boltzmann * 300 / (2 * C)), rel=0.02)


@pytest.mark.usefixtures("ngspice")
def test_the_noise_spectrum_in_ngspice_has_the_capacitance_at_the_operating_point():
    found = spice.noise(varactor(), 1e-6, 0, band=(1e3, 1e7), temperature=300)
    source = 4 * Boltzmann * 300 * G + 2 * elementary_charge * 1e-6
    assert found.density == pytest.approx(
        source / (G**2 + (2 * np.pi * found.frequency * 2 * C) ** 2), rel=1e-3, abs=0
    )


@pytest.mark.usefixtures("ngspice")
def test_ngspice_agrees_on_coupled_cells_whose_capacitances_depend_on_each_others_state():
    @dataclass(frozen=True)
    class Pair(Cell):
        c: float = C

        states, couplings, physical = ("v", "w"), ("inhibition",), True

        def currents(self, v, w, u, inhibition):
            return u - (G + inhibition) * v, G * (v - w)

        def capacitances(self, v, w):
            return self.c * (1 + 4 * w**2), self.c / (1 + v)

    net = Network(Pair([C, 2 * C, C]), Lattice(3), inhibition=[G, 0, G])
    ours, theirs = (
        s.simulate(net, [1e-6, 2e-6, 0], t_end=5e-6, t_eval=[1e-6, 5e-6]) for s in (cnnsim, spice)
    )
    assert theirs.state == pytest.approx(ours.state, rel=1e-3, abs=1e-9)


@dataclass(frozen=True)
class Loaded(Membrane):
    def rate(self, v, u, inhibition):
        return super().rate(v, u, inhibition) / 4


@dataclass(frozen=True)
class LoadedAndDeclared(Loaded):
    def capacitances(self):
        return 4 * self.capacitance


@dataclass(frozen=True)
class Larger(Membrane):
    def capacitances(self):
        return 4 * self.capacitance


@pytest.mark.parametrize("kind", [Loaded, LoadedAndDeclared, Larger])
def test_a_subclass_of_membrane_may_change_the_rate_or_the_capacitance(kind):
    net = Network(kind(), Lattice(1))
    assert net.evaluate((capacitance_of(net, 0),))[0] == pytest.approx(4 * C, abs=0)
    assert cnnsim.simulate(net, 1e-6, t_end=4e-6).state[-1] == pytest.approx(1 - math.exp(-1), rel=1e-4)


def test_a_rate_may_use_a_method_of_its_own_that_is_named_currents():
    class Own(Cell):
        def currents(self, voltage):
            return -voltage

        def rate(self, x, u):
            return u + self.currents(x)

    class Leakier(Own):
        def currents(self, voltage):
            return -2 * voltage

    assert cnnsim.settle(Network(Leakier(), Lattice(1)), 1.0).state == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("methods", "message"),
    [({}, "and capacitances"), ({"capacitances": lambda self, u: u}, "argument 'u' is none of x")],
)
def test_currents_need_capacitances_that_depend_on_the_states_alone(methods, message):
    kind = type("Own", (Cell,), {"currents": lambda self, x, u: u - x} | methods)
    with pytest.raises(ValueError, match=message):
        Network(kind(), Lattice(1))


def test_a_fabricated_mixture_is_pickled_with_its_class():
    mixed = Network(cnnsim.mix_cells(Varactor(), Membrane(), [True, False]), Lattice(2))
    cell = hardware.fabricate(mixed, swing=(-5, 5), seed=0).cell
    copy = pickle.loads(pickle.dumps(cell))
    assert type(copy) is type(cell)
    assert copy.equation is cell.equation


@dataclass(frozen=True)
class Abstract(Membrane, abc.ABC):
    pass


def test_a_cell_with_a_metaclass_can_be_fabricated_and_pickled():
    chip = hardware.fabricate(Network(Abstract(), Lattice(2)), {"input": 0.1}, seed=0)
    assert type(pickle.loads(pickle.dumps(chip.cell))) is type(chip.cell)


@dataclass(frozen=True)
class WithFields(Cell):
    currents: float
    capacitances: float
    leak: float

    physical = True

    def rate(self, x, u):
        return (u + self.currents - self.leak * x) / self.capacitances


class Parts:
    def currents(self, voltage):
        return G - G * voltage

    def capacitances(self):
        return self.c / 4, 3 * self.c / 4


@dataclass(frozen=True)
class WithMethods(Cell, Parts):
    c: float = C

    physical = True

    def rate(self, x, u):
        return (u + self.currents(x)) / sum(self.capacitances())


@dataclass(frozen=True)
class MembraneWithFields(Membrane):
    currents: float = G
    capacitances: float = 7.0

    def rate(self, v, u, inhibition):
        return super().rate(v, u + self.currents, inhibition)


@pytest.mark.parametrize("cell", [WithFields(G, C, G), WithMethods(), MembraneWithFields()])
def test_a_cell_with_a_rate_may_use_the_names_currents_and_capacitances_for_its_own_ends(cell):
    net = hardware.fabricate(Network(cell, Lattice(1)), swing=(-5, 5), seed=0)
    assert cnnsim.simulate(net, G, t_end=1e-6).state[-1] == pytest.approx(2 - 2 / math.e, rel=1e-4)
    assert hardware.power(net.nominal, G, 3e-5).stored == pytest.approx(2 * C, rel=1e-3, abs=0)
