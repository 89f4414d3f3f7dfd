"""Turns the parts of a circuit into subcircuits whose transistors have sizes that can be drawn."""

import math
import zlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cnnsim.model.values import Array
from cnnsim.spice.block import Part, Sizes, Transistor
from cnnsim.spice.devices import Spread, Test, curves, stack
from cnnsim.spice.models import Device, Models
from cnnsim.spice.printer import number

#: The least and the greatest width of one finger, in µm, that the open PDKs all model.
_NARROWEST, _WIDEST = 0.5, 100.0
#: A narrow transistor is no share of a wide one, so a small ratio is a stack of nearly whole ones.
_SERIES, _SHARES = 2 ** np.arange(6), np.array([0.5, 0.75, 1.0])


class Drawn(NamedTuple):
    """So many stacks in `parallel`, each of so many of the `device` in `series`."""

    device: Device
    parallel: int = 1
    series: int = 1

    @property
    def area(self) -> float:
        """The area of the gates in µm², or of an NPN's emitter in units."""
        one = (
            self.device.width or 1.0 if self.device.kind == "npn" else self.device.width * self.device.length
        )
        return one * self.parallel * self.series


def _scales(models: Models, device: Device) -> bool:
    """Whether the current is in proportion to the width, however small: so it is in a level 1 model."""
    return models.path is None and device.kind != "weak"


def measure_sizes(models: Models, supply: float, unit: Test, gate: float, ratios: Array) -> Sizes | None:
    """How to draw `ratios` of the `unit` transistor, from currents at `gate` volts; None if that is plain."""
    fractions = ratios[np.abs(ratios - np.round(ratios)) > 1e-6]
    if _scales(models, unit.device) or not fractions.size:
        return None
    series, widths = _SERIES[max(2, 2 / fractions.min()) > _SERIES], unit.device.width * _SHARES
    tests = [
        Test(unit.device._replace(width=w), unit.output, k) for k in series.tolist() for w in widths.tolist()
    ]
    currents = np.array([curve.current(gate) for curve in curves(models, supply, tests)]).reshape(
        len(series), -1
    )
    return Sizes(series, widths, currents / currents[0, -1])


def draw(models: Models, transistor: Transistor, ratio: float) -> Drawn:
    """The transistors that make `ratio` times the unit device."""
    device, sizes = transistor.device, transistor.sizes
    if device.kind == "npn" and ratio > 1e-9:
        return (
            Drawn(device, round(ratio))
            if models.is_subcircuit("npn")
            else Drawn(device._replace(width=ratio))
        )
    if ratio <= 1e-9 or ratio == 1:
        return Drawn(device, round(ratio))
    if _scales(models, device):
        return Drawn(device._replace(width=device.width * ratio))
    series, parallel = 1, math.ceil(ratio - 1e-6)
    if abs(ratio - round(ratio)) <= 1e-6 and transistor.times:
        width = device.width
    elif sizes is None:
        parallel = math.ceil(device.width * ratio / _WIDEST)
        width = device.width * ratio / parallel
    elif ratio < sizes.ratios.min() / 2:
        return Drawn(device, 0)
    else:
        # The stack whose widths reach the ratio, or come nearest to it.
        misses = np.maximum(sizes.ratios[:, 0] * parallel / ratio, ratio / parallel / sizes.ratios[:, -1])
        k = int(misses.argmin())
        series, currents = int(sizes.series[k]), sizes.ratios[k]
        width = ratio / parallel * float(np.interp(ratio / parallel, currents, sizes.widths / currents))
    grid = models.grid or 1e-6
    width = round(max(width, _NARROWEST) / grid) * grid
    return Drawn(device._replace(width=round(width, 9)), parallel, series)


def as_drawn(models: Models, transistor: Transistor, ratios: Array) -> Array:
    """What becomes of `ratios` when their widths are rounded to the grid."""
    if (sizes := transistor.sizes) is None:
        return ratios
    distinct, index = np.unique(ratios, return_inverse=True)
    made = []
    for (_, width, _), parallel, series in (draw(models, transistor, ratio) for ratio in distinct.tolist()):
        per_width = sizes.ratios[sizes.series == series][0] / sizes.widths
        made.append(parallel * width * np.interp(width, sizes.widths, per_width))
    return np.array(made)[index]


