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
            ("ops/a.hpp", '"backends/copy.hpp"'),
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


if __name__ == "__main__":
    unittest.main()
