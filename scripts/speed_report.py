#!/usr/bin/env python3
"""Usage: speed_report.py PEERS_BENCHMARK

Runs that program on one thread and on two, and rewrites the table in docs/speed.md and the chart beside it.
"""

import json
import math
import os
import re
import subprocess
import sys
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"
Results = dict[str, dict[str, float]]


def measure(program: str, threads: int, rows: str) -> Results:
    """For each library and row, the best of three times in µs, or for the machine's limits the best rate."""
    flags = ["--benchmark_format=json", "--benchmark_min_time=0.05", "--benchmark_repetitions=3"]
    command = [program, *flags, f"--benchmark_filter={rows}"]
    output = subprocess.check_output(command, env=os.environ | {"OMP_NUM_THREADS": str(threads)})
    results: Results = {}
    for run in json.loads(output)["benchmarks"]:
        if run["run_type"] == "iteration":
            row, library, *_ = run["name"].split("/")
            best, value = (max, run["per_second"]) if library == "machine" else (min, run["real_time"])
            found = results.setdefault(library, {})
            found[row] = best(value, found.get(row, value))
    return results


def ratio(results: Results, library: str, row: str) -> float | None:
    return results[library][row] / results["ndtape"][row] if row in results.get(library, {}) else None


def table(one: Results, two: Results) -> str:
    lines = ["| Row | ndtape, µs | libtorch | libtorch, 2 threads | Eigen | xtensor |", "|---" + "|--:" * 5 + "|"]
    for row, time in one["ndtape"].items():
        ratios = [
            ratio(one, "libtorch", row),
            ratio(two, "libtorch", row),
            ratio(one, "eigen", row),
            ratio(one, "xtensor", row),
        ]
        cells = ["" if x is None else f"{x:.2f}" for x in ratios]
        lines.append(f"| `{row}` | {float(f'{time:.3g}'):g} | {' | '.join(cells)} |")
    flops, size = (one["machine"][limit] / 1e9 for limit in ("flops", "bytes"))
    return "\n".join(
        [*lines, "", f"One core's limits are {flops:.0f} GFLOP/s in float32, and {size:.0f} GB/s in copying 64 MB."]
    )


def chart(one: Results, two: Results) -> str:
    def x_of(times: float) -> float:
        return round(290 + 75 * math.log2(max(times, 0.4)))

    rows = list(one["ndtape"])
    height = 60 + 18 * len(rows)
    parts = [f'<rect width="760" height="{height}" fill="white"/>']
    parts.append('<text x="10" y="18">Times faster than libtorch, on one thread (dark) and on two (light)</text>')
    for mark in (0.5, 1, 2, 4, 8, 16, 32, 64):
        parts.append(f'<path d="M{x_of(mark)} 44V{height - 8}" stroke="{"black" if mark == 1 else "#ddd"}"/>')
        parts.append(f'<text x="{x_of(mark)}" y="40" text-anchor="middle">{mark}</text>')
    for i, row in enumerate(rows):
        parts.append(f'<text x="10" y="{61 + 18 * i}">{row}</text>')
        for results, offset, colour in ((one, 53, "#1f4e79"), (two, 60, "#8fb8de")):
            end = x_of(ratio(results, "libtorch", row) or 1)
            parts.append(f'<path d="M{x_of(1)} {offset + 18 * i}H{end}" stroke="{colour}" stroke-width="7"/>')
    font = 'font-family="sans-serif" font-size="12"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" width="760" height="{height}" {font}>'
    return "\n".join([opening, *parts, "</svg>\n"])


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    # Two thread pools in one process would spin against each other.
    one, two = measure(sys.argv[1], 1, "."), measure(sys.argv[1], 2, "/ndtape")
    if "libtorch" not in one:
        sys.exit("configure with -DNDTAPE_LIBTORCH=FOLDER first")
    two |= measure(sys.argv[1], 2, "/libtorch")
    page = DOCS / "speed.md"
    page.write_text(re.sub(r"(?s)(?<=<!-- measured -->\n).*(?=<!-- end -->)", table(one, two) + "\n", page.read_text()))
    (DOCS / "speed.svg").write_text(chart(one, two))


if __name__ == "__main__":
    main()
