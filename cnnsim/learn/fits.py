"""The result of training, and the judgement of whether the task was learnt."""

import dataclasses
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from cnnsim.errors import SimulationError
from cnnsim.learn.examples import Example, examples_of, two_levels
from cnnsim.learn.losses import Loss
from cnnsim.learn.objectives import Reading
from cnnsim.model.cells import ChuaYang
from cnnsim.model.lattice import Lattice
from cnnsim.model.network import Network
from cnnsim.model.values import Array, number
from cnnsim.templates.template import Template

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from cnnsim.spice.designs import Design

#: A task is not learnt if more than this share of binary cells is wrong, or of the targets' variance is left.
_MOST_WRONG, _MOST_UNEXPLAINED = 0.01, 0.25


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """The result of `train`.

    Attributes
    ----------
    network, values
        The trained network, and its free weights and parameters by name.
    x0
        The start from which it does the task: as it was given, or as training chose it.
    losses
        The least loss after each candidate. Under mismatch it is that of the chips.
    loss, held_out_loss
        The loss of `network` itself on the training examples, and on those held out, if any.
    wrong, held_out_wrong
        For targets of two levels, the share of cells that are nearer to the other level. Otherwise None.
    learnt, message
        Whether the network does the task, and a sentence that says how well.
    design
        If a circuit was trained, its design with the trained values; `network` is its characterised array.
    """

    network: Network
    values: dict[str, Any]
    x0: Any
    losses: Array
    loss: float
    held_out_loss: float | None
    wrong: float | None
    held_out_wrong: float | None
    learnt: bool
    message: str
    reading: Reading
    #: The example that `plot` shows: one that was held out, if any was.
    example: Example
    design: "Design | None" = None

    def output(self, input: Any, x0: Any = None) -> Array:
        """The output for one `input`, from the same start and at the same times as in training."""
        examples = examples_of(self.network, input, None, self.x0 if x0 is None else x0, None)
        if len(examples) > 1:
            raise ValueError(f"input: expected one input, got a batch of {len(examples)}")
        given, seen = (
            set() if callable(e.input) else {*np.unique(e.input)[:3]} for e in (examples[0], self.example)
        )
        if given == {0, 1} and seen == {-1, 1}:
            raise ValueError(
                "input: holds only 0 and 1, but white was -1 in training; give Booleans, or -1 and 1"
            )
        return self.reading.output(self.network, examples[0])

    @property
    def template(self) -> Template:
        """A Chua-Yang network on a 2-D lattice as a `Template`, which takes pictures of any size."""
        net, x0 = (
            (self.design.net if self.design else self.network).nominal,
            0.0 if self.x0 is None else self.x0,
        )
        lattice, kernels = (
            net.topology,
            [getattr(weights, "kernel", None) for weights in net.weights.values()],
        )
        if not isinstance(lattice, Lattice) or type(net.cell) is not ChuaYang or len(net.shape) != 2:
            raise ValueError(f"template: needs ChuaYang cells on a 2-D lattice, got {net!r}; use network")
        initial = "given" if np.ndim(x0) else x0
        return Template(kernels[0], kernels[1], number(net.cell.bias, "bias"), initial, lattice.boundary)

    def plot(self) -> "Figure":
        """The loss during training, and the target and the output of one example."""
        from cnnsim.plot.learning import training_figure

        output = self.reading.output(self.network, self.example)
        return training_figure(self.network, self.losses, self.example.target, output, self.reading.t_eval)

    def __repr__(self) -> str:
        return f"Fit({', '.join(self.values)}: {self.message})"


def goal_of(examples: list[Example]) -> float:
    """The mean square error below which a task counts as learnt."""
    if levels := two_levels(examples):
        return _MOST_WRONG * (levels[1] - levels[0]) ** 2
    targets = np.array([example.target for example in examples])
    return _MOST_UNEXPLAINED * float(targets.var() + 1e-4 * np.mean(targets**2))


def assessed(
    net: Network,
    reading: Reading,
    examples: list[Example],
    tests: list[Example],
    loss: Loss,
    squares: bool,
    first: float,
    advice: str,
) -> dict[str, Any]:
    """The fields of a `Fit` that score `net`. If the `loss` is of `squares`, it began at `first`."""
    levels = two_levels(examples)

    def scores(examples: list[Example]) -> tuple[Any, Any]:
        if not examples:
            return None, None
        try:
            pairs = [(reading.output(net, example), example.target) for example in examples]
        except SimulationError:
            return math.inf, levels and 1.0
        wrong = levels and float(np.mean([np.abs(y - t) >= (levels[1] - levels[0]) / 2 for y, t in pairs]))
        return float(np.mean([loss(*pair)[0] for pair in pairs])), wrong

    def in_words(value: float, wrong: float | None) -> str:
        return f"the loss is {value:.3g}" if wrong is None else f"{100 * wrong:.3g}% of the cells are wrong"

    (value, wrong), held = scores(examples), scores(tests)
    message = in_words(value, wrong) + (f", and on held-out examples {in_words(*held)}" if tests else "")
    if wrong is not None:
        learnt = wrong <= _MOST_WRONG
    else:
        learnt = not squares or value <= max(goal_of(examples), 1e-6 * first)
    if not learnt:
        message = f"the task was not learnt, since {message}; {advice}"
    found = {"loss": value, "wrong": wrong, "held_out_loss": held[0], "held_out_wrong": held[1]}
    return found | {"learnt": bool(learnt), "message": message}