class Drawing:
    """Collects one subcircuit for each size in which a part is used.

    With `spreads`, each transistor of each instance has errors of its own. They depend on the `seed` and on
    the instance's name alone, so a chip is the same under any conditions and input.
    """

    def __init__(
        self,
        parts: Mapping[str, Part],
        models: Models,
        spreads: Mapping[Device, Spread] | None = None,
        seed: Sequence[int] = (),
    ) -> None:
        self.parts, self._models, self._spreads, self._seed = parts, models, spreads, seed
        self._subcircuits: dict[tuple[str, tuple[Drawn, ...]], str] = {}
        self._counts = dict.fromkeys(parts, 0)
        #: The subcircuits so far, as text, and the gate area of all instances so far, in µm².
        self.text, self.gate_area = "", 0.0

    def instance(self, label: str, part: str, values: Mapping[str, float]) -> tuple[str, dict[str, str]]:
        """The subcircuit for an instance of `part` with these parameter `values`, and what to pass to it."""
        if (elements := self.parts[part].elements) is None:
            return part, {name: number(value) for name, value in values.items()}
        transistors = [element for element in elements if isinstance(element, Transistor)]
        drawn = tuple(draw(self._models, t, values.get(t.times, 1.0)) for t in transistors)
        self.gate_area += sum(one.area for one in drawn if one.device.kind != "npn")
        lines = "\n".join(element for element in elements if isinstance(element, str) and element[0] != "*")
        passed = {name: value for name, value in values.items() if name in lines}
        passed |= self._errors(label, transistors, drawn)
        if (part, drawn) not in self._subcircuits:
            self._define(part, drawn, list(passed))
        return self._subcircuits[part, drawn], {name: number(value) for name, value in passed.items()}

    def _errors(
        self, label: str, transistors: list[Transistor], drawn: tuple[Drawn, ...]
    ) -> dict[str, float]:
        if self._spreads is None:
            return {}
        rng, errors = (
            np.random.default_rng([zlib.crc32(label.encode()), len(self._seed), *self._seed]),
            dict[str, float](),
        )
        for transistor, one, normal in zip(transistors, drawn, rng.normal(size=(len(drawn), 2)), strict=True):
            if one.parallel:
                # Pelgrom's law: the variance falls with the area.
                scale = math.sqrt(Drawn(transistor.device).area / one.area)
                sigmas = zip(("dvt", "dk"), self._spreads[transistor.device], normal.tolist(), strict=True)
                errors |= {
                    f"{kind}_{transistor.name}": scale * sigma * z for kind, sigma, z in sigmas if sigma
                }
        return errors

    def _define(self, part: str, drawn: tuple[Drawn, ...], parameters: list[str]) -> None:
        (pins, elements), sizes = self.parts[part], iter(drawn)
        self._counts[part] += 1
        name = self._subcircuits[part, drawn] = part + f"_{self._counts[part]}" * (self._counts[part] > 1)
        lines = [" ".join([".subckt", name, *pins, *(f"{parameter}=0" for parameter in parameters)])]
        for element in elements or ():
            lines += [element] if isinstance(element, str) else self._lines(element, next(sizes), parameters)
        self.text += "\n".join([*lines, ".ends\n\n"])

    def _lines(self, transistor: Transistor, drawn: Drawn, parameters: list[str]) -> list[str]:
        name, (drain, gate, source), lines = transistor.name, transistor.nodes.split(), []
        if f"dvt_{name}" in parameters:
            lines.append(f"Vdvt_{name} {gate} {(gate := f'{name}_gate')} {{dvt_{name}}}")
        if f"dk_{name}" in parameters:
            lines.append(f"Fdk_{name} {drain} {source} Vdk_{name} {{dk_{name}}}")
            lines.append(f"Vdk_{name} {drain} {(drain := f'{name}_drain')} 0")
        for k in range(drawn.parallel):
            finger = name + f"_p{k}" * (drawn.parallel > 1)
            lines += stack(self._models, finger, f"{drain} {gate} {source}", drawn.device, drawn.series)
        return lines
