"""Equilibria from a rough guess."""

import numpy as np
import pytest
from examples import ONE_WAY_RING, shunting

from cnnsim.solvers.steady.guess import equilibrium_from


@pytest.mark.parametrize("guess", [[0, 0, 0], [1, 2, 3], [9, 9, 9]])
def test_the_unstable_equilibrium_inside_an_oscillation_is_found(guess):
    x = equilibrium_from(shunting(ONE_WAY_RING, activation="x**4"), np.array([guess], float), np.array(34.0))
    assert x == pytest.approx(np.full((1, 3), 2.0), rel=1e-10)


def test_a_network_without_an_equilibrium_gives_none():
    assert equilibrium_from(shunting([[0]], decay=0), np.ones((1, 1)), np.array(1.0)) is None
