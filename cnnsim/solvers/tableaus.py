"""The Runge-Kutta methods. Each entry of `TABLEAUS` can be named as the ``method`` of `simulate`."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cnnsim.backends.interface import COLUMNS, K, Y
from cnnsim.model.values import Array


@dataclass(frozen=True, eq=False)
class Tableau:
    """An embedded pair whose last stage is the step's result: ``Y[s] = Y[0] + h Σ a[s, j] K[j]``.

    `rows` are those of ``a`` for the stages 1 to at most 6, left of the diagonal. An implicit method has
    `gamma` on the diagonal. The error is estimated as ``h Σ error[j] K[j]``.
    """

    name: str
    order: int
    rows: Sequence[Sequence[float]]
    error: Sequence[float]
    gamma: float = 0.0

    @functools.cached_property
    def nodes(self) -> list[float]:
        """The times of the stages from 1 on, as fractions of the step."""
        return [min(sum(row) + self.gamma, 1.0) for row in self.rows]

    @functools.cached_property
    def increments(self) -> Array:
        """An explicit method's stage weights over h, without Y[0]; then its dense output by θ, θ², θ³, θ⁴."""
        size = len(self.error)
        a = np.array([[*row, *[0.0] * (size - len(row))] for row in [[], *self.rows]])
        c, first, last = np.array([0, *self.nodes]), np.eye(size)[0], np.eye(size)[-1]
        # The interpolant meets the values and slopes at both ends. In the middle it is the cubic that does so
        # or, given enough stages, it meets the conditions of order four.
        middle = a[-1] / 2 + (first - last) / 8
        if self.order > 3:
            trees = np.array([c**0, c, c**2, a @ c, c**3, c * (a @ c), a @ c**2, a @ a @ c])
            middle = np.linalg.lstsq(trees, 1 / np.array([2, 8, 24, 48, 64, 128, 192, 384]), rcond=1e-10)[0]
        powers = np.arange(1, 5)
        conditions = np.array([powers == 1, 0.5**powers, powers**0, powers])
        table = np.zeros((size + 4, COLUMNS))
        table[:, K : K + size] = [
            self.error,
            *a[1:],
            *np.linalg.solve(conditions, [first, middle, a[-1], last]),
        ]
        return table

    @functools.cached_property
    def combinations(self) -> Array:
        """The weights over h of the error, of each stage and of the result. Column j + 1 is that of K[j]."""
        rows = [self.error, *self.rows, [*self.rows[-1], self.gamma]]
        return np.array([[0.0, *row, *[0.0] * (len(self.error) - len(row))] for row in rows])

    def stage_weights(self, h: float, fractions: Array) -> Array:
        """The table for a step of `h` that also gives the state at these `fractions` of the step."""
        weights = h * self.increments[:-4]
        if len(fractions):
            weights = np.vstack([weights, h * fractions[:, None] ** np.arange(1, 5) @ self.increments[-4:]])
        weights[1:, Y] = 1
        return weights


# fmt: off
#: Orders 5 and 4: Tsitouras, Comput. Math. Appl. 62 (2011) 770.
TSIT5 = Tableau("Tsit5", 5, [
    [0.161],
    [-0.008480655492356989, 0.335480655492357],
    [2.8971530571054935, -6.359448489975075, 4.3622954328695815],
    [5.325864828439257, -11.748883564062828, 7.4955393428898365, -0.09249506636175525],
    [5.86145544294642, -12.92096931784711, 8.159367898576159, -0.071584973281401, -0.028269050394068383],
    [0.09646076681806523, 0.01, 0.4798896504144996, 1.379008574103742, -3.290069515436081, 2.324710524099774],
], [
    0.001780011052225777, 0.0008164344596567469, -0.007880878010261995, 0.1447110071732629,
    -0.5823571654525552, 0.45808210592918697, -1 / 66,
])
#: Orders 3 and 2: Bogacki and Shampine, Appl. Math. Lett. 2 (1989) 321. Their error estimate is zero for a
#: step of exactly one time constant, which is wrong by 3%, and which round parameters often give. Adding a
#: little of the second-order estimate (-2, 6, -4, 0) moves that zero to 1.1443 time constants.
BS3 = Tableau("BS3", 3, [[1 / 2], [0, 3 / 4], [2 / 9, 1 / 3, 4 / 9]], [
    -5 / 72 - 2 / 499, 1 / 12 + 6 / 499, 1 / 9 - 4 / 499, -1 / 8,
])
#: Orders 4 and 3, L-stable, from ARK4(3)6L[2]SA: Kennedy and Carpenter, Appl. Numer. Math. 44 (2003) 139.
ESDIRK4 = Tableau("ESDIRK4", 4, [
    [1 / 4],
    [8611 / 62500, -1743 / 31250],
    [5012029 / 34652500, -654441 / 2922500, 174375 / 388108],
    [15267082809 / 155376265600, -71443401 / 120774400, 730878875 / 902184768, 2285395 / 8070912],
    [82889 / 524892, 0, 15625 / 83664, 69875 / 102672, -2260 / 8211],
], [
    82889 / 524892 - 4586570599 / 29645900160, 0, 15625 / 83664 - 178811875 / 945068544,
    69875 / 102672 - 814220225 / 1159782912, -2260 / 8211 + 3700637 / 11593932, 1 / 4 - 61727 / 225920,
], gamma=1 / 4)
# fmt: on

TABLEAUS = {value.name.lower(): value for value in list(globals().values()) if isinstance(value, Tableau)}
