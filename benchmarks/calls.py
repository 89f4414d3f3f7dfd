"""Every public function, with what to call it on.

A row's label is a public name, then any variant after a comma. Its first entry is the larger size, in cells
unless the label names what else grows. Its second turns `Inputs` of a size into the arguments, where a last
dictionary holds the keywords; or into the whole call, if that is more than the named function.
"""

from functools import partial

import numpy as np

import cnnsim
from benchmarks.inputs import array
from benchmarks.timing import RING8
from cnnsim import analysis, edges, hardware, metrics, spice, templates
from cnnsim.edges import detection, enhancement

IMAGE, PART, PATCH, CIRCUIT = 512**2, 128**2, 64**2, 18**2
END = {"t_end": 5, "t_eval": [5]}
MISMATCH = {"inhibition": 0.02}
CHIPS = {"runs": 100, "criterion": hardware.Within(0.05)}
TWO_CORNERS = {"corners": "tt", "temperatures": (0, 85), "supplies": 5}
LAYERED = templates.Template(feedback=2, control=1, layers=[0], terms=[cnnsim.Term(-1, layer=1, source=0)])


def full_range(s):
    return array(s.shape, cnnsim.FullRange(), feedback=2, control=3)[0], 2.0 * s.blobs - 1


def grid(s):
    return {"decay": np.linspace(0.5, 2, s.shape[0]), "input": np.linspace(1, 9, s.shape[1])}


def kernel(s):
    return edges.weights("rectangular", s.n)


