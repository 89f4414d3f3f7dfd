"""The one thread pool, and the limit on how many of its threads a call may use."""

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
_IN_POOL: ContextVar[bool] = ContextVar("in_pool", default=False)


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


def available_threads() -> int:
    """How many threads a call may use now. A task in the pool gets one, so it never waits for the pool."""
    if _IN_POOL.get():
        return 1
    if _LIMIT.get():
        return _LIMIT.get()
    if text := os.environ.get("CNNSIM_THREADS"):
        return count(int(text) if text.isdecimal() else text, "CNNSIM_THREADS", 1)
    return resources.cores()


@functools.cache
def _pool(process: int, size: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(size, "cnnsim", initializer=_IN_POOL.set, initargs=(True,))


def pool() -> ThreadPoolExecutor:
    """The pool of `available_threads`. A forked process gets its own, since threads do not survive a fork."""
    return _pool(os.getpid(), available_threads())


def thread_map(task: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`task` of each item, in order, on the available threads. It should release the GIL."""
    return list((pool().map if min(available_threads(), len(items)) > 1 else map)(task, items))
