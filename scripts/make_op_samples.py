#!/usr/bin/env python3
"""Usage: make_op_samples.py [FAMILY...]

Writes tests/fixtures/ from NumPy, SciPy and PyTorch. A new op needs one row in a module of op_samples/.
"""

import importlib
import pkgutil
import sys
from pathlib import Path

import op_samples
from op_samples import indexing
from op_samples.table import samples_of, write_lines

FIXTURES = Path(__file__).resolve().parent.parent / "tests" / "fixtures"


def main() -> None:
    for name in sys.argv[1:] or [module.name for module in pkgutil.iter_modules(op_samples.__path__)]:
        if name == "indexing":
            write_lines(FIXTURES / "indexing.jsonl", indexing.index_expressions())
            write_lines(FIXTURES / "reshapes.jsonl", indexing.reshapes())
        elif rows := getattr(importlib.import_module(f"op_samples.{name}"), "ROWS", None):
            write_lines(FIXTURES / "ops" / f"{name}.jsonl", [sample for row in rows for sample in samples_of(row)])


if __name__ == "__main__":
    main()
