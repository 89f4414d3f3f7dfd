"""Refuse a job before it exhausts the machine."""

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
