"""Read SPICE3 raw files, binary or ASCII, as ngspice writes them."""

from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from cnnsim import memory
from cnnsim.model.values import Array


class Plot(NamedTuple):
    """The results of one analysis: one row for each point, and one column for each name."""

    title: str
    names: list[str]
    samples: Array

    @property
    def sweep(self) -> Array:
        """The swept variable: the time in seconds, the frequency in hertz, or the volts of a DC sweep."""
        return self.samples[:, 0].real

    def columns(self, names: Iterable[str]) -> list[int]:
        """The column of `samples` that holds each of the named vectors."""
        position = {name: k for k, name in enumerate(self.names)}
        return [position[name] for name in names]

    def vectors(self, names: Iterable[str]) -> Array:
        """The named vectors, one in each column."""
        return self.samples[:, self.columns(names)]

    def at(self, times: Array, names: Sequence[str], start: Array) -> Array:
        """A transient's vectors at `times`. `start` is their value at time 0, which ngspice does not write.

        Each step is interpolated by a parabola through its ends and the point before them. Its error is of
        the order that ngspice's step control bounds, and unlike a spline it does not ring after a corner.
        """
        columns, first = self.columns(names), int(np.searchsorted(self.sweep, 0, side="right"))
        t = np.concatenate([[0.0], self.sweep[first:]])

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


def read_plots(path: Path) -> list[Plot]:
    """The complete rows of each analysis in a raw file, even if the analysis did not finish."""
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
            elif key not in ("Binary", "Values"):
                fields[key] = value.strip()
            elif names:
                # The number of points stays 0 until the analysis ends.
                points = min(int(fields.get("No. Points", 0)), size)
                kind = np.complex128 if "complex" in fields.get("Flags", "") else np.float64
                if key == "Binary":
                    data = np.fromfile(file, kind, min(points * len(names), size) or -1)
                else:
                    data = _ascii_values(file, points, len(names), kind)
                if rows := data.size // len(names):
                    samples = data[: rows * len(names)].reshape(rows, -1)
                    # ngspice leaves the imaginary part of a frequency uninitialised, so it may be NaN.
                    samples[:, 0] = samples[:, 0].real
                    plots.append(Plot(fields.get("Plotname", ""), names, samples))
                names = []
    return plots


def _ascii_values(file: BinaryIO, points: int, variables: int, kind: type[np.generic]) -> Array:
    """Each point is its index and then a line for each variable, with a comma inside a complex number."""
    width = 1 + variables * (2 if kind is np.complex128 else 1)
    words = (word for line in file for word in line.replace(b",", b" ").split())
    data = np.fromiter(map(float, islice(words, points * width or None)), float)
    return data[: data.size // width * width].reshape(-1, width)[:, 1:].ravel().view(kind)
