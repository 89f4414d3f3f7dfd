"""``cnnsim stability``."""

import contextlib
import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cnnsim.cli.options import takes_study
from cnnsim.cli.output import Json, check_output, progress

if TYPE_CHECKING:
    from cnnsim.study.study import Study

_FAILING = ("unstable", "oscillating", "diverging")


@takes_study()
def stability(
    study: "Study",
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="A .json of the report, or a .png, .pdf or .svg figure."),
    ] = None,
    t_max: Annotated[
        float | None, typer.Option(help="Follow the run until this time at most (seconds for a membrane).")
    ] = None,
    as_json: Json = False,
) -> None:
    """Say whether a network converges, why, and how fast."""
    import cnnsim
    from cnnsim.io.atomic import replacing

    if output:
        check_output(output, study.files, (".json", ".png", ".pdf", ".svg"))
    net, input, settling = study.network, study.input, None
    with progress("Analysing"):
        report = cnnsim.analysis.stability(net, input, x0=study.x0, t_max=t_max)
        if report.equilibrium is not None:
            with contextlib.suppress(cnnsim.NotSettled):
                settling = cnnsim.analysis.settling_time(net, net.shaped(report.u), x0=study.x0)
        figures: dict[str, Any] = {
            name: getattr(report, name)
            for name in ("verdict", "proven", "reason", "abscissa", "abscissa_is_bound")
        }
        figures |= {"discrete": report.discrete._asdict(), "settling_time": settling and settling.time}
        if output:
            with replacing(output) as temporary:
                if output.suffix.lower() == ".json":
                    temporary.write_text(json.dumps(figures, indent=2) + "\n", encoding="utf-8")
                else:
                    figure = (settling or _transient(study)).plot()
                    figure.suptitle(report.verdict)
                    figure.savefig(temporary, dpi=150)
    print(json.dumps(figures, indent=2) if as_json else _text(figures, net.cell.physical))
    if report.verdict in _FAILING:
        raise typer.Exit(1)


def _transient(study: "Study") -> Any:
    """The start of a run that does not settle, as far as it is finite."""
    import numpy as np

    from cnnsim.interactive.preview import Trial, duration
    from cnnsim.model.inputs import constant_input

    net = study.network
    u, x0 = constant_input(net, study.input), net.pack(study.x0)
    t_end = study.t_end or duration(net, u, x0)
    return Trial(net, u, x0, seconds=60).run(np.linspace(0, t_end, max(2, min(401, 2**25 // x0.size))))


def _text(figures: dict[str, Any], physical: bool) -> str:
    lines = [f"{figures['verdict']} ({'proven' if figures['proven'] else 'from this start'})", ""]
    lines += [figures["reason"], ""]
    if (abscissa := figures["abscissa"]) is not None:
        bound = " (an upper bound)" * figures["abscissa_is_bound"]
        lines.append(f"abscissa       {abscissa:+.4g}{' /s' * physical}{bound}")
    if (time := figures["settling_time"]) is not None:
        lines.append(f"settling time  {time:.4g}{' s' * physical} (every cell within 1% of the peak)")
    return "\n".join([*lines, "discrete time  {verdict}: {reason}".format(**figures["discrete"])])
