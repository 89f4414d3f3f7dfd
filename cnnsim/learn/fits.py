"""The result of training."""

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np

from cnnsim.learn.examples import Example, examples_of
from cnnsim.learn.objectives import Reading
from cnnsim.model.cells import ChuaYang
from cnnsim.model.lattice import Lattice
from cnnsim.model.network import Network
from cnnsim.model.values import Array, number
from cnnsim.templates.template import Template

if TYPE_CHECKING:
    from matplotlib.figure import Figure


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

    def output(self, input: Any, x0: Any = None) -> Array:
        """The output for one `input`, from the same start and at the same times as in training."""
        examples = examples_of(self.network, input, None, self.x0 if x0 is None else x0, None)
        if len(examples) > 1:
            raise ValueError(f"input: expected one input, got a batch of {len(examples)}")
        return self.reading.output(self.network, examples[0])

    @property
    def template(self) -> Template:
        """A Chua-Yang network on a 2-D lattice as a `Template`, which takes pictures of any size."""
        net, x0 = self.network, 0.0 if self.x0 is None else self.x0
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
