"""Run the ngspice program, and refuse networks that are too large for it."""

import contextlib
import math
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from time import monotonic

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from cnnsim import memory
from cnnsim.errors import NgspiceMissing, SimulationError
from cnnsim.io.atomic import PathLike, temporary_prefix
from cnnsim.model.lattice import Stencil
from cnnsim.model.network import Network
from cnnsim.parallel.interruption import checkpoint
from cnnsim.spice.raw_files import Plot, read_plots

_ERROR_WORDS = re.compile(r"error|too small|singular|fatal|unknown|cannot|can't|undefined", re.IGNORECASE)
_TOO_SMALL = (
    " The state may blow up there or chatter at a jump, or t_end may be too long for so fast an event"
)
#: An element whose name starts with N is a Verilog-A device.
_UNKNOWN_MODEL = re.compile(r"Unknown model type \S+|\n +n.*\s+unknown device type")
_SPARSE = re.compile(r"\n\.opt.*\bsparse\b", re.IGNORECASE)
_LOG_TAIL = 2**16
#: A netlist cannot choose ngspice's mode, so `_run` looks for this comment in it. In HSPICE mode ngspice
#: gives each transistor only the bin of its size. Otherwise it copies every bin for each, which is slow.
HSPICE_MODE = "* Run this netlist in HSPICE mode: ngspice -D ngbehavior=hsa -D ng_nomodcheck -b FILE\n"
#: In that mode, recent versions solve each point of a DC sweep from scratch, which can take 30 times as long.
#: ngspice sets its mode whenever it reads a circuit, so these commands read another and return to the first.
_LEAVE_HSPICE_MODE = (
    "unset ngbehavior",
    *(f"circbyline {line}" for line in ("Other", "R1 a 0 1", ".end")),
    "setcirc 2",
)

MAX_STATES = 64 * 64
MAX_WEIGHTS = 80_000
#: Multiplications to factor the matrix once. For each million, ngspice 39 takes about 7 s to reach rest.
MAX_WORK = 2e7
_BYTES_PER_ELEMENT = 2500


def executable() -> str:
    """The program that ``CNNSIM_NGSPICE`` names, or else ``ngspice`` on the ``PATH``."""
    chosen = os.environ.get("CNNSIM_NGSPICE")
    # On Windows, plain ngspice opens a window and writes its errors there.
    for name in [chosen] if chosen else ["ngspice_con", "ngspice"]:
        if found := shutil.which(name):
            return str(Path(found).absolute())
    problem = f"CNNSIM_NGSPICE is {chosen!r}, which is not a program" if chosen else "it is not on the PATH"
    raise NgspiceMissing(
        f"ngspice was not found: {problem}. Install it with `apt install ngspice`, `dnf install ngspice`, "
        "`brew install ngspice` or `conda install -c conda-forge ngspice`, or on Windows from "
        "ngspice.sourceforge.io; or set CNNSIM_NGSPICE to its path"
    )


def available() -> bool:
    """Whether ngspice is installed: on the ``PATH``, or where ``CNNSIM_NGSPICE`` points."""
    try:
        executable()
    except NgspiceMissing:
        return False
    return True


def load_modules(modules: Sequence[PathLike]) -> str:
    """The lines with which a netlist loads compiled Verilog-A modules."""
    for module in modules:
        if not Path(module).is_file():
            raise ValueError(f"Models.osdi: there is no file {str(module)!r}; compile it with openvaf-r")
        # The path is part of a command, in which ngspice would act on quotes, $ and the like.
        if not re.fullmatch(r"[A-Za-z0-9_./:+@-]+", Path(module).as_posix()):
            raise ValueError(
                f"Models.osdi: ngspice cannot load {str(module)!r}; copy it to a path of plain letters, "
                "digits and _ . + - with no spaces"
            )
    commands = "".join(f"pre_osdi {Path(module).as_posix()}\n" for module in modules)
    return commands and f".control\n{commands}.endc\n"


