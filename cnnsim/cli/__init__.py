"""The ``cnnsim`` command.

Each command is a function listed in `COMMANDS`. Commands import NumPy and the simulator only when they run,
so that ``--help`` is quick. They raise ``ValueError`` for bad input (exit status 2) and ``typer.Exit(1)``
for a failed check.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Annotated

import typer

from cnnsim.cli.hardware_commands import corners, design, montecarlo
from cnnsim.cli.image_commands import edges, enhance
from cnnsim.cli.learn_command import learn
from cnnsim.cli.network_commands import explore, netlist, simulate, stability, verify
from cnnsim.cli.reproduce_command import reproduce
from cnnsim.cli.template_command import template
from cnnsim.errors import SimulationError

#: The commands, in the order that ``--help`` lists them.
COMMANDS: list[Callable[..., None]] = [verify, simulate, netlist, stability, explore]
COMMANDS += [montecarlo, design, corners, edges, enhance, template, learn, reproduce]


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"cnnsim {version('cnnsim')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Simulate analogue cellular neural network circuits."""


def _app() -> typer.Typer:
    app = typer.Typer(
        callback=_root,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for command in COMMANDS:
        app.command()(command)
    return app


def main(args: Sequence[str] | None = None) -> int:
    """Run the command line and return its exit status: 0, 1 (a check or run failed) or 2 (bad input)."""
    args = sys.argv[1:] if args is None else args
    try:
        return _app()(args or ["--help"], prog_name="cnnsim", standalone_mode=False) or 0
    except SimulationError as error:
        return _fail(str(error), 1)
    except MemoryError:
        return _fail("out of memory; use a smaller array or keep fewer frames", 1)
    except (ValueError, OSError) as error:
        return _fail(str(error), 2)
    except Exception as error:
        # Typer's usage errors come from Click or from its own copy of it, depending on its release.
        if not hasattr(error, "format_message"):
            raise
        return _fail(f"{error.format_message()} (see --help)", 2)


def _fail(message: str, status: int) -> int:
    print("cnnsim: error:", *message.split(), file=sys.stderr)
    return status
