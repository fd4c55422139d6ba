import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).parents[2]

HEADER = """\
#pragma once

#include <string>

namespace ndtape {
namespace detail {
inline char hidden() { return '}'; }
template <class Self> class Weighted : public Module {
 public:
  Weighted(int secret);
  /// The weight.
  int weight() const { return 1'000; }
};
}  // namespace detail

namespace nn {

struct FitOptions {
  /// How many steps.
  int steps = 10;  // An aside.
  std::function<int(int)> rule = {};
};

/// A layer.
class Dense : public detail::Weighted<Dense> {
 public:
  explicit Dense(int size) noexcept : size_{size}, name_("}") {}
  Dense(const Dense&) = delete;
  bool operator<(const Dense& other) const { return size_ < other.size_; }

 private:
  int size_;
};

/// Fits a model.
template <class F>
  requires requires(F f) { f(1); }
[[nodiscard]] inline int fit(F f,
                             const FitOptions& options = {}) {
  return f(R"(})");
}

}  // namespace nn
}  // namespace ndtape
"""

ENTRY = """\
```hpp
// ndtape/nn/dense.hpp
struct nn::FitOptions {
  /// How many steps.
  int steps = 10;
  std::function<int(int)> rule = {};
};

/// A layer.
class nn::Dense : public Module {
  explicit Dense(int size);
  bool operator<(const Dense& other) const;
  /// The weight.
  int weight() const;
};

/// Fits a model.
template <class F> requires requires(F f) {f(1);} int nn::fit(F f, const FitOptions& options = {});
```
"""


def run(*arguments: str | Path) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, ROOT / "scripts/api_reference.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


class ApiReference(unittest.TestCase):
    def setUp(self) -> None:
        self.root = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.page = self.root / "docs/api.md"
        self.page.parent.mkdir()

    def write(self, header: str, text: str) -> Path:
        path = self.root / "include/ndtape" / header
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def test_the_projects_page_is_up_to_date(self) -> None:
        result = run("--check")
        self.assertEqual(result.returncode, 0, result.stderr)

    def test_lists_what_is_public_under_its_topic(self) -> None:
        self.write("nn/dense.hpp", HEADER)
        self.assertEqual(run(self.root).stderr, "")
        text = self.page.read_text()
        self.assertIn("- [Layers and training](#layers-and-training)", text)
        self.assertEqual(text[text.index("```") :], ENTRY)

    def test_check_notices_a_change_and_writes_nothing(self) -> None:
        self.write("nn/dense.hpp", HEADER)
        run(self.root)
        self.assertEqual(run(self.root, "--check").returncode, 0)
        self.write("ops/new.hpp", "namespace ndtape {\nint fresh();\n}\n")
        result = run(self.root, "--check")
        self.assertEqual(result.returncode, 1)
        self.assertIn("out of date", result.stderr)
        self.assertNotIn("fresh", self.page.read_text())
        run(self.root)
        self.assertIn("int fresh();", self.page.read_text())

    def test_refuses_a_header_that_it_cannot_place_or_read(self) -> None:
        for header, text, cause in [
            ("elsewhere/a.hpp", "", "no topic"),
            ("ops/a.hpp", "namespace ndtape {\nint f();\n", "ends within"),
            ("ops/a.hpp", "namespace ndtape {\nint f(;\n}\n", "never closed"),
            ("ops/a.hpp", "namespace ndtape {\nDECLARE_OP(f)\nint g();\n}\n", "macro"),
            ("ops/a.hpp", "int f();\n", "outside the namespace"),
            ("ops/a.hpp", "namespace other {\nint f();\n}\n", "outside the namespace"),
        ]:
            with self.subTest(text=text):
                path = self.write(header, text)
                result = run(self.root)
                path.unlink()
                self.assertEqual(result.returncode, 1)
                self.assertRegex(result.stderr, f"{header}: .*{cause}")
                self.assertFalse(self.page.exists())


if __name__ == "__main__":
    unittest.main()
