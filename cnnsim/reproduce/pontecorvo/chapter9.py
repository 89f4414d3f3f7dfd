"""Chapter 9 and Appendix E: edge enhancement."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import brentq

from cnnsim.edges import (
    ContrastEnhancer,
    GradientLikeEnhancer,
    ShuntingEnhancer,
    enhancer,
    optimal_alpha,
    optimal_n,
)
from cnnsim.metrics import edge_enhancement_product, noisy, patchwork, step
from cnnsim.model.values import Array
from cnnsim.reproduce.exhibit import Claim, Exhibit, Panel, Parts, collect, leading, near, panel

_R, _MEAN, _CONTRAST, _SIGMA = 5, 10.0, 0.25, 3.0
_STEP = step(400).image
_SHORT = step(60).image
_OPTIMUM = _MEAN * np.sqrt(1 - _CONTRAST**2)
_NAMES = ("smoothed SICNN", "SICNN", "GLE", "tanh")
_ENRS = range(-10, 41, 5)
_NOISES = ("multiplicative", "gaussian", "uniform")


def exhibits() -> list[Exhibit]:
    return [
        collect("Figures 9.5 and 9.6", "The enhancer's response, and its optimal decay (eq. 9.7)", _clean()),
        collect("Figure 9.7", "EEP against the decay, with multiplicative noise", _noisy_decay()),
        collect("Figures 9.8 and 9.9", "Enhancement after k iterations", _iterations()),
        collect("Figures 9.10 to 9.12", "Four enhancers on a noisy step", _signals()),
        collect("Figures 9.13 to 9.15", "Four enhancers on a noisy patchwork", _images()),
        collect("Appendix E", "Optimal parameters of the other enhancers", _optima()),
    ]


def _response(signal: Array, decay: float, iterations: int = 1) -> Array:
    return ShuntingEnhancer(radius=_R, decay=decay, iterations=iterations).response(signal)


def _clean_product(decay: float, iterations: int = 1) -> float:
    return edge_enhancement_product(_response(_STEP, decay, iterations), _STEP, radius=100)


def _noisy(scene: Array, noise: str, enr: float, trials: int | None = None) -> Array:
    return noisy(scene, noise, enr=enr, trials=trials, seed=9).clip(0)


def _trial_product(method: Callable[[Array], Array], trials: Array) -> float:
    """The trials are joined end to end. The joins are too far from the steps to affect the measure."""
    return edge_enhancement_product(method(trials.ravel()).reshape(trials.shape), _SHORT, radius=_R)


def _clean() -> Parts:
    best = max(np.linspace(9.5, 9.9, 81), key=_clean_product)
    yield near("decay with the greatest EEP", 9.68, best, within=0.006)
    yield near("EEP at that decay", 1, _clean_product(_OPTIMUM), within=1e-6)
    flat = [_MEAN, *(_response(np.full(11, _MEAN), 1.0, k)[0] for k in range(1, 31))]
    steps = {f"a = {a:g}": _response(_STEP, a)[180:220] for a in (0.1, 10, 100)}
    yield panel("Flat input of 10, a = 1", "iteration", "state", np.arange(31), {"state": flat})
    yield panel("Step after one iteration", "distance from the step", "state", np.arange(-20, 20), steps)
    yield "I0 = 10, c = 0.25, r = 5; equal weights that sum to 1, with none at the centre."


def _noisy_decay() -> Parts:
    decays, curves = np.geomspace(1, 100, 41), {}
    for enr, printed in (10, 0.96), (0, 0.80):
        trials = _noisy(_SHORT, "multiplicative", enr, 2000)
        products = [_trial_product(ShuntingEnhancer(radius=_R, decay=a).response, trials) for a in decays]
        curves[f"ENR {enr} dB"] = products
        yield near(f"1-D, {enr} dB: greatest EEP", printed, max(products), within=0.05)
        yield near(f"1-D, {enr} dB: its decay", 10, decays[np.argmax(products)], within=2.5)
    yield panel("Step", "decay", "EEP", decays, curves, log="x")
    scene, wide = patchwork().image, np.geomspace(3, 1000, 21)
    image = _noisy(scene, "multiplicative", 10)
    uniform = [edge_enhancement_product(_response(image, a), scene) for a in wide]
    local = edge_enhancement_product(ShuntingEnhancer(radius=_R, clip=False)(image), scene)
    yield near("2-D, 10 dB: greatest EEP with one decay", 0.63, max(uniform), within=0.05)
    yield near("2-D, 10 dB: EEP with local decays", 0.76, local, within=0.05)
    yield near("2-D: gain from local decays", 1.2, local / max(uniform), within=0.1)
    images = {"one decay": (wide, uniform), "local decays": (wide[[0, -1]], [local, local])}
    yield Panel("Patchwork, ENR 10 dB", "decay", "EEP", images, log_x=True)
    yield """The thesis does not say how it finds peaks and backgrounds in noise. Here the peaks are the
        extremes within r of the step, and the backgrounds the means of the next r samples; negative samples
        and products count as 0. Noise then makes peaks of its own, which favours a large decay. The patchwork
        has only the mean and contrast of the thesis's image. Local decays give all flat regions the state
        1/2, so that result is measured on the picture that enhance() rebuilds."""


def _iterations() -> Parts:
    decays, counts = np.geomspace(0.01, 100, 81), (1, 2, 3, 4, 5, 6, 7, 8, 10, 15, 20, 25)
    products = {k: [_clean_product(a, k) for a in decays] for k in counts}
    best = {k: max(curve) for k, curve in products.items()}
    for k in 1, 2, 5, 25:
        yield near(f"greatest EEP, k = {k}", 0.37 if k == 2 else 1, best[k], within=0.01)
    yield near("least of the greatest EEPs, odd k", 1, min(best[k] for k in counts if k % 2), within=0.01)
    even = [best[k] for k in counts if k % 2 == 0]
    rising = bool(np.all(np.diff(even) > 0))
    yield Claim("even k", "rises towards 1", f"{even[0]:.2f} to {even[-1]:.2f} at k = 20", rising)
    states = {k: _response(_STEP, decays[np.argmax(products[k])], k)[180:220] for k in (1, 2, 5, 25)}
    shapes = {f"k = {k}": (np.arange(-20, 20), (x - x[0]) / (x[-1] - x[0])) for k, x in states.items()}
    sweeps = {f"k = {k}": products[k] for k in (1, 2, 25)}
    yield Panel("Step at the best decay", "distance from the step", "state, sides at 0 and 1", shapes)
    yield panel("Greatest EEP", "iterations k", "EEP", counts, {"best decay": list(best.values())})
    yield panel("EEP against the decay", "decay", "EEP", decays, sweeps, log="x")
    yield f"""0.37 is the limit as the decay goes to 0. At the decay of eq. 9.7, k = 2 gives
        {_clean_product(_OPTIMUM, 2):.3f}: that optimum holds for one iteration only."""


def _signals() -> Parts:
    alpha = float(optimal_alpha(_MEAN, _CONTRAST, radius=_R, sigma=_SIGMA))
    methods: tuple[Callable[[Array], Array], ...] = (
        ShuntingEnhancer(radius=_R, decay=_OPTIMUM, smoothing=True).response,
        ShuntingEnhancer(radius=_R, decay=_OPTIMUM).response,
        GradientLikeEnhancer(radius=_R, sigma=_SIGMA, alpha=alpha, clip=False),
        ContrastEnhancer(radius=_R, n=float(optimal_n("tanh", _CONTRAST, radius=_R))),
    )
    for noise in _NOISES:
        batches = [_noisy(_SHORT, noise, enr, 1000) for enr in _ENRS]
        curves = {n: [_trial_product(m, b) for b in batches] for n, m in zip(_NAMES, methods, strict=True)}
        last = ("SICNN", "tanh") if noise == "multiplicative" else ("tanh", "SICNN")
        for enr in 0, 10:
            products = {name: curve[_ENRS.index(enr)] for name, curve in curves.items()}
            yield leading(f"{noise}, {enr} dB", ("smoothed SICNN", "GLE", *last), products)
        yield panel(f"{noise.capitalize()} noise", "ENR (dB)", "EEP", _ENRS, curves)
    yield f"""Each has its optimum for the clean step; the GLE's σ, which is not printed, is {_SIGMA:g}. The
        orders depend on how peaks are found in noise (see Figure 9.7). Smoothing also lowers the peaks, so
        at the decay of eq. 9.7 the smoothed SICNN stays well below 1 even without noise."""


def _images() -> Parts:
    scene = patchwork((160, 160)).image
    methods = [enhancer(name, radius=_R, clip=False) for name in ("shunting", "gradient-like", "tanh")]
    named = dict(zip(_NAMES, [enhancer(methods[0], smoothing=True), *methods], strict=True))
    for noise in _NOISES:
        images = [_noisy(scene, noise, enr) for enr in _ENRS]
        curves = {name: [edge_enhancement_product(m(u), scene) for u in images] for name, m in named.items()}
        low, high = ({name: curve[k] for name, curve in curves.items()} for k in (2, -1))
        yield leading(f"{noise}, 0 dB, best two", ("smoothed SICNN", "SICNN"), low)
        yield leading(f"{noise}, 40 dB", ("tanh", "GLE", "SICNN", "smoothed SICNN"), high)
        worst = min(high, key=high.__getitem__)
        yield Claim(f"{noise}, 40 dB, worst", _NAMES[0], worst, worst == _NAMES[0])
        yield panel(f"{noise.capitalize()} noise", "ENR (dB)", "EEP", _ENRS, curves)
    yield """Each pixel has the optimum for its window, as in enhance(). The patchwork stands in for the
        thesis's image. As there, corners keep the EEP below 1 at high ENR, and tanh does best. The GLE's
        place depends on its σ, which is not printed; here it is a tenth of the brightest pixel."""


def _optima() -> Parts:
    r, c, like = _R, _CONTRAST, np.exp(-2 * (_CONTRAST * _MEAN / _SIGMA) ** 2)
    top = 1 + 3 * r + 2 * r**2 + (3 * r + 6 * r**2) * like
    printed_alpha = top / (2 * r * _MEAN * ((1 + r) ** 2 - (r + 1) * like - r * (r + 1) * like))

    def delta(z: float) -> float:
        return float(np.log((4 * c * (1 + 2 * r) + np.exp(2 * z) * (1 + 2 * r - c)) / (1 + 2 * r + c)))

    z = brentq(lambda z: 2 * (r * c + c - 1 - 2 * r) * z - (1 + 2 * r + r * c + c) * delta(z), -5, 0)
    printed_n = (delta(z) + 2 * z) * ((r * c + c) ** 2 - (2 * r + 1) ** 2) / (r * c**2 * (1 + r))
    alpha = float(optimal_alpha(_MEAN, c, radius=r, sigma=_SIGMA))
    yield near("E.1: α of the GLE, σ = 3", printed_alpha, alpha, within=1e-5)
    yield near("E.2: n of tanh", printed_n, float(optimal_n("tanh", c, radius=r)), within=1e-3)
    for name in "gradient-like", "tanh", "log", "power":
        product = edge_enhancement_product(enhancer(name, radius=r)(_STEP), _STEP)
        yield near(f"EEP at the optimum, {name}", 1, product, within=1e-6)
    contrasts = np.linspace(0.01, 0.99, 50)
    curves = {name: optimal_n(name, contrasts, radius=r) for name in ("tanh", "log", "power")}
    yield panel("Contrast transforms, r = 5", "contrast of the step", "optimal n", contrasts, curves)
    yield """The printed values are the printed formulas at I0 = 10, c = 0.25 and r = 5. E.1 needs exp(2ψ) in
        its last term, and E.2 is four times too large. For the logarithm and the power, EEP = 1 is solved
        directly; the printed E.3 and E.4 are not evaluated."""
