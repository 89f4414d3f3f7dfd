"""The chips of a transistor design in a Monte Carlo study."""

import dataclasses
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from cnnsim.analysis.verification.circuit_settling import rest_time
from cnnsim.analysis.verification.whole_chip import tables_for
from cnnsim.hardware.chips import Process
from cnnsim.model.inputs import Input
from cnnsim.model.network import Network
from cnnsim.spice.characterisation.network import Chips
from cnnsim.spice.designs import Design, design_for_run
from cnnsim.spice.devices import ROOM
from cnnsim.spice.models import Models


def has_mismatch(models: Models) -> bool:
    """Whether the `models` have device mismatch that a seed can draw."""
    try:
        models.with_mismatch()
    except ValueError:
        return False
    return True


class DesignChips(NamedTuple):
    """Chips with the transistor sizes of `design`. They have device `mismatch`, network `flaws`, or both."""

    design: Design
    mismatch: bool
    flaws: bool
    #: The characterised design, unless the chips run in ngspice.
    tables: Chips | None = None

    def chip(self, fabricated: Network, seed: tuple[int, int]) -> Design:
        """The chip of this `seed`, whose flaws are those of the `fabricated` network."""
        design = self.design.at(seed=seed) if self.mismatch else self.design
        return design.with_errors(fabricated) if self.flaws else design

    def circuit(self, fabricated: Network, seed: tuple[int, int]) -> Design | Network:
        """What to simulate for that `chip`: its design, or its network on the tables."""
        return self.tables.network(seed) if self.tables else self.chip(fabricated, seed)

    def reference(self, x0: ArrayLike | None) -> Design | Network:
        """The circuit to compare chips with.

        It has typical conditions, ideal supplies, no dark current and no converter, so those errors count.
        """
        design = dataclasses.replace(self.design, seed=None)
        typical = dataclasses.replace(
            design,
            models=design.models.typical(),
            temperature=ROOM,
            supply_ratio=1.0,
            rails=None,
            photodiode=None,
            adc=None,
        )
        if not self.tables:
            return typical
        same = typical.conditions == design.conditions and not (
            design.rails or design.photodiode or design.adc
        )
        return (self.tables if same else tables_for(typical, x0)).network(None)

    def measured(self, x0: ArrayLike | None, ngspice: bool) -> "DesignChips":
        """These chips with all that they share measured, so that no worker measures it again."""
        if self.mismatch:
            self.design.spreads()
        return self if ngspice else self._replace(tables=tables_for(self.design.at(seed=0), x0))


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
    net = process.net
    flaws, t_end = bool(process.draw([0])), rest_time(net.nominal, input, x0) if t_end is None else t_end
    if design is None:
        sizing = {name: value for name, value in options.items() if name != "timeout"}
        design = design_for_run(net, input, t_end, x0=x0, **sizing)
        options = {name: options[name] for name in options.keys() - sizing} | {"check_range": False}
    elif not flaws:
        # All chips would be the same without device mismatch, so this refuses models that have none.
        design.models.with_mismatch()
    return DesignChips(design, has_mismatch(design.models), flaws), t_end, options
