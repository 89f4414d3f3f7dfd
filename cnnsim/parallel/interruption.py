"""Lets a caller watch, limit or cancel a long computation that runs in its own thread."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar

#: Called with the simulated time if a transient is being integrated, and otherwise with None.
Watcher = Callable[[float | None], None]
_WATCHERS: ContextVar[tuple[Watcher, ...]] = ContextVar("watchers", default=())


@contextlib.contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    """Call `watcher` at each `checkpoint` inside the block. It may raise, which ends the computation."""
    token = _WATCHERS.set((*_WATCHERS.get(), watcher))
    try:
        yield
    finally:
        _WATCHERS.reset(token)


def checkpoint(t: float | None = None) -> None:
    """Mark a point in a long loop at which it is safe to stop. `t` is the simulated time reached."""
    for watcher in _WATCHERS.get():
        watcher(t)
