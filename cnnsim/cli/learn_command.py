"""The ``cnnsim learn`` command."""

import dataclasses
import functools
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import cnnsim
from cnnsim.cli.options import (
    Json,
    Options,
    argument,
    assignments,
    number,
    numbers_by_name,
    output_option,
    panel_option,
)
from cnnsim.cli.output import check_distinct, check_output, progress, report
from cnnsim.errors import SimulationError
from cnnsim.io.atomic import replacing
from cnnsim.io.parsing import known

if TYPE_CHECKING:
    from cnnsim.learn import Fit
    from cnnsim.model.values import Array
    from cnnsim.study.study import Study, Table


_network = functools.partial(panel_option, "Network")
_examples = functools.partial(panel_option, "Examples")
_training = functools.partial(panel_option, "Training")


def learn(
    inputs: Annotated[Path, argument("INPUTS", "A folder of images or arrays, one file, or a .npy stack.")],
    targets: Annotated[Path, argument("TARGETS", "The wanted outputs, with the same names or numbers.")],
    output: Annotated[Path, output_option("A .toml file: a template, or a study for other networks.")],
    study: Annotated[Path | None, _network("FILE", "Start from this study's network.")] = None,
    cell: Annotated[str | None, _network("NAME", "The cell (default chua-yang).")] = None,
    fields: Annotated[
        list[str] | None, _network("NAME=VALUE", "A parameter of the cell; repeatable.", "--set")
    ] = None,
    radius: Annotated[int | None, _network("R", "The radius of each kernel (default 1).")] = None,
    boundary: Annotated[str | None, _network("KIND", "reflect (default), nearest, wrap or a number.")] = None,
    x0: Annotated[
        str | None, _network("VALUE", "The start: a number, a file or 'input' (default: chosen).")
    ] = None,
    t_end: Annotated[str | None, _network("TIME", "Read the output then, not at rest.")] = None,
    gain: Annotated[str | None, _examples("NUMBER", "Multiplies the inputs, such as 10nA.")] = None,
    invert: Annotated[bool, _examples(None, "Treat white as +1 in images.", "--invert")] = False,
    grey: Annotated[bool, _examples(None, "Treat 0 in an array as mid-grey.", "--grey")] = False,
    held_out: Annotated[
        str | None, _examples("FRACTION", "The last examples, kept for the test (default 25%).")
    ] = None,
    free: Annotated[
        list[str] | None, _training("NAME", "What to train; repeatable (default: weights, bias).")
    ] = None,
    symmetry: Annotated[str | None, _training("KIND", "reciprocal, mirror or isotropic.")] = None,
    sign: Annotated[list[str] | None, _training("NAME=SIGN", "Such as feedback=+; repeatable.")] = None,
    bound: Annotated[
        list[str] | None, _training("NAME=LOW:HIGH", "Such as control=-4:4; repeatable.")
    ] = None,
    bits: Annotated[int | None, _training("N", "Keep the weights on so many bits.")] = None,
    stable: Annotated[bool, _training(None, "Only networks proven to settle.", "--stable")] = False,
    mismatch: Annotated[
        list[str] | None, _training("NAME=FRACTION", "Train for chips, such as control=10%.")
    ] = None,
    worst: Annotated[bool, _training(None, "For the worst chip, not the mean.", "--worst")] = False,
    seed: Annotated[int, _training("N", "The same seed gives the same result.")] = 0,
    figure: Annotated[
        Path | None, typer.Option(help="A .png, .svg or .pdf file (default: NAME-training.png).")
    ] = None,
    as_json: Json = False,
) -> None:
    """Learn the weights that turn each input into its target, and test them on held-out examples."""
    from cnnsim.cli.example_files import paired_files, read_examples
    from cnnsim.model.cells import CELLS, ChuaYang

    files = paired_files(inputs, targets)
    options = Options(cell=cell, fields=fields, boundary=boundary, gain=gain, x0=x0, t_end=t_end)
    tables = _tables(study, options, radius)
    kind = CELLS[known(tables["cell"]["type"], CELLS, "cell")]
    if not (signed := issubclass(kind, ChuaYang)) and (invert or grey):
        raise ValueError(f"--invert and --grey apply to Chua-Yang cells, not to {kind.__name__} cells")
    us = read_examples(files[0], tables["input"].pop("signed", signed), invert, grey)
    ys = read_examples(files[1], signed, invert, grey)
    if us.shape != ys.shape:
        raise ValueError(
            f"{inputs} holds {len(us)} example(s) of shape {us.shape[1:]}, but {targets} holds {len(ys)} of "
            f"shape {ys.shape[1:]}; each input needs one target of its own shape"
        )
    start, us, first = _start(tables, us, study, radius)
    failed, read = output.with_name(f"{output.stem}-failed.toml"), [*files[0], *files[1], *start.files]
    check_output(output, read, [".toml"])
    check_output(failed, read)
    figures = {path: figure or path.with_name(f"{path.stem}-training.png") for path in (output, failed)}
    for path in figures.values():
        check_output(path, read, [".png", ".svg", ".pdf"])
        check_distinct(output, path, "--figure")

    share = 0.25 * (len(us) > 2) if held_out is None else number(held_out, "--held-out")
    settings: dict[str, Any] = {"symmetry": symmetry, "bits": bits, "stable": stable, "worst": worst}
    settings |= {"signs": _signs(sign), "bounds": _bounds(bound), "held_out": share, "seed": seed}
    settings |= {"mismatch": numbers_by_name(mismatch, "--mismatch") or None, "x0": first}
    # A study's own t_end is the length of its transient, and does not mean that the output is read then.
    settings["t_end"] = start.t_end if t_end else None
    names = free and [name.strip().lower() for text in free for name in text.split(",")]
    with progress("Training") as advance, warnings.catch_warnings():
        # The report says what the warnings would.
        warnings.filterwarnings("ignore", "train: ")
        show = (lambda n, loss: advance(f"Candidate {n}, least loss {loss:.3g}")) if advance else None
        fit = cnnsim.learn.train(start.network, us, ys, names or None, progress=show, **settings)

    as_template = kind is ChuaYang and us.ndim == 3 and not (study or gain or t_end) and _is_plain(fit)
    saved = output if fit.learnt else failed
    remark = "Run it with --invert." if invert else ""
    _save(fit, saved, as_template, us[0], start, remark)
    with replacing(figure := figures[saved]) as temporary:
        fit.plot().savefig(temporary, format=figure.suffix[1:].lower())
    results = _results(fit, len(us), as_json) | {"kind": "template" if as_template else "study"}
    results |= {"note": remark} if remark and as_template else {}
    report(results | {"output": saved, "figure": figure}, as_json)
    if not fit.learnt:
        raise SimulationError(f"{fit.message}. The best attempt is in {failed}")


