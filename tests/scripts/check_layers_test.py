import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "scripts" / "check_layers.py"


def check(header: str, included: str) -> subprocess.CompletedProcess[str]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, header)
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#pragma once\n#include {included}\n")
        return subprocess.run([sys.executable, SCRIPT, folder], capture_output=True, text=True, check=False)


def check_source(source: str, included: str) -> subprocess.CompletedProcess[str]:
    with tempfile.TemporaryDirectory() as folder:
        headers, sources = Path(folder, "include"), Path(folder, "src")
        for path, text in [(headers / "core/a.hpp", ""), (sources / source, f"#include {included}\n")]:
            path.parent.mkdir(parents=True)
            path.write_text(text)
        return subprocess.run([sys.executable, SCRIPT, headers, sources], capture_output=True, text=True, check=False)


class CheckLayers(unittest.TestCase):
    def test_passes_what_the_layout_allows(self) -> None:
        for header, included in [
            ("core/a.hpp", "<string_view>"),
            ("core/a.hpp", "<fmt/core.h>"),
            ("core/a.hpp", '"ndtape/core/b.hpp"'),
            ("io/a.hpp", '"ndtape/nn/b.hpp"'),
            ("ndtape.hpp", '"ndtape/io/b.hpp"'),
            ("testing.hpp", "<gmock/gmock.h>"),
            ("interop/eigen.hpp", "<Eigen/Core>"),
            ("interop/eigen.hpp", '"ndtape/ndtape.hpp"'),
        ]:
            with self.subTest(header=header, included=included):
                self.assertEqual(check(header, included).returncode, 0)

    def test_names_the_line_that_breaks_it(self) -> None:
        for header, included in [
            ("core/a.hpp", '"ndtape/dispatch/b.hpp"'),
            ("core/a.hpp", "<ndtape/core/../ops/b.hpp>"),
            ("core/a.hpp", '"../ops/b.hpp"'),
            ("io/a.hpp", '"ndtape/ndtape.hpp"'),
            ("ops/a.hpp", "<hwy/highway.h>"),
            ("ops/a.hpp", "<omp.h>"),
            ("ops/a.hpp", '"runtime/copy.hpp"'),
            ("check/a.hpp", "<gtest/gtest.h>"),
            ("ndtape.hpp", '"ndtape/testing.hpp"'),
            ("ndtape.hpp", '"ndtape/interop/eigen.hpp"'),
        ]:
            with self.subTest(header=header, included=included):
                result = check(header, included)
                self.assertEqual(result.returncode, 1)
                self.assertIn(f"{header}:2: ", result.stderr)

    def test_refuses_a_folder_that_has_no_place_in_the_order(self) -> None:
        self.assertIn("extras is not a known layer", check("extras/a.hpp", "<vector>").stderr)
        self.assertIn("ops is not a known layer", check_source("ops/a.cpp", "<vector>").stderr)

    def test_passes_sources_that_use_what_lies_below_them(self) -> None:
        for source, included in [
            ("runtime/a.cpp", "<tbb/task_arena.h>"),
            ("backends/cpu/gemm/a.cpp", '"backends/reference/b.hpp"'),
            ("backends/reference/a.cpp", '"ndtape/ops/b.hpp"'),
            ("compiler/a.cpp", '"backends/cpu/loops/b.hpp"'),
            ("exchange/onnx/a.cpp", '"formats/b.hpp"'),
            ("cli/a.cpp", '"ndtape/ndtape.hpp"'),
        ]:
            with self.subTest(source=source, included=included):
                self.assertEqual(check_source(source, included).returncode, 0)

    def test_names_the_line_of_a_source_that_reaches_up(self) -> None:
        for source, included in [
            ("runtime/a.cpp", '"backends/b.hpp"'),
            ("runtime/a.cpp", "<backends/b.hpp>"),
            ("runtime/a.cpp", '"../backends/b.hpp"'),
            ("backends/reference/a.cpp", '"backends/cpu/b.hpp"'),
            ("backends/cpu/a.cpp", '"ndtape/autodiff/tape.hpp"'),
            ("backends/cpu/a.cpp", '"ndtape/ndtape.hpp"'),
            ("formats/a.cpp", '"exchange/b.hpp"'),
            ("cli/a.cpp", '"ndtape/testing.hpp"'),
        ]:
            with self.subTest(source=source, included=included):
                result = check_source(source, included)
                self.assertEqual(result.returncode, 1)
                self.assertIn(f"{source}:1: ", result.stderr)


if __name__ == "__main__":
    unittest.main()
