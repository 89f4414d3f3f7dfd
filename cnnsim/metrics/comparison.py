"""Tunes several detectors and scores them on the same noisy scenes."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import cache, partial
from itertools import product, starmap
from typing import Any

import numpy as np

from cnnsim.edges.detection import METHODS, Detector, Method, detector
from cnnsim.errors import NotSettled
from cnnsim.io.parsing import known
from cnnsim.memory import require
from cnnsim.metrics.boundary_match import f_measure
from cnnsim.metrics.merit import figure_of_merit, mean_absolute_deviation, mean_square_deviation, merit_sweep
from cnnsim.metrics.pixel_scores import edge_map, nsr, roc
from cnnsim.metrics.ranking import Ranking
from cnnsim.metrics.scenes import Scene, noisy
from cnnsim.model.values import Array, count, number

Measure = Callable[[Array, Array], float]


def best_threshold(strengths: Array, truth: Array, measure: Measure) -> float:
    """The one threshold that gives a stack of `strengths` the highest mean `measure`.

    It is exact for the figure of merit. Other measures are searched over the number of pixels marked, at
    up to 16 equal ratios and then twice more finely about the best.
    """
    if measure is figure_of_merit:
        return merit_sweep(strengths, truth).best_threshold
    levels, counts = np.unique(np.append(strengths, -np.inf), return_counts=True)
    # Halfway between two levels, so that a new image's slightly different values fall on the same side.
    with np.errstate(invalid="ignore"):
        middles = levels[:-1] / 2 + levels[1:] / 2
    thresholds = np.append(np.where(middles < levels[1:], middles, levels[:-1]), levels[-1])[::-1]
    marked = np.r_[0, counts[:0:-1].cumsum()]

    @cache
    def score(k: int) -> float:
        return float(np.mean([measure(strength > thresholds[k], truth) for strength in strengths]))

    last, ideal = len(thresholds) - 1, np.count_nonzero(truth) * len(strengths)
    tried = np.r_[0, marked.searchsorted(np.geomspace(max(ideal / 4, 1), strengths.size, 16)).clip(max=last)]
    # Dense maps are slow to thin, so the search ends once it is well past both the peak and the true count.
    for n, k in enumerate(tried, 1):
        so_far = [score(int(each)) for each in tried[:n]]
        if marked[k] > 4 * ideal and max(so_far[-3:]) < max(so_far):
            tried = tried[:n]
            break
    for _ in range(3):
        tried = np.unique(tried)
        at = int(np.argmax([score(int(k)) for k in tried]))
        best = int(tried[at])
        tried = np.r_[best, np.linspace(tried[max(at - 1, 0)], tried[min(at + 1, len(tried) - 1)], 8)]
        tried = tried.round().astype(int)
    return float(thresholds[best])


_MEASURES: dict[str, Measure] = {
    "f-measure": f_measure,
    "figure-of-merit": figure_of_merit,
    "roc-area": lambda strength, truth: roc(strength, truth).area,
}
_LEVELS = ("noise", "enr", "sigma", "looks")
_SCORING, _TUNING = 0, 1
#: With a single tuned threshold, its random error would look like a real difference between detectors.
_ROUNDS = 5


@dataclass(frozen=True)
class Lot:
    """A population of detectors, such as chips. ``make(seed)`` gives one, and each trial draws another."""

    make: Callable[[int], Method]


def compare(
    detectors: Mapping[str, Any] | Sequence[Any],
    scenes: Scene | Mapping[str, Scene] | Sequence[Scene],
    noises: Mapping[str, Any] | Sequence[Mapping[str, Any]],
    *,
    measure: str | Measure = "f-measure",
    threshold: str = "best",
    trials: int = 20,
    tuning: int = 4,
    seed: int = 0,
    confidence: float = 0.95,
) -> Ranking:
    """Rank `detectors` on every pair of a scene and a noise, all on the same noisy images.

    A trial in which a network does not settle scores 0, and is counted in the result's `unsettled`.

    Parameters
    ----------
    detectors
        Each is a `Lot` or anything that `edges.detector` takes. A dict's keys are the labels.
    scenes
        A `Scene`, or a list or dict of them.
    noises
        Options of `noisy`, such as ``{"noise": "speckle", "looks": 4}``; or a list or dict of such dicts.
    measure
        ``"f-measure"``, ``"figure-of-merit"``, ``"roc-area"``, or a function of ``(found, truth)`` for which
        higher is better. The ROC area covers all thresholds.
    threshold
        ``"own"`` runs each detector as it is. ``"best"`` splits the trials of each scene and noise into five
        rounds. Each uses the best threshold for `tuning` further images, and chips, which are not scored.
    trials
        The number of images scored for each scene and noise.
    confidence
        The level of the confidence intervals.

    Examples
    --------
    >>> from cnnsim.metrics import step
    >>> compare({"dark": lambda u: u < 10, "canny": "canny"}, step((32, 32)), {"enr": 20}, trials=3).order
    ['canny', 'dark']
    """
    if isinstance(noises, Mapping) and not any(isinstance(each, Mapping) for each in noises.values()):
        noises = [noises]
    named_detectors = _labelled(detectors, "detectors", _detector_label)
    named_scenes = _labelled(scenes, "scenes", lambda _, k: f"scene {k}")
    levels = _labelled(noises, "noises", _noise_label)
    trials, tuning, seed = count(trials, "trials", 2), count(tuning, "tuning", 1), count(seed, "seed")
    if not 0 < (confidence := number(confidence, "confidence")) < 1:
        raise ValueError(f"confidence: expected a share between 0 and 1, such as 0.95, got {confidence:g}")
    name, score = _measure(measure)
    rule = known(threshold, ("best", "own"), "threshold")
    rule = "every" if score is _MEASURES["roc-area"] else rule
    makers, truths = zip(*starmap(_case, product(named_scenes.values(), levels.values())), strict=True)
    lots = [each if isinstance(each, Lot) else detector(each) for each in named_detectors.values()]

    def draw(j: int, purpose: int, trial: int) -> Any:
        # Images are made again from their seeds, to save memory.
        stream = np.random.SeedSequence(seed, spawn_key=(purpose, trial, j))
        return makers[j](seed=np.random.default_rng(stream))

    def instance(lot: Lot | Detector, purpose: int, trial: int) -> Detector:
        chip = np.random.SeedSequence(seed, spawn_key=(purpose, trial)).generate_state(1)
        return detector(lot.make(int(chip[0]))) if isinstance(lot, Lot) else lot

    rounds = min(_ROUNDS, trials) if rule == "best" else trials
    thresholds = np.full((len(lots), len(truths), rounds), np.nan)
    scores = np.empty((len(lots), len(truths), trials))
    unsettled = np.zeros(scores.shape[:2], int)
    for i, j, r in np.ndindex(thresholds.shape) if rule == "best" else ():
        require(48 * tuning * truths[j].size, f"tuning on {tuning} images", "lower tuning")
        maps = []
        for k in range(r * tuning, (r + 1) * tuning):
            with suppress(NotSettled):
                maps.append(instance(lots[i], _TUNING, k).strength(draw(j, _TUNING, k)))
        if maps:
            thresholds[i, j, r] = best_threshold(np.array(maps, float), truths[j], score)
    for k, (i, lot) in product(range(trials), enumerate(lots)):
        operator = instance(lot, _SCORING, k)
        for j, truth in enumerate(truths):
            image, cut = draw(j, _SCORING, k), thresholds[i, j, k % rounds]
            try:
                if rule == "every":
                    found = operator.strength(image)
                else:
                    found = operator(image) if np.isnan(cut) else operator.strength(image) > cut
            except NotSettled:
                unsettled[i, j] += 1
                # A user's measure may be negative, so 0 could be a reward.
                value = 0.0 if score in _MEASURES.values() else min(0.0, score(~truth, truth))
            else:
                value = score(found, truth)
            scores[i, j, k] = number(value, f"measure of {list(named_detectors)[i]!r}")
    labels = tuple(named_detectors), tuple(product(named_scenes, levels))
    return Ranking(*labels, scores, thresholds, name, rule, confidence, unsettled)


def _case(scene: Any, noise: Any) -> tuple[Callable[..., Array], Array]:
    """Check a scene and a noise. Return a function from a ``seed`` to a noisy image, and the true edges."""
    if not isinstance(scene, Scene):
        raise ValueError(f"scenes: expected a Scene(image, truth), got {scene!r:.60}")
    truth = edge_map(scene.truth, "truth")
    if truth.shape != np.shape(scene.image) or not truth.any():
        raise ValueError(
            f"scenes: truth needs an edge and the image's shape {np.shape(scene.image)}, "
            f"got {truth.sum()} edge pixels in shape {truth.shape}"
        )
    if not isinstance(noise, Mapping):
        raise ValueError(f"noises: expected options of noisy, such as {{'enr': 10}}, got {noise!r:.60}")
    make = partial(noisy, scene.image, **{known(k, _LEVELS, "option of a noise"): noise[k] for k in noise})
    make(seed=0)
    return make, truth


def _measure(measure: str | Measure) -> tuple[str, Measure]:
    if not callable(measure):
        name = known(str(measure), _MEASURES, "measure")
        return name, _MEASURES[name]
    name = getattr(measure, "__name__", "").strip("<>").replace("lambda", "") or "score"
    if measure in (nsr, mean_absolute_deviation, mean_square_deviation):
        raise ValueError(f"measure: higher must be better; use lambda found, truth: -{name}(found, truth)")
    return name, measure


def _labelled(given: Any, what: str, label: Callable[[Any, int], str]) -> dict[str, Any]:
    if isinstance(given, Mapping):
        pairs = [(str(key), each) for key, each in given.items()]
    else:
        several = isinstance(given, list | tuple) and not isinstance(given, Scene)
        pairs = [(label(each, k), each) for k, each in enumerate(given if several else [given], 1)]
    if not pairs or len(dict(pairs)) < len(pairs):
        labels = [name for name, _ in pairs]
        raise ValueError(f"{what}: expected one or more with different labels, got {labels}; give a dict")
    return dict(pairs)


def _detector_label(method: Any, k: int) -> str:
    for title, (_, kind, preset) in METHODS.items():
        if type(method).__name__ == kind and all(getattr(method, n, None) == v for n, v in preset.items()):
            usual = detector(title)
            options = {f.name: repr(getattr(method, f.name)) for f in fields(usual) if f.init and f.repr}
            changed = [f"{key}={v}" for key, v in options.items() if v != repr(getattr(usual, key))]
            return f"{title}({', '.join(changed)})" if changed else title
    name = method if isinstance(method, str) else getattr(method, "__name__", "<lambda>")
    return f"{type(method).__name__} {k}" if name == "<lambda>" else name


def _noise_label(noise: Any, _: int) -> str:
    options = {"noise": "gaussian"} | dict(noise) if isinstance(noise, Mapping) else {}
    return ", ".join(str(value) if key == "noise" else f"{key} {value}" for key, value in options.items())
