"""Export a network as a SPICE netlist, and run it in ngspice."""

from cnnsim.errors import NgspiceMissing
from cnnsim.spice.analyses import NoiseSpectrum, Response, ac, noise, operating_point
from cnnsim.spice.batch import run_all
from cnnsim.spice.circuits.own import Subcircuit
from cnnsim.spice.deck import Deck
from cnnsim.spice.export import netlist, simulate
from cnnsim.spice.fitting import Fit, fit
from cnnsim.spice.limits import check_size
from cnnsim.spice.models import Models
from cnnsim.spice.ngspice import available
from cnnsim.spice.pdk import pdk

__all__ = [
    "Deck",
    "Fit",
    "Models",
    "NgspiceMissing",
    "NoiseSpectrum",
    "Response",
    "Subcircuit",
    "ac",
    "available",
    "check_size",
    "fit",
    "netlist",
    "noise",
    "operating_point",
    "pdk",
    "run_all",
    "simulate",
]
