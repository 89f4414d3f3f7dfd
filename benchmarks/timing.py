"""Times calls and prints tables."""

import functools
import itertools
import statistics
import time

import numpy as np

RING8 = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]]) / 8


def seconds(*calls, budget=1.0, rounds=3):
    """The median time of each warm call. They take turns, so that all meet the same machine."""
    samples = [[] for _ in calls]
    for _ in range(rounds):
        for call, times in zip(calls, samples, strict=True):
            end = time.perf_counter() + budget / rounds
            while (start := time.perf_counter()) < end:
                call()
                times.append(time.perf_counter() - start)
    return [statistics.median(times) for times in samples]


def show(duration):
    return f"{duration:.3g} s" if duration >= 1 else f"{1000 * duration:.3g} ms"


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*names):
    row(*names)
    row(*["---"] * len(names))


def error(found, reference):
    """The largest error, as a share of the peak."""
    return float(np.abs(np.asarray(found) - reference).max() / np.abs(reference).max())


def race_header():
    header("Work", "Peer", "Peer's time", "cnnsim", "Ratio", "Errors (peer, cnnsim)")


def race(work, ours, peers, reference, read=np.asarray):
    """Time the fastest of `peers` against `ours` at the loosest `rtol` that is no less accurate.

    `read` turns a result into an array like `reference`, and is not timed.
    """
    errors = {name: error(read(peer()), reference) for name, peer in peers.items()}
    name = next(iter(peers))
    if len(peers) > 1:
        name = min(zip(seconds(*peers.values()), peers, strict=True))[1]
    ladder = [factor * 10.0**-power for power in range(2, 13) for factor in (1, 0.7, 0.5, 0.35, 0.25, 0.15)]
    # The next rung must pass too, so that a lucky cancellation does not count.
    passes = functools.cache(lambda rtol: error(read(ours(rtol)), reference) <= errors[name])
    rtol = next(rtol for rtol, tighter in itertools.pairwise(ladder) if passes(rtol) and passes(tighter))
    theirs, mine = seconds(peers[name], lambda: ours(rtol))
    ratio, accuracy = (
        theirs / mine,
        f"{errors[name]:.1e}, {error(read(ours(rtol)), reference):.1e} at rtol {rtol:g}",
    )
    row(
        work,
        name,
        show(theirs),
        show(mine),
        f"{ratio:,.{ratio < 100:d}f}×",
        accuracy,
    )
