"""Training from zero weights on a dozen noisy pairs: its accuracy, its time against celnn's, and its yield.

The targets come from SciPy and NumPy, and 0.2% of their pixels are flipped. All times are CPU times.
"""

import contextlib
import functools
import itertools
import time
import warnings

import numpy as np
from scipy import ndimage

import cnnsim
from benchmarks.timing import header, row, show
from cnnsim import hardware, learn
from cnnsim.learn.examples import Example
from cnnsim.learn.objectives import Reading
from cnnsim.parallel.executors import serial_blas

TASKS = {
    "edge": lambda black: black & ~ndimage.binary_erosion(black, np.ones((3, 3))),
    "shadow": lambda black: np.logical_or.accumulate(black[:, ::-1], axis=1)[:, ::-1],
    "hole filling": ndimage.binary_fill_holes,
}
MISMATCH = {"feedback": 0.1, "control": 0.1, "bias": 0.1}
#: A template is learnt if at most this share of unseen pixels is wrong.
GOAL = 1e-3
#: celnn's trainer is stopped after this many seconds.
PATIENCE = 40
#: The best of four settings tried for it. Its defaults are slower.
GENETIC = {"bounds": (-4, 4), "mut_sigma": 0.5, "mut_prob": 1.0, "pop_size": 15}


def pictures(rng, count, side):
    """Blobs, bands, and speckle, in turn."""
    fields = ndimage.gaussian_filter(rng.standard_normal((count, side, side)), (0, 1.3, 1.3))
    fields /= fields.std()
    kinds = (lambda f: f > 0.3, lambda f: abs(f - 0.7) < 0.5, lambda f: rng.random(f.shape) < 0.3)
    return np.array([kinds[k % 3](field) for k, field in enumerate(fields)])


def problem(rule, side, seed, unseen=30):
    """A network of zero weights, a dozen inputs, their noisy targets, and clean `unseen` pairs."""
    rng = np.random.default_rng(seed)
    inputs, others = pictures(rng, 12, side), pictures(rng, unseen, side)
    targets = np.array([rule(black) for black in inputs]) ^ (rng.random(inputs.shape) < 0.002)
    net = cnnsim.Network(cnnsim.ChuaYang(), cnnsim.Lattice((side, side), boundary=-1))
    return net, inputs, targets, [(2.0 * black - 1, rule(black)) for black in others]


def timed_fit(*arguments, **options):
    start = time.process_time()
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return learn.train(*arguments, **options), time.process_time() - start


def share_wrong(output, pairs):
    return float(np.mean([(output(u) > 0) != right for u, right in pairs]))


def errors_of_chips(fit, pairs):
    """The share of wrong pixels of one new chip on each of the `pairs`."""
    chips = (hardware.fabricate(fit.network, MISMATCH, seed=seed) for seed in itertools.count())
    return np.array([share_wrong(lambda u: settled(next(chips), u, fit.x0), [pair]) for pair in pairs])


def settled(net, u, x0):
    return cnnsim.settle(net, u, x0=u if x0 == "input" else x0, path_rtol=1e-4).output


def hidden_shunting(seed, side=10, pairs=3):
    """A network without inhibition, inputs, the rest states under a hidden kernel, and that kernel."""
    rng = np.random.default_rng(seed)
    kernel, us = rng.random((3, 3)) * (rng.random((3, 3)) > 0.3) / 2, 3 * rng.random((pairs, side, side))
    xs = np.zeros(us.shape)
    for _ in range(400):
        xs = (xs + us / (1 + ndimage.correlate(xs, kernel[None], mode="reflect"))) / 2
    net = cnnsim.Network(cnnsim.Shunting(1.0), cnnsim.Lattice((side, side)), inhibition=0 * kernel)
    return net, us, xs, kernel


