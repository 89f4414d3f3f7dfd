"""Refuses a job before it exhausts the memory, and reuses large blocks between runs."""

import collections
import weakref

import numpy as np
from numpy.typing import NDArray

from cnnsim import resources

_TRIVIAL = 2**27


def require(nbytes: float, what: str, remedy: str) -> None:
    """Raise ``ValueError`` if `nbytes` exceed the memory that is free now."""
    if nbytes < _TRIVIAL:
        return
    free = resources.free_memory()
    if nbytes > free:
        raise ValueError(
            f"{what} would need {nbytes / 1e9:,.1f} GB of memory and {free / 1e9:.1f} GB are free; {remedy}"
        )


_SMALLEST, _MOST_KEPT = 2**18, 160 * 2**20
# A deque's append and pop are atomic, which a finaliser needs: it may run in any thread, at any point.
_IDLE: collections.deque[NDArray[np.uint8]] = collections.deque()


def allocate(nbytes: int) -> NDArray[np.uint8]:
    """Bytes with any content. They are kept for a later call once no view of them is left.

    Touching fresh pages costs as much as several sweeps.
    """
    if not _SMALLEST <= nbytes <= _MOST_KEPT // 4:
        return np.empty(nbytes, np.uint8)
    block = _take(nbytes)
    # Through a memoryview, so that views hold on to this array and not to the block beneath it.
    lent = np.frombuffer(block.data, np.uint8)
    weakref.finalize(lent, _give_back, block).atexit = False
    return lent


def release() -> None:
    """Give the idle blocks back to the system."""
    _IDLE.clear()


def _take(nbytes: int) -> NDArray[np.uint8]:
    for _ in range(len(_IDLE)):
        try:
            block = _IDLE.pop()
        except IndexError:
            break
        if block.nbytes == nbytes:
            return block
        _IDLE.appendleft(block)
    return np.empty(nbytes, np.uint8)


def _give_back(block: NDArray[np.uint8]) -> None:
    _IDLE.append(block)
    while sum(idle.nbytes for idle in _IDLE.copy()) > _MOST_KEPT:
        _IDLE.popleft()