def _tables(study: Path | None, options: Options, radius: int | None) -> "Table":
    """Return the tables of the study, or of a cell without weights, with the options applied."""
    from cnnsim.cli.overrides import override
    from cnnsim.io.reading import reading
    from cnnsim.study.schema import read_tables

    if study is None:
        return override({"cell": {"type": options.cell or "chua-yang"}, "weights": {}, "input": {}}, options)
    if radius is not None:
        raise ValueError("--radius: the study gives the kernels; leave it out, or widen them in the file")
    with reading(study):
        tables = read_tables(study)
    kept = {
        key: value for key, value in tables.get("input", {}).items() if key in ("gain", "offset", "signed")
    }
    return override(tables | {"input": kept}, options)


def _start(tables: "Table", us: "Array", file: Path | None, radius: int | None) -> "tuple[Study, Array, Any]":
    """Return the study to start from, the inputs in its units, and the ``x0`` for `train`."""
    import numpy as np

    from cnnsim.model.lattice import MAX_RADIUS
    from cnnsim.study.assembly import assemble

    from_input = str(tables["run"].get("x0")).strip().lower() == "input"
    # The examples set the size of the array.
    tables.get("topology", {}).pop("shape", None)
    tables["input"] |= {"value": us, "times": list(range(len(us)))}
    study = assemble(tables, file)
    if file is None:
        if not 0 <= (radius := 1 if radius is None else radius) <= MAX_RADIUS:
            raise ValueError(f"--radius: must lie between 0 and {MAX_RADIUS}, got {radius}")
        zeros = np.zeros([min(2 * radius + 1, 2 * n - 1) for n in us.shape[1:]])
        net = study.network.replace(**dict.fromkeys(study.network.weights, zeros))
        study = dataclasses.replace(study, network=net)
    assert isinstance(study.input, cnnsim.Frames)
    x0 = study.x0 if study.x0 is None or study.x0.ndim else float(study.x0)
    return study, study.input.values, "input" if from_input else x0


