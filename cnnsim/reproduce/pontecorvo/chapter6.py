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
from cnnsim.reproduce.exhibit import Claim, Exhibit, Parts, collect, near, panel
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
    shapes = {name: Pontecorvo(weights=name) for name in ("rectangular", "triangular", "gaussian")}
    optimal = {f"p = {p}": Pontecorvo(shape=p) for p in (0.5, 1, 2)}
    return [
        collect("Figures 6.2 and 6.3", "The attenuation of the optimal weights", trade_off(optimal)),
        collect("Figures 6.4 and 6.5", "The optimal weights against the others", _shapes()),
        collect("Figures 6.7 and 6.8", "The decay λσW with gaussian noise", _factor("gaussian", 2.8)),
        collect("Figures 6.9 and 6.10", "The decay λσW with uniform noise", _factor("uniform", 2.3)),
        collect("Table 6.1", "The λ of least edge bias, for three shapes of weights", _signal_table(shapes)),
        collect("Table 6.2", "The λ of least edge bias, for the optimal weights", _signal_table(optimal)),
        collect("Figure 6.11", "No decay with multiplicative noise", _multiplicative()),
        collect("Figure 6.12", "Two rules for the decay", _decay_rules()),
        collect("Table 6.3", "The best λ for an image, with rectangular weights", _image_table(ADDITIVE)),
        *(
            collect(f"Table 6.{k}", f"The best p/λ for an image with {n} noise", _image_table([n], "optimal"))
            for k, n in enumerate(("multiplicative", *ADDITIVE), 4)
        ),
        collect("Figure 6.15", "The activation 1 - exp(-x/beta)", _activation("1 - exp(-x/beta)")),
        collect("Figure 6.16", "The activation tanh(x/beta)", _activation("tanh(x/beta)")),
    ]


def _shapes() -> Parts:
    detectors = {
        "rectangular": rectangular(),
        "p = 0.5": Pontecorvo(shape=0.5),
        "gaussian": Pontecorvo(weights="gaussian"),
        "p = 1": Pontecorvo(shape=1),
    }
    scores = sweep(detectors)
    hits, spread = scores.at("HR", 5), scores.at("ESD", 5)
    yield scores.ranked("HR", 5, "rectangular", "gaussian", "p = 1")
    yield near("HR at 5 dB, p = 0.5 less Gaussian", 0, hits["p = 0.5"] - hits["gaussian"], within=0.02)
    yield scores.ranked("ESD", 5, "rectangular", "p = 0.5", "gaussian")
    yield near("ESD at 5 dB, p = 1 over Gaussian", 1, spread["p = 1"] / spread["gaussian"], rel=0.05)
    profiles = {name: each.kernel[:5] for name, each in detectors.items()}
    yield panel("Weights", "Distance (samples)", "w", np.arange(5, 0, -1), profiles)
    yield from scores.panels()


def _factor(noise: str, chosen: float) -> Parts:
    """The thesis's `chosen` λ against those 0.2 below and above it."""
    factors = [round(chosen + change, 1) for change in (-0.2, 0, 0.2)]
    scores = sweep({f"λ = {factor}": rectangular(factor=factor) for factor in factors}, noise=noise)
    low, _, high = scores.tables.values()
    hit_rate, deviation, _ = abs(high - low).max(axis=0)
    yield near(f"Largest |EB| at λ = {chosen}", 0, abs(scores.curve("EB", f"λ = {chosen}")).max(), within=3)
    yield near("Largest change in HR over these λ", 0, hit_rate, within=0.02)
    yield near("Largest change in ESD over these λ", 0, deviation, within=1.5)
    yield from scores.panels()
    yield "The thesis says near zero; 3 samples of bias, 0.02 of HR and 1.5 samples of ESD are allowed."


def _multiplicative() -> Parts:
    scores = sweep({"a = 0": rectangular(decay=0.0)}, noise="multiplicative", trials=2 * TRIALS)
    bias = float(abs(scores.curve("EB", "a = 0")).max())
    yield Claim("Largest |EB|", "below about 1.5", bias, bias < 1.5)
    yield from scores.panels()


