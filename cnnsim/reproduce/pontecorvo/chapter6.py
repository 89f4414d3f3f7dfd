"""Chapter 6: the optimal weights, decay and activation."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from cnnsim.edges import Pontecorvo, decay_factor, optimal_attenuation, pnr_decay, weights
from cnnsim.metrics import noisy, patchwork, roc
from cnnsim.metrics.scenes import ADDITIVE
from cnnsim.model.values import Array
from cnnsim.reproduce.exhibit import Claim, Exhibit, Panel, near
from cnnsim.reproduce.pontecorvo.experiments import (
    CONTRAST,
    EDGE,
    MEAN,
    TRIALS,
    Scores,
    rectangular,
    score_table,
    signals,
    sweep,
    trade_off,
    unbiased_decay,
)


def exhibits() -> list[Exhibit]:
    optimal = {f"p = {p}": Pontecorvo(shape=p) for p in (0.5, 1, 2)}
    return [
        trade_off("Figures 6.2 and 6.3", "The attenuation of the optimal weights", optimal),
        _shapes(),
        _factor("Figures 6.7 and 6.8", "gaussian", (2.6, 2.8, 3.0)),
        _factor("Figures 6.9 and 6.10", "uniform", (2.1, 2.3, 2.5)),
        *signal_tables(),
        _multiplicative(),
        _decay_rules(),
        *image_tables(),
        _activation("Figure 6.15", "1 - exp(-x/beta)"),
        _activation("Figure 6.16", "tanh(x/beta)"),
    ]


def _shapes() -> Exhibit:
    detectors = {
        "rectangular": rectangular(),
        "p = 0.5": Pontecorvo(shape=0.5),
        "gaussian": Pontecorvo(weights="gaussian"),
        "p = 1": Pontecorvo(shape=1),
    }
    scores = sweep(detectors)
    hits, spread = scores.at("HR", 5), scores.at("ESD", 5)
    claims = [
        scores.ranked("HR", 5, "rectangular", "gaussian", "p = 1"),
        near("HR at 5 dB, p = 0.5 less Gaussian", 0, hits["p = 0.5"] - hits["gaussian"], within=0.02),
        scores.ranked("ESD", 5, "rectangular", "p = 0.5", "gaussian"),
        near("ESD at 5 dB, p = 1 over Gaussian", 1, spread["p = 1"] / spread["gaussian"], rel=0.05),
    ]
    profiles = {name: (np.arange(5, 0, -1), each.kernel[:5]) for name, each in detectors.items()}
    panels = [Panel("Weights", "Distance (samples)", "w", profiles), *scores.panels()]
    return Exhibit("Figures 6.4 and 6.5", "The optimal weights against the others", claims, panels)


def _factor(source: str, noise: str, factors: tuple[float, float, float]) -> Exhibit:
    """The middle one of `factors` is the thesis's choice."""
    scores = sweep({f"λ = {factor}": rectangular(factor=factor) for factor in factors}, noise=noise)
    low, _, high = scores.tables.values()
    bias, (hit_rate, deviation, _) = scores.curve("EB", f"λ = {factors[1]}"), abs(high - low).max(axis=0)
    claims = [
        near(f"Largest |EB| at λ = {factors[1]}", 0, abs(bias).max(), within=3),
        near("Largest change in HR over these λ", 0, hit_rate, within=0.02),
        near("Largest change in ESD over these λ", 0, deviation, within=1.5),
    ]
    note = "The thesis says near zero; 3 samples of bias, 0.02 of HR and 1.5 samples of ESD are allowed."
    return Exhibit(source, f"The decay λσW with {noise} noise", claims, scores.panels(), note)


def _multiplicative() -> Exhibit:
    scores = sweep({"a = 0": rectangular(decay=0.0)}, noise="multiplicative", trials=2 * TRIALS)
    bias = abs(scores.curve("EB", "a = 0")).max()
    claims = [Claim("Largest |EB|", "below about 1.5", float(bias), bool(bias < 1.5))]
    return Exhibit("Figure 6.11", "No decay with multiplicative noise", claims, scores.panels())