def _signs(texts: list[str] | None) -> dict[str, int]:
    signs = {"+": 1, "1": 1, "+1": 1, "positive": 1, "-": -1, "-1": -1, "negative": -1, "0": 0}
    given = {name: text.strip().lower() for name, text in assignments(texts, "--sign").items()}
    if unknown := [text for text in given.values() if text not in signs]:
        raise ValueError(f"--sign: expected +, - or 0, got {unknown[0]!r}")
    return {name: signs[text] for name, text in given.items()}


def _bounds(texts: list[str] | None) -> dict[str, list[float | None]]:
    from cnnsim.io.parsing import quantity

    given = {name: text.split(":") for name, text in assignments(texts, "--bound").items()}
    if wrong := [name for name, ends in given.items() if len(ends) != 2]:
        raise ValueError(f"--bound: expected {wrong[0]}=LOW:HIGH, where either may be empty")
    return {n: [quantity(e, "", "--bound") if e.strip() else None for e in ends] for n, ends in given.items()}


def _is_plain(fit: "Fit") -> bool:
    """Return whether a template file can state the start and the bias."""
    import numpy as np

    return not np.ndim(fit.x0) and not np.ndim(fit.network.cell.parameters["bias"])


def _save(fit: "Fit", path: Path, as_template: bool, u: "Array", start: "Study", remark: str) -> None:
    if as_template:
        description = f"Learnt; {fit.message}. {remark}".strip()
        cnnsim.templates.save(
            dataclasses.replace(fit.template, name=path.stem, description=description), path
        )
    else:
        x0 = u if isinstance(fit.x0, str) else fit.x0
        cnnsim.write_study(path, fit.network, u, x0, t_end=start.t_end, title=start.title)


def _results(fit: "Fit", examples: int, as_json: bool) -> dict[str, Any]:
    import numpy as np

    from cnnsim.io.arrays import dense

    def shown(value: Any) -> Any:
        if np.ndim(value) == 0:
            return value if isinstance(value, str) or value is None else float(value)
        if np.prod(value.shape) > 1000:
            return "in the file"
        rows = np.atleast_2d(dense(value)).reshape(-1, value.shape[-1])
        return dense(value).tolist() if as_json else "; ".join(" ".join(f"{v:.4g}" for v in r) for r in rows)

    results: dict[str, Any] = {"examples": examples, "learnt": fit.learnt}
    results |= {"loss": fit.loss, "wrong": fit.wrong}
    results |= {"held_out_loss": fit.held_out_loss, "held_out_wrong": fit.held_out_wrong}
    for name, value in results.items():
        if value is not None and not np.isfinite(value):
            results[name] = None if as_json else value
        elif value is not None and name.endswith("wrong") and not as_json:
            results[name] = f"{value:.2%} of the cells"
    if fit.held_out_loss is None and not as_json:
        results["held_out_loss"] = "no example was held out"
    return results | {name: shown(value) for name, value in (fit.values | {"x0": fit.x0}).items()}
