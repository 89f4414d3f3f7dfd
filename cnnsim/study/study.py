"""A study: a network with its input, initial state and run settings."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cnnsim.model.cells import Membrane
from cnnsim.model.lattice import Lattice, Stencil
from cnnsim.model.network import Network
from cnnsim.model.signals import Frames
from cnnsim.model.values import Array

#: A table of a study file, as `tomllib` returns it.
Table = dict[str, Any]
_TIME_CONSTANTS = 10


@dataclass(frozen=True, eq=False, kw_only=True)
class Study:
    """Everything that is needed to simulate one network. `read_study` returns one.

    Attributes
    ----------
    network, input, x0, t_end
        The arguments of `cnnsim.simulate`. `x0` and `t_end` are ``None`` if the file omits them.
    method, rtol, frames
        The solver, its relative tolerance and the number of frames to keep; ``None`` means the default.
    title
        A description, which becomes the first line of a netlist.
    files
        The files that were read: the study file and those that it names.
    """

    network: Network
    input: Array | Frames
    x0: Array | None = None
    t_end: float | None = None
    method: str | None = None
    rtol: float | None = None
    frames: int | None = None
    title: str | None = None
    files: tuple[Path, ...] = ()

    @property
    def duration(self) -> float:
        """The end time: `t_end`, or by default 10 time constants after the input's last frame.

        The time constant is C/g_r for a membrane, and 1 for other cells.
        """
        if self.t_end is not None:
            return self.t_end
        cell, unit = self.network.cell, 1.0
        if isinstance(cell, Membrane):
            if not np.all(cell.leak):
                raise ValueError("t_end: must be given, since a membrane with no leak has no time constant")
            unit = float(np.max(cell.capacitance / cell.leak))
        elif cell.physical:
            raise ValueError(f"t_end: must be given in seconds for a {type(cell).__name__} cell")
        last = max(float(self.input.t[-1]), 0) if isinstance(self.input, Frames) else 0
        return last + _TIME_CONSTANTS * unit

    @property
    def t_eval(self) -> Array | None:
        """The times of `frames` evenly spaced frames. A single frame is taken at the end time."""
        if self.frames is None:
            return None
        return np.linspace(0 if self.frames > 1 else self.duration, self.duration, self.frames)

    def crop(self, window: tuple[slice, ...]) -> "Study":
        """Return the study of part of a lattice, with the same boundary condition.

        `window` has one slice for each axis. Other topologies raise ``ValueError``.
        """
        net = self.network
        if not isinstance(net.topology, Lattice):
            raise ValueError("crop: only a lattice can be cropped; give the grid a smaller input instead")

        def cut(values: Array) -> Array:
            flat = net.per_cell(values, "crop")
            return flat.reshape(net.shape)[window] if flat.ndim else flat

        values = {name: cut(v) for name, v in net.cell.parameters.items()}
        cell = net.cell.with_parameters(values) if net.varying else dataclasses.replace(net.cell, **values)
        kernels = {
            name: weights.kernel[() if weights.uniform else window]
            for name, weights in net.weights.items()
            if isinstance(weights, Stencil)
        }
        lattice = Lattice(np.broadcast_to(0, net.shape)[window].shape, net.topology.boundary)
        u, part = self.input, Network(cell, lattice, **kernels)
        if net.nominal is not net:
            part.made_from(dataclasses.replace(self, network=net.nominal).crop(window).network)
        u = Frames(u.t, [cut(v) for v in u.values], u.interpolation) if isinstance(u, Frames) else cut(u)
        return dataclasses.replace(self, network=part, input=u, x0=None if self.x0 is None else cut(self.x0))