def celnn_search(inputs, targets, unseen, x0, steps):
    """The time until celnn's genetic search has learnt the task or is stopped, and the share of wrong pixels.

    It is told the start, and takes Euler `steps` of 1: for a wave, a few more than it needs to cross the
    picture. celnn's other trainer, in PyTorch, takes only one-dimensional arrays.
    """
    import celnn
    from celnn import training

    start, edge = np.full(inputs[0].shape, x0), {"boundary": "constant", "boundary_value": -1.0}
    config = celnn.SimulationConfig(t_end=steps, dt=1, stability_checks=False)
    data = training.TrainingDataset.from_pairs(2.0 * inputs - 1, 2.0 * targets - 1, [start] * len(inputs))
    spent, wrong, last = 0.0, 1.0, None

    class Trainer(training.GATrainer):
        def _build_template(self, genome, name_suffix=""):
            """celnn calls this with the best of each generation. The test is not timed."""
            nonlocal spent, wrong, last, since
            spent += time.process_time() - since
            if list(genome) != last:
                last, weights = list(genome), self._decode_genome(genome)
                build = functools.partial(celnn.CellularNetwork, **edge)
                wrong = share_wrong(lambda u: build(u, start, *weights).run(config).output, unseen)
            if wrong <= GOAL or spent > PATIENCE:
                raise TimeoutError
            since = time.process_time()

    zeros = celnn.Template("zeros", np.zeros((3, 3)), np.zeros((3, 3)), 0.0)
    search = training.GAConfig(n_generations=10**6, **GENETIC)
    since = time.process_time()
    with contextlib.suppress(TimeoutError):
        Trainer(zeros, data, config, ga_config=search, seed=0, **edge).run()
    return spent, wrong


def accuracy():
    header("Task", "Sets of pictures", "Learnt", "Most unseen pixels wrong", "Median time", "Longest time")
    for name, rule in TASKS.items():
        found = []
        for side, seed in itertools.product((20, 28, 48), (1, 2, 3)):
            *given, unseen = problem(rule, side, seed)
            fit, seconds = timed_fit(*given)
            found.append((share_wrong(fit.output, unseen), seconds))
        wrong, times = np.transpose(found)
        learnt, durations = (wrong <= GOAL).sum(), map(show, (np.median(times), times.max()))
        row(name, f"{len(found)}, of 20² to 48²", learnt, f"{wrong.max():.3%}", *durations)


def against_celnn():
    header("Task at 20²", "celnn's time", "Unseen pixels wrong (celnn, cnnsim)", "cnnsim", "Ratio")
    for (name, rule), x0, steps in zip(TASKS.items(), (0.0, 1.0, 1.0), (3, 25, 30), strict=True):
        net, inputs, targets, unseen = problem(rule, 20, 1)
        fit, ours = timed_fit(net, inputs, targets)
        theirs, wrong = celnn_search(inputs, targets, unseen, x0, steps)
        over, errors = "over " * (wrong > GOAL), f"{wrong:.2%}, {share_wrong(fit.output, unseen):.2%}"
        row(name, over + show(theirs), errors, show(ours), f"{over}{theirs / ours:.0f}×")


def mismatch():
    header("Task", "Cells", "Failing chips of 300 (plain, trained for 10% mismatch)", "Wrong pixels")
    for (name, rule), side in itertools.product(TASKS.items(), (16, 32)):
        *given, unseen = problem(rule, side, 4, unseen=300)
        errors = [errors_of_chips(timed_fit(*given, mismatch=m)[0], unseen) for m in (None, MISMATCH)]
        failing, pixels = (f"{(e > 0).mean():.1%}" for e in errors), (f"{e.mean():.3%}" for e in errors)
        row(name, f"{side}²", ", ".join(failing), ", ".join(pixels))


def others():
    header("Work", "Result", "Time")
    net, us, xs, kernel = hidden_shunting(7, side=32)
    fit, seconds = timed_fit(net, us, xs)
    error = np.abs(fit.values["inhibition"] - kernel).max()
    row("A hidden 3×3 shunting kernel, from 3 pairs of 32²", f"within {error:.1e}", show(seconds))

    net, inputs, targets, unseen = problem(lambda black: black ^ np.roll(black, 1, axis=1), 20, 1)
    fit, seconds = timed_fit(net, inputs, targets)
    row("XOR of neighbours at 20², which no template does", fit.message.partition(";")[0], show(seconds))

    net, *_, unseen = problem(TASKS["edge"], 32, 1)
    example, swinging = (
        Example(unseen[0][0], None, None),
        net.replace(feedback=[[-2, 1.1, 2]], control=[[0.1]]),
    )
    for label, reading in (("in training", Reading().limited(net, example)), ("with no limit", Reading())):
        start = time.process_time()
        try:
            with serial_blas:
                reading.at_rest(swinging, example)
        except cnnsim.NotSettled:
            row(f"A candidate of 32² that oscillates, {label}", "refused", show(time.process_time() - start))


def main():
    timed_fit(*problem(TASKS["hole filling"], 12, 0)[:3])
    for table in (accuracy, against_celnn, mismatch, others):
        table()
        print()
