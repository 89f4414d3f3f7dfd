"""Whether the plane waves of a linearised lattice decay when its couplings are delayed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.linalg import matrix_balance

from cnnsim.model.distributions import Distribution
from cnnsim.model.values import Array

# The most matrix entries that one test evaluates, and the most steps along the imaginary axis.
_MOST_EVALUATIONS, _MOST_STEPS = 5e7, 200_000


def transform(delay: Any, s: Array) -> Array:
    """The factor by which a constant or distributed `delay` multiplies the signal ``exp(s t)``."""
    return delay.transform(s) if isinstance(delay, Distribution) else np.asarray(np.exp(-s * delay))


def unstable_wave(matrices: Array, delays: Sequence[Any]) -> int | None:
    """The index of a wave that does not decay, if there is one.

    Wave k follows ``dx/dt = Σ_c matrices[c, k] x(t - delays[c])``, and the first delay is zero.
    """
    scale = matrix_balance(np.abs(matrices).sum(axis=0).max(axis=0), permute=False, separate=True)[1][0]
    matrices = matrices * scale / scale[:, None]
    norms, prompt = np.linalg.norm(matrices, axis=(-2, -1)), matrices[0]
    # A wave decays under any delays if its prompt part damps it by more than the rest can drive it.
    damping = -np.linalg.eigvalsh(prompt + prompt.conj().mT)[:, -1] / 2
    (doubtful,) = np.nonzero(damping - norms[1:].sum(axis=0) <= 1e-10 * norms.sum(axis=0))
    if not len(doubtful):
        return None
    # The conjugate system at positive frequencies gives the lower half of the imaginary axis.
    both = np.concatenate([matrices[:, doubtful], matrices[:, doubtful].conj()], axis=1)
    turn = _phase_change(both, delays).reshape(2, -1).sum(axis=0)
    # By the argument principle, this many roots lie to the right of the axis.
    roots = np.nan_to_num(np.round(len(scale) / 2 - turn / (2 * np.pi)), nan=0.5)
    return int(doubtful[roots.argmax()]) if roots.any() else None


def _phase_change(matrices: Array, delays: Sequence[Any]) -> Array:
    """How far the characteristic determinant turns from s = 0 to j∞; NaN if a root lies on the way."""
    count, norms = matrices.shape[-1], np.linalg.norm(matrices, axis=(-2, -1))
    means = [float(delay.mean if isinstance(delay, Distribution) else delay) for delay in delays]
    # The matrix changes no faster than `slope`. Above the frequency `last` it is nearly j omega alone.
    slope, last = 1 + means @ norms, 2 * count * norms.sum(axis=0)
    least = 1e-10 * np.abs(matrices).sum(axis=(0, 3)).min(axis=1)
    omega, turn, phase = np.zeros(len(last)), np.zeros(len(last)), np.zeros(len(last), complex)
    active, evaluations = np.arange(len(last)), 0
    for step in range(_MOST_STEPS):
        s = 1j * omega[active, None, None]
        terms = (transform(delay, s) * part[active] for delay, part in zip(delays, matrices, strict=True))
        matrix = s * np.eye(count) - sum(terms)
        if count == 1:
            value, distance = matrix[:, 0, 0], np.abs(matrix[:, 0, 0])
        else:
            value, distance = np.linalg.slogdet(matrix).sign, np.linalg.svdvals(matrix)[:, -1]
        turn[active] += np.angle(value / phase[active]) if step else 0
        phase[active], on_axis = value, distance <= least[active]
        turn[active[on_axis]] = np.nan
        going = ~on_axis & (omega[active] < last[active])
        # Over such a step the determinant turns by less than π, so no turn is missed.
        omega[active] += 0.8 * distance / (count * slope[active])
        active, evaluations = active[going], evaluations + count**2 * len(active)
        if not len(active):
            return turn
        if evaluations > _MOST_EVALUATIONS:
            break
    raise ValueError(
        f"small_signal: a delay of {max(means):g} is too long against the cell's time constants to tell "
        "whether the uniform state is stable; use spice.ac"
    )
