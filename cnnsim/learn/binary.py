"""Learns a Chua-Yang template for black and white targets, on which the loss itself is flat.

`Margins` proposes weights for each hypothesis: a start, a symmetry, and whether cells are coupled. Each is
simulated. The search ends when the remaining errors look like noise, and the template is then simplified.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from cnnsim.learn.examples import Example, two_levels
from cnnsim.learn.margins import MarginLoss, Margins
from cnnsim.learn.objectives import ExampleLoss
from cnnsim.learn.optimisers import Search
from cnnsim.learn.variables import Variables
from cnnsim.model.cells import ChuaYang
from cnnsim.model.values import Array

#: The cost in nats of describing one wrong cell, and one weight that is not zero.
_PER_ERROR, _PER_WEIGHT = 6.0, 2.0
#: With more weights than this, as when each cell has its own, none is pruned.
_MOST_SIMPLIFIED = 200
_STARTS = (-1.0, 1.0, "input")
#: The significance at which the user is told that the remaining errors are not noise.
_WARNING_LEVEL = 1e-4
#: A general search that follows simulates about this many cells, counting a thousand more for each run.
_EXPLORED_CELLS = 7e5


def is_binary_task(variables: Variables, examples: list[Example]) -> bool:
    """Whether the task is to find a Chua-Yang template that turns constant inputs black and white."""
    net = variables.net
    return (
        isinstance(net.cell, ChuaYang)
        and list(net.weights) == ["feedback", "control"]
        and len(net.cell.states) == 1
        and not net.varying
        and variables.index.keys() <= {"feedback", "control", "bias"}
        and two_levels(examples) == (-1, 1)
        and not any(callable(e.input) or np.shape(e.target) != net.shape for e in examples)
    )


class Candidate(NamedTuple):
    """Simulated weights for a `task`. A `start` of None is the one that was given."""

    task: Margins
    weights: Array
    start: Any
    outputs: Array
    #: Where the outputs differ from the targets.
    wrong: Array
    #: The length in nats of a description of the targets by these weights. The shortest is preferred.
    cost: float


class TemplateSearch:
    """Finds a template for the `objective`, and counts its candidates in the `search`."""

    def __init__(self, search: Search, objective: ExampleLoss) -> None:
        self._search, self._objective = search, objective
        self._families = [
            variables for variables in (objective.variables.isotropic(), objective.variables) if variables
        ]
        #: What the user might do if the task was not learnt, if the search has found that out.
        self.advice: str | None = None
        #: Whether the errors of the template found look like noise in the targets.
        self.only_noise = False
        self._targets = np.reshape([e.target for e in objective.examples], (len(objective.examples), -1))

    def examples(self, start: Any) -> list[Example]:
        """The examples, from another `start`."""
        net, examples = self._objective.variables.net, self._objective.examples
        return examples if start is None else [example.started(net, start) for example in examples]

    def vector(self, task: Margins, weights: Array) -> Array:
        """The `weights` as a vector of the objective's variables."""
        return self._objective.variables.vector(task.variables.values(task.vector(weights)))

    def judged(self, task: Margins, weights: Array, start: Any) -> Candidate:
        """Simulate the `weights`. If the time is limited, larger ones, which are faster, are tried too."""
        factors = (1, 3, 9) if self._objective.reading.t_end else (1,)
        return min(
            (self._simulated(task, (k * weights).clip(task.low, task.high), start) for k in factors),
            key=_cost,
        )

    def _simulated(self, task: Margins, weights: Array, start: Any) -> Candidate:
        nominal = dataclasses.replace(self._objective, examples=self.examples(start), mismatch=None)
        self._search.record(loss := nominal.value(vector := self.vector(task, weights)))
        if loss == math.inf:
            return Candidate(task, weights, start, -self._targets, np.ones(self._targets.shape, bool), loss)
        outputs = np.reshape(nominal.outputs, self._targets.shape)
        errors = np.minimum(np.abs(outputs - self._targets), 1)
        # Of two templates with as many distinct weights, the one with fewer connections wins.
        size = np.count_nonzero(weights) + np.count_nonzero(vector) / (len(vector) + 1)
        cost = _PER_ERROR * errors.sum() + _PER_WEIGHT * size
        return Candidate(task, weights, start, outputs, errors == 1, cost)

    def run(self, may_change_start: bool, bits: int | None) -> tuple[Array, Any]:
        """The vector of the best template, and its start, or None for the one that was given."""
        best, objective = self._nominal(may_change_start), self._objective
        vector = self.vector(best.task, best.weights)
        self.only_noise = best.task.is_noise(best.wrong, best.outputs, _WARNING_LEVEL)
        if self.only_noise and not bits:
            self.advice = "these errors look like noise in the targets, so the template may still be right"
        if objective.mismatch or bits:
            task = Margins(objective.variables, self.examples(best.start), best.outputs)
            task = task.without(task.weights(vector) == 0) if objective.stable else task
            cases = task.cases(task.order(task.weights(vector)))
            # Cells that wait for all their neighbours need less of the weights, if no cycle forbids it.
            patient = task.cases(task.order(task.weights(vector), math.inf))
            cases = patient if (patient.margins(task.weights(vector)) > 0).all() else cases
            loss: MarginLoss = functools.partial(task.loss, cases, noise=0)
            if objective.mismatch and (cases.margins(task.weights(vector)) > 0).any():
                loss = task.failures(cases, task.weights(vector), objective.mismatch)
                vector = task.vector(task.minimise(loss, task.weights(vector)))
            if bits:
                search = Search(_Objective(task, loss), task.vector(task.low), task.vector(task.high))
                search.restart(vector)
                search.quantise(objective.variables.levels(bits))
                vector = search.best
        return vector, best.start

    def allowance(self) -> int:
        """How many more candidates a general search deserves. It seldom improves on these margins."""
        cells = self._targets.size + 1000 * len(self._targets)
        return 0 if self.only_noise else max(int(_EXPLORED_CELLS / cells), 20)

    def _nominal(self, may_change_start: bool) -> Candidate:
        found = list[Candidate]()
        if self._objective.variables.errors:
            # A chip has its connections already, and a simpler template would only fit the examples.
            return min(self._from_start(), key=lambda c: (c.cost == math.inf, c.wrong.sum()))
        for candidate in self._candidates():
            found.append(candidate)
            if candidate.task.is_noise(candidate.wrong, candidate.outputs) or self._search.spent:
                break
        best = min(found, key=_cost)
        if best.cost < math.inf and best.wrong.mean() < 0.1 and len(best.weights) < _MOST_SIMPLIFIED:
            best = self._simplified(best)
        if best.start is None:
            return best
        task = Margins(best.task.variables, self.examples(None), best.outputs)
        moved = self.judged(task, task.fit(best.weights)[0], None)
        given = min([self._widest(moved), *(other for other in found if other.start is None)], key=_cost)
        if given.cost <= 1.05 * best.cost + 3 * _PER_ERROR:
            return given
        if may_change_start:
            return best
        self.advice = f"it does better from x0={best.start!r}"
        return given

    def _from_start(self) -> list[Candidate]:
        """The weights that were given, and the best ones near them."""
        task = Margins(self._families[-1], self.examples(None))
        first = task.weights(task.variables.start)
        return [self.judged(task, weights, None) for weights in (first, task.fit(first)[0])]

    def _candidates(self) -> Iterator[Candidate]:
        """A template for each hypothesis, the simplest first, and then better ones for the most promising."""
        given = Margins(self._families[-1], self.examples(None))
        found = self._from_start() if given.variables.start.any() else []
        for variables, self_feedback in itertools.product(
            self._families, (1.0, 0.0)[: 1 + self._objective.stable]
        ):
            task = Margins(variables, self.examples(None)).uncoupled(self_feedback)
            found.append(self.judged(task, task.fit()[0], None))
        yield min(found, key=_cost)
        # The order of switching is easier to find from a black or white start.
        starts = [None, *_STARTS] if given.starts_saturated else [*_STARTS, None]
        for start in starts if given.may_couple else ():
            tasks = [Margins(variables, self.examples(start)) for variables in self._families]
            if start is None or (tasks[0].moves != given.moves).any():
                found += [self.judged(tasks[0], weights, start) for weights in tasks[0].waves()]
                yield min(found, key=_cost)
                found += [self.judged(task, task.fit()[0], start) for task in tasks]
                yield min(found, key=_cost)
        for candidate in sorted(found, key=_cost)[:5]:
            yield from self._refined(candidate)

    def _refined(self, best: Candidate) -> Iterator[Candidate]:
        """Fit again, with lone wrong cells taken for noise, so that groups of errors must be put right."""
        for _ in range(4):
            lone = best.task.lone(best.wrong)
            task = best.task.with_targets(np.where(lone, -self._targets, self._targets), ignored=lone)
            fits = [task.fit(guess, noise=0) for guess in (None, best.weights)]
            weights = _pruned(task, *min(fits, key=lambda fit: fit[1]))
            yield (candidate := self.judged(task, weights, best.start))
            if candidate.cost >= best.cost:
                return
            best = candidate

    def _simplified(self, best: Candidate) -> Candidate:
        """The simplest template with the same outputs, which is the most likely to be right on others."""
        found = [best]
        for variables in self._families:
            # Whether the wrong cells are noise or errors, no template need repeat them.
            whole = Margins(variables, self.examples(best.start)).with_targets(best.outputs, best.wrong)
            guess = whole.weights(
                variables.vector(best.task.variables.values(best.task.vector(best.weights)))
            )
            coupled = best.task.coupled(best.weights)
            for task in (whole, whole.own_input_only()) if coupled else (whole.uncoupled(1.0),):
                weights, loss = task.fit(guess.clip(task.low, task.high), noise=0)
                # A hypothesis that does not fit leaves many cases wrong, and pruning it would waste time.
                if loss < best.cost + 100:
                    found.insert(0, self.judged(task, _pruned(task, weights, loss), best.start))
        return self._widest(min(found, key=_cost))

    def _widest(self, best: Candidate) -> Candidate:
        """The same template with the widest margin, if it is as good."""
        task = best.task.with_targets(best.outputs).without(best.weights == 0)
        weights = task.widest(task.cases(task.order(best.weights)))
        if weights is None:
            return best
        return min([self.judged(task, weights, best.start), best], key=_cost)


