"""Characterised arrays that are large enough for Newton's method by differences, and for Dask's chunks."""

import dask.array as da
import numpy as np
import pytest
from examples import RING8

import cnnsim
from cnnsim import Lattice, Network, Shunting, analysis, spice
from cnnsim.analysis.verification import whole_chip

pytestmark = [pytest.mark.extras, pytest.mark.usefixtures("ngspice")]


def scene(small, shape):
    net = Network(Shunting(0.3), Lattice(shape), inhibition=RING8)
    design = spice.design(net, (0, 1), circuit="subthreshold", models=small.models).at(seed=1)
    return design, cnnsim.sample_image()[200 : 200 + shape[0], 200 : 200 + shape[1]]


def test_settle_ends_where_a_long_run_does(subthreshold_design):
    design, u = scene(subthreshold_design, (30, 40))
    array = spice.characterise(design)
    run = cnnsim.simulate(array, u, 80, t_eval=[80], rtol=1e-10)
    assert cnnsim.settle(array, u).state == pytest.approx(run.state[0], rel=1e-8, abs=0)


@pytest.mark.parametrize("guess", ["used", "not reached"])
def test_one_run_of_the_whole_chip_gives_what_separate_analyses_do(subthreshold_design, guess, monkeypatch):
    design, u = scene(subthreshold_design, (30, 40))
    if guess == "not reached":
        monkeypatch.setattr(whole_chip, "_PATIENCE", 0.01)
    array, time = spice.characterise(design), analysis.settling_time(design.net, u).time
    tables = whole_chip.tables_for(design, None)
    chip = whole_chip.run_whole(design, tables, analysis.stability(design.net, u), time)
    assert (chip.stability.end.stats.method == "Newton") == (guess == "used")
    assert chip.state == pytest.approx(cnnsim.settle(array, u).state[..., 0], rel=1e-8, abs=0)
    assert chip.settling.time == pytest.approx(analysis.settling_time(array, u).time, rel=1e-3)
    t = np.geomspace(0.004, 1.5, 24) * time
    ideal, real = (cnnsim.simulate(net, u, t[-1], t_eval=t).state for net in (design.net, array))
    assert chip.transient_error == pytest.approx(np.abs(real[..., 0] - ideal).max() / ideal.max(), abs=2e-4)


def test_settle_in_chunks_is_settle_in_memory(subthreshold_design):
    design, u = scene(subthreshold_design, (8, 240))
    array, lazy = spice.characterise(design), da.from_array(u, chunks=(8, 80))
    whole, chunked = cnnsim.settle(array, u), cnnsim.settle(array, lazy)
    assert chunked.state.numblocks == (1, 3, 1)
    state, output = da.compute(chunked.state, chunked.output)
    assert state == pytest.approx(whole.state, rel=1e-8, abs=0)
    assert output == pytest.approx(whole.output, rel=1e-8, abs=0)
    assert chunked.error_bound is None
    assert chunked.residual < 1e-8
    assert len(chunked.plot().axes) == len(whole.plot().axes)
    with pytest.raises(ValueError, match="contraction theorem"):
        cnnsim.settle(array, lazy, x0=-1.0)


@pytest.mark.parametrize("start", ["number", "first state", "all states"])
def test_iterate_in_chunks_takes_any_start(subthreshold_design, start):
    design, u = scene(subthreshold_design, (6, 12))
    array = spice.characterise(design)
    x0 = {"number": 0.2, "first state": u[::-1], "all states": cnnsim.iterate(array, u, 1)}[start]
    chunked = cnnsim.iterate(array, da.from_array(u, chunks=6), 1, x0=x0)
    assert chunked.compute() == pytest.approx(cnnsim.iterate(array, u, 1, x0=x0), rel=1e-8, abs=0)


def test_the_nodes_inside_a_black_pixel_do_not_set_the_settling_time(subthreshold_design):
    design, u = subthreshold_design.at(seed=1), np.full((6, 6), 0.02)
    u[0], u[3, 3] = 1, 0
    run = spice.simulate(design, u, 200, t_eval=np.linspace(0, 200, 4001))
    outside = np.abs(run.state - run.state[-1]).max(axis=(1, 2)) > 0.01 * run.state[-1].max()
    found = analysis.settling_time(spice.characterise(design), u)
    assert found.time == pytest.approx(run.t[outside][-1], rel=0.05)