def _decay_rules() -> Exhibit:
    decay = pnr_decay(weights("rectangular"), intensity=MEAN, contrast=CONTRAST)
    scores = sweep({"PNR": rectangular(decay=decay), "λ = 2.8": rectangular(factor=2.8)})
    bias = scores.at("EB", -5)["PNR"]
    claims = [
        scores.ranked("HR", 10),
        scores.ranked("ESD", -5),
        Claim("EB of the PNR rule at -5 dB", "large and negative", bias, bias < -10),
    ]
    note = "The weights are one-sided, as in the rest of the chapter, though the caption says symmetric."
    return Exhibit("Figure 6.12", "Two rules for the decay", claims, scores.panels(), note)


def _activation(source: str, activation: str) -> Exhibit:
    detectors = {f"β = {beta}": rectangular(activation=activation, beta=beta) for beta in (1, 10, 100)}
    detectors["linear"] = rectangular()
    enrs = range(0, 21, 5)
    sets = [signals(enr, trials=2000) for enr in enrs]
    tables = {
        name: score_table(replace(each, decay=unbiased_decay(each, rows)).locate(rows) for rows in sets)
        for name, each in detectors.items()
    }
    scores = Scores(enrs, tables)
    hits, bias = scores.at("HR", 5), scores.at("EB", 5)
    claims = [
        scores.ranked("HR", 5, "β = 1", "β = 10", "linear"),
        near("HR at 5 dB, β = 100 over linear", 1, hits["β = 100"] / hits["linear"], rel=0.05),
    ]
    for name in "β = 1", "β = 10":
        claims.append(near(f"Least EB at 5 dB, {name}", 50, bias[name], within=10))
        claims.append(near(f"HR at 5 dB, {name}", 0, hits[name], within=0.05))
    note = (
        "Each point takes the decay of least bias. With β = 10 and no decay, the array is at 5 dB "
        "only a little worse than the linear one, where the thesis finds that it fails."
    )
    return Exhibit(source, f"The activation {activation}", claims, scores.panels(), note)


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
    """Tables 6.1 and 6.2: the λ of eq. 6.10 by simulation, against the printed ones in `decay_factor`."""
    shapes = {name: Pontecorvo(weights=name) for name in ("rectangular", "triangular", "gaussian")}
    optimal = {f"p = {p}": Pontecorvo(shape=p) for p in (0.5, 1, 2)}
    note = (
        "The bias is summed from -20 to 5 dB, and the first and last r outputs are left out of the search. "
        "The noise is estimated after any smoothing, whose σ is r/3.5. "
        "0.25 is allowed, of which sampling may take 0.1."
    )
    return [
        Exhibit(
            "Table 6.1",
            "The λ of least edge bias, for three shapes of weights",
            _signal_claims(shapes),
            note=note,
        ),
        Exhibit(
            "Table 6.2",
            "The λ of least edge bias, for the optimal weights",
            _signal_claims(optimal),
            note=note,
        ),
    ]


def _signal_claims(columns: Mapping[str, Pontecorvo]) -> list[Claim]:
    claims = []
    for noise, c in product(ADDITIVE, (0.25, 0.5)):
        steps = noisy_steps(noise, c)
        for smoothing, r, name in product((False, True), (5, 10), columns):
            detector = replace(columns[name], radius=r, smoothing=smoothing)
            printed = decay_factor(detector.kernel, noise=noise, smoothing=smoothing, contrast=c)
            label = f"{noise} noise, c = {c}, {_row_label(r, smoothing)}, {name}"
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
    found = [
        Exhibit(
            "Table 6.3", title, [c for noise in ADDITIVE for c in _image_claims(noise, [None])], note=note
        )
    ]
    for number, noise in enumerate(("multiplicative", *ADDITIVE), 4):
        title = f"The best p/λ for an image with {noise} noise"
        found.append(Exhibit(f"Table 6.{number}", title, _image_claims(noise, [0, 1, 2]), note=note))
    return found


def _image_claims(noise: str, attenuations: Sequence[float | None]) -> list[Claim]:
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
            Claim(f"{noise} noise, {_row_label(r, smoothing)}", was, f"{now} (+{loss:.3f})", loss <= 0.01)
        )
    return claims


def _row_label(r: int, smoothing: bool) -> str:
    return f"r = {r}" + ", smoothed" * smoothing
