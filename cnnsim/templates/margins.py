"""Finds how much weight error a binary template tolerates.

The limit is set by the pattern of neighbours that brings a cell's drive closest to zero, where its output
would change sign. Finding that pattern is a subset-sum problem. docs/theory/numerics.md gives
the argument.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from cnnsim.io.atomic import PathLike
from cnnsim.model.lattice import Lattice
from cnnsim.model.values import Array
from cnnsim.templates.library import load
from cnnsim.templates.template import Template

#: A relative margin below this counts as zero.
NEGLIGIBLE = 1e-7
#: The most cells that the kernels may span.
MAX_WINDOW = 15 * 15
_SCOPES = {
    "exact": "on binary pictures no smaller error changes the result, and a larger one can",
    "sufficient": "on binary pictures no smaller error changes the result",
    "local": "on binary pictures no smaller error changes a local decision, but races may end otherwise",
}
#: The most partial sums that are kept for each half of the lists.
MAX_SUMS = 2**16

#: The input and the output of one cell.
Pair = tuple[float, float]


@dataclass(frozen=True, eq=False)
class Configuration:
    """The `input` and `output` of a cell's neighbourhood, and which of those cells are `outside` the array.

    `drive` is the number whose sign decides whether the cell goes black or white.
    """

    input: Array
    output: Array
    outside: Array
    drive: float

    def __str__(self) -> str:
        signs = np.sign([self.input, self.output]).astype(int)
        marks = np.where(self.outside, "x", np.choose(signs + 1, [".", "0", "#"]))
        inputs, outputs = (["".join(row) for row in picture] for picture in marks)
        rows = [("input", "output"), *zip(inputs, outputs, strict=True)]
        return "\n".join(f"{u:{max(len(inputs[0]), 5)}}  {y}" for u, y in rows)


class Neighbourhood:
    """A plain template's kernels on one window, and the (input, output) pairs that its cells can have."""

    def __init__(self, template: Template) -> None:
        shape = np.maximum(template.feedback.shape, template.control.shape)
        self.others, self.control = (
            np.pad(kernel, [(gap // 2, gap // 2) for gap in shape - kernel.shape])
            for kernel in (template.feedback, template.control)
        )
        self.centre = tuple((shape // 2).tolist())
        self.own, self.bias = float(self.others[self.centre]), template.bias
        self.others[self.centre] = 0
        self.coupled = bool(self.others.any())
        self.clamps = [
            (clamp.input, float(np.clip(np.ravel(clamp.state)[0], -1, 1)))
            for clamp in Lattice((1, 1), template.boundary).clamps
        ]
        start = template.initial
        self.pairs: list[Pair] = [
            (u, float(np.clip(y, -1, 1)))
            for u in (-1.0, 1.0)
            for y in ((u,) if start == "input" else (-1, 1) if isinstance(start, str) else (start,))
        ]
        self.switches: set[float] = set()
        while self.coupled and self._add_reachable_pairs():
            pass

    def closest(self) -> Iterator[tuple[Configuration, bool]]:
        """The configurations whose drive is nearest zero, each with whether the search was exhaustive."""
        for pair, outside in itertools.product(self.pairs, self._borders()):
            free, options, offset = self._drive_terms(pair, outside)
            choices, certain = nearest_zero(options, offset)
            for choice in choices:
                cells = np.full((*outside.shape, 2), self.pairs[0])
                cells[free], cells[self.centre] = np.array(self.pairs)[choice], pair
                if outside.any():
                    cells[outside] = self.clamps[0]
                drive = offset + options[np.arange(len(choice)), choice].sum()
                yield Configuration(cells[..., 0], cells[..., 1], outside, float(drive)), certain

    def _add_reachable_pairs(self) -> bool:
        """Add the pairs to which cells can switch, and return whether any was new."""
        known = len(self.pairs)
        for (u, y), outside in itertools.product(self.pairs[:], self._borders()):
            _, options, offset = self._drive_terms((u, y), outside)
            if y * offset + (y * options).min(axis=1).sum() < 0:
                self.switches.add(-y)
                if (u, -y) not in self.pairs:
                    self.pairs.append((u, -y))
        return len(self.pairs) > known

    def _borders(self) -> list[Array]:
        """Which cells of the window are virtual, at each place in a picture that is no smaller than it.

        Virtual cells that copy real ones, or have a pair that real ones can have, add no new case.
        """
        rows, columns = np.indices(self.control.shape) - np.reshape(self.centre, (2, 1, 1))
        if not self.clamps or any(
            u == self.clamps[0][0] and (y == self.clamps[0][1] or not self.coupled) for u, y in self.pairs
        ):
            return [np.zeros(rows.shape, bool)]
        across, along = (
            [axis > reach, *(side * axis > room for room in range(reach) for side in (-1, 1))]
            for axis, reach in zip((rows, columns), self.centre, strict=True)
        )
        return [a | b for a, b in itertools.product(across, along)]

    def _drive_terms(self, pair: Pair, outside: Array) -> tuple[Array, Array, float]:
        """The free neighbours, what each adds to the drive in each pair, and the rest of the drive."""
        free = ~outside & ((self.control != 0) | (self.others != 0))
        free[self.centre] = False
        weights = np.stack([self.control, self.others], axis=-1)
        offset = self.bias + self.control[self.centre] * pair[0] + max(self.own - 1, 0) * pair[1]
        if outside.any():
            offset += (weights[outside] @ self.clamps[0]).sum()
        return free, weights[free] @ np.transpose(self.pairs), float(offset)


def nearest_zero(options: Array, offset: float) -> tuple[list[Array], bool]:
    """The choices whose sums, with `offset`, are next to zero on either side, and whether that is certain.

    A choice picks one column of `options` in each row. This is a meet-in-the-middle search in which equal
    partial sums merge, so weights with few digits cost little however many there are. Beyond `MAX_SUMS` it
    continues with a sample, and the choices are only the best that it found.
    """
    order = np.argsort(-np.ptp(options, axis=1), kind="stable")
    halves = order[::2], order[1::2]
    (left, left_trail, left_whole), (right, right_trail, right_whole) = (
        _partial_sums(options, rows, offset) for rows in halves
    )
    above = np.searchsorted(right, -offset - left)
    choices = []
    for partners in (above - 1, above):
        if (mine := np.flatnonzero((partners >= 0) & (partners < len(right)))).size:
            best = mine[np.abs(offset + left[mine] + right[partners[mine]]).argmin()]
            choice = np.zeros(len(options), int)
            ends = best, partners[best]
            for rows, trail, at in zip(halves, (left_trail, right_trail), ends, strict=True):
                for row, kept in zip(rows[::-1], trail[::-1], strict=True):
                    at, choice[row] = divmod(kept[at], options.shape[1])
            choices.append(choice)
    return choices, left_whole and right_whole


def _partial_sums(options: Array, rows: Array, offset: float) -> tuple[Array, list[Array], bool]:
    """The sorted sums over `rows` that matter, the indices kept after each row, and whether none was lost."""
    grain = 1e-13 * np.abs(options).sum() or 1.0
    low, high = offset + options.min(axis=1).sum(), offset + options.max(axis=1).sum()
    sums, trail, whole = np.zeros(1), [], True
    for row in options[rows]:
        low, high = low - row.min(), high - row.max()
        sums = np.add.outer(sums, row).ravel()
        kept = np.unique(np.rint(sums / grain), return_index=True)[1]
        # Of the sums that the other rows cannot bring back to zero, only the nearest on each side matters.
        first, last = np.searchsorted(sums[kept], [-high, -low])
        kept = kept[max(first - 1, 0) : last + 1]
        if len(kept) > MAX_SUMS:
            kept, whole = kept[np.linspace(0, len(kept) - 1, MAX_SUMS).astype(int)], False
        sums = sums[kept]
        trail.append(kept)
    return sums, trail, whole


@dataclass(frozen=True, eq=False)
class Robustness:
    """A template's margin against weight error. Only `verdict` and `reason` are set if it is undecided.

    Attributes
    ----------
    verdict, reason
        ``"robust"``, ``"not robust"`` or ``"undecided"``, and the explanation.
    relative, absolute
        The error that every non-zero weight and the bias may have, all at once and differently in each cell:
        as a share of its size, or in its own unit.
    limit
        The local configuration that sets the relative margin.
    scope
        ``"exact"``, ``"sufficient"`` or ``"local"``; `reason` says what that guarantees.
    """

    verdict: Literal["robust", "not robust", "undecided"]
    reason: str
    relative: float | None = None
    absolute: float | None = None
    limit: Configuration | None = None
    scope: str | None = None

    @property
    def robust(self) -> bool:
        """Whether the margin is known to be above zero."""
        return self.verdict == "robust"

    def __repr__(self) -> str:
        margin = f" to {100 * self.relative:.3g}% or ±{self.absolute:.3g}" if self.relative else ""
        return f"{self.verdict}{margin}: {self.reason}" + (f"\n{self.limit}" if self.limit else "")


def robustness(template: Template | PathLike) -> Robustness:
    """The largest error in the weights and the bias that cannot change the sign of a cell's output.

    The input, and an initial state that is a picture, are taken to be binary. The verdict is undecided for
    templates with `terms` or `layers`, and for those whose outputs pass through grey or end there.

    Parameters
    ----------
    template
        A `Template`, or what `load` takes.

    Examples
    --------
    >>> robustness(Template(feedback=1, control=[[1, 1, 1]], bias=-2)).relative
    0.2
    """
    template = template if isinstance(template, Template) else load(template)
    undecided = functools.partial(Robustness, "undecided")
    if not template.plain:
        return undecided("only one linear layer with no delay is covered")
    if (window := int(np.maximum(template.feedback.shape, template.control.shape).prod())) > MAX_WINDOW:
        return undecided(f"the kernels span {window} cells, and at most {MAX_WINDOW} are covered")
    cell = Neighbourhood(template)
    if cell.coupled and cell.own < 1:
        return undecided(f"coupled cells with self-feedback {cell.own:g}, below 1, can rest at grey")
    if cell.coupled and abs(cell.pairs[0][1]) < 1:
        return undecided("coupled cells that start at grey are decided by their transient")
    cooperative = cell.others.min() >= 0 and len(cell.switches) < 2
    scope = "exact" if not cell.coupled else "sufficient" if cooperative else "local"
    relative, absolute, limit = math.inf, math.inf, None
    for case, certain in cell.closest():
        if abs(case.drive) < (1 - cell.own) * (1 - NEGLIGIBLE):
            grey = case.drive / (1 - cell.own)
            return undecided(f"it is a grey-level template: a binary input can give {grey:.3g}")
        margin = _margin(cell, case, relative=True)
        if margin < NEGLIGIBLE:
            return Robustness(
                "not robust", "this configuration is on the tipping point", 0.0, 0.0, case, scope
            )
        if not certain:
            return undecided(
                f"the weights have too many sums, but the margin is at most {margin:.2g}; round them"
            )
        absolute = min(absolute, _margin(cell, case, relative=False))
        if margin < relative:
            relative, limit = margin, case
    return Robustness("robust", _SCOPES[scope], relative, absolute, limit, scope)


def _margin(cell: Neighbourhood, case: Configuration, *, relative: bool) -> float:
    """The error that brings the drive of `case` to zero."""
    size = np.abs if relative else lambda weights: 1.0 * np.not_equal(weights, 0)
    sensitivity = (size(cell.control) * abs(case.input) + size(cell.others) * abs(case.output)).sum()
    sensitivity += abs(cell.bias) if relative else 1
    # The cell's own output and the rest of its drive, both positive in the direction in which it moves.
    own_output = math.copysign(1, case.drive) * case.output[cell.centre]
    outer_drive = abs(case.drive) - max(cell.own - 1, 0) * own_output
    bistable = (outer_drive + (cell.own - 1) * own_output) / (
        sensitivity + size(cell.own) * abs(own_output) or math.inf
    )
    if cell.coupled:
        return float(bistable)
    # Once the error takes the self-feedback below 1, an uncoupled cell has only one stable state.
    monostable = outer_drive / (sensitivity or math.inf)
    return float(max(bistable, monostable) if own_output > 0 else min(bistable, monostable))
