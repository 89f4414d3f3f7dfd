"""The connections of a coupling as the user gave it, even if its varying weights were split into products."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from cnnsim.model.graph import Wiring
from cnnsim.model.lattice import Stencil
from cnnsim.model.network import Network, Weights
from cnnsim.model.signals import Signal
from cnnsim.model.timing import products_of, timed
from cnnsim.model.values import Array


class Connections(NamedTuple):
    """A weight of 1 for each connection that any product has, and where each product's weights lie in it."""

    weights: Weights
    places: dict[str, Array]

    @classmethod
    def of(cls, net: Network, coupling: str) -> "Connections":
        """The connections of a coupling whose weights vary."""
        products = {name: net.weights[name] for name in products_of(net.cell, coupling)}
        keys = [_keys(weights) for weights in products.values()]
        union, inverse = np.unique(np.concatenate(keys), axis=0, return_inverse=True)
        parts = np.split(inverse.ravel(), np.cumsum([len(part) for part in keys[:-1]], dtype=int))
        places, first = dict(zip(products, parts, strict=True)), products[coupling]
        if isinstance(first, Wiring):
            ones = sparse.csr_array((np.ones(len(union)), tuple(union.T)), first.matrix.shape)
            return cls(Wiring(ones), places)
        present = np.zeros((len(union), max(weights.values.shape[1] for weights in products.values())))
        for name, weights in products.items():
            present[places[name]] += weights.values != 0
        return cls(Stencil(first.lattice, union, np.sign(present)), places)


def _keys(weights: Weights) -> Array:
    """One row for each weight: its offset in a kernel, or its row and column in a matrix."""
    if isinstance(weights, Stencil):
        return weights.offsets
    return np.column_stack([weights.matrix.tocoo().row, weights.matrix.indices])


def with_constant_product(net: Network, coupling: str) -> Network:
    """`net` with one more product in `coupling`, which has the gain 1 and a weight for every connection."""
    gains = [getattr(net.cell, f"{name}_gain") for name in products_of(net.cell, coupling)]
    cell = timed(net.cell, {coupling: [*gains, Signal("1")]}, {})
    added = {products_of(cell, coupling)[-1]: Connections.of(net, coupling).weights}
    return Network(cell, net.topology, **net.weights, **added)
