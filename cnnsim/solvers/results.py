"""What the solvers return."""

import dataclasses
import json
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from cnnsim.errors import SimulationError
from cnnsim.io.atomic import PathLike, replacing
from cnnsim.model.network import Network
from cnnsim.model.values import Array, Shape
from cnnsim.solvers.past import Past

#: Version 2 adds a run's `past`. A result without one is written as version 1.
FORMAT_VERSION = 2


@dataclass(frozen=True)
class Stats:
    """How a result was computed. `evaluations` counts passes of the cell's equation over the array."""

    method: str
    steps: int = 0
    rejected: int = 0
    evaluations: int = 0


@dataclass(frozen=True)
class Axes:
    """What a result's numbers are: the cells' shape, the states' names, and whether in volts and seconds."""

    shape: Shape
    states: tuple[str, ...]
    physical: bool
    #: The shape in which to draw the cells.
    layout: Shape

    @classmethod
    def of(cls, net: Network) -> "Axes":
        """The axes of results of `net`."""
        return cls(net.shape, tuple(net.cell.states), net.cell.physical, net.topology.layout)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _Result:
    state: Array
    stats: Stats
    axes: Axes
    #: The output, or the function of the state that gives it when it is first asked for.
    source: Array | Callable[[Array], Array] = field(repr=False)

    @cached_property
    def output(self) -> Array:
        """The cells' output, without a last axis for several states."""
        output = self._unchecked_output()
        if np.isnan(output).any():
            raise SimulationError(
                "the output is not a number where the state is outside the activation's domain"
            )
        return output

    def _unchecked_output(self) -> Array:
        return self.source(self.state) if callable(self.source) else self.source

    def save(self, path: PathLike) -> None:
        """Write a versioned ``.npz`` file, which `cnnsim.load` reads and which holds no pickle."""
        values = {f.name: getattr(self, f.name) for f in dataclasses.fields(self) if f.name != "source"}
        arrays: dict[str, Any] = {name: v for name, v in values.items() if isinstance(v, np.ndarray)}
        if past := values.pop("past", None):
            arrays |= past.arrays()
        header = {name: v for name, v in values.items() if name not in arrays}
        header |= {
            "format": "cnnsim result",
            "version": FORMAT_VERSION if past else 1,
            "kind": type(self).__name__,
        }
        output = self._unchecked_output()
        if output.shape != self.state.shape or not np.may_share_memory(output, self.state):
            arrays["output"] = output
        with replacing(path) as temporary, temporary.open("wb") as file:
            np.savez(
                file,
                header=json.dumps(header, default=dataclasses.asdict),
                **arrays,
            )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Run(_Result):
    """A transient. `state` and `output` have time first, and one frame for each of the times `t`."""

    t: Array
    #: What ``simulate(history=run)`` needs, if that is more than the last frame.
    past: Past | None = None

    def plot(self) -> Any:
        """A Matplotlib figure of the last frame and of some cells' waveforms."""
        from cnnsim.plot.runs import run_figure

        return run_figure(self.t, self.state, **dataclasses.asdict(self.axes))

    def animate(self, path: PathLike, *, fps: float = 20) -> None:
        """Write a GIF of the cells' first state on a fixed scale, with up to 101 of the frames."""
        from cnnsim.plot.animation import write_gif

        layout, name, physical = self.axes.layout, self.axes.states[0], self.axes.physical
        write_gif(path, self.t, self.state, layout=layout, name=name, physical=physical, fps=fps)

    def __repr__(self) -> str:
        span = f"{len(self.t)} frames, t = {self.t[0]:g} to {self.t[-1]:g}"
        return f"Run(shape={self.axes.shape}, {span}, {self.stats.steps} steps of {self.stats.method})"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SteadyState(_Result):
    """An equilibrium.

    Attributes
    ----------
    residual
        The largest ``|dx/dt|`` over the largest term of the equation.
    error_bound
        A proven bound on every cell's relative distance from the equilibrium, or ``None``.
    """

    residual: float
    error_bound: float | None

    def plot(self) -> Any:
        """A Matplotlib figure of the state."""
        from cnnsim.plot.runs import state_figure

        return state_figure(self.state, **dataclasses.asdict(self.axes))

    def __repr__(self) -> str:
        bound = "None" if self.error_bound is None else f"{self.error_bound:.1e}"
        return f"SteadyState(shape={self.axes.shape}, residual={self.residual:.1e}, error_bound={bound})"


def load(path: PathLike) -> Run | SteadyState:
    """Read a result written by its ``save`` method."""
    try:
        with Path(path).open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as file:
            values = json.loads(file["header"].item())
            if values.pop("format") != "cnnsim result":
                raise KeyError("format")
            if (version := values.pop("version")) > FORMAT_VERSION:
                raise ValueError(f"it has format version {version}; upgrade cnnsim to read it")
            values |= {name: file[name] for name in file.files if name != "header"}
        if "past_states" in values:
            values["past"] = Past.take(values)
        axes: dict[str, Any] = {
            name: tuple(v) if isinstance(v, list) else v for name, v in values["axes"].items()
        }
        values |= {
            "axes": Axes(**axes),
            "stats": Stats(**values["stats"]),
            "source": values.pop("output", values["state"]),
        }
        result: Run | SteadyState = {"Run": Run, "SteadyState": SteadyState}[values.pop("kind")](**values)
    except (KeyError, TypeError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path}: cannot be read as a cnnsim result ({error})") from error
    return result
