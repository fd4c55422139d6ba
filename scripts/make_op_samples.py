#!/usr/bin/env python3
"""Writes tests/fixtures/ from NumPy, SciPy and PyTorch. A new op needs one row in a module of op_samples/."""

from pathlib import Path

from op_samples import creation, draws, elementwise, gather, indexing, joining, products, reductions, sizes, views
from op_samples.table import samples_of, write_lines

FIXTURES = Path(__file__).resolve().parent.parent / "tests" / "fixtures"


def main() -> None:
    for family in (creation, draws, elementwise, gather, joining, products, reductions, sizes, views):
        name = family.__name__.rpartition(".")[2]
        write_lines(FIXTURES / "ops" / f"{name}.jsonl", [sample for row in family.ROWS for sample in samples_of(row)])
    write_lines(FIXTURES / "indexing.jsonl", indexing.index_expressions())
    write_lines(FIXTURES / "reshapes.jsonl", indexing.reshapes())


if __name__ == "__main__":
    main()
