"""Templates with several layers, or with nonlinear or delayed terms."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from examples import gap
from scipy import ndimage
from scipy.integrate import solve_ivp

from cnnsim import GammaDelay, Signal, Table, Term, analysis, hardware, settle, simulate, spice
from cnnsim.templates import Template, apply

RING = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]])
STEPS = Table(((-0.25, 0.5), (0, -0.5), (0.25, 0.125), (1, 0.75)), steps=True)
RAMPS = Table(((-0.5, 0.2), (0.1, -0.6), (0.4, 0.9)))
TWO_LAYERS = Template(0.5, 0.25, terms=[Term(-0.5, layer=1, source=0)], layers=[0.125])


def neighbours(picture):
    """The nine pictures that the cells find around them, in a kernel's order."""
    return np.moveaxis(
        np.lib.stride_tricks.sliding_window_view(np.pad(picture, 1, "edge"), (3, 3)), (2, 3), (0, 1)
    )


def test_tables_hold_their_ends_and_a_step_includes_its_own_x():
    u = [[-1, -0.25, -0.2, 0, 0.1, 0.25, 0.3, 1]]
    steps = apply(Template(terms=[Term(1, "input", function=STEPS)]), u)
    assert np.allclose(steps, [[0.5, 0.5, -0.5, -0.5, 0.125, 0.125, 0.75, 0.75]])
    ramps = apply(Template(terms=[Term(1, "input", function=RAMPS)]), u)
    assert np.allclose(ramps, np.interp(u, *np.transpose(RAMPS.points)))


def test_steps_of_a_difference_count_the_unlike_neighbours_here_and_in_ngspice(rng, ngspice):
    u = rng.choice([-0.5, -0.4, 0.3], (6, 7), p=[0.45, 0.45, 0.1])
    unlike = Table(((-0.2, 1), (0.2, 0), (2, 1)), steps=True)
    template = Template(2, bias=-1.5, terms=[Term(RING, "input", function=unlike, difference=True)])
    expected = np.where((np.abs(neighbours(u) - u) > 0.2).sum(axis=(0, 1)) >= 2, 1, -1)
    assert 0 < (expected > 0).mean() < 1
    assert np.array_equal(apply(template, u), expected)
    assert np.allclose(spice.simulate(template.network(u.shape), u, 20).output[-1], expected)


def test_steps_in_the_feedback_carry_a_wave_here_and_in_ngspice(ngspice):
    rises = Table(((0.5, 0), (1, 1.6)), steps=True)
    template = Template(bias=-0.8, initial=-0.8, boundary=1, terms=[Term([1, 0, 0], function=rises)])
    u = np.zeros((1, 4))
    assert np.allclose(apply(template, u), 0.8)
    for solver, limit in (simulate, 1e-4), (spice.simulate, 1e-2):
        run = solver(template.network(u.shape), u, 8, x0=-0.8)
        since = np.maximum(run.t[:, None] - np.arange(4) * np.log(1.6 / 0.3), 0)
        assert gap(run.state[:, 0], 0.8 - 1.6 * np.exp(-since)) < limit


def test_layers_and_functions_follow_the_equation_written_out(rng):
    u, x0 = rng.uniform(-1, 1, (4, 5)), rng.uniform(-2, 2, (4, 5, 2))
    a, b, c, d, e = rng.uniform(-0.5, 0.5, (5, 3, 3))
    c[0] = 0
    terms = [
        Term(c, layer=1, source=0, function="1 + x**3", difference=True),
        Term(d, source=1, function=RAMPS),
        Term(e, "input", layer=1, difference=True),
    ]
    net = Template(a, b, 0.1, terms=terms, layers=[-0.2]).network(u.shape)

    def rate(t, x):
        x = x.reshape(x0.shape)
        y, z = np.unstack(x.clip(-1, 1), axis=-1)
        first = ndimage.correlate(y, a) + ndimage.correlate(u, b) + 0.1
        first += ndimage.correlate(np.interp(z, *np.transpose(RAMPS.points)), d)
        second = np.tensordot(c, 1 + (neighbours(y) - y) ** 3) + np.tensordot(e, neighbours(u) - u) - 0.2
        return (np.stack([first, second], axis=-1) - x).ravel()

    exact = solve_ivp(rate, (0, 2), x0.ravel(), rtol=1e-9, atol=1e-11).y[:, -1].reshape(x0.shape)
    assert gap(simulate(net, u, 2, x0=x0).state[-1], exact) < 1e-5


