"""The margins by which the cells of a Chua-Yang array reach black or white targets.

A saturated output has no slope, so a binary task is learnt from the drives instead. A cell that starts at its
target must hold it wherever its neighbours are between their starts and their targets. Any other cell must be
driven to its target once the neighbours that switch before it have done so. For a given order of switching,
each margin is concave in the weights. Fitting the weights alternates with finding the order.
"""

import copy
import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from scipy import optimize, sparse, special
from scipy.sparse import csgraph

from cnnsim.hardware.chips import Pelgrom
from cnnsim.learn.examples import Example
from cnnsim.learn.variables import Quantity, Variables
from cnnsim.model.inputs import constant_input
from cnnsim.model.values import Array

#: The share of wrong targets that the likelihood allows for.
_NOISE = 2e-3
#: The log-odds of a margin of 1, and the cost in nats of a unit of log-odds in one weight.
_SHARPNESS, _PENALTY = 4.0, 0.15
#: How much a missed turn in a wave counts, against a wrong end. From 0.002 to 0.01 did best at hole filling.
_MISSED_TURN = 0.01
#: Fewer failing cells than this are not worth larger weights.
_FEW_FAILURES = 1e-6
_MOST_ORDERS, _MOST_WAVES = 12, 8

#: A function of the weights and their sizes, which returns its value and its slopes by both.
MarginLoss = Callable[[Array, Array], tuple[float, Array, Array]]


@dataclasses.dataclass(frozen=True)
class Cases:
    """The distinct situations of cells, and their `counts`.

    For the weights w, the worst margin of each is ``middle @ w - spread @ abs(w)``. `squares` holds the sum
    of the squares of the signals that each weight multiplies.
    """

    middle: Any
    spread: Any
    squares: Any
    counts: Array

    def margins(self, weights: Array) -> Array:
        """The margin of each case."""
        return np.asarray(self.middle @ weights - self.spread @ np.abs(weights))

    def joined(self, other: "Cases", share: float) -> "Cases":
        """These cases, and the `other` ones with a `share` of their counts."""
        stack = sparse.vstack if sparse.issparse(self.middle) else np.vstack
        pairs = (self.middle, other.middle), (self.spread, other.spread), (self.squares, other.squares)
        middle, spread, squares = map(stack, pairs)
        return Cases(middle, spread, squares, np.r_[self.counts, share * other.counts])


