"""A network as a problem for `scipy.integrate.solve_ivp`."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cnnsim.model import dynamics
from cnnsim.model.inputs import Input, Piece, constant_input, held
from cnnsim.model.network import Network
from cnnsim.model.values import Array


class System:
    """The function ``fun(t, y)`` of a network and its input. ``y`` is the flattened state, less its rest.

    Examples
    --------
    >>> from cnnsim import Lattice, Shunting, Tsit5
    >>> from scipy.integrate import solve_ivp
    >>> system = System(Network(Shunting(), Lattice(3), inhibition=[1, 0, 1]), 5.0)
    >>> solution = solve_ivp(system, (0, 10), system.y(), method=Tsit5)
    >>> system.state(solution.y[:, -1]).round(2)
    array([1.35, 1.35, 1.35])
    """

    def __init__(self, net: Network, input: Input | Piece) -> None:
        net.require_undelayed("System")
        self.net = net
        if isinstance(input, Piece):
            self.piece = input
        elif callable(input):
            self.piece = Piece(0, np.inf, lambda t: constant_input(net, input(t)).copy(), False)
        else:
            self.piece = held(net, input, 0, np.inf)

    # A cell's states lie side by side in y, which keeps the Jacobian's band narrow.
    def packed(self, y: Array) -> Array:
        """`y` as a packed state."""
        return y.reshape(self.net.size, -1).T

    def y(self, state: ArrayLike | None = None) -> Array:
        """The vector for a state; by default the cell at rest."""
        return self.net.pack(state).T.ravel()

    def state(self, y: Array) -> Array:
        """The state that a vector stands for."""
        return self.net.unpack(self.packed(y).copy())

    def __call__(self, t: float, y: Array) -> Array:
        return dynamics.rate(self.net, self.packed(y), self.piece.u(t)).T.ravel()

    def jacobian(self, t: float, y: Array) -> Any:
        """The sparse ∂fun/∂y."""
        matrix = dynamics.jacobian(self.net, self.packed(y), self.piece.u(t))
        if y.size > self.net.size:
            order = np.arange(y.size).reshape(-1, self.net.size).T.ravel()
            matrix = matrix[order][:, order]
        return matrix.tocsc()
