"""The loss of a network on a set of examples, on its own or as mismatched chips, and the loss's gradient."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from cnnsim.analysis.convergence.verdicts import stability
from cnnsim.errors import NotSettled, SimulationError
from cnnsim.hardware.chips import Pelgrom, fabricate
from cnnsim.learn.examples import Example
from cnnsim.learn.losses import Loss
from cnnsim.learn.optimisers import NoSlopes
from cnnsim.learn.responses import Response, response
from cnnsim.learn.variables import Quantity, Variables
from cnnsim.model import dynamics
from cnnsim.model.inputs import checked_input
from cnnsim.model.network import Network
from cnnsim.model.values import Array, finite, positive
from cnnsim.solvers.results import SteadyState
from cnnsim.solvers.settle import settle
from cnnsim.solvers.simulate import frame_times, simulate

#: A value that stands for zero on a chip, so that each weight keeps its own random draw.
_ALMOST_ZERO = 1e-60
#: Transients are kept for the gradient if they have at most this many cells. Others are run again.
_KEPT_CELLS = 20_000


@dataclasses.dataclass(frozen=True)
class Reading:
    """When the output is read: at `t_end`, at the times `t_eval`, or at rest, which must come by `t_max`."""

    t_end: float | None = None
    t_eval: Array | None = None
    t_max: float | None = None

    @classmethod
    def of(cls, net: Network, t_end: float | None, t_eval: Any) -> "Reading":
        """The checked times."""
        if t_eval is None:
            return cls(None if t_end is None else positive(t_end, "t_end"))
        t_end = positive(np.max(finite(t_eval, "t_eval"), initial=0) if t_end is None else t_end, "t_end")
        return cls(t_end, frame_times(net, t_end, t_eval))

    def at_rest(self, net: Network, example: Example) -> SteadyState:
        """The end of the run."""
        path_rtol = 3e-4 if net.cell.binary else 1e-5
        return settle(
            net,
            example.input,
            x0=example.x0,
            rtol=1e-10,
            t_max=self.t_max,
            path_rtol=path_rtol,
            patient=self.t_max is None,
        )

    def output(self, net: Network, example: Example) -> Array:
        """The output for one example."""
        if self.t_end is None:
            return self.at_rest(net, example).output
        times = [self.t_end] if self.t_eval is None else self.t_eval
        run = simulate(net, example.input, self.t_end, x0=example.x0, t_eval=times, rtol=100 * _rtol(net))
        return run.output[0] if self.t_eval is None else run.output

    def response(self, net: Network, example: Example) -> Response:
        """The run, ready for its slopes."""
        if self.t_end is not None:
            rtol = 1e-7 if net.cell.equation.smooth else 1e-3
            return response(net, example.input, self.t_end, x0=example.x0, t_eval=self.t_eval, rtol=rtol)
        frames = net.pack(self.at_rest(net, example).state)[None]
        found = Response(net, example.x0, checked_input(net, example.input), frames, None, None)
        found.state, found.output = found.state[0], found.output[0]
        return found

    def limited(self, net: Network, example: Example) -> "Reading":
        """A copy whose `t_max` lets a wave cross the array, and lets `net` itself settle if it can."""
        if self.t_end is not None or callable(example.input):
            return self
        u = checked_input(net, example.input)
        x, own = net.start(example.x0, u), net.cell.equation.own_slopes
        rates = np.abs(dynamics.table(net, own, x, u, dynamics.sums(net, x, u))[:: len(x) + 1]).mean(axis=-1)
        leaks = rates[np.isfinite(rates) & (rates > 0)]
        if not leaks.size:
            return self
        span = sum(net.topology.layout) if len(net.topology.layout) > 1 else min(net.size, 500)
        delay = max(
            (float(np.max(d)) for d in net.delays.values() if isinstance(d, float | np.ndarray)), default=0
        )
        t_max = (200 + 10 * span) * (1 / leaks.min() + delay)
        short, long = (dataclasses.replace(self, t_max=factor * t_max) for factor in (1, 30))
        for reading in (short, long):
            try:
                reading.at_rest(net, example)
            except NotSettled as error:
                if error.reason != "slow":
                    break
            else:
                return reading
        return short

    def unit(self, net: Network, example: Example, quantity: Quantity) -> float:
        """The value at which a `quantity` that is zero changes the rates about as much as the run does."""
        t_end, net_now = self.t_end or self.t_max or 1.0, net.at(0.0)
        run = simulate(net, example.input, t_end, x0=example.x0, t_eval=np.linspace(0, t_end, 12), rtol=1e-3)
        states = [net.pack(state) for state in run.state]
        x = max(states, key=lambda state: float(np.abs(state).max()))
        u = checked_input(net, example.input(0.0) if callable(example.input) else example.input)
        rate = dynamics.rate(net_now, x, u)[0]
        size = np.abs(rate - dynamics.rate(net_now, 0 * x, u)[0]).max() or np.abs(rate).max()
        for value in np.logspace(-21, 3, 25).tolist() if size else ():
            other = net.replace(**{quantity.name: quantity.given(np.full(quantity.values.shape, value))})
            if (change := np.abs(dynamics.rate(other.at(0.0), x, u)[0] - rate).max()) > 0.1 * size:
                return float(value * size / change)
        # A delay has no effect on the rates.
        return t_end / 100 if quantity.name in net.cell.delays.values() else 1.0


def _rtol(net: Network) -> float:
    return 1e-10 if net.cell.equation.smooth else 1e-7


@dataclasses.dataclass(eq=False)
class ExampleLoss:
    """The mean `loss` over the `examples`, as a function of the `variables`. See `train` for the others.

    A candidate that is invalid, does not settle, or lacks a proof that was asked for has an infinite loss.
    """

    variables: Variables
    examples: list[Example]
    loss: Loss
    reading: Reading
    stable: bool = False
    mismatch: Mapping[str, Any] | None = None
    chips: int = 8
    worst: bool = False
    seed: int = 0
    #: Why the last candidate with an infinite loss has it.
    failure: Exception | None = None

    def __post_init__(self) -> None:
        # If a device's area follows its value, then its mismatch is not a constant factor.
        laws = (self.mismatch or {}).values()
        self._has_slopes = not any(isinstance(law, Pelgrom) and law.unit for law in laws) and not (
            self.reading.t_end and (self.variables.net.delays or self._frees_delay)
        )
        #: The outputs of the last candidate's runs.
        self.outputs = list[Array]()
        self._runs: list[tuple[Network, Example, Response | None]] = []

    @property
    def _frees_delay(self) -> bool:
        return bool(self.variables.index.keys() & self.variables.net.cell.delays.values())

    def _nominal(self, vector: Array) -> Array:
        return np.where(vector == 0, _ALMOST_ZERO, vector) if self.mismatch else vector

    def _groups(self, vector: Array) -> list[list[tuple[Network, Example]]]:
        """The runs to make. The loss is that of the group whose mean is the worst."""
        net, examples = self.variables.network(vector), self.examples
        if self.stable and not all(stability(net, e.input, x0=e.x0).proven for e in examples):
            raise SimulationError("no theorem proves it stable")
        if not self.mismatch:
            return [[(net, example) for example in examples]]
        net = self.variables.network(self._nominal(vector))
        # Seeds of two words are not among those that a user would test with.
        count = self.chips if self.worst else len(examples) * -(-self.chips // len(examples))
        chips = [fabricate(net, self.mismatch, seed=(self.seed, k + 1)) for k in range(count)]
        if self.worst:
            return [[(chip, example) for example in examples] for chip in chips]
        return [[(chip, examples[k % len(examples)]) for k, chip in enumerate(chips)]]

    def value(self, vector: Array) -> float:
        """The loss."""
        most = -math.inf
        try:
            for group in self._groups(vector):
                runs, total, self.outputs = [], 0.0, []
                for net, example in group:
                    output, found = self._run(net, example, len(group))
                    runs.append((net, example, found))
                    self.outputs.append(output)
                    total += self._measured(output, example) / len(group)
                if total > most:
                    most, self._runs = total, runs
        except _LossFailed as error:
            raise error.args[0] from None
        except (SimulationError, ValueError) as error:
            self.failure = error
            return math.inf
        return most

    def _run(self, net: Network, example: Example, count: int) -> tuple[Array, Response | None]:
        if not self._has_slopes:
            return self.reading.output(net, example), None
        found = self.reading.response(net, example)
        return found.output, found if self.reading.t_end is None or count * net.size <= _KEPT_CELLS else None

    def _measured(self, output: Array, example: Example) -> float:
        try:
            return self.loss(output, example.target)[0]
        except ValueError as error:
            raise _LossFailed(error) from None

    def slopes(self, vector: Array) -> Array:
        """The gradient of the last `value`."""
        if not self._has_slopes:
            raise NoSlopes
        variables, total = self.variables, np.zeros(len(vector))
        nominal = variables.values(self._nominal(vector))
        for net, example, kept in self._runs:
            try:
                found = kept or self.reading.response(net, example)
                slopes = found.slopes(self.loss(found.output, example.target)[1], free=list(nominal))
            except (SimulationError, ValueError) as error:
                raise NoSlopes from error
            for name, quantity in variables.quantities.items():
                slope = quantity.of(slopes[name])
                if name in (self.mismatch or {}):
                    slope = slope * quantity.read(net) / nominal[name]
                elif name in variables.errors:
                    slope = slope * variables.errors[name].gain
                varies = slope.shape != nominal[name].shape
                slopes[name] = slope.reshape(-1, *nominal[name].shape).sum(axis=0) if varies else slope
            total += variables.slopes(slopes)
        return total / len(self._runs)


class _LossFailed(Exception):
    """Carries an error in the user's loss past the handler of candidates that fail."""
