"""The threads that share a sweep."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import TypeVar

from cnnsim import resources
from cnnsim.model.values import count

Item = TypeVar("Item")
Result = TypeVar("Result")

_LIMIT: ContextVar[int] = ContextVar("threads", default=0)


@contextlib.contextmanager
def threads(number: int) -> Iterator[None]:
    """Use at most `number` threads inside the block. Results do not depend on it.

    The default is the environment variable ``CNNSIM_THREADS``, or else every core the process may use.
    """
    token = _LIMIT.set(count(number, "threads", 1))
    try:
        yield
    finally:
        _LIMIT.reset(token)


def available() -> int:
    """How many threads a sweep may use now."""
    if _LIMIT.get():
        return _LIMIT.get()
    if text := os.environ.get("CNNSIM_THREADS"):
        return count(int(text) if text.isdecimal() else text, "CNNSIM_THREADS", 1)
    return resources.cores()


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool for each process, since threads do not survive a fork."""
    return ThreadPoolExecutor(max(os.cpu_count() or 1, 4), thread_name_prefix="cnnsim")


def invite(task: Callable[[int], None], helpers: int) -> None:
    """Start ``task(1)`` to ``task(helpers)`` in the pool. Nothing may depend on their running."""
    # The pool refuses work once the interpreter is shutting down.
    with contextlib.suppress(RuntimeError):
        for helper in range(1, helpers + 1):
            _pool(os.getpid()).submit(task, helper)


def each(task: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`task` of each item, in order, on the available threads. It should release the GIL."""
    if (workers := min(available(), len(items))) < 2:
        return [task(item) for item in items]
    with ThreadPoolExecutor(workers, initializer=_LIMIT.set, initargs=(1,)) as pool:
        return list(pool.map(task, items))
