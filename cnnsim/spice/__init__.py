"""Export a network as a SPICE netlist, and run it in ngspice."""

from cnnsim.spice.deck import Deck
from cnnsim.spice.export import netlist, simulate
from cnnsim.spice.limits import check_size
from cnnsim.spice.ngspice import NgspiceMissing, available

__all__ = ["Deck", "NgspiceMissing", "available", "check_size", "netlist", "simulate"]
