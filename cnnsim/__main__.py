"""The ``cnnsim`` process, also started by ``python -m cnnsim``."""

import gc
import signal
import sys

from cnnsim.cli import main


def run() -> int:
    """Run the command line in a process of its own, and return the exit status.

    The libraries make several hundred thousand objects that last to the end. Searching them for garbage, as
    they load and again at exit, would be a third of a short command's time.
    """
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    received = _interrupt_on("SIGTERM", "SIGHUP")
    try:
        status = main()
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    gc.freeze()
    return 128 + received[0] if received else status


def _interrupt_on(*names: str) -> list[int]:
    """Make these signals act as Ctrl-C does, so that temporary files go and checkpoints are written.

    Returns the list to which each is added as it arrives.
    """
    received: list[int] = []

    def interrupt(number: int, _: object) -> None:
        received.append(number)
        # `timeout` sends its signal twice, and the second must not cut the cleaning up short.
        if not isinstance(sys.exception(), KeyboardInterrupt):
            raise KeyboardInterrupt

    for name in names:
        # Windows has no SIGHUP, and under nohup it stays ignored.
        if (number := getattr(signal, name, None)) and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, interrupt)
    return received


if __name__ == "__main__":
    raise SystemExit(run())
