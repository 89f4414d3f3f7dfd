"""Runge-Kutta pairs whose last stage is the next step's first.

``Y[s] = Y[0] + h Σ a[s, j] K[j]``, the error is estimated as ``h Σ error[j] K[j]``, and the state at
``t + θh`` is ``Y[0] + h Σ K[j] dense[j] · (θ, θ², θ³, θ⁴)``.
"""

from typing import NamedTuple

import numpy as np

from cnnsim.backends.cpu import plan as p
from cnnsim.model.values import Array


class Method(NamedTuple):
    """A pair's name, the times of its stages as shares of the step, and its `plan.TABLEAU`."""

    name: str
    nodes: list[float]
    table: Array


def _method(name: str, order: int, rows: list[list[float]], error: list[float]) -> Method:
    size = len(error)
    a = np.array([row + [0.0] * (size - len(row)) for row in [[], *rows]])
    c, first, last = np.minimum(a.sum(axis=1), 1), np.eye(size)[0], np.eye(size)[-1]
    # The interpolant meets the values and slopes at both ends. In the middle it is the cubic that does so
    # or, given enough stages, it meets the conditions of order four.
    middle = a[-1] / 2 + (first - last) / 8
    if order > 3:
        trees = np.array([c**0, c, c**2, a @ c, c**3, c * (a @ c), a @ c**2, a @ a @ c])
        middle = np.linalg.lstsq(trees, 1 / np.array([2, 8, 24, 48, 64, 128, 192, 384]), rcond=1e-10)[0]
    powers = np.arange(1, 5)
    conditions = np.array([powers == 1, 0.5**powers, powers**0, powers])
    table = np.zeros(1, p.TABLEAU)
    table["stages"], table["power"] = size - 1, 1 / order
    table["a"][0, :size, :size], table["error"][0, :size] = a, error
    table["dense"][0, :size] = np.linalg.solve(conditions, np.array([first, middle, a[-1], last])).T
    return Method(name, c.tolist(), table)


#: Orders 5 and 4: Tsitouras, Comput. Math. Appl. 62 (2011) 770.
TSIT5 = _method(
    "Tsit5",
    5,
    [
        [0.161],
        [-0.008480655492356989, 0.335480655492357],
        [2.8971530571054935, -6.359448489975075, 4.3622954328695815],
        [5.325864828439257, -11.748883564062828, 7.4955393428898365, -0.09249506636175525],
        [5.86145544294642, -12.92096931784711, 8.159367898576159, -0.071584973281401, -0.028269050394068383],
        [
            0.09646076681806523,
            0.01,
            0.4798896504144996,
            1.379008574103742,
            -3.290069515436081,
            2.324710524099774,
        ],
    ],
    [
        *(0.001780011052225777, 0.0008164344596567469, -0.007880878010261995, 0.1447110071732629),
        *(-0.5823571654525552, 0.45808210592918697, -1 / 66),
    ],
)
#: Orders 3 and 2: Bogacki and Shampine, Appl. Math. Lett. 2 (1989) 321.
BS3 = _method("BS3", 3, [[1 / 2], [0, 3 / 4], [2 / 9, 1 / 3, 4 / 9]], [-5 / 72, 1 / 12, 1 / 9, -1 / 8])
