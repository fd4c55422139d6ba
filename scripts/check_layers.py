#!/usr/bin/env python3
"""Checks that the public headers include only lower layers, the standard library and fmt."""

import argparse
import posixpath
import re
import sys
from collections.abc import Iterator
from pathlib import Path

TOP_LEVEL = "the top level"
LAYERS = ["core", "dispatch", "ops", "autodiff", "graph", "check", "nn", "io", TOP_LEVEL, "interop"]
INCLUDE = re.compile(r'\s*#\s*include\s*[<"]([^>"]+)[>"]')
# The standard library's C++ headers are the ones with neither a folder nor an extension.
ALWAYS_ALLOWED = re.compile(r"[a-z_]+|fmt/\w+\.h")
GOOGLETEST = ("gtest/", "gmock/")


def layer_of(header: str) -> str:
    return header.split("/")[0] if "/" in header else TOP_LEVEL


def fault_of(header: str, included: str) -> str | None:
    """Why `header`, given relative to include/ndtape, may not include this."""
    layer = layer_of(header)
    included = posixpath.normpath(included)
    if not included.startswith("ndtape/"):
        is_googletest = header == "testing.hpp" and included.startswith(GOOGLETEST)
        if layer == "interop" or is_googletest or ALWAYS_ALLOWED.fullmatch(included):
            return None
        return f"{included} is not from the standard library, fmt or ndtape/"
    target = included.removeprefix("ndtape/")
    if target == "testing.hpp":
        return f"{included} would bring in GoogleTest"
    if layer_of(target) not in LAYERS[: LAYERS.index(layer) + 1]:
        return f"{layer} may not include {included}"
    return None


def find_faults(folder: Path) -> Iterator[str]:
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    if not paths:
        yield f"{folder}: no headers here"
    for path in paths:
        header = path.relative_to(folder).as_posix()
        if layer_of(header) not in LAYERS:
            yield f"{path}: {layer_of(header)} is not a known layer"
            continue
        for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
            if (match := INCLUDE.match(line)) and (fault := fault_of(header, match[1])):
                yield f"{path}:{number}: {fault}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="include/ndtape")
    if faults := list(find_faults(parser.parse_args().folder)):
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
