// xtensor's array of any rank, compiled for this machine. It runs on one thread.

#include <xtensor/xarray.hpp>
#include <xtensor/xmanipulation.hpp>
#include <xtensor/xrandom.hpp>

#include "rows.hpp"

namespace {

using Array = xt::xarray<float>;
using In = const Array&;
using Sizes = std::vector<std::size_t>;

void row(const std::string& name, const Sizes& first, const Sizes& second, Array (*f)(In, In)) {
  peers::add_row(name, "xtensor", [=](benchmark::State& state) {
    const Array a = xt::random::randn<float>(first), b = xt::random::randn<float>(second);
    peers::time(state, [&] { return f(a, b); });
  });
}

}  // namespace

void peers::add_xtensor() {
  const Sizes square{2048, 2048};
  const auto add = [](In a, In b) -> Array { return a + b; };
  row("add_16", {16}, {16}, add);
  row("add", square, square, add);
  row("add_row", square, {2048}, add);
  row("add_transposed", square, square, [](In a, In b) -> Array { return a + xt::transpose(b); });
  row("exp", square, {1}, [](In a, In) -> Array { return xt::exp(a); });
  for (const char* name : {"polynomial", "polynomial_compiled"})
    row(name, square, square, [](In a, In b) -> Array { return ((a * b + 2.F) * a - b) * (a + b) - 1.F; });
}
