"""The chips of a transistor design in a Monte Carlo study."""

import dataclasses
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from cnnsim.analysis.verification.circuit_settling import rest_time
from cnnsim.hardware.chips import Process
from cnnsim.model.inputs import Input
from cnnsim.model.network import Network
from cnnsim.spice.designs import Design, design_for_run
from cnnsim.spice.devices import ROOM
from cnnsim.spice.ngspice import check_size


def has_mismatch(design: Design) -> bool:
    """Whether the design's models have device mismatch that a seed can draw."""
    try:
        design.models.with_mismatch()
    except ValueError:
        return False
    return True


class DesignChips(NamedTuple):
    """Chips with the transistor sizes of `design`. They have device `mismatch`, network `flaws`, or both."""

    design: Design
    mismatch: bool
    flaws: bool

    def chip(self, fabricated: Network, seed: tuple[int, int]) -> Design:
        """The chip of this `seed`, whose flaws are those of the `fabricated` network."""
        design = self.design.at(seed=seed) if self.mismatch else self.design
        return design.with_errors(fabricated) if self.flaws else design

    def reference(self) -> Design:
        """The design to compare chips with. Its conditions are typical, so a corner's error counts too."""
        typical = self.design.models.typical()
        return dataclasses.replace(self.design, models=typical, temperature=ROOM, supply_ratio=1.0, seed=None)


def prepare_design(
    design: Design | None,
    process: Process,
    input: Input,
    t_end: float | None,
    x0: ArrayLike | None,
    options: dict[str, Any],
) -> tuple[DesignChips, float, dict[str, Any]]:
    """The chips to run, the length of each run, and the options for `spice.simulate`.

    Without a `design`, the circuit that `options` name is sized once for all chips.
    """
    check_size(net := process.net)
    flaws, t_end = bool(process.draw([0])), rest_time(net.nominal, input, x0) if t_end is None else t_end
    if design is None:
        sizing = {name: value for name, value in options.items() if name != "timeout"}
        design = design_for_run(net, input, t_end, x0=x0, **sizing)
        options = {name: options[name] for name in options.keys() - sizing} | {"check_range": False}
    elif not flaws:
        # All chips would be the same without device mismatch, so this refuses models that have none.
        design.models.with_mismatch()
    return DesignChips(design, has_mismatch(design), flaws), t_end, options
