"""Read a network's coefficients for a built-in circuit, or say why that circuit cannot compute it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import numpy as np

from cnnsim.model import structure
from cnnsim.model.network import Network
from cnnsim.model.values import Array


class Coupling(NamedTuple):
    """The factor on each cell's weighted sum, and on the output of each cell and then each virtual cell."""

    receive: Array
    send: Array
    #: The weights multiplied by both factors.
    matrix: Any


class Form(NamedTuple):
    """An equation with one of each coefficient for every cell.

    Shunting: ``dx/dt = gain u + offset - (decay + Σ w x_j) x``.
    Chua-Yang: ``dx/dt = bias - decay x + Σ A clip(x_j) + Σ B (gain u_j + offset)``.
    """

    gain: Array
    offset: Array
    decay: Array
    bias: Array
    couplings: list[Coupling]

    @property
    def total(self) -> Array:
        """Each cell's total of the weights on its neighbours' states, in magnitude."""
        return np.asarray(abs(self.couplings[0].matrix).sum(axis=1))

    @property
    def strongest(self) -> float:
        """The largest of those weights."""
        return float(np.abs(self.couplings[0].matrix.data).max(initial=0))

    def unit_weight(self, most: int, tolerance: float) -> float | None:
        """The largest weight of which all are whole multiples, within `tolerance` of the `typical` one.

        It is at least `typical` over `most`. None if there is no such weight.
        """
        shares = self.couplings[0].matrix.data / self.typical
        whole = (
            n for n in range(1, most + 1) if np.allclose(shares * n, np.round(shares * n), 0, tolerance * n)
        )
        return next((self.typical / n for n in whole), None)

    @property
    def typical(self) -> float:
        """The largest weight into an ordinary cell. At an edge, the boundary can add several up."""
        largest = abs(self.couplings[0].matrix).max(axis=1).toarray()
        return float(np.quantile(largest[largest > 0], 0.5, method="lower")) if largest.any() else 1.0


def refuse(
    circuit: str, reason: str, remedy: str = "leave out circuit= for the behavioural cell"
) -> NoReturn:
    """Raise a ``ValueError`` that says why the `circuit` cannot compute a network."""
    raise ValueError(f"the {circuit} circuit cannot implement this network: {reason}; {remedy}")


@dataclass(frozen=True)
class Reader:
    """Reads the coefficients of `net`. Its errors name the `circuit`."""

    circuit: str
    net: Network

    def shunting(self) -> Form:
        """The network as linear shunting cells whose state is never negative."""
        net = self.net
        gain, offset, decay, shunt, slope = self._coefficients(structure.shunting_coefficients)
        coupling = self._coupling(0, shunt, np.append(slope, np.full(len(net.topology.clamps), slope.mean())))
        for what, values in {"boundary": net.clamped, "decay": decay, "weight": coupling.matrix.data}.items():
            self.not_negative(what, values)
        if (slope <= 0).any():
            refuse(self.circuit, f"every cell must inhibit its neighbours, but one sends {slope.min():g} x")
        return Form(gain, offset, decay, np.zeros(net.size), [coupling])

    def chua_yang(self) -> Form:
        """The network as Chua-Yang cells with a leak."""
        net = self.net
        gain, offset, decay, bias, *factors = self._coefficients(structure.chua_yang_coefficients)
        if decay.min() <= 0:
            refuse(self.circuit, f"every cell needs a leak, but one has a decay of {decay.min():g}")
        plain = np.ones(net.size + len(net.topology.clamps))
        return Form(gain, offset, decay, bias, [self._coupling(c, f, plain) for c, f in enumerate(factors)])

    def not_negative(self, what: str, values: Array) -> None:
        """Refuse `values` that a circuit whose currents flow one way cannot carry."""
        if (least := values.min(initial=0)) < 0:
            refuse(self.circuit, f"it has no negative signals, but the least {what} is {least:g}")

    def _coupling(self, index: int, receive: Array, send: Array) -> Coupling:
        matrix = list(self.net.weights.values())[index].matrix
        return Coupling(receive, send, matrix.multiply(receive[:, None]).multiply(send).tocsr())

    def _coefficients(self, recognise: Callable[[Network], list[Array]]) -> list[Array]:
        try:
            return recognise(self.net)
        except structure.WrongForm as error:
            reason = str(error)
        refuse(self.circuit, reason)
