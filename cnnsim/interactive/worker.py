"""Runs the explorer's work beside Jupyter's own thread, so that a newer move can cancel an older one."""

import functools
import queue
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from cnnsim.parallel.interruption import checkpoint, watching

# A cancelled job runs on to its next checkpoint, and must not hold up the newer ones until then.
_THREADS = 4
_REPORT_SECONDS = 0.3


class _Cancelled(Exception):
    pass


def in_kernel() -> bool:
    """Whether this is a Jupyter kernel, which must stay free to receive the browser's next message."""
    ipython = sys.modules.get("IPython")
    return hasattr(ipython and ipython.get_ipython(), "kernel")


@functools.cache
def _jobs() -> "queue.SimpleQueue[Callable[[], None]]":
    jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()

    def serve() -> None:
        while True:
            jobs.get()()

    # An executor's threads would keep the kernel from ending while a job runs.
    for _ in range(_THREADS):
        threading.Thread(target=serve, name="cnnsim explorer", daemon=True).start()
    return jobs


class Worker:
    """Runs one job at a time, and cancels it when another starts. Outside Jupyter, `start` waits for the job.

    A job is an iterator of results. Its callbacks hold `lock`, and none is made after it has been cancelled.
    `report` gets the seconds spent and the simulated time reached, now and then. `finish` gets the error that
    ended the job, or None.
    """

    def __init__(
        self,
        lock: Any,
        report: Callable[[float, float | None], None],
        finish: Callable[[Exception | None], None],
    ) -> None:
        self._lock, self._report, self._finish = lock, report, finish
        self._done = threading.Event()
        self._done.set()

    @property
    def busy(self) -> bool:
        """Whether a job is running."""
        return not self._done.is_set()

    def start(self, job: Iterator[Any], deliver: Callable[[Any], None]) -> None:
        """Cancel any job, and pass each result of this one to `deliver`."""
        with self._lock:
            earlier, self._done = self._done, threading.Event()
            earlier.set()
            work = functools.partial(self._work, job, deliver, self._done)
        if in_kernel():
            _jobs().put(work)
        else:
            work()

    def cancel(self) -> None:
        """Cancel any job."""
        with self._lock:
            self._done.set()

    def wait(self) -> None:
        """Return when no job is running."""
        while self.busy:
            self._done.wait()

    def _work(self, job: Iterator[Any], deliver: Callable[[Any], None], done: threading.Event) -> None:
        begun = reported = time.monotonic()
        reached: float | None = None

        def call(callback: Callable[..., None], *arguments: Any) -> None:
            with self._lock:
                if done.is_set():
                    raise _Cancelled
                callback(*arguments)

        def watch(t: float | None) -> None:
            nonlocal reported, reached
            # The checkpoints inside an implicit step give no time.
            reached = t or reached
            if done.is_set() or time.monotonic() - reported > _REPORT_SECONDS:
                reported = time.monotonic()
                call(self._report, reported - begun, reached)

        failure = None
        try:
            with watching(watch):
                checkpoint()
                for result in job:
                    call(deliver, result)
                    reached = None
        except Exception as error:
            # Jupyter would only log it, and leave an outdated picture on screen.
            failure = error
        except KeyboardInterrupt:
            done.set()
            raise
        with self._lock:
            if not done.is_set():
                self._done = threading.Event()
                self._done.set()
                try:
                    self._finish(failure)
                finally:
                    done.set()
