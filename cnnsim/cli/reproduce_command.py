"""The ``cnnsim reproduce`` command."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cnnsim.cli.options import Json, argument, output_option
from cnnsim.cli.output import check_output, progress

if TYPE_CHECKING:
    from cnnsim.reproduce.runner import Reproduction


def reproduce(
    thesis: Annotated[str, argument("THESIS", "The thesis's author, such as pontecorvo.")],
    chapter: Annotated[
        list[int] | None, typer.Option(metavar="N", help="Only this chapter; repeatable.")
    ] = None,
    output: Annotated[Path | None, output_option("A folder for the figures and a JSON summary.")] = None,
    as_json: Json = False,
) -> None:
    """Recompute a thesis's tables and curves, and compare them with the published ones."""
    from cnnsim.reproduce import runner

    if output:
        check_output(output / runner.SUMMARY, ())
        runner.check_folder(output, chapter)
    with progress("Recomputing") as advance:
        result = runner.recompute(thesis, chapter or None, progress=advance)
        written = result.save(output) if output else []
    if as_json:
        print(written[0].read_text("utf-8").rstrip() if written else json.dumps(result.summary()))
        return
    _print(result)
    if written:
        print(f"\nWrote {runner.SUMMARY} and {len(written) - 1} figures to {output}.")


def _print(result: "Reproduction") -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    from cnnsim.reproduce.exhibit import COLUMNS

    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 120

    def show(heading: tuple[str, ...], rows: list[tuple[str, ...]]) -> None:
        table = Table(*(Column(n, overflow="fold") for n in heading), box=box.SIMPLE_HEAD, show_edge=False)
        for row in rows:
            table.add_row(*row)
        if rows:
            console.print(table)
            console.print()

    for exhibit in result.exhibits:
        console.rule(f"{exhibit.source}: {exhibit.title}", align="left")
        show(COLUMNS, [claim.row() for claim in exhibit.claims])
        console.print(exhibit.note, end="\n\n" if exhibit.note else "")
    claims, failures = sum(len(exhibit.claims) for exhibit in result.exhibits), result.failures
    console.rule(f"What does not reproduce: {len(failures)} of {claims} claims", align="left")
    show(("source", *COLUMNS[:-1]), [(exhibit.source, *claim.row()[:-1]) for exhibit, claim in failures])
