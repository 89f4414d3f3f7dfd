"""Runs the whole array of a design on its characterised devices."""

import numpy as np
from numpy.typing import ArrayLike

from cnnsim.spice.characterisation.checked import characterised_chips
from cnnsim.spice.characterisation.network import Chips
from cnnsim.spice.designs import Design


def tables_for(design: Design, x0: ArrayLike | None) -> Chips:
    """Characterise `design`, with tables that cover the start `x0`."""
    if x0 is None or not (start := design.chip.pack(x0)).any():
        return characterised_chips(design)[0]
    first = start[0] + design.chip.rest[0]
    return characterised_chips(design, state_range=(float(np.min(first)), float(np.max(first))))[0]
