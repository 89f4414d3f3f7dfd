"""Read a network's coefficients for a built-in circuit, or say why that circuit cannot compute it."""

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

    def drive(self, inputs: Array) -> Array:
        """The `inputs` after each cell's gain and offset."""
        return np.asarray(self.gain * inputs + self.offset)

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
        for n in range(1, most + 1):
            if np.allclose(shares * n, np.round(shares * n), 0, tolerance * n):
                return self.typical / n
        return None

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


def refuse_negative(circuit: str, **signals: Array) -> None:
    """Refuse negative values, which a `circuit` whose currents flow one way cannot carry."""
    for name, values in signals.items():
        if (least := values.min(initial=0)) < 0:
            refuse(circuit, f"it has no negative signals, but the least {name} is {least:g}")


def form_of(circuit: str, net: Network) -> Form:
    """The coefficients of `net`: in the Chua-Yang form for the OTA circuit, and otherwise shunting."""
    try:
        return _chua_yang(net) if circuit == "ota" else _shunting(circuit, net)
    except structure.WrongForm as error:
        reason = str(error)
    refuse(circuit, reason)


def _shunting(circuit: str, net: Network) -> Form:
    gain, offset, decay, shunt, slope = structure.shunting_coefficients(net)
    coupling = _coupling(net, 0, shunt, np.append(slope, np.full(len(net.topology.clamps), slope.mean())))
    refuse_negative(circuit, boundary=net.clamped, decay=decay, weight=coupling.matrix.data)
    if (slope <= 0).any():
        refuse(circuit, f"every cell must inhibit its neighbours, but one sends {slope.min():g} x")
    return Form(gain, offset, decay, np.zeros(net.size), [coupling])


def _chua_yang(net: Network) -> Form:
    gain, offset, decay, bias, *factors = structure.chua_yang_coefficients(net)
    if decay.min() <= 0:
        refuse("ota", f"every cell needs a leak, but one has a decay of {decay.min():g}")
    plain = np.ones(net.size + len(net.topology.clamps))
    return Form(gain, offset, decay, bias, [_coupling(net, c, f, plain) for c, f in enumerate(factors)])


def _coupling(net: Network, index: int, receive: Array, send: Array) -> Coupling:
    matrix = list(net.weights.values())[index].matrix
    return Coupling(receive, send, matrix.multiply(receive[:, None]).multiply(send).tocsr())
