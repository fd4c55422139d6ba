// Checks the gradient of every reduction along every axis, on values so large that a fixed step would need tuning.

#include <ndtape/ndtape.hpp>

namespace nd = ndtape;

int main() {
  const nd::NDArray x = nd::random::normal({3, 4, 5}, {.stddev = 1000});
  bool ok = true;
  for (const char* name :
       {"sum", "mean", "prod", "min", "max", "var", "stddev", "norm1", "norm2", "normmax", "logsumexp"}) {
    for (int axis = 0; axis < x.rank(); ++axis) {
      const auto reduce = [&](const nd::NDArray& v) { return nd::find_op(name).run({v}, {{"axes", axis}}); };
      const nd::GradCheck report = nd::check_gradients(reduce, {x});
      fmt::print("{} over axis {}: {}\n", name, axis, report);
      ok = ok && report.ok();
    }
  }
  return ok ? 0 : 1;
}
