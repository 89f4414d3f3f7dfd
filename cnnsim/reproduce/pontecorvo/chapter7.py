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
from cnnsim.reproduce.exhibit import Claim, Exhibit, Panel, leading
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
    """The chapter's figures, recomputed."""
    signal = [_scales(), _weights(), _combinations(), _complementary()]
    return [*signal, _scales_2d(), _weights_2d(), _pairs_2d(), _neighbours()]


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


def _change(label: str, printed: str, values: Array, slack: float) -> Claim:
    """The claim that `values` end above, below or within `slack` of where they start."""
    first, last = values[0], values[-1]
    trends = {
        "constant": abs(last - first) <= slack,
        "rises": last - first > slack,
        "falls": first - last > slack,
    }
    return Claim(label, printed, f"{first:.3g} to {last:.3g}", bool(trends[printed]))


def _trends(scores: Scores) -> list[Claim]:
    return [
        _change("HR, tracked", "rises", scores.curve("HR", "tracked"), 0.01),
        _change("HR, plain", "falls", scores.curve("HR", "plain"), 0.01),
        _change("ESD, tracked", "constant", scores.curve("ESD", "tracked"), 1.5),
        _change("ESD, plain", "rises", scores.curve("ESD", "plain"), 1.5),
    ]


def _scales() -> Exhibit:
    method = ScaleTracking(base=replace(RECTANGULAR, decay=2.8 * sigma(0)), radius=15)
    scores = _tracked(method, np.arange(15, 0, -1))
    final, plain = float(scores.curve("HR", "tracked")[-1]), float(scores.curve("HR", "plain").max())
    claims = [
        Claim("Final HR, tracked", "just over 0.3", final, 0.3 < final < 0.36),
        Claim("Best HR, plain", "below 0.2", plain, plain < 0.2),
        *_trends(scores),
    ]
    note = "The valid region's size is not given. Its half-width here is the radius; fixed ones give less."
    panels = scores.panels("Radius r (samples)")
    return Exhibit("Figure 7.1", "Scale tracking on a step at 0 dB", claims, panels, note)


def _weights() -> Exhibit:
    method = WeightTracking()
    scores = _tracked(method, method.attenuations)
    panels = scores.panels("Attenuation p")
    note = "The radius and the valid region are not given; they are 5 and 2 samples either side here."
    return Exhibit("Figure 7.6", "Weight tracking on a step at 0 dB", _trends(scores), panels, note)


