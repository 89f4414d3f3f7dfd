"""Refuse a network that ngspice could not finish, or whose netlist would not fit in memory."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from cnnsim import memory
from cnnsim.model.lattice import Stencil
from cnnsim.model.network import Network

MAX_STATES = 64 * 64
MAX_WEIGHTS = 80_000
#: Multiplications to factor the matrix once. For each million, ngspice 39 takes about 7 s to reach rest.
MAX_WORK = 2e7
_BYTES_PER_ELEMENT = 2500


def check_size(net: Network) -> None:
    """Raise ``ValueError`` if `net` is too large for ngspice to finish in a few minutes."""
    states, weights = net.size * len(net.cell.states), _weights(net)
    if states > MAX_STATES or weights > MAX_WEIGHTS:
        problem = f"and the limits are {MAX_STATES:,} and {MAX_WEIGHTS:,}"
    elif (work := _work(net)) > MAX_WORK:
        problem = (
            f"so widely spread that a step takes {work:.1e} multiplications; the limit is {MAX_WORK:.0e}"
        )
    else:
        return
    raise ValueError(
        f"the network is too large for ngspice to finish: it has {states:,} states and {weights:,} weights, "
        f"{problem}. Use a smaller window or kernel, or cnnsim.simulate"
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


def _work(net: Network) -> float:
    """The cost of a sparse LU factorisation, which a random graph of few weights can make enormous."""
    pattern = sparse.csr_array((net.size, net.size))
    for name, recurrent in zip(net.weights, net.cell.equation.recurrent, strict=True):
        if recurrent:
            pattern += net.matrix(name) != 0
    dominant = sparse.csc_array(pattern + sparse.diags_array(1 + pattern.sum(axis=0) + pattern.sum(axis=1)))
    factors = splu(dominant, permc_spec="MMD_AT_PLUS_A", options={"SymmetricMode": True})
    return float(np.diff(factors.L.indptr) @ np.diff(factors.U.tocsr().indptr).astype(float))
