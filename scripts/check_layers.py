#!/usr/bin/env python3
"""Checks that public headers and sources include only what lies below them."""

import argparse
import posixpath
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

TOP_LEVEL = "the top level"
LAYERS = ["core", "dispatch", "ops", "autodiff", "graph", "check", "nn", "solvers", "io", TOP_LEVEL, "interop"]
# The folders of src/ in order, each with the highest layer of public headers that it may include.
SOURCE_LAYERS = {
    "runtime": "ops",
    "backends": "ops",
    "compiler": "graph",
    "instances": "solvers",
    "check": "check",
    "formats": "interop",
    "testing": "io",
    "exchange": "io",
    "cli": TOP_LEVEL,
}
INCLUDE = re.compile(r'\s*#\s*include\s*([<"])([^>"]+)[>"]')
# The standard library's C++ headers are the ones with neither a folder nor an extension.
ALWAYS_ALLOWED = re.compile(r"[a-z_]+|fmt/\w+\.h")
GOOGLETEST = ("gtest/", "gmock/")


def layer_of(path: str) -> str:
    return path.split("/")[0] if "/" in path else TOP_LEVEL


def up_to(layer: str, layers: list[str]) -> list[str]:
    return layers[: layers.index(layer) + 1]


def public_fault(layer: str, highest: str, included: str) -> str | None:
    target = included.removeprefix("ndtape/")
    if target == "testing.hpp":
        return f"{included} would bring in GoogleTest"
    return None if layer_of(target) in up_to(highest, LAYERS) else f"{layer} may not include {included}"


def header_fault(header: str, included: str, _quoted: bool) -> str | None:
    """Why `header`, given relative to include/ndtape, may not include this."""
    layer = layer_of(header)
    if included.startswith("ndtape/"):
        return public_fault(layer, layer, included)
    is_googletest = header == "testing.hpp" and included.startswith(GOOGLETEST)
    if layer == "interop" or is_googletest or ALWAYS_ALLOWED.fullmatch(included):
        return None
    return f"{included} is not from the standard library, fmt or ndtape/"


def source_fault(source: str, included: str, quoted: bool) -> str | None:
    """Why `source`, given relative to src, may not include this."""
    layer = layer_of(source)
    if included.startswith("ndtape/"):
        return public_fault(layer, SOURCE_LAYERS[layer], included)
    if not quoted and layer_of(included) not in SOURCE_LAYERS:
        return None
    if source.startswith("backends/reference/") and included.startswith("backends/cpu/"):
        return f"the reference backend may not include {included}"
    return None if layer_of(included) in up_to(layer, list(SOURCE_LAYERS)) else f"{layer} may not include {included}"


def find_faults(folder: Path, layers: list[str], fault_of: Callable[[str, str, bool], str | None]) -> Iterator[str]:
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    if not paths:
        yield f"{folder}: no files here"
    for path in paths:
        name = path.relative_to(folder).as_posix()
        if layer_of(name) not in layers:
            yield f"{path}: {layer_of(name)} is not a known layer"
            continue
        for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
            if (match := INCLUDE.match(line)) and (
                fault := fault_of(name, posixpath.normpath(match[2]), match[1] == '"')
            ):
                yield f"{path}:{number}: {fault}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("headers", type=Path, help="include/ndtape")
    parser.add_argument("sources", type=Path, nargs="?", help="src")
    arguments = parser.parse_args()
    faults = list(find_faults(arguments.headers, LAYERS, header_fault))
    if arguments.sources:
        faults += find_faults(arguments.sources, list(SOURCE_LAYERS), source_fault)
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
