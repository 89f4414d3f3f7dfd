"""MkDocs hooks that generate the Python reference, the command reference and the template gallery.

A page asks for generated text with a line such as ``<!-- generated: api cnnsim.spice -->``.
"""

import html
import importlib
import inspect
import io
import json
import re

import numpy as np
import typer
from matplotlib.figure import Figure
from mkdocs.structure.files import File

import cnnsim
from cnnsim import cli, templates
from cnnsim.templates.library import aliases

#: Members of public classes that exist for cnnsim's other packages, and are left out of the reference.
INTERNAL = {
    "Cell": "pinned with_parameters in_use nominal",
    "Lattice": "layout clamps pad connect",
    "Network": "made_from state_delays require_undelayed per_cell shaped evaluate clamped at_clamps pack "
    "start unpack",
    "System": "packed",
    "Stability": "form subject signal theorems contracts end",
    "Deck": "job",
    "Design": "block form spreads curves",
    "Models": "library record from_record contents statement is_subcircuit element",
    "Subcircuit": "block",
    "Template": "require",
}
GALLERY_HEAD = """\
![Sixteen images, before and after a template](gallery.png)

The dot is the mark from which `recall` starts.

| Name | Other names | Effect | Initial state | Boundary |
|---|---|---|---|---|
"""
BINARY = [
    "edge",
    "corner",
    "hole-filling",
    "concavity-filling",
    "recall",
    "shadow-left",
    "shadow-down-right",
    "connected-components-horizontal",
    "not",
    "dilation",
    "erosion",
    "remove-isolated-pixels",
]
GREY = ["threshold", "diffusion", "halftoning"]


def on_files(files, config):
    image = io.BytesIO()
    gallery_figure().savefig(image, format="png", dpi=100)
    files.append(File.generated(config, "reference/gallery.png", content=image.getvalue()))


def on_page_markdown(markdown, **_):
    generators = {"api": api, "commands": commands, "gallery": template_table}

    def generate(match):
        name, *arguments = match[1].split()
        return generators[name](*arguments)

    return re.sub(r"^<!-- generated: (.*) -->$", generate, markdown, flags=re.MULTILINE)


def api(package):
    """A mkdocstrings entry for each public name of `package`, and for the other classes that they return."""
    module = importlib.import_module(package)
    public = {name: getattr(module, name) for name in sorted(module.__all__, key=str.swapcase)}
    public = {name: value for name, value in public.items() if not inspect.ismodule(value)}
    # mkdocstrings reads the source, where lazy names are invisible, so each entry names the defining module.
    entries = [f"[](){{#{package}.{name}}}\n\n{entry(value, name)}" for name, value in public.items()]
    returned = {returned_class(value) for value in public.values()} - {None}
    entries += [
        entry(result, f"{result.__name__} (result)")
        for result in sorted(returned, key=lambda result: result.__name__)
        if not is_public(result)
    ]
    summary = re.match(r"(?s).*?\.(?=\s|$)", inspect.getdoc(module))[0]
    return "\n".join([summary + "\n", *entries])


def entry(value, heading):
    value = inspect.unwrap(value)
    options = {
        "heading": heading,
        "toc_label": heading,
        "filters": ["!^_", *(f"!^{name}$" for name in INTERNAL.get(value.__name__, "").split())],
        # A public base class has its own entry, so only the members of the others are repeated.
        "inherited_members": [
            name
            for base in getattr(value, "__mro__", ())[1:]
            if base.__module__.startswith("cnnsim.") and not is_public(base)
            for name in vars(base)
            if not name.startswith("_")
        ],
        "show_bases": any(map(is_public, getattr(value, "__bases__", ()))),
    }
    if inspect.isclass(value) and cnnsim.Cell in value.__mro__[1:]:
        options |= {"members": False, "inherited_members": False}
    return f"::: {value.__module__}.{value.__qualname__}\n    options: {json.dumps(options)}\n"


def returned_class(function):
    """The class of cnnsim's that `function` is annotated to return, if any."""
    if not inspect.isfunction(function):
        return None
    result = inspect.signature(function).return_annotation
    if isinstance(result, str):
        result = inspect.unwrap(function).__globals__.get(result)
    return result if inspect.isclass(result) and result.__module__.startswith("cnnsim.") else None


def is_public(value):
    packages = [cnnsim, *filter(inspect.ismodule, (getattr(cnnsim, name) for name in cnnsim.__all__))]
    return any(getattr(package, name) is value for package in packages for name in package.__all__)


def commands():
    """A section for each command of the Typer app, with a table of its arguments and options."""
    lines = []
    for name, command in typer.main.get_command(cli._app()).commands.items():
        lines += [f"## cnnsim {name}", "", inspect.cleandoc(command.help), ""]
        lines += ["| Argument or option | Meaning | Default |", "|---|---|---|"]
        lines += [option_row(option) for option in command.params if not option.hidden]
        lines.append("")
    return "\n".join(lines)


def option_row(option):
    if option.param_type_name == "argument":
        usage = (option.metavar or option.name).upper()
    else:
        usage = ", ".join(option.opts) + (f" {option.metavar}" if option.metavar else "")
    default = "" if option.default is None or option.default is False else f"`{option.default}`"
    meaning = re.sub(r"([*|])", r"\\\1", html.escape(" ".join((option.help or "").split()), quote=False))
    return f"| `{usage}` | {meaning} | {'required' if option.required else default} |"


def template_table():
    rows = []
    for name in templates.names():
        template = templates.load(name)
        others = ", ".join(f"`{other}`" for other, meant in aliases().items() if meant == name)
        start = {"given": "`x0`", "input": "input", 1: "black", 0: "0"}[template.initial]
        boundary = {"reflect": "zero flux", -1: "white", 0: "0"}[template.boundary]
        rows.append(f"| `{name}` | {others} | {template.description} | {start} | {boundary} |\n")
    return GALLERY_HEAD + "".join(rows)


def shapes():
    """A ring, an L, a bar and specks, and a mark in the ring."""
    row, column = np.mgrid[:40, :40]
    black = abs(np.hypot(row - 11, column - 12) - 6) < 2.3
    black[24:36, 14:20] = black[31:36, 14:31] = black[6:21, 28:34] = True
    black[[24, 28, 3], [35, 6, 24]] = True
    return black, (row == 5) & (column == 12)


def gallery_figure():
    black, marks = shapes()
    photograph = 1 - 2 * cnnsim.sample_image()[40:360:4, 100:420:4]
    u = 2.0 * black - 1
    pairs = {name: (u, templates.apply(name, u, marks if name == "recall" else None)) for name in BINARY}
    pairs["skeleton (a program)"] = u, templates.skeleton(u)
    pairs |= {name: (photograph, templates.apply(name, photograph)) for name in GREY}
    figure = Figure(figsize=(10, 6), layout="constrained")
    panels = figure.subplots(4, 4)
    for axes, (name, (before, after)) in zip(panels.flat, pairs.items(), strict=True):
        axes.axis("off")
        axes.set_title(name, fontsize=9)
        for left, picture in ((0, before), (0.51, after)):
            half = axes.inset_axes((left, 0, 0.49, 1), xticks=[], yticks=[])
            half.imshow(picture, cmap="gray_r", vmin=-1, vmax=1, interpolation="nearest")
            if name == "recall" and not left:
                half.plot(*np.nonzero(marks)[::-1], "o", color="tab:orange", markersize=3)
    return figure