class Margins:
    """The task of turning the `examples` into their targets, or into `outputs`, with the `variables`.

    Its *weights* are the variables in their own units, followed by the fixed values. A cell's feedback on
    itself is counted from 1, which cancels its leak.
    """

    def __init__(self, variables: Variables, examples: list[Example], outputs: Any = None) -> None:
        net, self.variables = variables.net, variables
        inputs = [constant_input(net, example.input) for example in examples]
        starts = np.clip([net.start(e.x0, u)[0] for e, u in zip(examples, inputs, strict=True)], -1, 1)
        # The signals are the outputs of the cells and the virtual cells, their inputs, and a constant 1.
        states = [np.clip(np.ravel(clamp.state)[0], -1, 1) for clamp in net.topology.clamps]
        constants = [*(clamp.input for clamp in net.topology.clamps), 1.0]
        pairs = zip(starts, inputs, strict=True)
        self._first = np.array([np.r_[y, states, np.broadcast_to(u, net.size), constants] for y, u in pairs])
        self.starts_saturated = bool((np.abs(starts) == 1).all())
        self._set_targets([example.target for example in examples] if outputs is None else outputs, False)
        self._connect()
        limits = np.abs(np.r_[self.low + self._shift, self.high + self._shift][np.tile(self._sized, 2)])
        #: The margin to aim for, which is less than 1 if the weights must be small.
        self.aim = min(1.0, limits[limits > 0].min(initial=np.inf) / 8)

    def _set_targets(self, outputs: Any, ignored: Any) -> None:
        self.targets = np.where(np.reshape(outputs, (len(self._first), -1)) > 0, 1.0, -1.0)
        self._last = np.hstack([self.targets, self._first[:, self.targets.shape[1] :]])
        self.moves = self._first[:, : self.targets.shape[1]] != self.targets
        self._counted = np.flatnonzero(~np.broadcast_to(ignored, self.targets.shape))

    def with_targets(self, outputs: Array, ignored: Any = False) -> "Margins":
        """The task with other targets. The `ignored` cells count only as neighbours."""
        other = copy.copy(self)
        other._set_targets(outputs, ignored)
        return other

    def without(self, chosen: Array, value: Any = 0.0) -> "Margins":
        """The task with the `chosen` weights fixed as near to the `value` as their bounds allow."""
        other, fixed = copy.copy(self), np.clip(value, self.low, self.high)
        other.low, other.high = np.where(chosen, fixed, self.low), np.where(chosen, fixed, self.high)
        return other

    def uncoupled(self, self_feedback: float) -> "Margins":
        """The task with no feedback between cells."""
        task = self.without(self._coupling)
        return task if self_feedback else task.without(self._shift == 1, -1.0)

    def own_input_only(self) -> "Margins":
        """The task with no control from a cell's neighbours."""
        return self.without(self._surround)

    @property
    def optional(self) -> Array:
        """Which weights may be zero or not."""
        return np.asarray((self.low <= 0) & (self.high >= 0) & (self.low < self.high))

    @property
    def may_couple(self) -> bool:
        """Whether any cell can feed back on another."""
        return self.coupled(self.low) or self.coupled(self.high)

    def lone(self, wrong: Array) -> Array:
        """The `wrong` cells that have no wrong neighbour."""
        size = wrong.shape[1]
        sources = self._sources % (self._first.shape[1] // 2)
        real = (sources < size) & (sources != self._cells) & (self._names[self._index] != "bias")
        links = sparse.csr_array((np.ones(real.sum()), (self._cells[real], sources[real])), (size, size))
        return np.asarray(wrong & (wrong @ (links + links.T) == 0))

    def is_noise(self, wrong: Array, outputs: Array, level: float = 0.01) -> bool:
        """Whether the `wrong` cells are few, and independent of each other and of the inputs around them.

        Each of the two tests of independence has the significance `level`.
        """
        count, rate = wrong.sum(), wrong.mean()
        neighbours = len(self._cells) / wrong.shape[1] / 2
        # Cells with wrong neighbours come in pairs.
        grouped = (count - self.lone(wrong).sum()) // 2
        if rate > 0.03 or (grouped and special.pdtrc(grouped - 1, count * rate * neighbours / 2) < level):
            return False
        keys = (
            np.random.default_rng(0).random(len(self.low))[self._index]
            * (self._names == "control")[self._index]
        )
        pattern = np.add.reduceat((self._first[:, self._sources] > 0) * keys, self._rows, axis=1)
        _, group, sizes = np.unique((pattern - 1e3 * (outputs > 0)).round(9), False, True, True)
        errors = np.bincount(group.ravel(), wrong.ravel())
        chances = special.pdtrc(errors[errors > 0] - 1, rate * sizes[errors > 0])
        return bool(chances.min(initial=1) * np.sum(sizes > 1) > level)

    def _connect(self) -> None:
        """List the cell, the signal, the weight and the chip's gain of each connection, by cell."""
        variables, net = self.variables, self.variables.net
        width, free = net.size + len(net.topology.clamps), len(variables.start)
        self.units, fixed, parts, self._names = np.ones(free), [np.zeros(0)], [], np.empty(free, object)
        for name, offset in (("feedback", 0), ("control", width), ("bias", 2 * width)):
            quantity = variables.quantities.get(name) or Quantity(net, name, widened=False)
            cells, sources, entries = quantity.connections(net)
            if name in variables.index:
                index = variables.index[name].ravel()
                self.units[index], self._names[index] = variables.units[name], name
            else:
                values, index = np.unique(quantity.values.ravel(), return_inverse=True)
                index, self._names = index + len(self._names), np.r_[self._names, [name] * len(values)]
                fixed.append(values)
            errors = variables.errors_at(name, cells, entries)
            parts.append([cells, sources + offset, index[entries], *errors])
        cells, sources, index, gains, offsets = map(np.concatenate, zip(*parts, strict=True))
        local = np.bincount(index, cells != sources % width, len(self._names)) == 0
        own = local & (self._names == "feedback")
        self._surround = np.r_[~local & (self._names == "control"), False]
        # A cell with no weight on itself gets one that is fixed at zero.
        leaky = np.setdiff1d(np.arange(net.size), cells[own[index]])
        table = [[cells, sources, index], [leaky, leaky, np.full(len(leaky), len(own))]]
        self._shift, self._names = np.r_[own, 1.0], np.r_[self._names, ["leak"]]
        fixed.append(np.zeros(1))
        # An error that does not scale with its weight is one more connection, whose weight is fixed at 1.
        offsets += (gains - 1) * own[index]
        if (added := np.flatnonzero(offsets)).size:
            table.append([cells[added], sources[added], np.full(len(added), len(own) + 1)])
            self._shift, self._names = np.r_[self._shift, 0.0], np.r_[self._names, ["bias"]]
            self._surround = np.r_[self._surround, False]
            fixed.append(np.ones(1))
        order = np.argsort(np.hstack(table)[0], kind="stable")
        self._cells, self._sources, self._index = np.hstack(table)[:, order]
        self._gains = np.r_[gains, np.ones(len(leaky)), offsets[added]][order]
        self._fixed = np.concatenate(fixed)
        self.low, self.high = self.weights(variables.low), self.weights(variables.high)
        self._sized = (self._names != "bias") & (self._shift == 0)
        self._coupling = (self._names == "feedback") & (self._shift == 0)
        self._rows = np.unique(self._cells, return_index=True)[1]

    def weights(self, vector: Array) -> Array:
        """The weights for a vector of the variables."""
        return np.asarray(np.r_[vector * self.units, self._fixed] - self._shift)

    def vector(self, weights: Array) -> Array:
        """The inverse of `weights`."""
        return np.asarray((weights + self._shift)[: len(self.units)] / self.units)

    def _matrix(self, data: Array, columns: Array, width: int) -> Any:
        """A row for each cell of each example, from the `data` of each connection."""
        lengths = np.tile(np.bincount(self._cells), len(data))
        columns = np.broadcast_to(columns, data.shape).ravel()
        return sparse.csr_array((data.ravel(), columns, np.r_[0, lengths.cumsum()]), (len(lengths), width))

    def _signals(self, ended: Any) -> tuple[Array, Array]:
        """The middle of each connection's signal, counted towards the target, and half of its range."""
        first, last = self._first[:, self._sources], self._last[:, self._sources]
        half = (last - first) * (0.5 * ~ended)
        return (last - half) * self._gains * self.targets[:, self._cells], np.abs(half * self._gains)

    def cases(self, order: Array | None) -> Cases:
        """The cases when cells switch in this `order`. With None, each is taken to be the last to switch."""
        if order is None:
            ended = self.moves[:, self._cells] & (self._cells != self._sources)
        else:
            ended = order.take(self._sources, axis=1, mode="clip") < order[:, self._cells]
        middle, spread = self._signals(ended)
        keys = np.random.default_rng(0).random((2, len(self.low)))[:, self._index]
        key = np.add.reduceat(middle * keys[0] + spread * keys[1], self._rows, axis=1)
        _, rows, counts = np.unique(key.take(self._counted).round(9), return_index=True, return_counts=True)
        rows = self._counted[rows]
        parts = [self._matrix(data, self._index, len(self.low))[rows] for data in (middle, spread)]
        parts.append(self._matrix((np.abs(middle) + spread) ** 2, self._index, len(self.low))[rows])
        middle, spread, squares = (part.toarray() if len(self.low) < 100 else part for part in parts)
        return Cases(middle, spread, squares, counts.astype(float))

    def order(self, weights: Array, enough: float = 0.05) -> Array:
        """The round in which each cell switches, or 0 if it starts at its target.

        A cell switches when its margin is `enough`, in units of `aim`, or if waiting for its neighbours
        cannot raise it. If no cell can, those that would gain least by waiting are made to.
        """
        each, shape, size = weights[self._index], self.targets.shape, self.targets.size
        middle, spread = self._signals(np.False_)
        before = middle * each - spread * np.abs(each)
        gains = (self._signals(self._cells != self._sources)[0] * each - before) * (spread > 0)
        gains *= self._cells != self._sources
        columns = self._sources.clip(max=shape[1] - 1) + shape[1] * np.arange(shape[0])[:, None]
        matrix = sparse.csc_array(self._matrix(gains, columns, size))
        matrix.eliminate_zeros()
        margin = self._matrix(before, columns, size).sum(axis=1)
        final = margin + matrix.sum(axis=1)
        needed, rng = np.minimum(enough * self.aim, final - 0.05 * self.aim), np.random.default_rng(0)
        waiting, order, forced = self.moves.flatten(), np.zeros(size, np.int32), 1.0
        ready = np.flatnonzero(waiting & (margin >= needed))
        for k in range(1, size + 1):
            if not ready.size:
                if not (rest := np.flatnonzero(waiting)).size:
                    break
                regret = final[rest] - margin[rest] + 1e-6 * rng.random(len(rest))
                count, forced = min(int(forced), len(rest)), 1.4 * forced
                ready = rest[np.argpartition(regret, count - 1)[:count]]
            order[ready], waiting[ready] = k, False
            starts, lengths = matrix.indptr[ready], matrix.indptr[ready + 1] - matrix.indptr[ready]
            entries = np.arange(lengths.sum()) + np.repeat(starts - lengths.cumsum() + lengths, lengths)
            np.add.at(margin, touched := matrix.indices[entries], matrix.data[entries])
            ready = np.unique(touched[waiting[touched] & (margin[touched] >= needed[touched])])
        return order.reshape(shape)

    def _wave(self, links: Array) -> Array:
        """The order if a cell switches once a neighbour, on one of the `links`, has its target's colour.

        It is infinite for the cells that this wave does not reach.
        """
        shape, cells, sources = self.targets.shape, self._cells[links], self._sources[links]
        k, link = np.nonzero(self.moves[:, cells] & (self._last[:, sources] * self.targets[:, cells] > 0))
        # One more node stands for all neighbours that have the colour from the start.
        root, at_once = self.targets.size, self._first[k, sources[link]] == self._last[k, sources[link]]
        edges = np.where(at_once, root, k * shape[1] + sources[link]), k * shape[1] + cells[link]
        graph = sparse.csr_matrix((np.ones(len(k)), edges), (root + 1, root + 1))
        steps = csgraph.dijkstra(graph, indices=root, unweighted=True)
        return np.where(self.moves, steps[:root].reshape(shape), 0)

    def waves(self) -> Iterator[Array]:
        """The most likely weights if a wave spreads over the links of one feedback weight, or of all."""
        allowed = self._coupling & (self.high > 0)
        single = np.flatnonzero(allowed) if 1 < allowed.sum() <= _MOST_WAVES else ()
        for chosen in (*(np.arange(len(allowed)) == k for k in single), allowed):
            order = self._wave(chosen[self._index])
            if (missed := np.isinf(order)).sum() < self.moves.sum() / 2:
                task = self.with_targets(self.targets, missed).without(self._coupling & ~chosen)
                cases = task.cases(order)
                yield task._regress(cases, task._regress(cases, np.zeros(len(allowed)), 0), _NOISE)

    def minimise(self, loss: MarginLoss, weights: Array) -> Array:
        """Minimise a `loss`, from these `weights`."""
        n = len(weights)

        def split(parts: Array) -> tuple[float, Array]:
            value, by_weights, by_sizes = loss(parts[:n] - parts[n:], parts[:n] + parts[n:])
            return value, np.concatenate([by_sizes + by_weights, by_sizes - by_weights])

        bounds = optimize.Bounds(np.r_[self.low, -self.high].clip(0), np.r_[self.high, -self.low].clip(0))
        start = np.r_[weights, -weights].clip(bounds.lb, bounds.ub)
        options = {"maxiter": 300, "ftol": 1e-7}
        found = optimize.minimize(split, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
        return np.asarray(found.x[:n] - found.x[n:])

    def loss(
        self, cases: Cases, weights: Array, sizes: Array, noise: float = _NOISE
    ) -> tuple[float, Array, Array]:
        """The negative log-likelihood plus a cost of the weights. With no `noise` it is convex.

        The cost is that of their `sizes`, or on a chip that of their distance from the programmed values.
        """
        sharpness = _SHARPNESS / self.aim
        odds = sharpness * (cases.middle @ weights - cases.spread @ sizes)
        right = special.log_expit(odds)
        likely = np.logaddexp(math.log(noise), right) if noise else right
        pull = sharpness * cases.counts * np.exp(right - likely) * special.expit(-odds)
        value, by_sizes = -cases.counts @ (likely - math.log1p(noise)), pull @ cases.spread
        if self.variables.errors:
            moved = weights - self.weights(self.variables.start)
            return float(value + moved @ moved / 2), moved - pull @ cases.middle, by_sizes
        price = _PENALTY * sharpness
        return float(value + price * sizes.sum()), -pull @ cases.middle, by_sizes + price

    def _regress(self, cases: Cases, weights: Array, noise: float) -> Array:
        return self.minimise(lambda w, sizes: self.loss(cases, w, sizes, noise), weights)

    def fit(self, weights: Array | None = None, noise: float = _NOISE) -> tuple[Array, float]:
        """The most likely weights and their `loss`, from a first guess if there is one."""
        best, least, stalls = np.zeros(len(self.low)), math.inf, 0
        if weights is None:
            weights = self._regress(self.cases(None), best, 0) if self.may_couple else best
        for _ in range(_MOST_ORDERS):
            cases = self.cases(self.order(weights) if self.may_couple else None)
            # The convex loss is drawn to cases that are far from right, and the other ignores wrong targets.
            fits = [self._regress(cases, weights, 0)]
            fits = [self._regress(cases, w, noise) for w in (weights, *fits)] if noise else fits
            value, weights = min(
                ((self.loss(cases, w, abs(w), noise)[0], w) for w in fits), key=lambda p: p[0]
            )
            stalls = 0 if value < 0.98 * least else stalls + 1
            if value < least:
                best, least = weights, value
            if stalls or not self.coupled(weights):
                break
        return best, least

    def coupled(self, weights: Array) -> bool:
        """Whether any cell feeds back on another."""
        return bool(weights[self._coupling].any())

    def widest(self, cases: Cases) -> Array | None:
        """The weights of least total size that give all `cases` the margin `aim`, if there are any."""
        middle, spread, n = sparse.csr_array(cases.middle), sparse.csr_array(cases.spread), len(self.low)
        bounds = np.column_stack([np.r_[self.low, -self.high], np.r_[self.high, -self.low]]).clip(0)
        rows = sparse.hstack([spread - middle, spread + middle])
        uses = np.bincount(self._index, minlength=n) + 1e-3
        found = optimize.linprog(np.tile(uses, 2), rows, np.full(rows.shape[0], -self.aim), bounds=bounds)
        return np.asarray(found.x[:n] - found.x[n:]).round(9) if found.success else None

    def failures(self, cases: Cases, weights: Array, mismatch: Mapping[str, Any]) -> MarginLoss:
        """A loss that grows with the cells that are expected to fail under `mismatch`, near these `weights`.

        The margin of a case is normally distributed over the chips. A case that is right must stay so.
        """
        # A cell that misses its turn mostly switches later, when more of its neighbours have.
        cases, variances = self.cases(None).joined(cases, _MISSED_TURN), np.zeros(len(weights))
        for name, law in mismatch.items():
            chosen = self._names == ("control" if name == "input" else name)
            nominal = (weights + self._shift)[chosen]
            variances[chosen] += (law.sigma(nominal) if isinstance(law, Pelgrom) else law) ** 2
        right, floor, first = cases.margins(weights) > 0, self.aim / 4, np.abs(weights).sum()

        def loss(w: Array, sizes: Array) -> tuple[float, Array, Array]:
            margins, actual = cases.middle @ w - cases.spread @ sizes, w + self._shift
            sigma = np.sqrt(cases.squares @ (variances * actual**2) + (self.aim / 50) ** 2)
            scores, weight = margins / sigma, cases.counts * right
            failing = special.logsumexp(np.r_[special.log_ndtr(-scores), 0], b=np.r_[weight, _FEW_FAILURES])
            density = np.where(right, -(scores**2) / 2 - failing, -np.inf)
            pull = weight * np.exp(density) / (math.sqrt(2 * math.pi) * sigma)
            by_sigma = variances * actual * ((pull * scores / sigma) @ cases.squares)
            short = right * np.maximum(1 - margins / floor, 0)
            # The weights keep their total size, unless another one lowers the failures.
            pull, growth = pull + 20 * short / floor, sizes.sum() - first
            size = 1e-3 / self.aim * growth / (first + self.aim)
            value = failing + 10 * short @ short + size * growth / 2
            return float(value), by_sigma - pull @ cases.middle, pull @ cases.spread + size

        return loss
