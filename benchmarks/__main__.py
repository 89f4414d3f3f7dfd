"""Runs the named groups of benchmarks, or all, and prints their tables as Markdown."""

import importlib
import os
import platform
import sys
from importlib.metadata import version

GROUPS = (
    "transients",
    "steady",
    "delays",
    "oscillators",
    "theorems",
    "patterns",
    "gradients",
    "learning",
    "frameworks",
    "chips",
    "circuits",
    "whole_chips",
    "table_accuracy",
    "scaling",
    "processes",
    "cluster",
    "interfaces",
    "explorer",
    "page",
    "templates",
    "edge_speed",
    "edge_quality",
    "operators",
    "large_images",
)


def main(names):
    if unknown := set(names) - set(GROUPS):
        sys.exit(f"no benchmark {unknown.pop()!r}; choose from {', '.join(GROUPS)}")
    packages = ", ".join(
        f"{name} {version(name)}" for name in ("numpy", "scipy", "numba", "diffrax", "jax", "celnn")
    )
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, {packages}")
    for name in names or GROUPS:
        print(f"\n### {name}\n")
        importlib.import_module(f"benchmarks.{name}").main()


if __name__ == "__main__":
    main(sys.argv[1:])