NETWORKS = {
    "Network": (IMAGE, lambda s: (s.net.cell, s.net.topology, {"inhibition": RING8})),
    "Network, from a hexagonal graph": (
        IMAGE // 4,
        lambda s: (s.net.cell, cnnsim.hexagonal(s.shape), {"inhibition": 1}),
    ),
    "Network, its `graph()`": (PART, lambda s: s.net.graph),
    "hexagonal": (IMAGE // 4, lambda s: (s.shape,)),
    "triangular": (IMAGE // 4, lambda s: (s.shape,)),
    "mix_cells": (IMAGE, lambda s: (cnnsim.ChuaYang(), cnnsim.Polynomial(), s.blobs)),
    "mix_kernels": (IMAGE, lambda s: (RING8, np.ones((5, 5)), s.blobs)),
    "to_membrane": (IMAGE, lambda s: s.problem),
    "to_shunting": (IMAGE, lambda s: s.membrane),
    "System, its Jacobian": (IMAGE, lambda s: lambda: cnnsim.System(*s.problem).jacobian(0, s.u.ravel())),
    "simulate, last frame": (IMAGE, lambda s: (*s.problem, END)),
    "simulate, 101 frames": (IMAGE, lambda s: (*s.problem, 5)),
    "simulate, a line": (IMAGE, lambda s: (*array((s.n,)), END)),
    "simulate, a ring": (IMAGE, lambda s: (*array((s.n,), boundary="wrap"), END)),
    "simulate, a torus": (IMAGE, lambda s: (*array(s.shape, boundary="wrap"), END)),
    "simulate, 3 rows": (IMAGE, lambda s: (*array((3, s.n // 3)), END)),
    "simulate, 3 columns": (IMAGE, lambda s: (*array((s.n // 3, 3)), END)),
    "simulate, a box": (IMAGE, lambda s: (*array((round(s.n ** (1 / 3)),) * 3), END)),
    "simulate, five held frames": (IMAGE, lambda s: (s.net, s.frames("hold"), END)),
    "simulate, five linear frames": (IMAGE, lambda s: (s.net, s.frames("linear"), END)),
    "simulate, a function input": (IMAGE, lambda s: (s.net, lambda t: s.u * np.sin(t) ** 2, END)),
    "simulate, bistable Chua-Yang on noise": (IMAGE, lambda s: (*s.bistable, END)),
    "simulate, SciPy's RK45": (IMAGE, lambda s: (*s.problem, END | {"method": "RK45"})),
    "settle": (IMAGE, lambda s: s.problem),
    "settle, f = x²": (IMAGE, lambda s: (s.net.replace(decay=1, activation="x**2"), s.u)),
    "settle, bistable Chua-Yang on noise": (IMAGE, lambda s: s.bistable),
    "settle, full-range cells": (IMAGE, full_range),
    "iterate, one step": (IMAGE, lambda s: (*s.problem, 1)),
    "iterate, to its limit": (IMAGE, lambda s: s.problem),
    "verify": (IMAGE, lambda s: (*s.problem, {"window": 8})),
    "explore": (PART, lambda s: s.problem),
    "Run, saving 101 frames": (IMAGE, lambda s: partial(s.run.save, s.folder / "run.npz")),
    "load, 101 frames": (IMAGE, lambda s: (s.file("run.npz"),)),
    "write_image": (IMAGE, lambda s: (s.folder / "u.png", s.u)),
    "read_image": (IMAGE, lambda s: (s.file("u.png"),)),
    "read_array, text": (IMAGE, lambda s: (s.file("u.csv"),)),
    "write_study": (IMAGE, lambda s: (s.folder / "written.toml", *s.problem)),
    "read_study": (IMAGE, lambda s: (s.file("study.toml"),)),
}

ANALYSIS = {
    "stability, with abscissa": (IMAGE, lambda s: lambda: analysis.stability(*s.problem).abscissa),
    "energy, 101 frames": (IMAGE, lambda s: (*s.problem, s.run.state)),
    "energy, with tanh": (IMAGE, lambda s: (s.net.replace(activation="tanh"), s.u, s.run.state)),
    "lyapunov_function": (IMAGE, lambda s: s.problem),
    "settling_time": (IMAGE, lambda s: s.problem),
    "slowest_modes": (IMAGE, lambda s: s.problem),
    "critical_value": (PATCH, lambda s: (*s.bistable, "bias", (-5, 5))),
    "verdict_map, by points": (100, lambda s: (*s.pair, {"values": grid(s)})),
    "brackets": (IMAGE, lambda s: s.problem),
    "edge_map": (IMAGE, lambda s: s.problem),
    "small_signal": (IMAGE, lambda s: (s.net, 1)),
    "lyapunov_exponent": (PATCH, lambda s: s.problem),
    "equilibria, by starts": (10_000, lambda s: (*s.pair, {"starts": s.n})),
    "basins, by starts": (PART, lambda s: (*s.pair, {"resolution": s.shape[0]})),
    "phase_portrait, by starts": (PART, lambda s: (*s.pair, {"resolution": s.shape[0]})),
    "bifurcation, by values": (50, lambda s: (*s.pair, "input", np.linspace(0.1, 10, s.n))),
}

HARDWARE = {
    "fabricate": (IMAGE, lambda s: (s.net, {"mismatch": MISMATCH})),
    "monte_carlo, 100 chips": (PART, lambda s: (*s.problem, MISMATCH, CHIPS)),
    "monte_carlo, by chips of 16²": (10_000, lambda s: (*array((16, 16)), MISMATCH, {"runs": s.n})),
    "yield_curve": (PATCH, lambda s: (*s.problem, MISMATCH, CHIPS)),
    "largest_mismatch": (PATCH, lambda s: (*s.problem, MISMATCH, CHIPS)),
    "fewest_bits": (PATCH, lambda s: (*s.problem, {"inhibition": 0.002}, CHIPS)),
    "sweep, 10 values": (IMAGE, lambda s: (*s.problem, {"values": {"decay": np.linspace(0.1, 1, 10)}})),
    "sensitivity": (IMAGE, lambda s: s.problem),
    "corners, two in ngspice": (40, lambda s: (s.design, s.u, 5, TWO_CORNERS)),
    "power": (IMAGE, lambda s: s.membrane),
    "simulate_noise": (PART, lambda s: (*s.membrane, 5e-6, {"seed": 0})),
}

LEARN = {
    "gradient, at rest": (IMAGE, lambda s: (*s.problem, s.u)),
    "gradient, of a transient": (IMAGE, lambda s: (*s.problem, s.u, 5)),
    "response": (IMAGE, lambda s: (*s.problem, 5)),
    "train, a shunting kernel": (PART, lambda s: (s.net.replace(inhibition=0), s.u, s.rest)),
    "train, a template": (
        PART,
        lambda s: (s.bistable[0].replace(control=0), s.blobs, templates.apply("edge", s.blobs)),
    ),
    "calibrate": (PATCH, lambda s: (s.chip, s.u, {"free": "decay", "each_cell": True})),
    "fit_waveforms, by samples": (10**5, lambda s: (array((1,))[0], 1, s.file("step.txt"), "decay")),
    "read_waveforms, by samples": (10**6, lambda s: (s.file("step.txt"),)),
}

SPICE = {
    "netlist, as text": (PART, lambda s: lambda: str(spice.netlist(*s.problem, 5))),
    "check_size": (PATCH, lambda s: (s.net,)),
    "simulate": (CIRCUIT, lambda s: (*s.problem, 5)),
    "operating_point": (CIRCUIT, lambda s: s.membrane),
    "ac": (CIRCUIT, lambda s: s.membrane),
    "noise": (CIRCUIT, lambda s: s.membrane),
    "run_all, by decks": (20, lambda s: ([spice.netlist(*array((3, 3)), 5)] * s.n,)),
    "fit": (40, lambda s: (array((s.n,))[0], (0, 1), 5, {"circuit": "triode"})),
    "design": (PART, lambda s: (s.net, (0, 1), {"circuit": "triode"})),
    "load": (PART, lambda s: (s.file("design.npz"),)),
    "characterise, with its tables cached": (PART, lambda s: (s.characterised,)),
}

TEMPLATES = {
    "apply, edge": (IMAGE, lambda s: ("edge", s.blobs)),
    "apply, hole-filling": (IMAGE, lambda s: ("hole-filling", s.blobs)),
    "apply, halftoning": (IMAGE // 4, lambda s: ("halftoning", 2 * s.u - 1)),
    "apply, diffusion": (IMAGE, lambda s: ("diffusion", 2 * s.u - 1)),
    "apply, two layers": (IMAGE, lambda s: (LAYERED, s.blobs)),
    "clock": (IMAGE, lambda s: ("edge", s.blobs)),
    "skeleton": (IMAGE, lambda s: (s.blobs,)),
    "design, from a picture": (
        IMAGE,
        lambda s: ({"examples": [(s.blobs, templates.apply("edge", s.blobs))]},),
    ),
}

EDGES = {
    **{f"detect, {m}": (IMAGE, lambda s, m=m: (s.image, m)) for m in detection.METHODS},
    **{f"enhance, {m}": (IMAGE, lambda s, m=m: (s.image, m)) for m in enhancement.METHODS},
    "estimate_noise": (IMAGE, lambda s: (s.image,)),
    "prune": (IMAGE, lambda s: s.maps[:1]),
    "weights, by radius": (20, lambda s: ("optimal", s.n)),
    "optimal_attenuation, by radius": (20, lambda s: (s.n,)),
    "decay_factor, by radius": (20, lambda s: (kernel(s),)),
    "pnr_decay, by radius": (20, lambda s: (kernel(s), {"intensity": 10, "contrast": 0.25})),
    "peak_to_noise, by radius": (20, lambda s: (4, kernel(s), {"intensity": 10, "contrast": 0.25})),
    "optimal_alpha, by radius": (20, lambda s: (10, 0.25, {"radius": s.n, "sigma": s.n / 2})),
    "optimal_n, by radius": (20, lambda s: ("tanh", 0.25, {"radius": s.n})),
}

METRICS = {
    **dict.fromkeys(
        ("f_measure", "match_boundaries", "figure_of_merit", "rates", "mop", "nsr"), (IMAGE, lambda s: s.maps)
    ),
    **dict.fromkeys(("mean_absolute_deviation", "mean_square_deviation"), (IMAGE, lambda s: s.maps)),
    **dict.fromkeys(("roc", "merit_sweep"), (IMAGE, lambda s: s.strengths)),
    **dict.fromkeys(("step", "patchwork", "polygons", "ideal_edge"), (IMAGE, lambda s: (s.shape,))),
    **dict.fromkeys(
        ("contrast_improvement_index", "edge_enhancement_product", "relative_edge_enhancement"),
        (IMAGE, lambda s: s.enhanced),
    ),
    **dict.fromkeys(("noisy", "noise_sigma"), (IMAGE, lambda s: (s.image, {"enr": 5}))),
    **{
        f"{name}, by mask area": (90, lambda s: (edges.detector("prewitt", size=s.shape[0]), {"snr": 10}))
        for name in ("detection_probabilities", "detection_statistics", "orientation_error")
    },
    "pratt_edge": (IMAGE, lambda s: ({"shape": s.shape},)),
    "localisation, by positions": (IMAGE, lambda s: (np.arange(s.n) % 200, 100)),
    "ho_kashyap, by samples": (IMAGE, lambda s: (s.u[::2].ravel() + 0.8, s.u[1::2].ravel())),
    "edge_response, by angles": (1000, lambda s: ("sobel", {"angle": np.linspace(0, 0.7, s.n)})),
    "merit_curve, by trials": (50, lambda s: ("sobel", {"trials": s.n})),
    "predict": (2000, lambda s: (metrics.step(s.n), edges.weights(), {"decay": 4, "enr": 5})),
    "predict_merit, by side": (640, lambda s: (0.9, [0.1], 0.01, {"size": s.n})),
    "compare, 2 detectors, 5 trials": (
        IMAGE // 4,
        lambda s: (["shunting", "sobel"], s.scene, {"noise": "speckle", "looks": 4}, {"trials": 5}),
    ),
}

CALLS = NETWORKS | {
    f"{package}.{label}": call
    for package, calls in {
        "analysis": ANALYSIS,
        "learn": LEARN,
        "hardware": HARDWARE,
        "spice": SPICE,
        "templates": TEMPLATES,
        "edges": EDGES,
        "metrics": METRICS,
    }.items()
    for label, call in calls.items()
}

#: The public functions that have no size, by the reason. Classes hold settings or results, and are timed
#: through the functions that take or return them.
SIZELESS = {
    "builds one term of a cell's equation": "activate clip",
    "takes no data": "threads sample_image spice.available templates.names reproduce.theses",
    "timed by benchmarks.frameworks": "learn.torch_module learn.jax_rate",
    "only finds the model files": "spice.pdk",
    "only checks its options": "edges.detector edges.enhancer",
    "works on one template's few weights": "templates.load templates.save templates.from_gene "
    "templates.robustness",
    "the thesis fixes the sizes": "reproduce.recompute",
}