def test_apply_shows_the_last_layer_and_settle_all(rng):
    u, bias = rng.uniform(-1, 1, (3, 2)), rng.uniform(0, 0.2, (3, 2))
    first = u / 2 + 2 * bias
    assert np.allclose(apply(TWO_LAYERS, u, u, bias=bias), 0.125 - first / 2)
    assert np.allclose(settle(TWO_LAYERS.network(u.shape, bias=bias), u).state[..., 0], first)


def test_frozen_cells_keep_their_start_in_every_layer(rng):
    u, x0, frozen = rng.uniform(-1, 1, (3, 2)), rng.uniform(-1, 1, (3, 2, 2)), np.eye(3, 2, dtype=bool)
    for start, last in (x0, x0[..., 1]), (u, u), (0.5, 0.5):
        assert np.allclose(apply(TWO_LAYERS, u, start, frozen=frozen), np.where(frozen, last, 0.125 - u / 4))
    diffusion = Template(1, terms=[Term([1, 0, 1], function="tanh", difference=True)])
    ends = np.array([[1, 0, 0, 0, 1]], bool)
    line = apply(diffusion, 0.0 * ends, [[-0.8, 0, 0, 0, 0.4]], frozen=ends)
    assert np.allclose(line, np.linspace(-0.8, 0.4, 5))


def test_a_delayed_term_follows_the_method_of_steps():
    net = Template(terms=[Term(-0.5, delay=1)]).network((1, 1))
    run = simulate(net, 0, 2, x0=0.8)
    t, late = run.t, np.maximum(run.t - 1, 0)
    exact = -0.4 + 1.2 * np.exp(-t) + 0.6 * (1 - (1 + late) * np.exp(-late))
    assert gap(run.state[:, 0, 0], exact) < 1e-5


def test_templates_that_differ_in_numbers_alone_share_an_equation():
    def cell(weight):
        term = Term([weight, 0, 1], function=RAMPS, difference=True, delay=weight)
        return Template(terms=[term], layers=[weight]).network((2, 2)).cell

    assert cell(1).equation is cell(2).equation


def test_a_fabricated_variant_reaches_another_process():
    chip = hardware.fabricate(TWO_LAYERS.network((1, 2)), swing=(-5, 5), seed=0)
    code = "import cnnsim, pickle, sys; print(*cnnsim.settle(pickle.load(sys.stdin.buffer), 1).output[0])"
    out = subprocess.run(
        [sys.executable, "-c", code], input=pickle.dumps(chip), capture_output=True, check=True
    )
    assert np.allclose(np.array(out.stdout.split(), float), -0.125)


@pytest.mark.parametrize(
    "template",
    [
        Template(terms=[Term(1, function="3*x")]),
        Template(2, terms=[Term(-2, source=1), Term(2, layer=1, source=0)], layers=[0]),
    ],
)
def test_no_theorem_overlooks_a_term(template):
    net = template.network((1, 1))
    assert not analysis.stability(net, 0, x0=0.5, t_max=50).proven
    with pytest.raises(ValueError, match="no Lyapunov function"):
        analysis.lyapunov_function(net, 0)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Table(()), "pairs"),
        (lambda: Table((0, 1)), "pairs"),
        (lambda: Table(((1, 0), (1, 2))), "must rise"),
        (lambda: Table(((0, np.nan),)), "finite"),
        (lambda: Table(((0, 1),), steps="no"), "True or False"),
        (lambda: Term([1, 1]), "odd lengths"),
        (lambda: Term(1, "state"), "'output' or 'input'"),
        (lambda: Term(1, "input", source=0), "share one input"),
        (lambda: Term(1, layer=-1), "whole number"),
        (lambda: Term(1, delay=-1), "negative"),
        (lambda: Term(1, function=np.tanh), "expected a name"),
        (lambda: Term(1, function="open(x)"), "not understood"),
        (lambda: Template(terms=[1]), "expected a Term"),
        (lambda: Template(terms=[Term(1, source=1)]), "names layer 1"),
        (lambda: Template(layers=[0] * 8), "may be 8"),
        (lambda: Template(terms=[Term(np.ones((9, 9)), function="tanh", difference=True)]), "may be 64"),
    ],
)
def test_bad_terms_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("delay", [Signal("1 + t/2"), GammaDelay(1.0), np.array([[1.0, 2.0]])])
def test_other_kinds_of_delay_go_to_the_templates_network(delay):
    with pytest.raises(ValueError, match=r"expected one number.*replace\(delays="):
        Term(1, delay=delay)
    net = Template(terms=[Term(-0.5, delay=1)]).network((1, 2)).replace(delays={"term_0": delay})
    assert type(net.delays["term_0"]) is type(delay)
