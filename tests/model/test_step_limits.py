"""The cuts and step limits of formulas of time, against the known zeros and widths of those formulas."""

import numpy as np
import pytest

from cnnsim import Lattice, Network, Shunting, Signal
from cnnsim.model.inputs import pieces

NET = Network(Shunting(), Lattice(3))


def cuts(formula, t_end, **values):
    return [piece.start for piece in pieces(NET, Signal(formula, **values), t_end)][1:]


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("abs(sin(t))", np.pi * np.arange(1, 4)),
        ("sign(sin(t^2))", np.sqrt(np.pi * np.arange(1, 32))),
        ("step(t % 4 - 1)", [1, 4, 5, 8, 9]),
        ("floor(sqrt(t))", [1, 4, 9]),
        ("step(1e-8 - (t - 7)^2)", [7 - 1e-4, 7 + 1e-4]),
        ("max(0, 1 - 1e4*abs(t - 7))", [7 - 1e-4, 7, 7 + 1e-4]),
        (
            "sign(sin(t) - 0.999999)",
            np.add.outer([0.5 * np.pi, 2.5 * np.pi], np.array([-1, 1]) * np.arccos(0.999999)).ravel(),
        ),
    ],
)
def test_a_run_is_cut_exactly_at_each_jump_and_corner(formula, expected):
    assert cuts(formula, 10) == pytest.approx(expected, rel=1e-12)


def test_each_cell_has_its_own_jump():
    assert cuts("step(t - start)", 10, start=[3, 20, 1]) == pytest.approx([1, 3])


@pytest.mark.parametrize("formula", ["2 + sin(t) * cos(sqrt(2)*t)", "exp(sin(t))", "1/(2 + cos(t))", "t^2"])
def test_a_smooth_formula_needs_no_cut_and_allows_long_steps(formula):
    (piece,) = pieces(NET, Signal(formula), 1000)
    assert piece.longest >= 0.5
    assert not piece.rough


def test_a_pulse_shortens_only_the_steps_near_it():
    parts = list(pieces(NET, Signal("exp(-1e8*(t - 50)^2)"), 1e6))
    assert sum((piece.end - piece.start) / piece.longest for piece in parts) < 200
    assert all(piece.longest < 1e-4 for piece in parts if piece.start <= 50 <= piece.end)


@pytest.mark.parametrize("formula", ["sin(1e12*t)", "sign(sin(1e7*t))"])
def test_a_formula_that_is_too_fast_is_refused(formula):
    with pytest.raises(ValueError, match="too often to follow up to t_end = 10"):
        cuts(formula, 10)


def test_formulas_take_the_functions_that_papers_use():
    signal = Signal("tan(t) + floor(t) + mod(t, 2) + (-t) % 3 + step(t - 2.5) + step(t - 3)")
    assert signal(2.5) == pytest.approx(np.tan(2.5) + 2 + 0.5 + 0.5 + 1)
