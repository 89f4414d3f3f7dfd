"""The free weights and parameters of a network as one vector, with their constraints."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from cnnsim.io.parsing import known
from cnnsim.learn.responses import MAX_DENSE, quantities_of
from cnnsim.model.lattice import Stencil
from cnnsim.model.network import Network
from cnnsim.model.timing import products_of
from cnnsim.model.values import Array
from cnnsim.solvers.adjoint.quantities import connections

SYMMETRIES = ("reciprocal", "mirror", "isotropic")


class Quantity:
    """A coupling or a parameter. Its `values` are a kernel, a parameter's array, or a list of edges.

    If it is `widened`, a coupling that was left out gets connections of zero weight.
    """

    def __init__(self, net: Network, name: str, widened: bool = True) -> None:
        self.name, self.is_coupling = name, name in net.weights
        self._edges: Any = None
        if not self.is_coupling:
            self.values = np.array(net.cell.parameters[name])
            self._axes = self.values.ndim
        elif isinstance(weights := net.weights[name], Stencil):
            self._axes = len(net.shape)
            left_out = widened and weights.kernel.size == 1 and not weights.fan_in
            self.values = np.zeros([min(3, 2 * n - 1) for n in net.shape]) if left_out else weights.kernel
        else:
            left_out = widened and not weights.given.nnz
            given = connections(net, name, False, MAX_DENSE).matrix if left_out else weights.given
            self._edges = sparse.coo_array(given)
            self.values = self.of(weights.matrix)
        if widened and not self.values.size:
            raise ValueError(f"free: {name} has no connections to train; give it weights, which may be zero")

    def of(self, given: Any) -> Array:
        """The entries of a matrix that belong to the edges. Anything else is returned as an array."""
        if self._edges is None or np.ndim(given) != 2:
            return np.asarray(given, float)
        matrix = sparse.csr_array(given, dtype=float, copy=True)
        matrix.resize(self._edges.shape)
        return np.asarray(matrix[self._edges.coords])

    def given(self, values: Array) -> Any:
        """`values` as `Network.replace` takes them."""
        if self._edges is None:
            return values if values.ndim else float(values)
        return sparse.csr_array((values, self._edges.coords), self._edges.shape)

    def read(self, net: Network) -> Array:
        """Its values in another network, such as a chip, in which they may differ from cell to cell."""
        if not self.is_coupling:
            return net.shaped(net.per_cell(net.cell.parameters[self.name], self.name))
        weights = net.weights[self.name]
        return weights.kernel if isinstance(weights, Stencil) else self.of(weights.matrix)

    def connections(self, net: Network) -> tuple[Array, Array, Array]:
        """The cell that each connection leads into, the cell that it comes from, and its flat entry."""
        cells, entries = np.arange(net.size), np.arange(self.values.size).reshape(self.values.shape)
        if self._edges is not None:
            return self._edges.row, self._edges.col, entries
        if not self.is_coupling:
            return cells, 0 * cells, np.broadcast_to(net.per_cell(entries, self.name), net.size).astype(int)
        stencil = net.topology.connect(entries + 1, self.name)
        assert isinstance(stencil, Stencil)
        entries = np.broadcast_to(stencil.values.T, (net.size, stencil.fan_in)).astype(int) - 1
        return cells.repeat(stencil.fan_in), stencil.pattern()[1], entries.ravel()

    def orbits(self, symmetry: str | None) -> Array:
        """For each entry, the first of those that the `symmetry` makes equal to it."""
        index = np.arange(self.values.size).reshape(self.values.shape)
        if symmetry is None:
            return index
        if self._edges is not None:
            if symmetry != "reciprocal":
                raise ValueError(
                    f"symmetry: a graph has no directions, so use 'reciprocal', not {symmetry!r}"
                )
            pairs = np.sort(self._edges.coords, axis=0)
            _, first, inverse = np.unique(pairs, axis=1, return_index=True, return_inverse=True)
            return np.asarray(first[inverse])
        if not self.is_coupling or index.ndim != self._axes:
            raise ValueError(f"symmetry: needs a kernel that all cells share, and {self.name} is not one")
        if symmetry == "reciprocal":
            return np.minimum(index, np.flip(index))
        for axis in range(index.ndim):
            index = np.minimum(index, np.flip(index, axis))
        if symmetry == "mirror":
            return index
        if len(set(index.shape)) > 1:
            raise ValueError(f"symmetry: 'isotropic' needs a square kernel, but {self.name} is {index.shape}")
        return np.asarray(np.min([index.transpose(p) for p in itertools.permutations(range(index.ndim))], 0))

    def limits(self, net: Network, sign: Any, bound: Any) -> tuple[Array, Array]:
        """The lowest and highest value of each entry, from the cell's own rules and the user's."""
        low, high = np.full(self.values.shape, self._least(net)), np.full(self.values.shape, np.inf)
        if bound is not None:
            if not isinstance(bound, tuple | list | np.ndarray) or len(bound) != 2:
                raise ValueError(f"bounds[{self.name!r}]: expected (lowest, highest), got {bound!r:.60}")
            low, high = (
                np.fmax(low, self._each(bound[0], "bounds")),
                np.fmin(high, self._each(bound[1], "bounds")),
            )
        if sign is not None:
            signs = self._each(sign, "signs")
            low, high = np.where(signs >= 0, low.clip(0), low), np.where(signs <= 0, high.clip(max=0), high)
        return low, high

    def _each(self, value: Any, option: str) -> Array:
        try:
            return np.broadcast_to(self.of(value), self.values.shape)
        except (ValueError, TypeError):
            raise ValueError(
                f"{option}[{self.name!r}]: expected a number or the shape {self.values.shape}, "
                f"got {value!r:.60}"
            ) from None

    def _least(self, net: Network) -> float:
        if self.name in (*net.cell.conductances, *net.cell.delays.values()):
            return 0.0
        size = float(np.abs(self.values).max()) or 1.0
        for probe, least in ((0.0, 1e-6 * size), (-size, 0.0)):
            try:
                if not self.is_coupling:
                    net.cell.replace(**{self.name: probe})
            except ValueError:
                return least if self.values.min() >= 0 else -np.inf
        return -np.inf


class Errors(NamedTuple):
    """On one chip, an entry that is programmed to p is ``gain * p + offset``, but not below `least`."""

    gain: Array
    offset: Array
    least: float


class Programmable(NamedTuple):
    """A chip whose free values are those that it is programmed to, and the `Errors` that it adds to each."""

    net: Network
    errors: Mapping[str, Errors]


class Variables:
    """Maps a vector of numbers of about 1 to networks. The arguments are those of `train`.

    `unit` gives the size of a quantity that is zero at first. Entries that a symmetry ties share a variable.
    The networks have the `errors` of a chip.

    Attributes
    ----------
    start, low, high
        The vector of the given network, moved within the bounds, and those bounds.
    index, units
        By name, the variable of each entry, and the factor from the variable to the entry.
    """

    def __init__(
        self,
        net: Network,
        free: str | Iterable[str] | None = None,
        signs: Mapping[str, Any] | None = None,
        bounds: Mapping[str, Any] | None = None,
        symmetry: str | Mapping[str, str] | None = None,
        unit: Callable[[Quantity], float] = lambda _: 1.0,
        errors: Mapping[str, Errors] | None = None,
    ) -> None:
        self.errors = errors or {}
        self.net, self.quantities = net, {name: Quantity(net, name) for name in _names(net, free)}
        self._arguments = list(self.quantities), signs, bounds
        if isinstance(symmetry, str):
            symmetry = {name: symmetry for name in self.quantities if name in net.weights}
        signs, bounds = self._table(signs, "signs"), self._table(bounds, "bounds")
        symmetry = {n: known(s, SYMMETRIES, "symmetry") for n, s in self._table(symmetry, "symmetry").items()}
        self.index, self.units, parts = dict[str, Array](), dict[str, float](), list[Array]()
        for name, quantity in self.quantities.items():
            size = float(np.abs(quantity.values).max())
            self.units[name] = (size or unit(quantity)) if net.cell.physical else size or 1.0
            if not net.cell.physical and (quantity.is_coupling or name == "bias"):
                self.units[name] = max(size, 1.0)
            orbit = np.unique(quantity.orbits(symmetry.get(name)).ravel(), return_inverse=True)[1]
            mean = np.bincount(orbit, quantity.values.ravel()) / np.bincount(orbit)
            low, high = np.full(len(mean), -np.inf), np.full(len(mean), np.inf)
            lows, highs = quantity.limits(net, signs.get(name), bounds.get(name))
            np.maximum.at(low, orbit, lows.ravel())
            np.minimum.at(high, orbit, highs.ravel())
            if (low > high).any():
                k = np.argmax(low > high)
                raise ValueError(
                    f"{name}: its bounds, signs, symmetry and allowed range leave no value, since an entry "
                    f"must be at least {low[k]:g} and at most {high[k]:g}"
                )
            self.index[name] = orbit.reshape(quantity.values.shape) + sum(part.shape[1] for part in parts)
            parts.append(np.array([mean.clip(low, high), low, high]) / self.units[name])
        self.start, self.low, self.high = np.hstack(parts)

    def isotropic(self) -> "Variables | None":
        """These variables with isotropic kernels, if the topology and the constraints allow that."""
        try:
            found = Variables(self.net, *self._arguments, "isotropic", errors=self.errors)
        except ValueError:
            return None
        return found if len(found.start) < len(self.start) else None

    def levels(self, bits: int) -> list[tuple[Array, int]]:
        """The variables of each coupling, and its number of levels above zero. One bit may be the sign."""
        return [
            (np.unique(index), 2 ** (bits - (name not in self.net.cell.conductances)) - 1)
            for name, index in self.index.items()
            if name in self.net.weights
        ]

    def _table(self, table: Any, option: str) -> Mapping[str, Any]:
        names = list(self.quantities)
        if table is not None and not isinstance(table, Mapping):
            raise ValueError(
                f"{option}: expected a dict by name, as in {{{names[0]!r}: ...}}, got {table!r:.60}"
            )
        if unknown := [name for name in table or {} if name not in names]:
            raise ValueError(f"{option}: {unknown[0]!r} is not free; these are: {', '.join(names)}")
        return table or {}

    def values(self, vector: Array) -> dict[str, Array]:
        """The entries of each quantity."""
        return {
            name: np.asarray(vector[index] * self.units[name] + 0.0) for name, index in self.index.items()
        }

    def vector(self, values: Mapping[str, Array]) -> Array:
        """The inverse of `values`. Entries that share a variable are averaged."""
        scaled = self.slopes({name: values[name] / self.units[name] ** 2 for name in self.index})
        return scaled / np.bincount(np.concatenate([index.ravel() for index in self.index.values()]))

    def network(self, vector: Array) -> Network:
        """The network with these values."""
        values = self.values(vector)
        values |= {n: np.maximum(e.gain * values[n] + e.offset, e.least) for n, e in self.errors.items()}
        return self.net.replace(**{n: self.quantities[n].given(v) for n, v in values.items()})

    def errors_at(self, name: str, cells: Array, entries: Array) -> tuple[Array, Array]:
        """The chip's gain and offset for the flat `entries` of a quantity, in the `cells` that use them."""
        if name not in self.errors:
            return np.ones(len(cells)), np.zeros(len(cells))
        (gain, offset, _), size = self.errors[name], self.index[name].size
        flat = entries + size * cells * (gain.size > size)
        return gain.ravel()[flat], offset.ravel()[flat]

    def slopes(self, by_entries: Mapping[str, Array]) -> Array:
        """The slopes by the variables, from those by the entries of each quantity."""
        total = np.zeros(len(self.start))
        for name, index in self.index.items():
            np.add.at(total, index.ravel(), self.units[name] * np.ravel(by_entries[name]))
        return total


def _names(net: Network, free: str | Iterable[str] | None) -> list[str]:
    """The checked names in `free`; by default the couplings, and the bias if the cell has one."""
    allowed = [n for n in quantities_of(net) if n not in ("input", "x0") and not products_of(net.cell, n)]
    allowed = [name for name in allowed if name in net.couplings or name not in net.weights]
    if free is None:
        free = [name for name in allowed if name in net.weights or name == "bias"]
    if not (names := list(dict.fromkeys([free] if isinstance(free, str) else free))):
        raise ValueError(f"free: name what to train, from {', '.join(allowed) or 'a cell with parameters'}")
    if unknown := [name for name in names if name not in allowed]:
        raise ValueError(
            f"free: {unknown[0]!r} is none of the constant weights and parameters, {', '.join(allowed)}"
        )
    return names