class _Objective(NamedTuple):
    """A `loss` of the weights of a `task`, as a function of its variables."""

    task: Margins
    loss: MarginLoss

    def value(self, vector: Array) -> float:
        weights = self.task.weights(vector)
        return self.loss(weights, np.abs(weights))[0]

    def slopes(self, vector: Array) -> Array:
        weights = self.task.weights(vector)
        _, by_weights, by_sizes = self.loss(weights, np.abs(weights))
        return np.asarray((by_weights + by_sizes * np.sign(weights))[: len(vector)] * self.task.units)


def _cost(candidate: Candidate) -> float:
    return candidate.cost


def _pruned(task: Margins, weights: Array, loss: float) -> Array:
    """Set the smallest weights to zero, for as long as the others can make up for them."""
    share = 0.5
    while (
        len(weights) < _MOST_SIMPLIFIED and (optional := np.flatnonzero((weights != 0) & task.optional)).size
    ):
        dropped = optional[np.argsort(np.abs(weights[optional]))[: max(int(share * len(optional)), 1)]]
        guess = np.where(np.isin(np.arange(len(weights)), dropped), 0, weights)
        fewer, more = task.without(guess == 0).fit(guess, noise=0)
        if more < loss + _PER_WEIGHT * len(dropped):
            weights, loss = fewer, more
        elif len(dropped) == 1:
            break
        else:
            share /= 2
    return weights