def _decay_rules() -> Parts:
    decay = pnr_decay(weights("rectangular"), intensity=MEAN, contrast=CONTRAST)
    scores = sweep({"PNR": rectangular(decay=decay), "λ = 2.8": rectangular(factor=2.8)})
    bias = scores.at("EB", -5)["PNR"]
    yield from (scores.ranked("HR", 10), scores.ranked("ESD", -5), *scores.panels())
    yield Claim("EB of the PNR rule at -5 dB", "large and negative", bias, bias < -10)
    yield "The weights are one-sided, as in the rest of the chapter, though the caption says symmetric."


def _activation(activation: str) -> Parts:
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
    yield scores.ranked("HR", 5, "β = 1", "β = 10", "linear")
    yield near("HR at 5 dB, β = 100 over linear", 1, hits["β = 100"] / hits["linear"], rel=0.05)
    for name in "β = 1", "β = 10":
        yield near(f"Least EB at 5 dB, {name}", 50, bias[name], within=10)
        yield near(f"HR at 5 dB, {name}", 0, hits[name], within=0.05)
    yield from scores.panels()
    yield """Each point takes the decay of least bias. With β = 10 and no decay, the array is at 5 dB only a
        little worse than the linear one, where the thesis finds that it fails."""


def noisy_steps(noise: str, contrast: float) -> Array:
    """Trials at each ENR at which the edge bias matters; above 5 dB it is near zero for any λ."""
    enrs = enumerate(range(-20, 6, 5))
    return np.array([signals(enr, noise, trials=1500, contrast=contrast, seed=k) for k, enr in enrs])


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


def _signal_table(columns: Mapping[str, Pontecorvo]) -> Parts:
    """The λ of eq. 6.10 by simulation, against the printed ones in `decay_factor`."""
    for noise, c in product(ADDITIVE, (0.25, 0.5)):
        steps = noisy_steps(noise, c)
        for smoothing, r, name in product((False, True), (5, 10), columns):
            detector = replace(columns[name], radius=r, smoothing=smoothing)
            printed = decay_factor(detector.kernel, noise=noise, smoothing=smoothing, contrast=c)
            label = f"{noise} noise, c = {c}, r = {r}{', smoothed' * smoothing}, {name}"
            yield near(label, printed, round(unbiased_factor(detector, steps), 2), within=0.25)
    yield """The bias is summed from -20 to 5 dB, and the first and last r outputs are left out of the search.
        The noise is estimated after any smoothing, whose σ is r/3.5. 0.25 is allowed, of which sampling may
        take 0.1."""


def _image_table(noises: Sequence[str], profile: str = "rectangular") -> Parts:
    """One claim for each row of a table. The optimal weights have an attenuation p to choose as well."""
    scene, optimal = patchwork((128, 128)), profile == "optimal"
    grid = list(product((0, 1, 2) if optimal else [None], (0, 1, 2, 4)))
    for noise, smoothing, r in product(noises, (False, True), (5, 10, 15)):
        make = partial(Pontecorvo, weights=profile, radius=r, smoothing=smoothing)
        printed, best, loss = [], [], 0.0
        for enr in -5, 0, 5, 10:
            image = noisy(scene.image, noise, enr=enr, seed=0)
            p = optimal_attenuation(r, noise=noise, smoothing=smoothing, enr=enr) if optimal else None
            theirs = p, decay_factor(make().kernel, ndim=2, noise=noise, smoothing=smoothing, enr=enr)
            areas = {
                (p, factor): roc(make(shape=p, factor=factor).strength(image), scene.truth).area
                for p, factor in (*grid, theirs)
            }
            printed.append(theirs)
            best.append(max(areas, key=areas.__getitem__))
            loss = max(loss, areas[best[-1]] - areas[theirs])
        was, now = (
            ", ".join(f"{p:g}/{factor:g}" if optimal else f"{factor:g}" for p, factor in line)
            for line in (printed, best)
        )
        label = f"{noise} noise, r = {r}{', smoothed' * smoothing}"
        yield Claim(label, was, f"{now} (+{loss:.3f})", loss <= 0.01)
    yield """The thesis's image is not available. A patchwork of the same mean and contrast stands in, so a
        difference may be the image's. Each line runs over -5, 0, 5 and 10 dB. The optimum is flat, so a line
        agrees if the best settings on a coarse grid add at most 0.01 (in brackets) to the area under PD
        against FA."""
