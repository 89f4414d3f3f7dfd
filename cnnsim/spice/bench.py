"""A deck at its operating point, on which ngspice runs the small-signal analyses."""

import re
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cnnsim.errors import SimulationError
from cnnsim.model import dynamics, values
from cnnsim.model.inputs import constant_input
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.solvers.results import Axes, Stats, SteadyState
from cnnsim.solvers.settle import settle
from cnnsim.spice import ngspice
from cnnsim.spice.deck import TIMEOUT
from cnnsim.spice.designs import Design
from cnnsim.spice.export import netlist, network_of
from cnnsim.spice.limits import check_size
from cnnsim.spice.raw import Plot
from cnnsim.spice.syntax import continued, number

#: How far, as a share of the peak, an operating point may lie from where the circuit is known to rest.
_IDEAL_GAP, _DEVICE_GAP = 1e-5, 0.02


class Bench:
    """A deck that starts at the ideal network's equilibrium."""

    def __init__(
        self,
        subject: Network | Design,
        input: ArrayLike,
        *,
        x0: Any = None,
        allow_unstable: bool = False,
        timeout: float | None = TIMEOUT,
        **options: Any,
    ) -> None:
        check_size(net := network_of(subject))
        ngspice.executable()
        self.timeout = None if timeout is None else values.positive(timeout, "timeout")
        self.u = constant_input(net, input)
        rest = settle(net, input, x0=x0, allow_unstable=allow_unstable).state
        rates = abs(dynamics.jacobian(net, net.pack(rest), self.u)).sum(axis=1)
        if not rates.all():
            raise SimulationError(
                "a cell with no conductance has no operating point; give it a leak or decay"
            )
        self.slowest, self.fastest = rates.min(), rates.max()
        self.ideal = subject is net and options.get("circuit") is None
        self.deck = netlist(subject, input, **{"t_end": 100 / self.slowest, "x0": rest, **options})

    def sweep(self, band: tuple[float, float] | None, per_decade: int) -> str:
        """The frequencies, as ngspice takes them. The default leaves out 0.1% of a cell's thermal noise."""
        corners = np.array([1e-4 * self.slowest, 1e3 * self.fastest]) / (2 * np.pi)
        ends = corners if band is None else values.finite(band, "band")
        step = 10 ** (1 / values.count(per_decade, "per_decade", 1))
        if ends.shape != (2,) or not 0 < ends[0] * step <= ends[1]:
            raise ValueError(f"band: expected (low, high) above 0 and {step:.3g} times apart, got {band!r}")
        return f"dec {per_decade} " + " ".join(map(number, ends / self.deck.scaling.seconds))

    def probed(self, plot: Plot) -> Array:
        """The packed states in each row of `plot`."""
        position = {name: k for k, name in enumerate(plot.names)}
        return self.deck.to_state(plot.samples[:, [position[probe] for probe in self.deck.probes]])

    def run(self, lines: list[str], *titles: str) -> tuple[SteadyState, list[Plot]]:
        """The checked operating point, and the plots that the extra `lines` give."""
        deck, net, text = self.deck, self.deck.net, str(self.deck.circuit)
        if self.ideal:
            # A summing resistor is no part of the physics, and `noise` has its own source for the leak.
            text = re.sub(r"(?m)^R(leak|sum|line)_.*", r"\g<0> noisy=0", text)
        options = " ".join(f"{key}={value}" for key, value in deck.options.items())
        seeds = continued(".nodeset ", [f"v({node})={number(v)}" for node, v in deck.starts.items()], 4)
        text = "\n".join([text, f".options {options}", seeds, ".op", *lines, ".end\n"])
        point, *plots = ngspice.plots(text, ["Operating Point", *titles], self.timeout)
        x, known, allowed = self.probed(point)[0], deck.x0, _IDEAL_GAP if self.ideal else _DEVICE_GAP
        peak = np.abs(known).max() or deck.scaling.signal.max()
        if not self.ideal and np.abs(x - known).max() > allowed * peak:
            # Transistors may be this far from the equation, so see where their own transient ends.
            known = net.pack(deck.run([deck.t_end], timeout=self.timeout).state[0])
        if (gap := np.abs(x - known).max() / peak) > allowed:
            raise SimulationError(
                f"ngspice's operating point is {gap:.2g} of the peak from where the circuit rests, so it "
                "found another root or the equilibrium is not isolated; use spice.simulate instead"
            )
        residual, axes = dynamics.residual(net, x, self.u), Axes.of(net)
        found: dict[str, Any] = {"state": net.unpack(x), "source": net.output, "stats": Stats("ngspice")}
        return SteadyState(**found, residual=residual, error_bound=None, axes=axes), plots
