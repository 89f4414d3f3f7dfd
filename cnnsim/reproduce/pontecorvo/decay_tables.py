"""Tables 6.1 to 6.6: the λ of eq. 6.10, found again by simulation.

The printed entries are those that `cnnsim.edges.pontecorvo.design_rules` holds for the detector.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from cnnsim.edges.pontecorvo.design_rules import decay_factor, optimal_attenuation
from cnnsim.edges.pontecorvo.shunting import Pontecorvo
from cnnsim.metrics.pixel_scores import roc
from cnnsim.metrics.scenes import ADDITIVE, noisy, patchwork
from cnnsim.model.values import Array
from cnnsim.reproduce.exhibit import Claim, Exhibit, near
from cnnsim.reproduce.pontecorvo.experiments import EDGE, signals

_BIAS_ENRS = range(-20, 6, 5)
_IMAGE_ENRS = (-5, 0, 5, 10)


def noisy_steps(noise: str, contrast: float) -> Array:
    """Trials at each ENR at which the edge bias matters; above 5 dB it is near zero for any λ."""
    return np.array(
        [signals(enr, noise, trials=1500, contrast=contrast, seed=k) for k, enr in enumerate(_BIAS_ENRS)]
    )


def unbiased_factor(detector: Pontecorvo, steps: Array) -> float:
    """The λ with the least sum of squared edge biases over `steps`, by Gauss-Newton steps on secants."""

    def bias(factor: float) -> Array:
        return np.array([replace(detector, factor=factor).locate(rows).mean() - EDGE for rows in steps])

    factor, here = 2.5, bias(2.5)
    slope = here - bias(1.5)
    for _ in range(6):
        change = float(np.clip(-(here @ slope) / (slope @ slope), -factor / 2, factor))
        factor += change
        if abs(change) < 0.25:
            break
        before, here = here, bias(factor)
        slope = (here - before) / change
    return factor


def signal_tables() -> list[Exhibit]:
    """Tables 6.1 and 6.2."""
    shapes = {name: Pontecorvo(weights=name) for name in ("rectangular", "triangular", "gaussian")}
    optimal = {f"p = {p}": Pontecorvo(shape=p) for p in (0.5, 1, 2)}
    note = (
        "The bias is summed from -20 to 5 dB, and the first and last r outputs are left out of the search. "
        "The noise is estimated after any smoothing, whose σ is r/3.5. "
        "0.25 is allowed, of which sampling may take 0.1."
    )
    return [
        Exhibit(
            "Table 6.1", "The λ of least edge bias, for three shapes of weights", _cells(shapes), note=note
        ),
        Exhibit("Table 6.2", "The λ of least edge bias, for the optimal weights", _cells(optimal), note=note),
    ]


def _cells(columns: Mapping[str, Pontecorvo]) -> list[Claim]:
    claims = []
    for noise, c in product(ADDITIVE, (0.25, 0.5)):
        steps = noisy_steps(noise, c)
        for smoothing, r, name in product((False, True), (5, 10), columns):
            detector = replace(columns[name], radius=r, smoothing=smoothing)
            printed = decay_factor(detector.kernel, noise=noise, smoothing=smoothing, contrast=c)
            label = f"{noise} noise, c = {c}, {_row(r, smoothing)}, {name}"
            claims.append(near(label, printed, round(unbiased_factor(detector, steps), 2), within=0.25))
    return claims


def image_tables() -> list[Exhibit]:
    """Tables 6.3 to 6.6."""
    note = (
        "The thesis's image is not available. A patchwork of the same mean and contrast stands in, so a "
        "difference may be the image's. Each line runs over -5, 0, 5 and 10 dB. The optimum is flat, so a "
        "line agrees if the best settings on a coarse grid add at most 0.01 (in brackets) to the area under "
        "PD against FA."
    )
    title = "The best λ for an image, with rectangular weights"
    found = [Exhibit("Table 6.3", title, [c for noise in ADDITIVE for c in _lines(noise, [None])], note=note)]
    for number, noise in enumerate(("multiplicative", *ADDITIVE), 4):
        title = f"The best p/λ for an image with {noise} noise"
        found.append(Exhibit(f"Table 6.{number}", title, _lines(noise, [0, 1, 2]), note=note))
    return found


def _lines(noise: str, attenuations: Sequence[float | None]) -> list[Claim]:
    """One claim for each row of a table. An attenuation of None stands for the rectangular weights."""
    scene, claims = patchwork((128, 128)), []
    optimal = attenuations[0] is not None
    for smoothing, r in product((False, True), (5, 10, 15)):
        make = partial(
            Pontecorvo, weights="optimal" if optimal else "rectangular", radius=r, smoothing=smoothing
        )
        printed, best, loss = [], [], 0.0
        for enr in _IMAGE_ENRS:
            image = noisy(scene.image, noise, enr=enr, seed=0)
            p = optimal_attenuation(r, noise=noise, smoothing=smoothing, enr=enr) if optimal else None
            theirs = p, decay_factor(make().kernel, ndim=2, noise=noise, smoothing=smoothing, enr=enr)
            areas = {
                (p, factor): roc(make(shape=p, factor=factor).strength(image), scene.truth).area
                for p, factor in (*product(attenuations, (0, 1, 2, 4)), theirs)
            }
            printed.append(theirs)
            best.append(max(areas, key=areas.__getitem__))
            loss = max(loss, areas[best[-1]] - areas[theirs])
        was, now = (
            ", ".join(f"{p:g}/{factor:g}" if optimal else f"{factor:g}" for p, factor in line)
            for line in (printed, best)
        )
        claims.append(
            Claim(f"{noise} noise, {_row(r, smoothing)}", was, f"{now} (+{loss:.3f})", loss <= 0.01)
        )
    return claims


def _row(r: int, smoothing: bool) -> str:
    return f"r = {r}" + ", smoothed" * smoothing
