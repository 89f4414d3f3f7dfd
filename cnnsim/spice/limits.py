"""Refuse a network that ngspice could not finish, or whose netlist would not fit in memory."""

from cnnsim import memory
from cnnsim.model.lattice import Stencil
from cnnsim.model.network import Network

MAX_STATES = 64 * 64
MAX_WEIGHTS = 80_000
_BYTES_PER_ELEMENT = 2000


def check_size(net: Network) -> None:
    """Raise ``ValueError`` if `net` is too large for ngspice to finish in a few minutes."""
    states, weights = net.size * len(net.cell.states), _weights(net)
    if states > MAX_STATES or weights > MAX_WEIGHTS:
        raise ValueError(
            f"the network is too large for ngspice to finish: it has {states:,} states and {weights:,} "
            f"weights, and the limits are {MAX_STATES:,} and {MAX_WEIGHTS:,}; "
            "use a smaller window or kernel, or cnnsim.simulate"
        )


def check_memory(net: Network) -> None:
    """Raise ``ValueError`` if the netlist of `net` would not fit in memory."""
    elements = _weights(net) + net.size * (2 + len(net.cell.states))
    memory.require(_BYTES_PER_ELEMENT * elements, f"a netlist of {net.size:,} cells", "use a smaller window")


def _weights(net: Network) -> int:
    """The number of weights, or a little more, without assembling them."""
    return sum(
        net.size * min(len(w.offsets), net.size + 1) if isinstance(w, Stencil) else w.values.size
        for w in net.weights.values()
    )
