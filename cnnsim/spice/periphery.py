"""What a vision chip has around each cell: a photodiode at the input, and a converter (ADC) at the output."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import sympy

from cnnsim.model import values
from cnnsim.model.activations import Expr, clip
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.spice.block import Block
from cnnsim.spice.devices import ROOM
from cnnsim.spice.printer import Element, expression, number

#: A formula in ngspice keeps about eleven digits.
_MOST_BITS = 24


@dataclass(frozen=True)
class Photodiode:
    """The source of each cell's input current. See `Design.with_photodiode`."""

    dark_current: float
    doubling: float

    def __post_init__(self) -> None:
        vars(self)["dark_current"] = values.not_negative(self.dark_current, "dark_current")
        vars(self)["doubling"] = values.number(self.doubling, "doubling")
        if self.doubling < 1:
            raise ValueError(f"doubling: is in °C and must be at least 1, got {self.doubling:g}")

    def dark(self, temperature: float) -> float:
        """The dark current in amperes at `temperature` in °C."""
        return float(self.dark_current * 2 ** ((temperature - ROOM) / self.doubling))

    def attached(self, block: Block, temperature: float) -> Block:
        """`block` with the dark current added to its input. Raises ``ValueError`` for a voltage input."""
        if not (port := block.input) or not port.current:
            raise ValueError(
                f"with_photodiode: the input of {block.name} is a voltage, so it has no photocurrent; "
                "use a circuit with a current input, such as 'subthreshold'"
            )
        dark = self.dark(temperature)
        note = f"Each input source includes a photodiode's dark current of {dark:.4g} A."
        return replace(block, input=port._replace(offset=port.offset + dark), notes=[*block.notes, note])


@dataclass(frozen=True)
class Adc:
    """An ideal converter with ``2**bits`` evenly spaced levels from `low` to `high`, both included."""

    bits: int
    low: float
    high: float

    @classmethod
    def checked(cls, bits: int, ends: Sequence[float] | Array) -> "Adc":
        """The converter for the arguments of `Design.with_adc`."""
        if (bits := values.count(bits, "bits", 1)) > _MOST_BITS:
            raise ValueError(f"bits: must be at most {_MOST_BITS}, got {bits}")
        pair = values.finite(ends, "range")
        if pair.shape != (2,) or not pair[0] < pair[1]:
            raise ValueError(f"range: expected the lowest output and a higher one, got {ends!r:.60}")
        return cls(bits, *pair.tolist())

    @property
    def step(self) -> float:
        """The output for one code."""
        return float((self.high - self.low) / (2**self.bits - 1))

    def code(self, output: Expr) -> Expr:
        """The number of the level that is nearest to `output`, from 0."""
        nearest = sympy.floor((output - self.low) / self.step + 0.5, evaluate=False)
        return clip(nearest, 0, 2**self.bits - 1)

    def level(self, output: Expr) -> Expr:
        """The level that is nearest to `output`."""
        return self.low + self.step * self.code(output)

    def output(self, net: Network, state: Array) -> Array:
        """`Network.output`, converted."""
        symbol = net.cell.equation.states[0]
        analogue = [net.output(state)] * len(net.rest)
        return net.evaluate((self.level(symbol),), analogue)[0]

    def elements(self, net: Network, block: Block, cells: Sequence[str]) -> list[Element]:
        """For each cell, a source that shows the code in volts on a node of its own."""
        equation = net.cell.equation
        formulas = equation.formulas((equation.output,))
        # Symbols named like format fields let one printed formula serve all cells.
        names = {
            state: sympy.Symbol(f"v({pin}_{{cell}})", real=True) / block.volts
            for state, pin in zip(equation.states, block.states, strict=True)
        }
        names |= {s: sympy.Symbol(f"({{{k}}})", real=True) for k, s in enumerate(formulas.constant_symbols)}
        text = expression(self.code(formulas.exprs[0].xreplace(names)))
        constants = [np.broadcast_to(c, net.size) for c in formulas.constants(net.parameters)]
        return [
            Element(f"Badc_{cell}", f"adc_{cell} 0", "v=" + text.format(*map(number, own), cell=cell))
            for cell, *own in zip(cells, *constants, strict=True)
        ]


def output_range(net: Network, full_scale: float | None) -> Array:
    """The lowest and the highest output of `net` for states up to `full_scale`."""
    if net.cell.binary:
        return np.array([-1.0, 1.0])
    if full_scale is None:
        raise ValueError("range: a subcircuit of your own has no full scale; pass range=(lowest, highest)")
    ends = [net.evaluate((net.cell.equation.output,), [x] * len(net.rest))[0] for x in (0.0, full_scale)]
    return np.array([min(end.min() for end in ends), max(end.max() for end in ends)])