def transient(text: str, vectors: Sequence[str], stop: float, timeout: float | None) -> Plot:
    """Run a netlist that should give `vectors` up to `stop` seconds.

    ngspice can fail and exit with 0, so success is judged by the results.
    """
    status, found, messages = _run(_with_klu(text), timeout)
    result = next((plot for plot in found if plot.names[0] == "time"), None)
    share = 0.0 if result is None else result.sweep[-1] / stop
    if status is None:
        raise SimulationError(
            f"ngspice did not finish in {timeout:g} s, having reached {share:.0%} of t_end; "
            "raise timeout, or use a smaller network or a shorter t_end"
        )
    if result is None:
        raise SimulationError(f"ngspice gave no transient (exit status {status}): {messages}")
    if status or share < 1 - 1e-9:
        hint = _TOO_SMALL if "too small" in messages else ""
        raise SimulationError(
            f"ngspice stopped at {share:.1%} of t_end (exit status {status}): {messages}{hint}"
        )
    if missing := sorted(set(vectors) - set(result.names)):
        raise SimulationError(f"ngspice gave no {missing[0]}; the circuit must keep every cell's state nodes")
    if not np.isfinite(result.samples).all():
        raise SimulationError("ngspice gave voltages that are not finite: the state blows up")
    return result


def plots(text: str, titles: Sequence[str], timeout: float | None) -> list[Plot]:
    """Run a netlist, and return the plots whose titles start with `titles`."""
    status, found, messages = _run(text, timeout)
    if status is None:
        raise SimulationError(f"ngspice did not finish in {timeout:g} s; raise timeout, or use fewer cells")
    chosen = []
    for title in titles:
        plot = next((plot for plot in found if plot.title.startswith(title)), None)
        if status or plot is None or not np.isfinite(plot.samples).all():
            raise SimulationError(f"ngspice gave no finite {title} (exit status {status}): {messages}")
        chosen.append(plot)
    return chosen


def scripted(text: str, script: Sequence[Sequence[str]], timeout: float) -> list[Plot]:
    """Run a netlist without analyses, and return the plot of each list of commands that ends in one."""
    lines = [line for commands in script for line in (*commands, "write deck.raw", "destroy all")]
    mode = _LEAVE_HSPICE_MODE if HSPICE_MODE in text else ()
    control = "\n".join(["", ".control", *mode, "set appendwrite", *lines, "quit", ".endc", ".end", ""])
    status, found, messages = _run(control.join(text.rsplit("\n.end\n", 1)), timeout)
    if status is None or len(found) != len(script) or not all(np.isfinite(p.samples).all() for p in found):
        raise SimulationError(f"ngspice could not measure the circuit (exit status {status}): {messages}")
    return found


def _with_klu(text: str) -> str:
    """The netlist with the KLU matrix solver, unless it chooses the older one.

    KLU computes the same transient several times faster. An ngspice without it ignores the option.
    """
    if _SPARSE.search(text):
        return text
    # At the end, so that the line numbers in ngspice's errors are those of the saved netlist.
    circuit, end, rest = text.rpartition("\n.end\n")
    return f"{circuit}\n.options klu{end}{rest}" if end else text


def _run(text: str, timeout: float | None) -> tuple[int | None, list[Plot], str]:
    """The exit status, the plots in the raw file, and ngspice's error messages."""
    with tempfile.TemporaryDirectory(prefix=temporary_prefix(Path(tempfile.gettempdir()))) as name:
        folder = Path(name)
        (folder / "deck.cir").write_text(text, encoding="utf-8")
        mode = ["-D", "ngbehavior=hsa", "-D", "ng_nomodcheck"] if HSPICE_MODE in text else []
        status, log = _execute(folder, mode, timeout), folder / "deck.log"
        if status and not (folder / "deck.raw").exists():
            _check_modules(text, log)
        return status, read_plots(folder / "deck.raw"), _error_messages(log)


def _check_modules(text: str, log: Path) -> None:
    """Raise if ngspice failed for lack of a Verilog-A model, which only the start of its log shows."""
    with log.open(errors="replace") as file:
        start = file.read(_LOG_TAIL)
    if "osdi: no such command" in start:
        raise NgspiceMissing(
            f"these models are compiled Verilog-A modules, and {executable()} was built without OSDI, which "
            "loads them. Install ngspice 44 or later, or set CNNSIM_NGSPICE to its path"
        )
    if "couldn't be loaded" in start and (reason := re.search(r".*osdi.*", start, re.IGNORECASE)):
        raise NgspiceMissing(
            f"{executable()} cannot load a Verilog-A module: {reason[0]:.300}. Compile it on this machine "
            "with openvaf-r, whose modules need ngspice 44 or later"
        )
    if "\npre_osdi " not in text and (unknown := _UNKNOWN_MODEL.search(start)):
        raise SimulationError(
            f"ngspice does not know a model: {' '.join(unknown[0].split()):.200}. If it is written in "
            "Verilog-A, compile it with openvaf-r and name the module as in Models(..., osdi=[path])"
        )


