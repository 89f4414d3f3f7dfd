"""The ``cnnsim`` process, also started by ``python -m cnnsim``."""

import signal
import sys

from cnnsim.cli import main


def run() -> int:
    """Run the command line with signal handlers installed, and return the exit status."""
    received = _interrupt_on("SIGTERM", "SIGHUP")
    try:
        status = main()
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    return 128 + received[0] if received else status


def _interrupt_on(*names: str) -> list[int]:
    """Make these signals raise ``KeyboardInterrupt``, so that clean-up code runs and checkpoints are saved.

    Returns a list to which the number of each signal is appended when it arrives.
    """
    received: list[int] = []

    def interrupt(number: int, _: object) -> None:
        received.append(number)
        # `timeout` sends its signal twice, and the second must not interrupt the clean-up.
        if not isinstance(sys.exception(), KeyboardInterrupt):
            raise KeyboardInterrupt

    for name in names:
        # Windows has no SIGHUP, and under nohup it stays ignored.
        if (number := getattr(signal, name, None)) and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, interrupt)
    return received


if __name__ == "__main__":
    raise SystemExit(run())
