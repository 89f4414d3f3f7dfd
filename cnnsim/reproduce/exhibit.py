"""A recomputed table or figure of a thesis, and the checks of its printed claims."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, TypeAlias

from numpy.typing import ArrayLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COLUMNS = ("", "printed", "recomputed", "agrees")


@dataclass(frozen=True)
class Claim:
    """A number or statement as the thesis `printed` it, the `recomputed` one, and whether they agree."""

    label: str
    printed: float | str
    recomputed: float | str
    agrees: bool

    def row(self) -> tuple[str, ...]:
        """The text for each of `COLUMNS`."""
        values = (v if isinstance(v, str) else f"{v:.4g}" for v in (self.printed, self.recomputed))
        return (self.label, *values, "yes" if self.agrees else "NO")


@dataclass(frozen=True)
class Panel:
    """One plot of a figure. `curves` maps each label to its x and y values."""

    title: str
    x_label: str
    y_label: str
    curves: Mapping[str, tuple[ArrayLike, ArrayLike]]
    log_x: bool = False
    log_y: bool = False


@dataclass(frozen=True)
class Exhibit:
    """One recomputed table or figure. `source` names it, as in "Table 5.1".

    The `note` says how the thesis was interpreted, and why any claim fails.
    """

    source: str
    title: str
    claims: Sequence[Claim] = ()
    panels: Sequence[Panel] = ()
    note: str = ""

    def plot(self) -> "Figure":
        """Its panels side by side or, if it has none, its claims as a table."""
        from cnnsim.plot import comparisons

        title = f"{self.source}: {self.title}"
        if self.panels:
            return comparisons.plot_panels(title, self.panels)
        return comparisons.plot_table(title, [COLUMNS, *(claim.row() for claim in self.claims)])


#: What the code for one exhibit yields: its claims, its panels and the text of its note.
Parts: TypeAlias = Iterator[Claim | Panel | str]


def collect(source: str, title: str, parts: Parts) -> Exhibit:
    """Sort `parts` by kind into an `Exhibit`. Line breaks and indentation in the note become spaces."""
    found = list(parts)
    claims, panels = [p for p in found if isinstance(p, Claim)], [p for p in found if isinstance(p, Panel)]
    words = [word for text in found if isinstance(text, str) for word in text.split()]
    return Exhibit(source, title, claims, panels, " ".join(words))


def panel(
    title: str, x_label: str, y_label: str, x: ArrayLike, curves: Mapping[str, ArrayLike], *, log: str = ""
) -> Panel:
    """A `Panel` whose `curves` share their `x` values. `log` names the logarithmic axes, as in ``"xy"``."""
    return Panel(title, x_label, y_label, {n: (x, y) for n, y in curves.items()}, "x" in log, "y" in log)


def near(label: str, printed: float, recomputed: float, *, rel: float = 0, within: float = 0) -> Claim:
    """The claim that `recomputed` is within ``within + rel * abs(printed)`` of `printed`."""
    agrees = abs(recomputed - printed) <= within + rel * abs(printed)
    return Claim(label, float(printed), float(recomputed), bool(agrees))


def ranked(label: str, values: Mapping[str, float]) -> Claim:
    """The statement that `values` rise in the order in which they are given."""
    order = sorted(values, key=values.__getitem__)
    found = " < ".join(f"{name} ({values[name]:.3g})" for name in order)
    return Claim(label, " < ".join(values), found, all(a < b for a, b in pairwise(values.values())))


def leading(label: str, printed: Sequence[str], scores: Mapping[str, float], *, low: bool = False) -> Claim:
    """The claim that the greatest `scores`, or with `low` the least, are the `printed` ones in order."""
    order = sorted(scores, key=scores.__getitem__, reverse=not low)
    shown = order[: max(len(printed), 2)]
    text = ", ".join(f"{name} {scores[name]:.3g}" for name in shown)
    # A tie, or a score that is not a number, must not pass by the order in which it was given.
    sign, others = -1 if low else 1, [name for name in scores if name not in printed]
    pairs = [*pairwise(printed), *((printed[-1], name) for name in others)]
    return Claim(label, ", ".join(printed), text, all(sign * scores[a] > sign * scores[b] for a, b in pairs))
