"""Export a network as a SPICE netlist, size it in transistors, and run it in ngspice."""

from cnnsim.errors import NgspiceMissing
from cnnsim.spice.analyses import NoiseSpectrum, Response, ac, noise, operating_point
from cnnsim.spice.characterisation.checked import characterise
from cnnsim.spice.circuits.custom import Subcircuit
from cnnsim.spice.deck import Deck, run_all
from cnnsim.spice.design_file import load
from cnnsim.spice.designs import Design, design
from cnnsim.spice.export import netlist, simulate
from cnnsim.spice.fitting import Fit, fit
from cnnsim.spice.models import Models
from cnnsim.spice.ngspice import available, check_size
from cnnsim.spice.pdks import pdk
from cnnsim.spice.sources import Clock

__all__ = [
    "Clock",
    "Deck",
    "Design",
    "Fit",
    "Models",
    "NgspiceMissing",
    "NoiseSpectrum",
    "Response",
    "Subcircuit",
    "ac",
    "available",
    "characterise",
    "check_size",
    "design",
    "fit",
    "load",
    "netlist",
    "noise",
    "operating_point",
    "pdk",
    "run_all",
    "simulate",
]
