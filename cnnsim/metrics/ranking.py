"""The result of a comparison of detectors."""

import html
import math
from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from cnnsim.io.atomic import PathLike
from cnnsim.model.values import Array

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_OVERALL = ("all", "all")


class Estimate(NamedTuple):
    """A `mean` and its confidence interval."""

    mean: float
    low: float
    high: float


@dataclass(frozen=True, eq=False, repr=False)
class Ranking:
    """The result of `compare`. Each of the `cases` is a scene and a noise.

    Attributes
    ----------
    scores
        Indexed by detector, case and trial.
    thresholds
        Indexed by detector, case and round; the trials are assigned to the rounds in turn. Unless the `rule`
        is ``"best"``, the thresholds are NaN and each trial is a round.
    unsettled
        The number of trials in which a network did not settle, by detector and case.
    """

    detectors: tuple[str, ...]
    cases: tuple[tuple[str, str], ...]
    scores: Array
    thresholds: Array
    measure: str
    rule: str
    confidence: float
    unsettled: Array

    @property
    def order(self) -> list[str]:
        """The detectors by their mean over all cases, the best first."""
        return [self.detectors[i] for i in np.argsort(-self.scores.mean(axis=(1, 2)), kind="stable")]

    def score(self, detector: str) -> Estimate:
        """The mean score of `detector` over all cases."""
        return self._estimate(self._trials(detector))

    def difference(self, first: str, second: str) -> Estimate:
        """By how much `first` beats `second` over all cases, trial by trial on the same images."""
        return self._estimate(self._trials(first) - self._trials(second))

    @property
    def rows(self) -> list[dict[str, Any]]:
        """One dict for each case and detector, the best first; several cases are followed by their mean.

        ``clearly_behind`` says whether the gap to the leader is significant. The leader was picked from
        the same data, so the test allows for every pair of detectors (Bonferroni).
        """
        middle = np.sort(self.thresholds)[..., self.thresholds.shape[-1] // 2]
        groups = [(case, self.scores[:, j], middle[:, j]) for j, case in enumerate(self.cases)]
        if len(groups) > 1:
            groups.append((_OVERALL, self.scores.mean(axis=1), np.full(len(self.detectors), np.nan)))
        strict, rows = 1 - (1 - self.confidence) / max(math.comb(len(self.detectors), 2), 1), []
        failed = np.c_[self.unsettled, self.unsettled.sum(axis=1)]
        for j, ((scene, noise), scores, thresholds) in enumerate(groups):
            means = scores.mean(axis=1)
            for i in np.argsort(-means, kind="stable"):
                rank = 1 + int(np.sum(means > means[i]))
                row = {"scene": scene, "noise": noise, "rank": rank, "detector": self.detectors[i]}
                row |= self._estimate(scores[i])._asdict()
                row["clearly_behind"] = self._estimate(scores[means.argmax()] - scores[i], strict).low > 0
                row["unsettled"] = int(failed[i, j])
                rows.append(row | {"threshold": None if np.isnan(thresholds[i]) else float(thresholds[i])})
        return rows

    def save(self, path: PathLike) -> None:
        """Write the `rows` as CSV. A label that a spreadsheet would run gets a leading apostrophe."""
        from cnnsim.hardware.sweeps import Table

        Table(self.rows).save(path)

    def plot(self) -> "Figure":
        """Each detector's mean and interval, with a marker for each case."""
        from cnnsim.plot.comparisons import ranking_figure

        series = {
            "; ".join(case): np.array(
                [self._estimate(self.scores[self.detectors.index(d), j]) for d in self.order]
            )
            for j, case in enumerate(self.cases)
        }
        failed = dict(zip(self.detectors, self.unsettled.sum(axis=1), strict=True))
        labels = [f"{name} ({failed[name]} unsettled)" if failed[name] else name for name in self.order]
        return ranking_figure(labels, series, self._title)

    def __repr__(self) -> str:
        lines = self._cells()
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join([self._title, *("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)])

    def _repr_html_(self) -> str:
        lines = (
            "".join(f"<t{kind}>{html.escape(cell)}</t{kind}>" for cell in line)
            for k, line in enumerate(self._cells())
            for kind in ("d" if k else "h")
        )
        body = "".join(f"<tr>{line}</tr>" for line in lines)
        # The classes keep a notebook from reading dollar signs in labels as mathematics.
        caption = f"<caption>{html.escape(self._title)}</caption>"
        return f'<table class="tex2jax_ignore mathjax_ignore">{caption}{body}</table>'

    @property
    def _title(self) -> str:
        trials, level = self.scores.shape[-1], 100 * self.confidence
        return f"{self.measure} at {self.rule} threshold ({trials} trials, {level:g}% intervals)"

    def _cells(self) -> list[list[str]]:
        lines = [["scene", "noise", "rank", "detector", "mean", "clearly behind", "threshold", "unsettled"]]
        for row in self.rows:
            labels = [str(row[name]) for name in lines[0][:4]]
            mean = f"{row['mean']:.3f} ± {row['high'] - row['mean']:.3f}"
            threshold = "" if row["threshold"] is None else f"{row['threshold']:.4g}"
            behind = "yes" if row["clearly_behind"] else "no"
            lines.append([*labels, mean, behind, threshold, str(row["unsettled"])])
        shown = [True] * 6 + [self.rule == "best", bool(self.unsettled.any())]
        return [list(compress(line, shown)) for line in lines]

    def _trials(self, detector: str) -> Array:
        # A trial uses one chip for all cases, so only the trials' means are independent.
        if detector not in self.detectors:
            raise ValueError(f"detector: expected one of {list(self.detectors)}, got {detector!r:.60}")
        return np.asarray(self.scores[self.detectors.index(detector)].mean(axis=0))

    def _estimate(self, values: Array, confidence: float | None = None) -> Estimate:
        """The mean of the trials' `values`, with Student's interval over the rounds."""
        mean, n = float(values.mean()), self.thresholds.shape[-1]
        spread = np.std([values[r::n].mean() for r in range(n)], ddof=1)
        half = float(stdtrit(n - 1, (1 + (confidence or self.confidence)) / 2) * spread / n**0.5)
        return Estimate(mean, mean - half, mean + half)
