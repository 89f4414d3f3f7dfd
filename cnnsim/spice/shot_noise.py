"""The shot noise of each cell's input current, as sources for a transient in ngspice.

Each cell has a TRRANDOM source, which holds a normal random number for one step h. Numbers of variance qi/h
have the one-sided density 2qi at frequencies well below 1/h. TRNOISE cannot serve, because ngspice seeds its
generator before it reads the netlist, so that no run can be repeated.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.constants import elementary_charge

from cnnsim.model import dynamics, values
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.spice.block import Block
from cnnsim.spice.printer import Element, number
from cnnsim.spice.scaling import Scaling
from cnnsim.spice.sources import RISE, Waveform, check_corners, input_sources

#: The step as a fraction of the shortest time constant. A variance is then low by at most half this fraction.
_STEP = 0.04
#: A TRRANDOM source may stop changing if ngspice merges one of its steps with a corner of another source.
#: This irrational factor on the step keeps them apart.
_UNEVEN = math.pi / 3.15
_MOST_STEPS = 1e6
#: The straight lines that follow the square root of a current as it rises from zero to its peak.
_LINES = 16


@dataclass(frozen=True, eq=False)
class ShotNoise:
    """The `seed` for ngspice, the `step` in seconds, and each cell's root of its amperes at the times `t`."""

    seed: int
    step: float
    t: Array
    roots: Array

    @classmethod
    def of(
        cls,
        net: Network,
        block: Block,
        x0: Array,
        waveform: Waveform,
        scaling: Scaling,
        seed: int,
        step: float | None,
    ) -> "ShotNoise":
        """The noise of a run from the packed state `x0`. `seed` and `step` are the arguments of `netlist`."""
        # ngspice takes a positive seed of 31 bits.
        seed = int(np.random.default_rng(values.count(seed, "shot_seed")).integers(1, 2**31))
        if block.ideal and not net.cell.physical:
            raise ValueError(
                f"shot_seed: the input of {type(net.cell).__name__} is not in amperes; choose a transistor "
                "circuit=, or convert a Shunting network with cnnsim.to_membrane"
            )
        if not (port := block.input) or not port.current:
            raise ValueError(
                "shot_seed: this cell has no input current, so it has no shot noise; use a circuit with a "
                "current input, such as 'subthreshold'"
            )
        t = waveform.t
        amperes = np.broadcast_to(waveform.values * port.gain + port.offset, (len(t), net.size))
        # How much of its own peak the current of any cell moves along each line. A jump has no line.
        changes = (np.abs(np.diff(amperes, axis=0)) / (np.abs(amperes).max(axis=0) + 1e-300)).max(axis=1)
        changes[(lengths := np.diff(t)) == 0] = 0
        if step is None:
            speed = (changes / (lengths + 1e-300)).max()
            step = _STEP / max(speed, _fastest_rate(net, x0, waveform, scaling))
        if not 1 <= (count := t[-1] / values.positive(step, "shot_step")) <= _MOST_STEPS:
            raise ValueError(
                f"shot_step: a step of {step:.3g} divides t_end = {t[-1]:g} into {count:.3g} parts, and it "
                f"must be 1 to {_MOST_STEPS:.0e}; change either, or use hardware.simulate_noise"
            )
        parts = np.round(_LINES * changes).clip(1).astype(int)
        check_corners(parts.sum(), net.size)
        line = np.repeat(np.arange(len(parts)), parts)
        share = np.concatenate([np.arange(n) / n for n in parts])
        t, amperes = (
            np.concatenate([a[line] + (np.diff(a, axis=0)[line].T * share).T, a[-1:]]) for a in (t, amperes)
        )
        t, roots = Waveform(t, np.abs(amperes) ** 0.5, []).corners(RISE * scaling.fastest)
        return cls(seed, _UNEVEN * step * block.seconds, t * block.seconds, roots)

    @property
    def note(self) -> str:
        """A comment for the top of the netlist."""
        return (
            "Each Bshot source is the shot noise of an input current. It multiplies the normal random number "
            f"of Vrandom, which changes every {self.step:.4g} s, by the root of that current."
        )

    def elements(self, cells: Sequence[str], nodes: Sequence[str]) -> list[Element]:
        """The sources that add the noise to each cell's pair of `nodes`."""
        # The roots are scaled to about a volt, which ngspice resolves.
        peak = float(self.roots.max()) or 1.0
        gain = number(peak * math.sqrt(elementary_charge / self.step))
        roots = [f"shot_root_{cell} 0" for cell in cells]
        waves, sources = input_sources(cells, roots, self.t, self.roots / peak, current=False, prefix="root_")
        for cell, pins in zip(cells, nodes, strict=True):
            sources += [
                Element(f"Vrandom_{cell}", f"shot_random_{cell} 0", f"TRRANDOM(2 {number(self.step)} 0 1 0)"),
                Element(f"Bshot_{cell}", pins, f"i={gain}*v(shot_root_{cell})*v(shot_random_{cell})"),
            ]
        return waves + sources


def _fastest_rate(net: Network, x0: Array, waveform: Waveform, scaling: Scaling) -> float:
    """An estimate of the fastest rate in the run. Shunting makes cells faster as their states grow."""
    u = max((piece.u(piece.start) for piece in waveform.peaks), key=lambda u: float(np.abs(u).max()))
    peak = np.broadcast_to(scaling.signal[:, None], x0.shape)
    moments = np.linspace(0, waveform.t[-1], 17 if net.varying else 1).tolist()
    rates = np.array([abs(dynamics.jacobian(net.at(t), peak, u)).sum(axis=1) for t in moments])
    return float(rates[np.isfinite(rates)].max(initial=1 / scaling.fastest))
