// Checks that gradients are summed back over broadcast axes, to the second order.

#include <utility>

#include <ndtape/ndtape.hpp>

namespace nd = ndtape;

int main() {
  const auto f = [](const nd::NDArray& a, const nd::NDArray& b) { return (a * b - a) / (1 + nd::square(b)); };

  const std::pair<nd::Shape, nd::Shape> shapes[] = {{{3, 1}, {1, 4}}, {{3, 4}, {4}}, {{}, {2, 2}}, {{3, 1, 5}, {4, 1}}};
  bool ok = true;
  for (const auto& [first, second] : shapes) {
    const nd::GradCheck report =
        nd::check_gradients(f, {nd::random::normal(first), nd::random::normal(second)}, {.order = 2});
    fmt::print("{} with {}: {}\n", first, second, report);
    ok = ok && report.ok();
  }
  return ok ? 0 : 1;
}
