"""Analogic programs: templates applied one after another."""

import functools
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from cnnsim.model.values import Array
from cnnsim.templates.library import load
from cnnsim.templates.running import apply
from cnnsim.templates.template import Template

_CLOCKWISE = ("top-left", "top", "top-right", "right", "bottom-right", "bottom", "bottom-left", "left")
#: Removes the middle pixel of the bar of a T. The arms stay connected diagonally through the stem.
_TEE = np.array([[0, 1, 0], [-1, 4, -1], [0, -1, 0]])


def skeleton(picture: ArrayLike) -> Array:
    """Thin the black objects of a picture to lines, keeping every 8-connected object and every hole.

    Black is ``True`` or above 0, and the outside is white. In the result, which is +1 or -1, only the
    end of a line could be removed without changing the topology.

    Examples
    --------
    >>> (skeleton(np.ones((3, 7), bool)) > 0).astype(int)
    array([[0, 0, 0, 0, 0, 0, 0],
           [1, 1, 1, 1, 1, 1, 0],
           [0, 0, 0, 0, 0, 0, 0]])
    """
    thinning, tees = _steps()
    thinned = _until_unchanged(thinning, apply("threshold", picture, grey=True))
    return _until_unchanged(tees + thinning, thinned)


@functools.cache
def _steps() -> tuple[list[Template], list[Template]]:
    thinning = [replace(load(f"thin-{side}"), boundary=-1) for side in _CLOCKWISE]
    return thinning, [Template(1, np.rot90(_TEE, turns), -1, boundary=-1) for turns in range(4)]


def _until_unchanged(steps: list[Template], picture: Array) -> Array:
    while True:
        before = picture
        for step in steps:
            picture = apply(step, picture)
        if np.array_equal(picture, before):
            return picture
