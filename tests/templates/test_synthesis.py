import itertools

import numpy as np
import pytest
from scipy import ndimage

from cnnsim.templates import apply, design, robustness

PICTURE = np.random.default_rng(0).random((60, 60)) < 0.5
EYE = np.eye(3, dtype=bool)


@pytest.mark.parametrize(("cells", "least"), [(3, 1), (3, 2), (9, 9), (9, 5), (9, 3), (13, 4)])
def test_a_vote_gets_unit_weights(cells, least):
    template = design(lambda n: n.sum() >= least, footprint=np.ones(cells))
    bias = cells + 1 - 2 * least
    assert (template.control == 1).all()
    assert template.bias == bias
    assert robustness(template).relative == pytest.approx(1 / (cells + abs(bias)))


def test_the_edge_rule_gives_the_classical_template():
    template = design(lambda n: n[1, 1] and not n.all(), boundary=-1)
    assert template.control.tolist() == [[-1, -1, -1], [-1, 8, -1], [-1, -1, -1]]
    assert template.bias == -1
    inside = ndimage.binary_erosion(PICTURE, np.ones((3, 3)))
    assert ((apply(template, PICTURE) > 0) == (PICTURE & ~inside)).all()


def test_104_of_the_256_rules_of_three_cells_are_separable():
    cases, separable = np.array(list(itertools.product((False, True), repeat=3))), 0
    for table in itertools.product((False, True), repeat=8):
        try:
            template = design(table, footprint=[1, 1, 1])
        except ValueError:
            continue
        separable += 1
        assert apply(template, cases)[:, 1].tolist() == np.where(table, 1, -1).tolist()
    assert separable == 104


@pytest.mark.parametrize("side", [3, 5, 7])
def test_examples_give_back_the_rule_that_made_them(side):
    element = np.array([[0, 1, 0], [0, 1, 1], [0, 0, 0]])
    wanted = ndimage.binary_erosion(PICTURE, element)
    template = design(examples=[(PICTURE, np.where(wanted, 1, -1))], footprint=side, boundary=-1)
    assert (template.control == np.pad(element, side // 2 - 1)).all()
    assert template.bias == -2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rule": lambda n: n[1, 0] ^ n[1, 2]}, "not linearly separable"),
        ({"examples": [(PICTURE, PICTURE[::-1])], "footprint": 7}, "not linearly separable.*learn.train"),
        ({"examples": [(EYE, EYE), (EYE, ~EYE)]}, "contradict.*noisy.*learn.train"),
        ({"examples": [(EYE, EYE), (EYE, ~EYE)]}, r"pixel \(0, 2\) of pair 0 goes white.*\(0, 2\) of pair 1"),
        ({"rule": np.all, "footprint": 5}, "25 cells"),
        ({"rule": np.all, "footprint": 10**6 + 1}, "cells"),
        ({"rule": np.all, "footprint": 2}, "odd"),
        ({"rule": np.all, "boundary": 0}, "white"),
        ({"rule": np.sum}, "Booleans"),
        ({"rule": [0, 1]}, "512"),
        ({"examples": []}, "at least one"),
        ({"examples": (EYE, EYE)}, "two 2-D pictures"),
        ({"examples": [(EYE / 2, EYE)]}, "0.5"),
        ({}, "either"),
    ],
)
def test_what_cannot_be_designed_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        design(**arguments)
