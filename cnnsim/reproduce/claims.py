"""The usual ways of setting a printed statement beside a recomputed one."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

from cnnsim.reproduce.exhibit import Claim


def near(label: str, printed: float, recomputed: float, *, rel: float = 0, within: float = 0) -> Claim:
    """A number that agrees if it is off by no more than `within` plus the share `rel` of the printed one."""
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
