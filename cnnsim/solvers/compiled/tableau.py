"""The Runge-Kutta pair of orders 5 and 4 of Tsitouras, Comput. Math. Appl. 62 (2011) 770.

Its last stage is the next step's first, so a step takes six evaluations.
"""

import numpy as np

_ROWS = [
    [],
    [0.161],
    [-0.008480655492356989, 0.335480655492357],
    [2.8971530571054935, -6.359448489975075, 4.3622954328695815],
    [5.325864828439257, -11.748883564062828, 7.4955393428898365, -0.09249506636175525],
    [5.86145544294642, -12.92096931784711, 8.159367898576159, -0.071584973281401, -0.028269050394068383],
    [0.09646076681806523, 0.01, 0.4798896504144996, 1.379008574103742, -3.290069515436081, 2.324710524099774],
]
#: Y[s] = Y[0] + h Σ A[s, j] K[j], at the time t + h NODES[s].
A = np.array([row + [0.0] * (7 - len(row)) for row in _ROWS])
NODES = np.minimum(A.sum(axis=1), 1)
#: The error estimate is h Σ ERROR[j] K[j].
ERROR = np.array(
    [
        0.001780011052225777,
        0.0008164344596567469,
        -0.007880878010261995,
        0.1447110071732629,
        -0.5823571654525552,
        0.45808210592918697,
        -1 / 66,
    ]
)


def _interpolant() -> np.typing.NDArray[np.float64]:
    """Quartic weights that meet the step's values and slopes at both ends, and order four at its middle."""
    trees = [NODES**0, NODES, NODES**2, A @ NODES, NODES**3, NODES * (A @ NODES), A @ NODES**2, A @ A @ NODES]
    wanted = np.array([1, 1 / 2, 1 / 3, 1 / 6, 1 / 4, 1 / 8, 1 / 12, 1 / 24]) / 2 ** np.array(
        [1, 2, 3, 3, 4, 4, 4, 4]
    )
    middle = np.linalg.lstsq(np.array(trees), wanted, rcond=1e-10)[0]
    powers = np.arange(1, 5)
    conditions = np.array([powers == 1, 0.5**powers, powers**0, powers])
    return np.linalg.solve(conditions, np.array([np.eye(7)[0], middle, A[6], np.eye(7)[6]])).T.copy()


#: The state at t + θh is Y[0] + h Σ K[j] DENSE[j] · (θ, θ², θ³, θ⁴).
DENSE = _interpolant()
