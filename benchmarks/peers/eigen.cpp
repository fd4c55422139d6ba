// Eigen fuses expressions as it compiles them, for this machine, and runs on one thread.

#include <Eigen/Core>

#include "rows.hpp"

namespace {

using Array = Eigen::Array<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using In = const Array&;

template <class F> void row(const std::string& name, int rows, int columns, F f) {
  peers::add_row(name, "eigen", [=](benchmark::State& state) {
    const Array a = Array::Random(rows, columns), b = Array::Random(rows, columns);
    peers::time(state, [&] { return f(a, b); });
  });
}

}  // namespace

void peers::add_eigen() {
  const auto add = [](In a, In b) -> Array { return a + b; };
  const auto sum = [](In a, In) { return a.sum(); };
  row("add_16", 1, 16, add);
  row("sum_16", 1, 16, sum);
  row("add", 2048, 2048, add);
  row("add_row", 2048, 2048, [](In a, In b) -> Array { return a.rowwise() + b.row(0); });
  row("add_transposed", 2048, 2048, [](In a, In b) -> Array { return a + b.transpose(); });
  row("exp", 2048, 2048, [](In a, In) -> Array { return a.exp(); });
  row("tanh", 2048, 2048, [](In a, In) -> Array { return a.tanh(); });
  row("sum", 2048, 2048, sum);
  row("sum_axis_0", 2048, 2048, [](In a, In) -> Array { return a.colwise().sum(); });
  for (const char* name : {"polynomial", "polynomial_compiled"})
    row(name, 2048, 2048, [](In a, In b) -> Array { return ((a * b + 2) * a - b) * (a + b) - 1; });
  for (const int n : {4, 256, 1024})
    row("matmul_" + std::to_string(n), n, n, [](In a, In b) -> Array { return a.matrix() * b.matrix(); });
}
