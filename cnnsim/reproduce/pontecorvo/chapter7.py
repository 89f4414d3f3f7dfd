"""Chapter 7: post-processing."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import brentq

from cnnsim.edges import (
    Combination,
    Complementary,
    NeighbourCounting,
    Pontecorvo,
    ScaleTracking,
    WeightTracking,
)
from cnnsim.edges.pontecorvo.tracking import SCHEMES
from cnnsim.metrics import step
from cnnsim.model.values import Array
from cnnsim.reproduce.exhibit import Claim, Exhibit, Parts, collect, leading, panel
from cnnsim.reproduce.pontecorvo.experiments import (
    IMAGE_NOTE,
    Scores,
    image_roc,
    noisy_image,
    nsr_claims,
    score_table,
    sigma,
    signals,
    sweep,
)

TRIALS = 4000
ENRS = (-10, -5, 0, 5, 10, 15)
RECTANGULAR = Pontecorvo(weights="rectangular")
#: The detectors for images with additive and with multiplicative noise.
ADDED, MULTIPLIED = Pontecorvo(), Pontecorvo(noise="multiplicative")


def exhibits() -> list[Exhibit]:
    return [
        collect("Figure 7.1", "Scale tracking on a step at 0 dB", _scales()),
        collect("Figure 7.6", "Weight tracking on a step at 0 dB", _weights()),
        collect("Figures 7.10, 7.11", "Combined outputs on a step", _combinations()),
        collect("Eq. 7.2, Figure 7.15", "Complementary outputs", _complementary()),
        collect("Figures 7.3 to 7.5", "Scale tracking in an image", _scales_2d()),
        collect("Figures 7.7 to 7.9", "Weight tracking in an image", _weights_2d()),
        collect("Figures 7.12, 7.13, 7.16, 7.17", "Pairs of outputs in an image", _pairs_2d()),
        collect("Figures 7.18, 7.19", "Neighbour counting", _neighbours()),
    ]


def complementary_gain(contrast: float, decay: float) -> float:
    """By how much subtracting complementary outputs raises the peak-to-noise ratio on a step of mean 1.

    The peak is taken from the lower background, and the noise's variance is taken to double.
    """
    base, signal = replace(RECTANGULAR, decay=decay), step(40, mean=1, contrast=contrast).image
    plain = base.respond(signal)
    return float((Complementary(base=base).respond(signal)[20] / (plain[20] - plain[10])) ** 2 / 2)


def _tracked(method: ScaleTracking | WeightTracking, x: Any) -> Scores:
    """The scores of each stage, with and without tracking. `x` has a value for each stage."""
    rows = signals(0, trials=TRIALS)
    plain = score_table(stage.detector.locate(rows) for stage in method.stages())
    return Scores(x, {"plain": plain, "tracked": score_table(method.track(rows))})


def _trends(scores: Scores) -> Parts:
    """The printed trends from the first stage to the last. A change within `slack` counts as constant."""
    for measure, slack, trends in ("HR", 0.01, ("rises", "falls")), ("ESD", 1.5, ("constant", "rises")):
        for name, printed in zip(("tracked", "plain"), trends, strict=True):
            first, last = scores.curve(measure, name)[[0, -1]]
            found = "constant" if abs(last - first) <= slack else "rises" if last > first else "falls"
            yield Claim(f"{measure}, {name}", printed, f"{first:.3g} to {last:.3g}", found == printed)


def _scales() -> Parts:
    method = ScaleTracking(base=replace(RECTANGULAR, decay=2.8 * sigma(0)), radius=15)
    scores = _tracked(method, np.arange(15, 0, -1))
    final, plain = float(scores.curve("HR", "tracked")[-1]), float(scores.curve("HR", "plain").max())
    yield Claim("Final HR, tracked", "just over 0.3", final, 0.3 < final < 0.36)
    yield Claim("Best HR, plain", "below 0.2", plain, plain < 0.2)
    yield from _trends(scores)
    yield from scores.panels("Radius r (samples)")
    yield "The valid region's size is not given. Its half-width here is the radius; fixed ones give less."


def _weights() -> Parts:
    scores = _tracked(WeightTracking(), WeightTracking().attenuations)
    yield from _trends(scores)
    yield from scores.panels("Attenuation p")
    yield "The radius and the valid region are not given; they are 5 and 2 samples either side here."


def _combinations() -> Parts:
    methods = {scheme: Combination(base=RECTANGULAR, scheme=scheme) for scheme in SCHEMES}
    crossing, maximum = (stage.detector for stage in methods[SCHEMES[0]].stages())
    scores = sweep(methods | {"MAW": maximum, "ZCSW": crossing}, ENRS, trials=TRIALS // 2)
    for label, names in ("of the schemes", SCHEMES), ("against each output", (SCHEMES[0], "MAW", "ZCSW")):
        yield leading(f"Best HR {label}, mean over ENR", SCHEMES[:1], scores.means("HR", *names))
        yield leading(f"Least ESD {label}, mean over ENR", SCHEMES[:1], scores.means("ESD", *names), low=True)
    yield from scores.panels()
    yield """The valid regions are just the guide's ten best samples; wider ones lose the gain in hit rate.
        When the edge is not among the ten the answer is far off, so the ESD is worse than MAW's."""


