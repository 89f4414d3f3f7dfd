"""Chapter 7: post-processing."""

from dataclasses import replace

import numpy as np
from scipy.optimize import brentq

from cnnsim.edges.pontecorvo.post_processing import Complementary, NeighbourCounting
from cnnsim.edges.pontecorvo.shunting import Pontecorvo
from cnnsim.edges.pontecorvo.tracking import SCHEMES, Combination, ScaleTracking, WeightTracking
from cnnsim.metrics.pixel_scores import localisation
from cnnsim.metrics.scenes import step
from cnnsim.model.values import Array
from cnnsim.reproduce.exhibit import Claim, Exhibit, Panel, leading
from cnnsim.reproduce.pontecorvo.experiments import (
    EB,
    EDGE,
    ESD,
    HR,
    STAND_IN,
    curve,
    nsr_claims,
    picture,
    score_panels,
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


def _tracked(method: ScaleTracking | WeightTracking) -> dict[str, Array]:
    rows = signals(0, trials=TRIALS)
    found = {
        "plain": [stage.detector.locate(rows) for stage in method.stages()],
        "tracked": list(method.track(rows)),
    }
    return {name: np.array([localisation(each, EDGE) for each in stages]) for name, stages in found.items()}


def _change(label: str, printed: str, values: Array, slack: float) -> Claim:
    """The claim that `values` end above, below or within `slack` of where they start."""
    first, last = values[0], values[-1]
    trends = {
        "constant": abs(last - first) <= slack,
        "rises": last - first > slack,
        "falls": first - last > slack,
    }
    return Claim(label, printed, f"{first:.3g} to {last:.3g}", bool(trends[printed]))


def _trends(scores: dict[str, Array]) -> list[Claim]:
    return [
        _change("HR, tracked", "rises", scores["tracked"][:, HR], 0.01),
        _change("HR, plain", "falls", scores["plain"][:, HR], 0.01),
        _change("ESD, tracked", "constant", scores["tracked"][:, ESD], 1.5),
        _change("ESD, plain", "rises", scores["plain"][:, ESD], 1.5),
    ]


def _scales() -> Exhibit:
    scores = _tracked(ScaleTracking(base=replace(RECTANGULAR, decay=2.8 * sigma(0)), radius=15))
    final, plain = float(scores["tracked"][-1, HR]), float(scores["plain"][:, HR].max())
    claims = [
        Claim("Final HR, tracked", "just over 0.3", final, 0.3 < final < 0.36),
        Claim("Best HR, plain", "below 0.2", plain, plain < 0.2),
        *_trends(scores),
    ]
    note = "The valid region is not sized. Its half-width here is the radius; fixed ones give less."
    panels = score_panels(np.arange(15, 0, -1), scores, "Radius r (samples)")
    return Exhibit("Figure 7.1", "Scale tracking on a step at 0 dB", claims, panels, note)


def _weights() -> Exhibit:
    method = WeightTracking()
    scores = _tracked(method)
    panels = score_panels(method.attenuations, scores, "Attenuation p")
    note = "The radius and the valid region are not given; they are 5 and 2 samples either side here."
    return Exhibit("Figure 7.6", "Weight tracking on a step at 0 dB", _trends(scores), panels, note)


def _combinations() -> Exhibit:
    methods = {scheme: Combination(base=RECTANGULAR, scheme=scheme) for scheme in SCHEMES}
    crossing, maximum = (stage.detector for stage in methods[SCHEMES[0]].stages())
    locators = {name: method.locate for name, method in methods.items()}
    scores = sweep(locators | {"MAW": maximum.locate, "ZCSW": crossing.locate}, ENRS, trials=TRIALS // 2)
    claims = [
        leading(
            f"{measure} {label}, mean over ENR",
            SCHEMES[:1],
            {name: float(scores[name][:, column].mean()) for name in names},
            low=column == ESD,
        )
        for label, names in (
            ("of the schemes", SCHEMES),
            ("against each output", (SCHEMES[0], "MAW", "ZCSW")),
        )
        for measure, column in (("Best HR", HR), ("Least ESD", ESD))
    ]
    note = (
        "The valid regions are just the guide's ten best samples; wider ones lose the gain in hit rate. "
        "When the edge is not among the ten the answer is far off, so the ESD is worse than MAW's."
    )
    return Exhibit(
        "Figures 7.10, 7.11", "Combined outputs on a step", claims, score_panels(ENRS, scores), note
    )


def _complementary() -> Exhibit:
    limit = brentq(lambda c: complementary_gain(c, 1 - c) - 1, 0.01, 0.9)
    locators = {"plain": RECTANGULAR.locate, "complementary": Complementary(base=RECTANGULAR).locate}
    sets = [signals(enr, trials=TRIALS // 2, contrast=0.1) for enr in ENRS]
    scores = {
        name: np.array([localisation(locate(rows), EDGE) for rows in sets])
        for name, locate in locators.items()
    }
    rows = signals(5, trials=TRIALS)
    above = {name: localisation(locate(rows), EDGE).hit_rate for name, locate in locators.items()}
    bias = float(scores["complementary"][ENRS.index(-5), EB])
    means = [{name: float(table[:, k].mean()) for name, table in scores.items()} for k in (HR, ESD)]
    claims = [
        Claim("Greatest contrast that gains", 0.17, limit, abs(limit - 0.17) < 0.005),
        leading("Best HR at c = 0.1, mean over ENR", ["complementary"], means[0]),
        leading("Least ESD at c = 0.1, mean over ENR", ["complementary"], means[1], low=True),
        Claim("EB at -5 dB, complementary", "much larger", bias, abs(bias) > 5),
        leading("Best HR at c = 0.25, 5 dB, as the limit implies", ["plain"], above),
    ]
    note = (
        "Eq. 7.2 follows only for the decay I0 (1 - c), which the thesis does not state; without decay the "
        "limit is 0.414. It does not bound the hit rate, which still gains at higher contrasts."
    )
    return Exhibit("Eq. 7.2, Figure 7.15", "Complementary outputs", claims, score_panels(ENRS, scores), note)


def _areas(methods: list[ScaleTracking] | list[WeightTracking]) -> dict[str, Array]:
    """The area under PD against FA for each method, and for its last stage alone."""
    image = picture(5)
    plain = [curve(method.stages()[-1].detector, image).area for method in methods]
    return {"plain": np.array(plain), "tracked": np.array([curve(method, image).area for method in methods])}


def _area_panel(x_label: str, x: Array, areas: dict[str, Array]) -> Panel:
    return Panel("Area under PD against FA", x_label, "Area", {name: (x, y) for name, y in areas.items()})


def _scales_2d() -> Exhibit:
    radii = np.array([10, 8, 6, 4, 3, 2, 1])
    areas = _areas([ScaleTracking(finest=int(radius)) for radius in radii])
    claims = [leading("Greatest area at r = 1", ["tracked"], {name: y[-1] for name, y in areas.items()})]
    for figure, image, base, printed in (
        ("7.4", picture(5), ADDED, (3.15, 5.60, 2.11)),
        ("7.5", picture(10, "multiplicative"), MULTIPLIED, (1.13, 1.25, 0.38)),
    ):
        methods = replace(base, radius=10), replace(base, radius=1), ScaleTracking(base=base)
        entries = zip(("r = 10", "r = 1", "tracked"), zip(methods, printed, strict=True), strict=True)
        claims += nsr_claims(figure, image, dict(entries))
    panels = [_area_panel("Radius r (pixels)", radii, areas)]
    return Exhibit("Figures 7.3 to 7.5", "Scale tracking in an image", claims, panels, STAND_IN)


def _weights_2d() -> Exhibit:
    shapes = WeightTracking().attenuations
    areas = _areas([WeightTracking(attenuations=shapes[: k + 1]) for k in range(len(shapes))])
    claims = [
        leading(f"Greatest area at p = {p}", [best], {name: y[shapes.index(p)] for name, y in areas.items()})
        for p, best in ((0.5, "plain"), (2, "tracked"), (4, "tracked"))
    ]
    for figure, image, base, printed in (
        ("7.8", picture(5), ADDED, (0.342, 0.401, 0.178)),
        ("7.9", picture(10, "multiplicative"), MULTIPLIED, (1.63, 1.40, 0.30)),
    ):
        methods = replace(base, shape=0), replace(base, shape=4), WeightTracking(base=base)
        entries = zip(("p = 0", "p = 4", "tracked"), zip(methods, printed, strict=True), strict=True)
        claims += nsr_claims(figure, image, dict(entries))
    note = f"{STAND_IN} The values of Figure 7.8 are a tenth of those printed elsewhere for the same noise."
    panels = [_area_panel("Attenuation p", np.array(shapes), areas)]
    return Exhibit("Figures 7.7 to 7.9", "Weight tracking in an image", claims, panels, note)


def _pairs_2d() -> Exhibit:
    combined, crossing = Combination(), Combination().stages()[0].detector
    methods = {"MAW": ADDED, "ZCSW": crossing, "MAW-nZCSW": combined, "complementary": Complementary()}
    images = [picture(enr) for enr in ENRS]
    areas = {name: np.array([curve(method, x).area for x in images]) for name, method in methods.items()}
    claims = []
    for name in "MAW-nZCSW", "complementary":
        gain = float((areas[name] - areas["MAW"]).max())
        claims.append(Claim(f"Greatest gain in area over MAW, {name}", "none", gain, gain < 0.01))
    image = picture(5)
    claims += nsr_claims(
        "7.13", image, {"MAW": (ADDED, 4.34), "ZCSW": (crossing, 8.59), "both": (combined, 5.77)}
    )
    claims += nsr_claims("7.17", image, {"plain": (ADDED, 3.86), "complementary": (Complementary(), 3.62)})
    panels = [_area_panel("ENR (dB)", np.array(ENRS), areas)]
    return Exhibit("Figures 7.12, 7.13, 7.16, 7.17", "Pairs of outputs in an image", claims, panels, STAND_IN)


def _neighbours() -> Exhibit:
    areas, claims = {}, []
    for enr, printed in (-5, (2, 3, 4)), (0, (2, 3, 4)), (5, (2,)), (10, (2,)):
        image = picture(enr)
        areas[f"{enr} dB"] = row = np.array(
            [curve(NeighbourCounting(neighbours=n), image).area for n in range(7)]
        )
        best = int(row.argmax())
        claims.append(Claim(f"Best count at {enr} dB", " or ".join(map(str, printed)), best, best in printed))
    wide = NeighbourCounting(size=5, neighbours=4)
    entries = {"plain": (ADDED, 3.42), "3 x 3": (NeighbourCounting(), 1.89), "5 x 5": (wide, 1.98)}
    claims += nsr_claims("7.19", picture(5), entries, curve(ADDED, picture(5)).best_threshold)
    note = (
        f"{STAND_IN} Figure 7.19 prunes the plain detector's best map, with the noise of its caption "
        "(Gaussian, 5 dB); the text says multiplicative, 10 dB."
    )
    panels = [_area_panel("Least number of neighbours", np.arange(7), areas)]
    return Exhibit("Figures 7.18, 7.19", "Neighbour counting", claims, panels, note)
