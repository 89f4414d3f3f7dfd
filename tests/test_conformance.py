"""Every cell, topology and boundary gives the same trajectory on every path."""

import numpy as np
import pytest
from cases import CASES, CELLS, VARIANTS, build
from examples import RING8, array, gap

import cnnsim
from cnnsim import Frames, Lattice, Network, Shunting, simulate, spice
from cnnsim.model import cells as built_in


@pytest.fixture(params=CASES, ids=" ".join)
def problem(request, rng):
    return build(*request.param, rng)


def test_every_built_in_cell_has_a_case(rng):
    covered = {type(make(rng, (3,))) for make, *_ in (CELLS | VARIANTS).values()}
    assert set(built_in.CELLS.values()) <= covered, "add the new cell to VARIANTS"


def swing(run):
    return run.state - run.state[0]


def test_all_paths_agree(problem, ngspice):
    net, u, tau = problem
    times = tau * np.r_[np.linspace(0, 8, 33), 150]
    options = {"t_end": times[-1], "t_eval": times}
    early = swing(simulate(net, u, 8 * tau, t_eval=times[:-1], method="DOP853", rtol=1e-8))
    ours = simulate(net, u, **options)
    assert gap(swing(ours)[:-1], early) < 1e-5

    theirs = spice.simulate(net, u, **options)
    assert gap(swing(theirs)[:-1], early) < 1e-4
    rest = cnnsim.settle(net, u).state
    assert gap(theirs.state[-1] - ours.state[0], rest - ours.state[0]) < 1e-6

    graph = Network(net.cell, net.graph(), **{name: name for name in net.weights})
    assert gap(swing(simulate(graph, u, **options)).reshape(ours.state.shape), swing(ours)) < 1e-5


def test_iteration_ends_where_the_circuit_does(problem):
    net, u, _ = problem
    origin = net.unpack(net.pack(None))
    assert gap(cnnsim.iterate(net, u) - origin, cnnsim.settle(net, u).state - origin) < 1e-7


@pytest.mark.parametrize("method", ["auto", "RK45"])
def test_a_small_feature_on_a_large_black_array_keeps_its_accuracy(method, rng):
    patch, times = rng.uniform(1, 4, (3, 3)), [0.3, 1, 2]
    image = np.zeros((512, 512))
    image[200:203, 300:303] = patch
    run = simulate(array(image.shape), image, 2, t_eval=times, method=method)
    # Black cells stay at zero, so the patch is an array with a boundary of zero.
    alone = simulate(array((3, 3), boundary=0), patch, 2, t_eval=times, method="DOP853", rtol=1e-11)
    assert gap(run.state[:, 200:203, 300:303], alone.state) < 1e-5
    assert np.count_nonzero(run.state[-1]) == 9


def pulse_response(t, start, width):
    return np.exp(-np.maximum(t - start - width, 0)) * -np.expm1(-np.clip(t - start, 0, width))


@pytest.mark.parametrize("method", ["auto", "RK45", "BDF", "LSODA", "ngspice"])
@pytest.mark.parametrize("kind", ["frames", "declared", "undeclared"])
def test_a_short_pulse_is_not_stepped_over(method, kind, ngspice):
    net, start, width = Network(Shunting(), Lattice(2)), 6.0, 0.25 if kind == "undeclared" else 1e-3
    pulse = (
        Frames([0, start, start + width], [0, 1, 0])
        if kind == "frames"
        else lambda t: start <= t < start + width
    )
    options = {"breakpoints": [start, start + width]} if kind == "declared" else {}
    if method == "ngspice":
        run = spice.simulate(net, pulse, 10, **options)
    else:
        run = simulate(net, pulse, 10, method=method, **options)
    limit = 1e-4 if method == "ngspice" else 1e-5
    assert gap(run.state[:, 0], pulse_response(run.t, start, width)) < limit


@pytest.mark.parametrize("method", ["auto", "RK23", "RK45", "DOP853", "Radau", "BDF", "LSODA"])
def test_picofarads_and_nanoamperes_are_as_accurate_as_normalised_units(method, rng):
    u = rng.uniform(0, 3, (4, 6))
    net = array(u.shape, RING8 * rng.uniform(0, 2, (3, 3)))
    exact = simulate(net, u, 5, method="DOP853", rtol=1e-12).state
    membrane, current = cnnsim.to_membrane(
        net, u, capacitance=1e-12, time_unit=1e-6, v_scale=1e-3, v_rest=0.9
    )
    assert current.max() < 3e-9
    physical = gap((simulate(membrane, current, 5e-6, method=method).state - 0.9) / 1e-3, exact)
    normalised = gap(simulate(net, u, 5, method=method).state, exact)
    assert max(physical, normalised) < 1e-5
    assert physical < 3 * normalised