def _execute(folder: Path, mode: list[str], timeout: float | None) -> int | None:
    """Run ngspice in `folder`, and return its exit status, or None if the time ran out."""
    # Without -n, ngspice runs the commands in the user's .spiceinit.
    command = [executable(), *mode, "-b", "-n", "-r", "deck.raw", "deck.cir"]
    environment = {name: value for name, value in os.environ.items() if name != "SPICE_ASCIIRAWFILE"}
    # BSIM models start a second thread that spins, which on a busy machine is tens of times slower than one.
    environment.setdefault("OMP_THREAD_LIMIT", "1")
    with (folder / "deck.log").open("wb") as log:
        try:
            process = subprocess.Popen(
                command,
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=log,
            )
        except OSError as error:
            raise SimulationError(f"ngspice could not be started: {error}; install it again") from error
    end = monotonic() + (math.inf if timeout is None else timeout)
    try:
        while (left := end - monotonic()) > 0:
            with contextlib.suppress(subprocess.TimeoutExpired):
                return process.wait(min(left, 0.1))
            checkpoint()
        return None
    finally:
        process.kill()
        process.wait()


def _error_messages(log: Path) -> str:
    """The lines of the log that explain a failure, on one line."""
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - _LOG_TAIL))
        lines = [" ".join(line.split()) for line in file.read().decode(errors="replace").splitlines()]
    lines = [line for line in dict.fromkeys(lines) if line and not line.startswith("Reference value")]
    # "Error on line 7 or its substitute:" is followed by that line and by the reason.
    chosen = [
        " ".join(lines[k : k + 3]) if line.endswith(":") else line
        for k, line in enumerate(lines)
        if _ERROR_WORDS.search(line)
    ]
    return " | ".join(line[:200] for line in (chosen or lines)[-3:]) or "it printed no reason"


def check_size(net: Network) -> None:
    """Raise ``ValueError`` if `net` is too large for ngspice to finish in a few minutes.

    The limits are 4,096 states, 80,000 weights, and 2e7 multiplications to factor the circuit's matrix.
    """
    states, weights = net.size * len(net.cell.states), _count_weights(net)
    if states > MAX_STATES or weights > MAX_WEIGHTS:
        problem = f"and the limits are {MAX_STATES:,} and {MAX_WEIGHTS:,}"
    elif (work := _factorisation_cost(net)) > MAX_WORK:
        problem = (
            f"so widely spread that a step takes {work:.1e} multiplications; the limit is {MAX_WORK:.0e}"
        )
    else:
        return
    raise ValueError(
        f"the network is too large for ngspice to finish: it has {states:,} states and {weights:,} weights, "
        f"{problem}. Use a smaller window or kernel, or cnnsim.simulate"
    )


def check_memory(net: Network) -> None:
    """Raise ``ValueError`` if the netlist of `net` would not fit in memory."""
    elements = _count_weights(net) + net.size * (2 + len(net.cell.states))
    memory.require(_BYTES_PER_ELEMENT * elements, f"a netlist of {net.size:,} cells", "use a smaller window")


def _count_weights(net: Network) -> int:
    """A close upper bound on the number of weights, found without assembling their matrix."""
    return sum(
        net.size * min(len(w.offsets), net.size + 1) if isinstance(w, Stencil) else w.values.size
        for w in net.weights.values()
    )


def _factorisation_cost(net: Network) -> float:
    """The cost of a sparse LU factorisation, which a random graph of few weights can make enormous."""
    pattern = sparse.csr_array((net.size, net.size))
    for name, recurrent in zip(net.weights, net.cell.equation.recurrent, strict=True):
        if recurrent:
            pattern += net.fixed_matrix(name) != 0
    dominant = sparse.csc_array(pattern + sparse.diags_array(1 + pattern.sum(axis=0) + pattern.sum(axis=1)))
    factors = splu(dominant, permc_spec="MMD_AT_PLUS_A", options={"SymmetricMode": True})
    return float(np.diff(factors.L.indptr) @ np.diff(factors.U.tocsr().indptr).astype(float))