def _complementary() -> Parts:
    limit = brentq(lambda c: complementary_gain(c, 1 - c) - 1, 0.01, 0.9)
    detectors = {"plain": RECTANGULAR, "complementary": Complementary(base=RECTANGULAR)}
    scores = sweep(detectors, ENRS, trials=TRIALS // 2, contrast=0.1)
    above, bias = sweep(detectors, [5], trials=TRIALS).at("HR", 5), scores.at("EB", -5)["complementary"]
    yield Claim("Greatest contrast that gains", 0.17, limit, abs(limit - 0.17) < 0.005)
    yield leading("Best HR at c = 0.1, mean over ENR", ["complementary"], scores.means("HR"))
    yield leading("Least ESD at c = 0.1, mean over ENR", ["complementary"], scores.means("ESD"), low=True)
    yield Claim("EB at -5 dB, complementary", "much larger", bias, abs(bias) > 5)
    yield leading("Best HR at c = 0.25, 5 dB, as the limit implies", ["plain"], above)
    yield from scores.panels()
    yield """Eq. 7.2 follows only for the decay I0 (1 - c), which the thesis does not state; without decay the
        limit is 0.414. It does not bound the hit rate, which still gains at higher contrasts."""


def _areas(methods: list[ScaleTracking] | list[WeightTracking]) -> dict[str, Array]:
    """The area under PD against FA for each method, and for its last stage alone."""
    image, kinds = noisy_image(5), {"plain": [m.stages()[-1].detector for m in methods], "tracked": methods}
    return {name: np.array([image_roc(m, image).area for m in each]) for name, each in kinds.items()}


def _tracking_claims(tracking: Any, ends: dict[str, Any], printed: dict[str, Any]) -> Parts:
    """The NSR of the two `ends` and of `tracking`, with additive and then multiplicative noise."""
    cases = (ADDED, noisy_image(5)), (MULTIPLIED, noisy_image(10, "multiplicative"))
    for (figure, values), (base, image) in zip(printed.items(), cases, strict=True):
        methods = {name: replace(base, **end) for name, end in ends.items()}
        yield from nsr_claims(figure, image, methods | {"tracked": tracking(base=base)}, values)


def _scales_2d() -> Parts:
    radii = np.array([10, 8, 6, 4, 3, 2, 1])
    areas = _areas([ScaleTracking(finest=int(radius)) for radius in radii])
    yield leading("Greatest area at r = 1", ["tracked"], {name: y[-1] for name, y in areas.items()})
    printed = {"7.4": (3.15, 5.60, 2.11), "7.5": (1.13, 1.25, 0.38)}
    yield from _tracking_claims(ScaleTracking, {"r = 10": {"radius": 10}, "r = 1": {"radius": 1}}, printed)
    yield panel("Area under PD against FA", "Radius r (pixels)", "Area", radii, areas)
    yield IMAGE_NOTE


def _weights_2d() -> Parts:
    shapes = WeightTracking().attenuations
    areas = _areas([WeightTracking(attenuations=shapes[: k + 1]) for k in range(len(shapes))])
    for p, best in (0.5, "plain"), (2, "tracked"), (4, "tracked"):
        yield leading(f"Greatest area at p = {p}", [best], {n: y[shapes.index(p)] for n, y in areas.items()})
    printed = {"7.8": (0.342, 0.401, 0.178), "7.9": (1.63, 1.40, 0.30)}
    yield from _tracking_claims(WeightTracking, {"p = 0": {"shape": 0}, "p = 4": {"shape": 4}}, printed)
    yield panel("Area under PD against FA", "Attenuation p", "Area", np.array(shapes), areas)
    yield f"{IMAGE_NOTE} The values of Figure 7.8 are a tenth of those printed elsewhere for the same noise."


def _pairs_2d() -> Parts:
    combined, crossing = Combination(), Combination().stages()[0].detector
    methods = {"MAW": ADDED, "ZCSW": crossing, "MAW-nZCSW": combined, "complementary": Complementary()}
    images = [noisy_image(enr) for enr in ENRS]
    areas = {name: np.array([image_roc(method, x).area for x in images]) for name, method in methods.items()}
    for name in "MAW-nZCSW", "complementary":
        gain = float((areas[name] - areas["MAW"]).max())
        yield Claim(f"Greatest gain in area over MAW, {name}", "none", gain, gain < 0.01)
    image, three = noisy_image(5), {"MAW": ADDED, "ZCSW": crossing, "both": combined}
    yield from nsr_claims("7.13", image, three, (4.34, 8.59, 5.77))
    yield from nsr_claims("7.17", image, {"plain": ADDED, "complementary": Complementary()}, (3.86, 3.62))
    yield panel("Area under PD against FA", "ENR (dB)", "Area", np.array(ENRS), areas)
    yield IMAGE_NOTE


def _neighbours() -> Parts:
    areas, counting = {}, [NeighbourCounting(neighbours=n) for n in range(7)]
    for enr, printed in (-5, (2, 3, 4)), (0, (2, 3, 4)), (5, (2,)), (10, (2,)):
        image = noisy_image(enr)
        areas[f"{enr} dB"] = row = np.array([image_roc(method, image).area for method in counting])
        best = int(row.argmax())
        yield Claim(f"Best count at {enr} dB", " or ".join(map(str, printed)), best, best in printed)
    wide = NeighbourCounting(size=5, neighbours=4)
    methods, image = {"plain": ADDED, "3 x 3": NeighbourCounting(), "5 x 5": wide}, noisy_image(5)
    yield from nsr_claims("7.19", image, methods, (3.42, 1.89, 1.98), image_roc(ADDED, image).best_threshold)
    yield panel("Area under PD against FA", "Least number of neighbours", "Area", np.arange(7), areas)
    yield f"""{IMAGE_NOTE} Figure 7.19 prunes the plain detector's best map, with the noise of its caption
        (Gaussian, 5 dB); the text says multiplicative, 10 dB."""
