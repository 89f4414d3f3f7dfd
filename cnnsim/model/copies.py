"""Many networks as one, so that a single pass of the equation moves them all."""

import copy
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from cnnsim.model.graph import Nodes
from cnnsim.model.network import Network
from cnnsim.model.values import Array


def join(nets: Sequence[Network]) -> Network:
    """One network in which `nets` lie side by side, in order, and do not act on each other.

    They must share an equation; their sizes, parameters, weights and boundaries may differ. The states of
    the result are flat, and `join_values` lays out its input.

    Examples
    --------
    >>> from cnnsim import Lattice, Shunting
    >>> join([Network(Shunting(decay), Lattice(2), inhibition=[1, 0, 1]) for decay in (1, 3)]).cell.decay
    array([1., 1., 3., 3.])
    """
    if not nets:
        raise ValueError("join: expected at least one network, got none")
    # The same network may come thousands of times, so each is read once.
    rank = {net: k for k, net in enumerate(dict.fromkeys(nets))}
    distinct, cell = list(rank), nets[0].cell
    for net in distinct:
        if net.cell.equation is not cell.equation:
            raise ValueError(f"join: {net} and {nets[0]} have different equations; only numbers may differ")
    which = np.array([rank[net] for net in nets])
    sizes = np.array([net.size for net in distinct])
    counts = sizes[which]
    # For each joined cell, its place among the distinct networks' cells, and how far it has moved.
    shift = np.repeat((counts.cumsum() - counts) - (sizes.cumsum() - sizes)[which], counts)
    source = np.arange(len(shift)) - shift

    parameters = {}
    for name, values in zip(
        cell.parameters, zip(*(n.parameters for n in distinct), strict=True), strict=True
    ):
        if any(value.ndim or value != values[0] for value in values):
            parameters[name] = join_values(distinct, values)[source]
    matrices = {}
    for name in cell.couplings:
        blocks = [net.weights[name].matrix for net in distinct]
        rows = _stacked(blocks, sizes)[source]
        virtual = rows.indices >= sizes.sum()
        moved = np.where(virtual, len(shift) - sizes.sum(), np.repeat(shift, np.diff(rows.indptr)))
        shape = (len(shift), len(shift) + rows.shape[1] - sizes.sum())
        matrices[name] = sparse.csr_array((rows.data, rows.indices + moved, rows.indptr), shape)

    clamps = tuple(clamp for net in distinct for clamp in net.topology.clamps)
    nodes = Nodes(range(len(shift)), (len(shift),), clamps)
    joined = Network(cell.with_parameters(parameters), nodes, **matrices)
    # A virtual cell has the mean parameters of its own network, not those of all.
    vars(joined)["clamped"] = np.hstack([net.clamped for net in distinct])
    if all(net.nominal is net for net in distinct):
        return joined
    # Each chip gets its own copy of the nominal network, so that both joins have the same virtual cells.
    nominal = {net: copy.copy(net.nominal) for net in distinct}
    return joined.made_from(join([nominal[net] for net in nets]))


def join_values(nets: Sequence[Network], values: Sequence[Array]) -> Array:
    """One value for each cell of ``join(nets)``, from one number or one flat array for each network."""
    return np.concatenate([np.full(net.size, value) for net, value in zip(nets, values, strict=True)])


def _stacked(blocks: list[sparse.csr_array], sizes: Array) -> sparse.csr_array:
    """The block-diagonal matrix, with the columns of all virtual cells last."""
    cell, clamp, columns = 0, int(sizes.sum()), []
    for block, size in zip(blocks, sizes.tolist(), strict=True):
        columns.append(block.indices + np.where(block.indices < size, cell, clamp - size))
        cell, clamp = cell + size, clamp + block.shape[1] - size
    starts = np.concatenate([[0], *(np.diff(block.indptr) for block in blocks)]).cumsum()
    data = np.concatenate([block.data for block in blocks])
    return sparse.csr_array((data, np.concatenate(columns), starts), (cell, clamp))
