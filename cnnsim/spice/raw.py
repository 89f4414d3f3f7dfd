"""Read ngspice's binary raw file."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cnnsim import memory
from cnnsim.model.values import Array


class Transient(NamedTuple):
    """The samples at ngspice's own steps: one row for each time, one column for each name."""

    names: list[str]
    samples: Array

    @property
    def t(self) -> Array:
        """The times, in seconds."""
        return self.samples[:, 0]

    def at(self, times: Array, names: Sequence[str], start: Array) -> Array:
        """The named vectors at `times`. `start` is their value at time 0, which ngspice does not write.

        A parabola through a step's ends and the point before them has an error of the order that ngspice's
        step control bounds, and unlike a spline it does not carry a corner of the input into long steps.
        """
        position = {name: k for k, name in enumerate(self.names)}
        columns = [position[name] for name in names]
        first = int(np.searchsorted(self.t, 0, side="right"))
        t = np.concatenate([[0.0], self.t[first:]])

        def row(k: int) -> Array:
            return self.samples[first + k - 1, columns] if k else start

        values = np.empty((len(times), len(columns)))
        ends = np.searchsorted(t, times).clip(1, len(t) - 1)
        for value, time, k in zip(values, times, ends, strict=True):
            step = t[k] - t[k - 1]
            slope = (row(k) - row(k - 1)) / step
            # A much shorter step before this one would only amplify noise.
            if k > 1 and (before := t[k - 1] - t[k - 2]) > step / 10:
                slope += (slope - (row(k - 1) - row(k - 2)) / before) * (time - t[k]) / (step + before)
            value[:] = row(k - 1) + slope * (time - t[k - 1])
        return values


class Plot(NamedTuple):
    """The results of one analysis: one row for each point, one column for each name."""

    title: str
    names: list[str]
    samples: Array


def read_plots(path: Path) -> list[Plot]:
    """The whole rows of each analysis in a raw file, even of an unfinished one."""
    if not path.is_file():
        return []
    size = path.stat().st_size
    memory.require(size, "reading ngspice's results", "use a shorter t_end or a smaller network")
    plots = []
    with path.open("rb") as file:
        fields: dict[str, str] = {}
        names: list[str] = []
        while line := file.readline().decode("latin-1"):
            key, _, value = line.partition(":")
            if line[0] == "\t":
                names += line.split()[1:2]
            elif key != "Binary":
                fields[key] = value.strip()
            elif names:
                # The number of points stays 0 until the analysis ends.
                points = int(fields.get("No. Points", 0)) * len(names)
                kind = np.complex128 if "complex" in fields.get("Flags", "") else np.float64
                data = np.fromfile(file, kind, min(points, size) or -1)
                if rows := data.size // len(names):
                    samples = data[: rows * len(names)].reshape(rows, -1)
                    plots.append(Plot(fields.get("Plotname", ""), names, samples))
                names = []
    return plots


def read_transient(path: Path) -> Transient | None:
    """The first transient in a raw file; None if it has none."""
    return next((Transient(p.names, p.samples) for p in read_plots(path) if p.names[0] == "time"), None)