def _combinations() -> Exhibit:
    methods = {scheme: Combination(base=RECTANGULAR, scheme=scheme) for scheme in SCHEMES}
    crossing, maximum = (stage.detector for stage in methods[SCHEMES[0]].stages())
    scores = sweep(methods | {"MAW": maximum, "ZCSW": crossing}, ENRS, trials=TRIALS // 2)
    groups = {"of the schemes": SCHEMES, "against each output": (SCHEMES[0], "MAW", "ZCSW")}
    claims = [
        leading(f"{best} {m} {label}, mean over ENR", SCHEMES[:1], scores.means(m, *names), low=m == "ESD")
        for label, names in groups.items()
        for best, m in (("Best", "HR"), ("Least", "ESD"))
    ]
    note = (
        "The valid regions are just the guide's ten best samples; wider ones lose the gain in hit rate. "
        "When the edge is not among the ten the answer is far off, so the ESD is worse than MAW's."
    )
    return Exhibit("Figures 7.10, 7.11", "Combined outputs on a step", claims, scores.panels(), note)


def _complementary() -> Exhibit:
    limit = brentq(lambda c: complementary_gain(c, 1 - c) - 1, 0.01, 0.9)
    detectors = {"plain": RECTANGULAR, "complementary": Complementary(base=RECTANGULAR)}
    scores = sweep(detectors, ENRS, trials=TRIALS // 2, contrast=0.1)
    above, bias = sweep(detectors, [5], trials=TRIALS).at("HR", 5), scores.at("EB", -5)["complementary"]
    claims = [
        Claim("Greatest contrast that gains", 0.17, limit, abs(limit - 0.17) < 0.005),
        leading("Best HR at c = 0.1, mean over ENR", ["complementary"], scores.means("HR")),
        leading("Least ESD at c = 0.1, mean over ENR", ["complementary"], scores.means("ESD"), low=True),
        Claim("EB at -5 dB, complementary", "much larger", bias, abs(bias) > 5),
        leading("Best HR at c = 0.25, 5 dB, as the limit implies", ["plain"], above),
    ]
    note = (
        "Eq. 7.2 follows only for the decay I0 (1 - c), which the thesis does not state; without decay the "
        "limit is 0.414. It does not bound the hit rate, which still gains at higher contrasts."
    )
    return Exhibit("Eq. 7.2, Figure 7.15", "Complementary outputs", claims, scores.panels(), note)


def _areas(methods: list[ScaleTracking] | list[WeightTracking]) -> dict[str, Array]:
    """The area under PD against FA for each method, and for its last stage alone."""
    image = noisy_image(5)
    plain = [image_roc(method.stages()[-1].detector, image).area for method in methods]
    return {
        "plain": np.array(plain),
        "tracked": np.array([image_roc(method, image).area for method in methods]),
    }


def _area_panel(x_label: str, x: Array, areas: dict[str, Array]) -> Panel:
    return Panel("Area under PD against FA", x_label, "Area", {name: (x, y) for name, y in areas.items()})


def _tracking_claims(tracking: Any, ends: dict[str, Any], printed: dict[str, Any]) -> list[Claim]:
    """The NSR of the two `ends` and of `tracking`, with additive and then multiplicative noise."""
    claims, cases = [], ((ADDED, noisy_image(5)), (MULTIPLIED, noisy_image(10, "multiplicative")))
    for (figure, values), (base, image) in zip(printed.items(), cases, strict=True):
        methods = {name: replace(base, **end) for name, end in ends.items()} | {
            "tracked": tracking(base=base)
        }
        claims += nsr_claims(figure, image, methods, values)
    return claims


def _scales_2d() -> Exhibit:
    radii = np.array([10, 8, 6, 4, 3, 2, 1])
    areas = _areas([ScaleTracking(finest=int(radius)) for radius in radii])
    claims = [leading("Greatest area at r = 1", ["tracked"], {name: y[-1] for name, y in areas.items()})]
    printed = {"7.4": (3.15, 5.60, 2.11), "7.5": (1.13, 1.25, 0.38)}
    claims += _tracking_claims(ScaleTracking, {"r = 10": {"radius": 10}, "r = 1": {"radius": 1}}, printed)
    panels = [_area_panel("Radius r (pixels)", radii, areas)]
    return Exhibit("Figures 7.3 to 7.5", "Scale tracking in an image", claims, panels, IMAGE_NOTE)


def _weights_2d() -> Exhibit:
    shapes = WeightTracking().attenuations
    areas = _areas([WeightTracking(attenuations=shapes[: k + 1]) for k in range(len(shapes))])
    claims = [
        leading(f"Greatest area at p = {p}", [best], {name: y[shapes.index(p)] for name, y in areas.items()})
        for p, best in ((0.5, "plain"), (2, "tracked"), (4, "tracked"))
    ]
    printed = {"7.8": (0.342, 0.401, 0.178), "7.9": (1.63, 1.40, 0.30)}
    claims += _tracking_claims(WeightTracking, {"p = 0": {"shape": 0}, "p = 4": {"shape": 4}}, printed)
    note = f"{IMAGE_NOTE} The values of Figure 7.8 are a tenth of those printed elsewhere for the same noise."
    panels = [_area_panel("Attenuation p", np.array(shapes), areas)]
    return Exhibit("Figures 7.7 to 7.9", "Weight tracking in an image", claims, panels, note)


def _pairs_2d() -> Exhibit:
    combined, crossing = Combination(), Combination().stages()[0].detector
    methods = {"MAW": ADDED, "ZCSW": crossing, "MAW-nZCSW": combined, "complementary": Complementary()}
    images = [noisy_image(enr) for enr in ENRS]
    areas = {name: np.array([image_roc(method, x).area for x in images]) for name, method in methods.items()}
    claims = []
    for name in "MAW-nZCSW", "complementary":
        gain = float((areas[name] - areas["MAW"]).max())
        claims.append(Claim(f"Greatest gain in area over MAW, {name}", "none", gain, gain < 0.01))
    image = noisy_image(5)
    claims += nsr_claims(
        "7.13", image, {"MAW": ADDED, "ZCSW": crossing, "both": combined}, (4.34, 8.59, 5.77)
    )
    claims += nsr_claims("7.17", image, {"plain": ADDED, "complementary": Complementary()}, (3.86, 3.62))
    panels = [_area_panel("ENR (dB)", np.array(ENRS), areas)]
    return Exhibit(
        "Figures 7.12, 7.13, 7.16, 7.17", "Pairs of outputs in an image", claims, panels, IMAGE_NOTE
    )


def _neighbours() -> Exhibit:
    areas, claims = {}, []
    for enr, printed in (-5, (2, 3, 4)), (0, (2, 3, 4)), (5, (2,)), (10, (2,)):
        image = noisy_image(enr)
        areas[f"{enr} dB"] = row = np.array(
            [image_roc(NeighbourCounting(neighbours=n), image).area for n in range(7)]
        )
        best = int(row.argmax())
        claims.append(Claim(f"Best count at {enr} dB", " or ".join(map(str, printed)), best, best in printed))
    wide = NeighbourCounting(size=5, neighbours=4)
    methods, image = {"plain": ADDED, "3 x 3": NeighbourCounting(), "5 x 5": wide}, noisy_image(5)
    claims += nsr_claims("7.19", image, methods, (3.42, 1.89, 1.98), image_roc(ADDED, image).best_threshold)
    note = (
        f"{IMAGE_NOTE} Figure 7.19 prunes the plain detector's best map, with the noise of its caption "
        "(Gaussian, 5 dB); the text says multiplicative, 10 dB."
    )
    panels = [_area_panel("Least number of neighbours", np.arange(7), areas)]
    return Exhibit("Figures 7.18, 7.19", "Neighbour counting", claims, panels, note)
